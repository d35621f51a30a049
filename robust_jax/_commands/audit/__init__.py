"""The audit of a user's model."""
