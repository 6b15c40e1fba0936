"""What is on disk, as slices."""
