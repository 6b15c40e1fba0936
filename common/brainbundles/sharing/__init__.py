"""Bundles for the model zoo."""
