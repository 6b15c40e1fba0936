"""Makes the slices that the public sets lack."""
