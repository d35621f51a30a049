"""Critics: inputs (n, ...) and codes (m, ...) to the (n, m) scores of all pairs."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from ._conv import activate, conv_stack


def all_dots(a: Array, b: Array) -> Array:
    # Scores are exponentiated, so they keep full precision on accelerators too.
    return jnp.matmul(a, b.T, precision=lax.Precision.HIGHEST)


class _Embedding(nn.Module):
    """Two 1×1 convolutions with a linear shortcut, averaged over locations."""

    hidden: int
    features: int
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        n, channels = len(x), x.shape[-1]
        hidden = nn.Dense(self.hidden, name="hidden")(x.reshape(-1, channels))
        hidden = activate(hidden, "hidden", self.batch_norm, train)
        # All that follows is linear, so averaging first gives the same scores for less work.
        hidden = hidden.reshape(n, -1, self.hidden).mean(axis=1)
        x = x.reshape(n, -1, channels).mean(axis=1)
        shortcut = nn.Dense(self.features, use_bias=False, name="shortcut")(x)
        out = nn.Dense(self.features, kernel_init=nn.initializers.zeros, name="out")
        return out(hidden) + shortcut


class DotCritic(nn.Module):
    """The encode-and-dot critic of Zhu et al. (2020, Table 2); the defaults are the paper's.

    A score is the dot product of a code's embedding with an image's, averaged over locations.

    Attributes:
        width, batch_norm, lowering: As in `Encoder`, for the image branch.
        features: Size of both embeddings.
    """

    width: int = 64
    features: int = 2048
    batch_norm: bool = True
    lowering: str | None = None

    @nn.compact
    def __call__(self, x: Array, z: Array, *, train: bool = False) -> Array:
        x = conv_stack(x, self.width, self.lowering, self.batch_norm, train)
        sizes = self.features, self.features, self.batch_norm
        a = _Embedding(*sizes, name="input")(x, train)
        b = _Embedding(*sizes, name="code")(z.reshape(len(z), -1), train)
        return all_dots(a, b) / self.features**0.5


class MLPCritic(nn.Module):
    """A critic for inputs of any shape: a dot product of two embeddings, plus a term from each.

    The terms include the embeddings' squared lengths, so the critic can express the log density
    ratio of any Gaussian pair exactly.

    Attributes:
        hidden: Size of each branch's hidden layer.
        features: Size of both embeddings.
    """

    hidden: int = 128
    features: int = 32

    @nn.compact
    def __call__(self, x: Array, z: Array) -> Array:
        def embed(values: Array, name: str) -> tuple[Array, Array]:
            out = _Embedding(self.hidden, 2 * self.features, name=name)(
                values.reshape(len(values), -1)
            )
            shared, own = jnp.split(out / self.features**0.5, 2, axis=1)
            return shared, 0.5 * jnp.sum(own**2 - shared**2, axis=1)

        (a, a_term), (b, b_term) = embed(x, "input"), embed(z, "code")
        return all_dots(a, b) + a_term[:, None] + b_term[None, :]
