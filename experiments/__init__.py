"""Experiments: one module for each table. Run one with python -m experiments.NAME."""
