"""Models as a user would write them, with none of our layers. `twins` has them in PyTorch."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class ResNet18(nn.Module):
    """The usual form for 32×32 images, in evaluation mode."""

    width: int = 64

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def layer(x: Array, features: int, size: int, stride: int = 1) -> Array:
            init = nn.initializers.he_normal()
            x = nn.Conv(
                features, (size, size), stride, size // 2, use_bias=False, kernel_init=init
            )(x)
            return nn.BatchNorm(use_running_average=True)(x)

        x = nn.relu(layer(x, self.width, 3))
        for block in range(8):
            features, stride = self.width << block // 2, 2 if block in (2, 4, 6) else 1
            y = layer(nn.relu(layer(x, features, 3, stride)), features, 3)
            x = nn.relu(y + (layer(x, features, 1, stride) if stride > 1 else x))
        return nn.Dense(10)(x.mean(axis=(1, 2)))


class ViT(nn.Module):
    """Patches of 4×4, with the width and heads of ViT-Tiny."""

    width: int = 192
    depth: int = 6
    heads: int = 3

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.Conv(self.width, (4, 4), 4, "VALID")(x).reshape(len(x), -1, self.width)
        x += self.param("places", nn.initializers.normal(0.02), (1, *x.shape[1:]))
        for _ in range(self.depth):
            x += nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x))
            hidden = nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x)))
            x += nn.Dense(self.width)(hidden)
        return nn.Dense(10)(jnp.mean(nn.LayerNorm()(x), axis=1))


MODELS = {"resnet": ResNet18(), "vit": ViT()}
