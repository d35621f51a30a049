"""robust-jax beside its peers: python -m benchmarks."""
