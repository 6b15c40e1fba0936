"""Labels and scores to files."""
