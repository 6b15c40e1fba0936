"""Checks that an exam shows one whole brain, in scans that belong together."""
