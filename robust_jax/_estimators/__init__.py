"""Estimates of mutual information that fit a critic and score it on held-out batches."""
