"""Makes the shipped weights and the published figures again."""
