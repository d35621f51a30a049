"""The ImageNet ResNet (He et al. 2016), as Transformers and timm store it."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from ._published import Published


class PublishedResNet(Published):
    """It has no training mode of its own, and only hardening updates its batch statistics.

    Attributes:
        stem: The channels of the first convolution.
        blocks: For each block, the (channels, side, stride) of each of its convolutions.
    """

    stem: int
    blocks: tuple[tuple[tuple[int, int, int], ...], ...]
    framing: tuple | None = None

    @nn.compact
    def __call__(self, images: Array, for_logits: bool = False) -> Array:
        def layer(x: Array, name: str, channels: int, side: int, stride: int) -> Array:
            options = {"padding": side // 2, "use_bias": False, "name": name}
            x = nn.Conv(channels, (side, side), stride, **options)(x)  # type: ignore[arg-type]
            return nn.BatchNorm(use_running_average=True, name=f"{name}_norm")(x)

        x = nn.relu(layer(self.pixels(images), "stem", self.stem, 7, 2))
        x = _halved(_halved(x, 2), 1)
        for b, block in enumerate(self.blocks):
            y = x
            for k, sizes in enumerate(block):
                y = layer(nn.relu(y) if k else y, f"block{b}_conv{k}", *sizes)
            stride = max(sizes[2] for sizes in block)
            if stride > 1 or x.shape[-1] != y.shape[-1]:
                x = layer(x, f"block{b}_shortcut", y.shape[-1], 1, stride)
            x = nn.relu(x + y)
        return x.mean(axis=(1, 2))


def _halved(x: Array, axis: int) -> Array:
    """The maximum over 3 at stride 2. The gradient of XLA's own pooling is slow on a CPU."""

    def padded(x: Array, before: int, after: int) -> Array:
        edges = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, jnp.array(-jnp.inf, x.dtype), edges)

    x = padded(x, 0, x.shape[axis] % 2)
    pairs = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
    even, odd = jnp.unstack(pairs, axis=axis + 1)
    top = padded(odd, 1, -1)
    for later in (even, odd):
        top = jnp.where(later > top, later, top)  # A tie goes to the first, as in PyTorch.
    return top
