"""Models that others trained: published checkpoints, and PyTorch modules."""
