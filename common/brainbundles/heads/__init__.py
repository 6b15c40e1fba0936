"""What is fitted on a trained network's outputs."""
