"""One Optax loop, and the losses that it runs."""
