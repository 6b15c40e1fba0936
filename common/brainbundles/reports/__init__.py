"""Numbers and arrays to files."""
