"""What a folder of exams gets as a whole: visits, tables and one page."""
