"""Copies, patients and leaks in a set of slices."""
