"""Limits on what any classifier, or any in a class, can do under attack."""
