"""Critics: inputs (n, ...) and codes (m, ...) to the (n, m) scores of all pairs."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from ._conv import activate, conv_stack


def _full(a: Array) -> Array:
    return a.astype(jnp.promote_types(a.dtype, jnp.float32))


def all_dots(a: Array, b: Array) -> Array:
    # Scores are exponentiated, so they keep full precision on accelerators too.
    return jnp.matmul(_full(a), _full(b).T, precision=lax.Precision.HIGHEST)


class _Embedding(nn.Module):
    """Two 1×1 convolutions with a linear shortcut, averaged over locations."""

    features: int
    batch_norm: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        n, channels = len(x), x.shape[-1]
        hidden = nn.Dense(self.features, name="hidden")(x.reshape(-1, channels))
        hidden = activate(hidden, "hidden", self.batch_norm, train)
        # All that follows is linear, so averaging first gives the same scores for less work.
        hidden = hidden.reshape(n, -1, self.features).mean(axis=1)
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
        sizes = self.features, self.batch_norm
        a = _Embedding(*sizes, name="input")(x, train)
        b = _Embedding(*sizes, name="code")(z.reshape(len(z), -1), train)
        return all_dots(a, b) / self.features**0.5


def _padded_identity(key: Array, shape: tuple[int, int], dtype: DTypeLike = jnp.float32) -> Array:
    noise = jax.random.uniform(key, shape, dtype, -0.01, 0.01)
    return jnp.where(jnp.eye(*shape, dtype=bool), 1, noise)


class _Normalised(nn.Module):
    """LayerNorm(W2 relu(BN(W1 v)) + b + S v), for each row v."""

    features: int
    batch_norm: bool

    @nn.compact
    def __call__(self, v: Array, train: bool) -> Array:
        hidden = nn.Dense(self.features, name="hidden")(v)
        hidden = activate(hidden, "hidden", self.batch_norm, train)
        shortcut = nn.Dense(self.features, False, kernel_init=_padded_identity, name="shortcut")
        summed = _full(nn.Dense(self.features, name="out")(hidden) + shortcut(v))
        return nn.LayerNorm(epsilon=1e-5, name="scale")(summed)


class LocalCritic(nn.Module):
    """The critic in the code of Zhu et al. (2020); the defaults are theirs.

    Two convolutions give a feature at each location of an image. The result has shape
    (locations, n, m), with the dot products of each one's embedding and each code's.

    Attributes:
        width, batch_norm, lowering: As in `Encoder`, for the image branch.
        features: Size of both embeddings, which have about the length √features.
        scale: What multiplies the scores.
    """

    width: int = 64
    features: int = 2048
    batch_norm: bool = True
    lowering: str | None = None
    scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array, z: Array, *, train: bool = False) -> Array:
        h = conv_stack(x, self.width, self.lowering, self.batch_norm, train, layers=2)
        h = h.reshape(len(x), -1, h.shape[-1]).swapaxes(0, 1)
        sizes = self.features, self.batch_norm
        a = _Normalised(*sizes, name="input")(h.reshape(-1, h.shape[-1]), train)
        b = _Normalised(*sizes, name="code")(z.reshape(len(z), -1), train)
        return all_dots(a, self.scale * b).reshape(-1, len(x), len(z))


class _Branch(nn.Module):
    """A linear map plus a two-layer correction, which starts at zero."""

    hidden: int
    features: int

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array]:
        x = x.reshape(len(x), -1)
        hidden = nn.relu(nn.Dense(self.hidden, name="hidden1")(x))
        # Saturating units give the flat scores that discrete codes call for.
        hidden = nn.tanh(nn.Dense(self.hidden, name="hidden2")(hidden))
        out = nn.Dense(2 * self.features, kernel_init=nn.initializers.zeros, name="out")(hidden)
        out += nn.Dense(2 * self.features, use_bias=False, name="shortcut")(x)
        shared, own = jnp.split(_full(out) / self.features**0.5, 2, axis=1)
        return shared, 0.5 * jnp.sum(own**2 - shared**2, axis=1)


class MLPCritic(nn.Module):
    """A critic for inputs of any shape: a dot product of two embeddings, plus a term from each.

    The terms are quadratic, so the critic can express the log density ratio of a Gaussian pair.

    Attributes:
        hidden: Size of the two hidden layers in each branch.
        features: Size of both embeddings.
    """

    hidden: int = 128
    features: int = 32

    @nn.compact
    def __call__(self, x: Array, z: Array) -> Array:
        a, a_term = _Branch(self.hidden, self.features, name="input")(x)
        b, b_term = _Branch(self.hidden, self.features, name="code")(z)
        return all_dots(a, b) + a_term[:, None] + b_term[None, :]
