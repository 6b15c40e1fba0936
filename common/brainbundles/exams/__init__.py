"""MRI volumes: from files to masks and scores."""
