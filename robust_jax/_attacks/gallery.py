"""A gallery of codes as a classifier of queries, in memory that does not grow with the gallery."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.callables import STATIC, Traced
from .._core.threat import rows

SIMILARITIES = "cosine", "dot", "euclidean"
WHOLE = 16_384  # Attacks see a gallery of up to so many items whole, and a search takes so many.

_ABSENT = -1e30
_QUERIES = 256  # At once.


def similarities(kind: str, codes: Array, items: Array) -> Array:
    """Of shape (codes, items). For one code, a nearer item has a higher one."""
    if kind == "cosine":
        codes, items = (
            a * lax.rsqrt((a * a).sum(1, keepdims=True) + 1e-30) for a in (codes, items)
        )
    if kind != "euclidean":
        return codes @ items.T
    # Far from the origin, the products would round the distances away.
    codes, items = codes - items[:1], items - items[:1]
    return codes @ items.T - ((items * items).sum(1)[None] + (codes * codes).sum(1)[:, None]) / 2


@functools.partial(jax.jit, static_argnums=(0, 1))
def _nearest_of(
    kind: str, count: int, codes: Array, own: Array, items: Array, labels: Array
) -> tuple[Array, Array]:
    """The best scores and their places, among each code's wrong items and among its right ones."""
    scores, right = similarities(kind, codes, items), labels[None] == own[:, None]
    sides = jnp.stack([~right & (labels >= 0)[None], right])
    return lax.top_k(jnp.where(sides, scores[None], -jnp.inf), count)


@dataclasses.dataclass(frozen=True)
class Gallery:
    """It stays on the host, and is never copied. `labels` count from 0."""

    codes: np.ndarray
    labels: np.ndarray
    similarity: str

    def nearest(self, codes: np.ndarray, own: np.ndarray, count: int) -> np.ndarray:
        """Shape (2, codes, count): the nearest items with another label than `own`, and with it.

        Where there are too few, other items fill their places.
        """
        size = max(min(WHOLE, len(self.codes)), count)
        scores, places = (
            np.zeros((2, len(codes), 0), codes.dtype),
            np.zeros((2, len(codes), 0), int),
        )
        for start in range(0, len(self.codes), size):
            items, labels = self.padded(np.arange(start, min(start + size, len(self.codes))), size)
            items = items.astype(codes.dtype, copy=False)
            best, at = _nearest_of(self.similarity, count, codes, own, items, labels)
            scores = np.concatenate([scores, best], axis=2)
            places = np.concatenate([places, start + np.asarray(at, int)], axis=2)
            order = np.argsort(-scores, axis=2, kind="stable")[..., :count]
            scores, places = (np.take_along_axis(each, order, 2) for each in (scores, places))
        return np.minimum(places, len(self.codes) - 1)

    def first(self, codes: np.ndarray, count: int) -> np.ndarray:
        """Shape (codes, count): the nearest items, whatever their labels."""
        parts = np.split(codes, range(_QUERIES, len(codes), _QUERIES))
        found = (self.nearest(each, np.full(len(each), -2, np.int32), count)[0] for each in parts)
        return np.concatenate([*found])

    def padded(self, index: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """These items and their labels, filled up to `size` with items whose label is -1."""
        filled = np.resize(index, size)
        labels = np.where(np.arange(size) < len(index), self.labels[filled], -1).astype(np.int32)
        return self.codes[filled].reshape(size, -1), labels


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Ranking:
    """Logits for one batch of queries. The last is greatest just where the defender wins.

    It comes last, so that a tie is a loss.

    Attributes:
        labels: Of the items, or -1 for padding.
        own: Each query's right label, or the label that the attacker wants if `impersonating`.
        rivals: For each query, the places of the wrong items that attacks can aim at, or -1.
    """

    encode: Traced
    items: Array
    labels: Array
    own: Array
    rivals: Array
    similarity: str = dataclasses.field(metadata=STATIC)
    k: int = dataclasses.field(metadata=STATIC)
    impersonating: bool = dataclasses.field(metadata=STATIC)

    def __call__(self, x: Array) -> Array:
        scores = similarities(self.similarity, rows(self.encode(x)).astype(x.dtype), self.items)
        right = self.labels[None] == self.own[:, None]
        best = jnp.where(right, scores, _ABSENT).max(axis=1, keepdims=True)
        wrong = jnp.where(right | (self.labels < 0)[None], _ABSENT, scores)
        kth = (
            wrong.max(axis=1, keepdims=True) if self.k == 1 else lax.top_k(wrong, self.k)[0][:, -1:]
        )
        if self.impersonating:
            return jnp.concatenate([best, kth], axis=1)
        rivals = jnp.take_along_axis(scores, jnp.maximum(self.rivals, 0), axis=1)
        # One rival that passes the right item is not enough, unless k is 1.
        rivals = jnp.where((self.rivals >= 0) & (rivals <= kth), rivals, kth)
        return jnp.concatenate([kth, rivals, best], axis=1)
