"""Bounds on mutual information, clean and under attack."""
