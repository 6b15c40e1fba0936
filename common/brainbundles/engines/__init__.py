"""What MONAI's trainer, evaluator and inferers lack."""
