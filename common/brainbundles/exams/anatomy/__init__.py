"""Where things lie in the brain."""
