"""Several bundles on the same cases."""
