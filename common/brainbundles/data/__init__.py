"""What is on disk, as cases."""
