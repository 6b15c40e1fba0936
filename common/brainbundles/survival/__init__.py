"""Survival from masks and age."""
