"""Optimal transport, and the adversaries that are built on it."""
