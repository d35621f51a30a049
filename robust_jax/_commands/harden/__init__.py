"""Hardening a trained model: train --from."""
