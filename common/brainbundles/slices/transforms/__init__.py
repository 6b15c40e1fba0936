"""From a slice's file to the network, and back to a mask."""
