"""Searches for the worst input in a ball."""
