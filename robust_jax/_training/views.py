"""Random changes to training images that leave their content as it is."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.messages import InputError
from .._core.threat import Ball

# The CIFAR-10 augmentation in the code of Zhu et al. (2020). Their 4 pixels are an eighth of 32.
_SHIFT, _DEGREES, _JITTER = 1 / 8, 2.0, 0.25
_LEAST_CROP, _HARSH_JITTER, _GREY_SHARE = 0.8, 0.4, 0.3
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class Views:
    mirror: bool = False
    augment: bool = False

    def check(self, x: np.ndarray, ball: Ball | None) -> None:
        same = x.ndim == 4 and all(np.size(leaf) == 1 for leaf in jax.tree.leaves(ball))
        if (self.mirror or self.augment) and not same:
            raise InputError(
                f"{'mirror' if self.mirror else 'augment'} needs images of shape (n, height, "
                "width, channels), and a ball whose radius and bounds are the same for every "
                "pixel. Leave it out."
            )
        if self.augment:
            low, high = (ball and ball.bounds) or (0, 1)
            if x.min() < 0 or x.max() > 1 or low > 0 or high < 1:
                raise InputError(
                    "augment needs pixels in [0, 1], and bounds that hold that range. Leave it out."
                )

    def __call__(self, key: Array, x: Array) -> Array:
        if self.mirror:
            x = jnp.where(jax.random.bernoulli(key, shape=(len(x), 1, 1, 1)), x[:, :, ::-1], x)
        if self.augment:
            draws = jax.random.uniform(jax.random.fold_in(key, 1), (6, len(x)), x.dtype, -1, 1)
            x = _recoloured(_moved(x, *draws[:3]), *(1 + _JITTER * draws[3:, :, None, None, None]))
        return x


def _moved(x: Array, down: Array, across: Array, turn: Array) -> Array:
    """Shifted by whole pixels and turned to the nearest pixel. What comes into view is black."""
    height, width = x.shape[1:3]

    def one(image: Array, down: Array, across: Array, turn: Array) -> Array:
        i, j = jnp.indices((height, width), x.dtype)
        i, j = i - (height - 1) / 2, j - (width - 1) / 2
        cos, sin = jnp.cos(jnp.deg2rad(_DEGREES * turn)), jnp.sin(jnp.deg2rad(_DEGREES * turn))
        places = tuple(
            (jnp.round(at + (side - 1) / 2) + jnp.round(shift * (int(_SHIFT * side) + 0.499)))
            for at, side, shift in (
                (cos * i - sin * j, height, down),
                (sin * i + cos * j, width, across),
            )
        )
        index = tuple(place.astype(int) for place in places)
        return image.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    return jax.vmap(one)(x, down, across, turn)


@jax.jit
def distorted(key: Array, x: Array) -> Array:
    """A harsher view than training uses: mirrored, cropped and enlarged, recoloured or grey."""
    draws = jax.random.uniform(key, (7, len(x)), x.dtype)

    def zoomed(image: Array, size: Array, corner: Array) -> Array:
        scale = jnp.full(2, 1 / (_LEAST_CROP + (1 - _LEAST_CROP) * size))
        shift = (1 - scale) * corner * jnp.array(image.shape[:2])
        return jax.image.scale_and_translate(image, image.shape, (0, 1), scale, shift, "linear")

    x = jax.vmap(zoomed)(Views(mirror=True)(jax.random.fold_in(key, 1), x), draws[0], draws[1:3].T)
    *factors, chance = draws[3:, :, None, None, None]
    x = _recoloured(x, *(1 + _HARSH_JITTER * (2 * each - 1) for each in factors))
    return jnp.where(chance < _GREY_SHARE, _grey(x), x)


def _grey(x: Array) -> Array:
    weights = _LUMA if x.shape[-1] == 3 else np.full(x.shape[-1], 1 / x.shape[-1], np.float32)
    return functools.reduce(jnp.add, (x[..., c, None] * w for c, w in enumerate(weights)))


def _recoloured(x: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    def away(x: Array, centre: Array | float, factor: Array) -> Array:
        return jnp.clip(centre + factor * (x - centre), 0, 1)

    x = away(x, 0.0, brightness)
    x = away(x, _grey(x).mean(axis=(1, 2), keepdims=True), contrast)
    return away(x, _grey(x), saturation)
