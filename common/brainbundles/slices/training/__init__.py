"""Training on slices."""
