"""Random changes to training images, which keep an encoder from memorising them."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array


@dataclasses.dataclass(frozen=True)
class Views:
    """Flips half the images, and moves each by up to `shift` pixels, rounded, along each axis."""

    mirror: bool = False
    shift: float = 0.0

    def __call__(self, key: Array, x: Array) -> Array:
        if self.mirror:
            x = jnp.where(jax.random.bernoulli(key, shape=(len(x), 1, 1, 1)), x[:, :, ::-1], x)
        if not self.shift:
            return x
        draws = jax.random.uniform(jax.random.fold_in(key, 1), (2, len(x), 1), minval=-1)
        down, across = (
            jnp.clip(jnp.arange(side)[None] + jnp.round(self.shift * draw).astype(int), 0, side - 1)
            for side, draw in zip(x.shape[1:3], draws, strict=True)
        )
        return x[jnp.arange(len(x))[:, None, None], down[:, :, None], across[:, None, :]]
