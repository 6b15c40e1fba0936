"""What is fitted on a trained classifier's outputs."""
