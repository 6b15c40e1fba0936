"""What the training of every bundle shares."""
