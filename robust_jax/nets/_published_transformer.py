"""The vision transformer, in the forms of ViT, DINOv2 and CLIP's image tower."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.messages import InputError, flag
from ._published import ACTIVATIONS, Published


class PublishedTransformer(Published):
    """The code is the class token after the last normalisation, and after any `top` layer.

    Attributes:
        grid: The patches along each side that the position embeddings were trained for.
        any_size: Whether images keep their size by default. Otherwise they are fitted to `grid`.
        gated: Whether the MLP is SwiGLU.
        scaled: Whether each branch has a learned gain.
        norm_first: Whether the embeddings are normalised, in which case they have no bias.
        top: "pooler", "projection" or None, and `top_width` its outputs.
        logits_read_patches: Whether a classifier also reads the mean of the other tokens.
        logits_skip_norm: Whether it reads only that mean, before the last normalisation.
    """

    patch: int
    grid: int
    width: int
    depth: int
    heads: int
    hidden: int
    activation: str
    epsilon: float
    qkv_bias: bool = True
    any_size: bool = False
    gated: bool = False
    scaled: bool = False
    norm_first: bool = False
    top: str | None = None
    top_width: int = 0
    logits_read_patches: bool = False
    logits_skip_norm: bool = False
    framing: tuple | None = None

    @property
    def fixed_side(self) -> int | None:
        return None if self.any_size else self.grid * self.patch

    @nn.compact
    def __call__(self, images: Array, for_logits: bool = False) -> Array:
        x = self._tokens(self.pixels(images))
        if self.norm_first:
            x = self._norm("first_norm", x)
        for b in range(self.depth):
            for k, branch in enumerate((self._attention, self._mlp)):
                y = branch(f"block{b}", self._norm(f"block{b}_norm{k}", x))
                if self.scaled:
                    gain = self.param(f"block{b}_gain{k}", nn.initializers.ones, self.width)
                    y *= gain[None, None]
                x += y
        if for_logits and self.logits_skip_norm:
            return x[:, 1:].mean(axis=1)
        x = self._norm("last_norm", x)
        if for_logits and self.logits_read_patches:
            return jnp.concatenate([x[:, 0], x[:, 1:].mean(axis=1)], axis=1)
        if for_logits or self.top is None:
            return x[:, 0]
        z = nn.Dense(self.top_width, use_bias=self.top == "pooler", name=self.top)(x[:, 0])
        return nn.tanh(z) if self.top == "pooler" else z

    def _tokens(self, x: Array) -> Array:
        if min(x.shape[1:3]) < self.patch:
            raise InputError(
                f"Images of {x.shape[1]}×{x.shape[2]} are smaller than this model's patch of "
                f"{self.patch}. Enlarge them with {flag('size', 8 * self.patch)} or more."
            )
        window, start = (self.patch, self.patch), nn.initializers.normal(0.02)
        x = nn.Conv(
            self.width, window, window, "VALID", use_bias=not self.norm_first, name="patches"
        )(x)
        count, down, across, _ = x.shape
        places = self.param("positions", start, (1 + self.grid**2, self.width))
        first = self.param("class_token", start, (self.width,)) + places[0]
        x = x.reshape(count, down * across, self.width)
        x += resized_positions(places, down, across)[None, 1:]
        return jnp.concatenate([jnp.broadcast_to(first, (count, 1, self.width)), x], axis=1)

    def _norm(self, name: str, x: Array) -> Array:
        return nn.LayerNorm(self.epsilon, use_fast_variance=False, name=name)(x)

    def _attention(self, block: str, x: Array) -> Array:
        size = self.width // self.heads
        query, key, value = (
            nn.Dense(self.width, self.qkv_bias, name=f"{block}_{role}")(x)
            .reshape(*x.shape[:2], self.heads, size)
            .swapaxes(1, 2)
            for role in ("query", "key", "value")
        )
        mixed = nn.softmax(query * size**-0.5 @ key.swapaxes(2, 3)) @ value
        return nn.Dense(self.width, name=f"{block}_mix")(mixed.swapaxes(1, 2).reshape(x.shape))

    def _mlp(self, block: str, x: Array) -> Array:
        x = nn.Dense(self.hidden, name=f"{block}_up")(x)
        if self.gated:
            gate, x = jnp.split(x, 2, axis=-1)
            x *= nn.silu(gate)
        else:
            x = ACTIVATIONS[self.activation](x)
        return nn.Dense(self.width, name=f"{block}_down")(x)


def resized_positions(places: Array, down: int, across: int) -> Array:
    """The class token's embedding and a square grid's, for a grid of these sides."""
    grid, width = math.isqrt(len(places) - 1), places.shape[1]
    if (down, across) == (grid, grid):
        return places
    weights = (_bicubic(grid, side) for side in (down, across))
    square = places[1:].reshape(grid, grid, width)
    moved = jnp.einsum("ai,bj,ijc->abc", *weights, square, precision="highest")
    return jnp.concatenate([places[:1], moved.reshape(-1, width)])


def _bicubic(old: int, new: int) -> np.ndarray:
    """Shape (new, old). PyTorch's kernel has the slope -0.75, where JAX's has -0.5."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], np.clip(taps, 0, old - 1).astype(int)), weights)
    return matrix
