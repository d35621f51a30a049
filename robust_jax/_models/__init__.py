"""Trained models in run folders."""
