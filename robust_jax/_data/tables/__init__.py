"""Readers of tables, from a file's cells to a model's inputs."""
