"""What the networks of published checkpoints share: how they take pixels, and activations."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import is_concrete
from .._core.demands import demand_pixels
from .._core.framing import Framing
from .._core.messages import InputError, flag

_EXACT_GELU = functools.partial(nn.gelu, approximate=False)

# By their names in a checkpoint's configuration.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _EXACT_GELU,
    "gelu_new": nn.gelu,
    "gelu_pytorch_tanh": nn.gelu,
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "relu": nn.relu,
    "silu": nn.silu,
    "swish": nn.silu,
    "tanh": nn.tanh,
}


class Published(nn.Module):
    """A network on images in [0, 1]. Resizing is inside, so an attacker moves the user's pixels.

    Each subclass has a last attribute `framing`: None, or the fields of a `Framing` that takes the
    place of `size`. Images that have its sides are taken to be framed already.

    Attributes:
        mean, deviation: The checkpoint's normalisation, for each channel.
        size: The side that images are resized to. None leaves them as they are.
    """

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    size: int | None

    @property
    def fixed_side(self) -> int | None:
        """The only side that the checkpoint's own library takes, if there is just one."""
        return None

    @nn.nowrap
    def checked(self, images: Array) -> Array:
        x, channels, fixed_side = jnp.asarray(images), len(self.mean), self.fixed_side
        floating = jnp.issubdtype(x.dtype, jnp.floating)
        if x.ndim != 4 or x.shape[3] not in (1, channels) or not floating:
            raise InputError(
                f"This model takes floats in [0, 1] of shape (n, height, width, {channels}), not "
                f"{x.dtype} of shape {x.shape}. Put the channels last, and divide bytes by 255."
            )
        if is_concrete(x) and np.any(np.abs(np.asarray(x) - 0.5) > 1.4):
            raise InputError(
                f"This model takes pixels in [0, 1], but these run from {x.min():g} to "
                f"{x.max():g}. Divide bytes by 255, and leave the normalising to the model."
            )
        demand_pixels(x)
        if fixed_side and not (self.size or self.framing) and x.shape[1] != x.shape[2]:
            raise InputError(
                f"This model takes square images, not {x.shape[1]}×{x.shape[2]}. Crop them, or "
                f"give {flag('size', fixed_side)} to squeeze them."
            )
        return x.astype(jnp.promote_types(x.dtype, jnp.float32))

    def pixels(self, images: Array) -> Array:
        x, channels, fixed_side = self.checked(images), len(self.mean), self.fixed_side
        if self.framing:
            x = _framed(x, Framing.of(self.framing))
        mean = jnp.array(self.mean, x.dtype)[None, None, None]
        deviation = jnp.array(self.deviation, x.dtype)[None, None, None]
        x, side = (x - mean) / deviation, self.size or fixed_side
        if side is None or self.framing:
            return x
        return jax.image.resize(x, (x.shape[0], side, side, channels), "bilinear")


def _framed(x: Array, framing: Framing) -> Array:
    if x.shape[1:3] == framing.sides:
        return x
    down, across = framing.matrices(x.shape[1], x.shape[2])
    # Pillow resizes the rows first, and makes bytes of each pass. With a sharp filter, which
    # overshoots, that is enough to move a code.
    for matrix, axes in ((across, "bj,nijc->nibc"), (down, "ai,nijc->najc")):
        x = jnp.einsum(axes, matrix, x, precision="highest")
        if matrix.min() < 0:
            x = jnp.clip(x, 0, 1)
            x += jax.lax.stop_gradient(jnp.round(255 * x) / 255 - x)
    return x
