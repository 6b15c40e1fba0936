"""The fastest way to run a network on the device at hand."""
