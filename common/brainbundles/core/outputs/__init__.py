"""Writing results, of either kind of bundle."""
