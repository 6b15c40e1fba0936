"""What is on disk, as exams."""
