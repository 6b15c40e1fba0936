"""Finds the brain in a head, with the weights of deepbet."""
