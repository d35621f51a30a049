"""Whether a search still finds the right item under attack."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import check_model, full_batches, in_batches
from .._backend.devices import across_devices, placed
from .._backend.sizes import at_once
from .._core.callables import Encode, Traced, as_traced
from .._core.checks import check_choice, check_count
from .._core.messages import Doubt, InputError, Progress
from .._core.threat import Ball, check_dataset, move, rows
from .accuracy import MASKED, evaluate
from .campaign import PGD_STEPS, UNIT, Campaign, visit
from .gallery import SIMILARITIES, WHOLE, Gallery, Ranking

_RIVALS = 49
_MOST_QUERIES = 1024  # At once. Each has a score for every item.
_SHORTLIST = 32  # Of wrong items and of right ones, around a query and around its latest attack.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RobustRetrieval:
    """Shares of the queries. A stronger attack could only lower `robust`.

    Attributes:
        clean: Those that find a right item with no attack, or with `targets` do not find theirs.
        robust: Those that still do under every attack.
        x_adv: The worst point found in each query's ball.
        interval: A 95% Clopper-Pearson interval for `robust`, over the sampling of queries.
        masked: Whether the gradients look masked, in which case `robust` is less sure.
        survived: A boolean for each query: whether it counts in `robust`.
    """

    clean: float
    robust: float
    x_adv: np.ndarray = dataclasses.field(repr=False)
    interval: tuple[float, float]
    masked: bool
    survived: np.ndarray = dataclasses.field(repr=False)


@procedures.scores
def robust_retrieval(
    key: Array,
    encode: Encode,
    queries: ArrayLike,
    gallery: ArrayLike,
    ball: Ball,
    *,
    k: int = 1,
    query_labels: ArrayLike | None = None,
    gallery_labels: ArrayLike | None = None,
    similarity: str = "cosine",
    targets: ArrayLike | None = None,
    batch_size: int | None = None,
    progress: Progress | None = None,
) -> RobustRetrieval:
    """Recall at `k` when each query meets the attacks of `robust_accuracy`.

    A query holds if its best right item beats its k-th best wrong one, so a tie is a loss. With
    labels, the right items are those with the query's label. Without, it is the clean query's
    nearest item.

    Args:
        key: Seeds the attacks.
        encode: Maps a batch of queries to codes.
        queries: Inputs of shape (n, ...). Leave them out of the gallery, or they find themselves.
        gallery: Codes, with a row for each item, such as an old index or those of class texts.
            It is not copied, so it may be a mapped file.
        ball: One budget for all queries.
        k: How many of the nearest items count.
        query_labels, gallery_labels: Numbers or strings. Give both or neither.
        similarity: "cosine", "dot" or "euclidean".
        targets: For impersonation, in place of labels: for each query, the row of the gallery
            that the attacker wants among the first `k`. A query holds if it stays out.
        batch_size: As for `robust_accuracy`.
        progress: Called now and then with the work done and a guess at the total.

    Examples:
        >>> queries, gallery = jnp.array([[1.0, 0.0], [0.6, 0.5]]), jnp.eye(2)
        >>> ball = rj.Ball("linf", 0.1, bounds=(0, 1))
        >>> found = rj.robust_retrieval(jax.random.key(0), lambda x: x, queries, gallery, ball)
        >>> print(found.clean, found.robust, found.survived)
        1.0 0.5 [ True False]
    """
    x = check_dataset(queries, ball, least=1)
    check_choice("similarity", similarity, SIMILARITIES)
    check_count("k", k)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    model = check_model("encode", as_traced(encode), x)
    codes = in_batches(model, x).reshape(len(x), -1).astype(x.dtype)
    if not np.isfinite(codes).all():
        raise InputError("encode gives NaN or infinity for some queries. Make it finite.")
    items = _checked_gallery(gallery, codes.shape[1], k)
    own, labels = _right_items(len(x), len(items), query_labels, gallery_labels, targets)
    index = Gallery(items, labels, similarity)
    own = index.first(codes, 1)[:, 0].astype(np.int32) if own is None else own
    options = k, targets is not None, ball, batch_size
    campaign = retrieval_campaign(key, model, x, codes, own, index, *options)
    found, sign = evaluate(campaign, PGD_STEPS, None, progress)
    if sign:
        warnings.warn(MASKED.format(sign), Doubt, stacklevel=procedures.CALLER)
    fields = found.x_adv, found.interval, found.masked, found.survived
    return RobustRetrieval(found.clean, found.robust, *fields)


def retrieval_campaign(
    key: Array,
    encode: Traced,
    x: np.ndarray,
    codes: np.ndarray,
    own: np.ndarray,
    gallery: Gallery,
    k: int,
    impersonating: bool,
    ball: Ball,
    batch_size: int | None,
    unit: int = UNIT,
) -> Campaign:
    """`own` is as in `Ranking`, for each of the queries `x`."""
    size = min(len(x), batch_size or at_once(encode, x, unit, _MOST_QUERIES))
    search = _Search(encode, gallery, k, impersonating)
    search.begin(codes.astype(x.dtype), own, size)
    return _Campaign(key, search, x, ball, size, unit)


def _checked_gallery(gallery: Any, width: int, k: int) -> np.ndarray:
    items = np.asarray(gallery)
    if items.ndim < 2 or np.prod(items.shape[1:]) != width or items.dtype.kind in "OSUc":
        raise InputError(
            f"gallery must hold codes of {width} numbers, as encode gives, not {items.dtype} of "
            f"shape {items.shape}. Encode its items first."
        )
    if k >= len(items):
        raise InputError(f"k must be under the gallery's {len(items)} items, not {k}.")
    for start in range(0, len(items), WHOLE):
        if not np.isfinite(items[start : start + WHOLE]).all():
            raise InputError("gallery has NaN or infinity. Leave those items out.")
    return items


def _one_each(name: str, given: Any, count: int) -> np.ndarray:
    found = np.asarray(given)
    if found.shape != (count,):
        raise InputError(f"{name} must have shape ({count},), not {found.shape}.")
    if (found != found).any():
        raise InputError(f"{name} has NaN. Leave those rows out.")
    return found


def _right_items(
    queries: int, items: int, query_labels: Any, gallery_labels: Any, targets: Any
) -> tuple[np.ndarray | None, np.ndarray]:
    """The queries' labels, unless their nearest items are to give them, and the gallery's."""
    if (query_labels is None) != (gallery_labels is None):
        raise InputError("Give both query_labels and gallery_labels, or neither.")
    if query_labels is None and targets is None:
        return None, np.arange(items)
    if query_labels is None:
        wanted = _one_each("targets", targets, queries)
        if wanted.dtype.kind not in "iu" or wanted.min() < 0 or wanted.max() >= items:
            raise InputError(f"targets must be rows of the gallery, from 0 to {items - 1}.")
        return wanted.astype(np.int32), np.arange(items)
    if targets is not None:
        raise InputError("Give targets or labels, not both.")
    names, labels = np.unique(
        _one_each("gallery_labels", gallery_labels, items), return_inverse=True
    )
    places = {name: number for number, name in enumerate(names.tolist())}
    asked = _one_each("query_labels", query_labels, queries).tolist()
    own = np.array([places.get(name, len(names)) for name in asked], np.int32)
    if (own == len(names)).all():
        raise InputError("No query's label is in gallery_labels. Give both in the same form.")
    return own, labels


@across_devices("x", "offset", exact=True)
def _codes_at(encode: Traced, x: Array, ball: Ball, offset: Array) -> Array:
    return rows(encode(move(ball, offset, x))).astype(x.dtype)


class _Search:
    """Makes each batch's classifier.

    Of a large gallery that sees only the items around its queries and around their latest points.
    """

    def __init__(self, encode: Traced, gallery: Gallery, k: int, impersonating: bool) -> None:
        self.encode, self.gallery = placed(encode), gallery
        self.k, self.impersonating = k, impersonating
        self.whole, self.count = len(gallery.codes) <= WHOLE, max(_SHORTLIST, k)

    def begin(self, codes: np.ndarray, own: np.ndarray, size: int) -> None:
        self.own, self.dtype = own, codes.dtype
        count = min(len(self.gallery.codes), 512) if self.whole else self.count
        batches = full_batches(len(codes), size)
        parts = [self.gallery.nearest(codes[i], own[i], count) for i in batches]
        found = np.concatenate(parts, axis=1)[:, : len(codes)]
        self.near_clean, self.near_latest = found, found.copy()
        self.rivals = np.stack([*map(self._rivals, found[0], own)])
        if self.whole:
            self.every = placed(self._items(np.arange(len(self.gallery.codes)), None))

    def _items(self, index: np.ndarray, size: int | None) -> tuple[np.ndarray, np.ndarray]:
        items, labels = self.gallery.padded(index, size or len(index))
        return items.astype(self.dtype, copy=False), labels

    def _rivals(self, near: np.ndarray, own: int) -> np.ndarray:
        """The nearest item of each wrong label, and then the other wrong ones."""
        labels = self.gallery.labels[near]
        later = ~np.isin(np.arange(len(near)), np.unique(labels, return_index=True)[1])
        order = np.lexsort([later, labels == own])[:_RIVALS]
        return np.where(labels == own, -1, near)[order]

    def follow(self, rows: np.ndarray, codes: np.ndarray) -> None:
        """After this, the classifier of these rows is right at these codes."""
        self.near_latest[:, rows] = self.gallery.nearest(codes, self.own[rows], self.count)

    def classifier(self, rows: np.ndarray) -> Traced:
        if self.whole:
            seen, rivals = self.every, self.rivals[rows]
        else:
            near = np.stack([self.near_clean[:, rows], self.near_latest[:, rows]])
            index = np.unique(near)
            seen = self._items(index, min(near.size, len(self.gallery.codes)))
            rivals = np.where(self.rivals[rows] < 0, -1, np.searchsorted(index, self.rivals[rows]))
        arrays: Any = *seen, self.own[rows], np.int32(rivals)
        options = self.gallery.similarity, self.k, self.impersonating
        return as_traced(Ranking(self.encode, *arrays, *options))  # type: ignore[call-arg,misc]


class _Campaign(Campaign):
    def __init__(
        self, key: Array, search: _Search, x: np.ndarray, ball: Ball, size: int, unit: int
    ) -> None:
        self.retrieval, parts = search, []
        for i in full_batches(len(x), size):
            unmoved = x[i], np.zeros(size, np.int32), ball, np.zeros_like(x[i])
            parts.append(np.asarray(visit(search.classifier(i), *unmoved)[1]))
        logits = np.concatenate(parts)[: len(x)]
        y = np.full(len(x), logits.shape[1] - 1, np.int32)
        super().__init__(key, search.encode, x, y, ball, logits, size, unit)

    def model_for(self, rows: np.ndarray) -> Traced:
        return self.retrieval.classifier(rows)

    def judge(self, index: np.ndarray, padded: np.ndarray, offset: Array) -> list[np.ndarray]:
        if not self.retrieval.whole:
            codes = _codes_at(self.model, self.x[padded], self.ball, offset)
            found = np.asarray(codes)[: len(index)]
            self.retrieval.follow(padded, np.resize(found, codes.shape))
        return super().judge(index, padded, offset)
