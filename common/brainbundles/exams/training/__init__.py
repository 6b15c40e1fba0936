"""Training on exams."""
