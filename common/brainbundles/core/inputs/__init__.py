"""Finding files, of either kind of bundle."""
