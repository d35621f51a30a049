"""The deep networks that Zhu et al. (2020) measure, in their usual forms for 32×32 images.

Each maps images to averaged features. A `LinearHead` on top makes the classifier.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from .._core.checks import check_choice
from ._conv import activate, check_images


def _conv(x: Array, features: int, size: int, name: str, stride: int = 1) -> Array:
    init = nn.initializers.he_normal()
    options = {"padding": size // 2, "use_bias": False, "kernel_init": init, "name": name}
    return nn.Conv(features, (size, size), stride, **options)(x)  # type: ignore[arg-type]


def _normalised(x: Array, features: int, size: int, name: str, stride: int, train: bool) -> Array:
    x = _conv(x, features, size, name, stride)
    return nn.BatchNorm(use_running_average=not train, momentum=0.9, name=f"{name}_norm")(x)


def _halve(x: Array, average: bool) -> Array:
    """Pools 2×2 blocks. A small image stops shrinking at one pixel."""
    n, h, w, channels = x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]
    if min(h, w) == 0:
        return x
    blocks = x[:, : 2 * h, : 2 * w].reshape(n, h, 2, w, 2, channels)
    return blocks.mean(axis=(2, 4)) if average else blocks.max(axis=(2, 4))


class VGG16(nn.Module):
    """Simonyan and Zisserman (2015), with batch normalisation. `width` is the first layer's."""

    width: int = 64

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        check_images(x)
        for stage, layers in enumerate((2, 2, 3, 3, 3)):
            for layer in range(layers):
                features, name = self.width * min(2**stage, 8), f"conv{stage + 1}_{layer + 1}"
                x = nn.relu(_normalised(x, features, 3, name, 1, train))
            x = _halve(x, average=False)
        return x.mean(axis=(1, 2))


class ResNet(nn.Module):
    """He et al. (2016), of `depth` 18 or 50. `width` is the first stage's."""

    depth: int = 18
    width: int = 64

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        check_images(x)
        check_choice("depth", str(self.depth), ("18", "50"))
        x = nn.relu(_normalised(x, self.width, 3, "stem", 1, train))
        for stage, blocks in enumerate((2, 2, 2, 2) if self.depth == 18 else (3, 4, 6, 3)):
            width = self.width * 2**stage
            for block in range(blocks):
                name, stride = f"block{stage + 1}_{block + 1}", 2 if stage and not block else 1
                if self.depth == 18:
                    layers = [(width, 3, stride), (width, 3, 1)]
                else:
                    layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                y = x
                for i, (features, size, step) in enumerate(layers):
                    y = nn.relu(y) if i else y
                    y = _normalised(y, features, size, f"{name}_conv{i + 1}", step, train)
                if stride > 1 or y.shape != x.shape:
                    x = _normalised(x, y.shape[-1], 1, f"{name}_shortcut", stride, train)
                x = nn.relu(x + y)
        return x.mean(axis=(1, 2))


class DenseNet121(nn.Module):
    """Huang et al. (2017). Each layer adds `growth` channels."""

    growth: int = 32

    @nn.compact
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        def unit(x: Array, features: int, size: int, name: str) -> Array:
            return _conv(activate(x, name, True, train), features, size, name)

        check_images(x)
        x = _conv(x, 2 * self.growth, 3, "stem")
        for stage, layers in enumerate((6, 12, 24, 16)):
            if stage:
                x = _halve(unit(x, x.shape[-1] // 2, 1, f"transition{stage}"), average=True)
            for layer in range(layers):
                name = f"layer{stage + 1}_{layer + 1}"
                y = unit(x, 4 * self.growth, 1, f"{name}_conv1")
                x = jnp.concatenate([x, unit(y, self.growth, 3, f"{name}_conv2")], axis=-1)
        return activate(x, "last", True, train).mean(axis=(1, 2))
