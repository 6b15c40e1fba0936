"""From an exam's files to the network, and back to a mask."""
