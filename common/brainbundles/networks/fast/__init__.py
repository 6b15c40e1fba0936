"""Faster forms of the networks that give the same results."""
