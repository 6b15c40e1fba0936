"""Telling what a scan is, and which of several to take."""
