"""Measures time and memory, beside the stock pipelines."""
