"""Masks and scores to files."""
