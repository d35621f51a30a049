"""Lower bounds on mutual information from a matrix of scores, `scores[i, j] = T(x_i, z_j)`."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._core.arrays import is_concrete
from .._core.checks import check_count
from .._core.meshes import whole
from .._core.messages import InputError


def _as_scores(scores: ArrayLike) -> Array:
    scores = whole(jnp.asarray(scores))
    if scores.ndim != 2 or scores.shape[0] != scores.shape[1] or scores.size == 0:
        raise InputError(
            f"scores must be a square matrix, scores[i, j] = T(x_i, z_j), not shape {scores.shape}."
        )
    return scores.astype(jnp.promote_types(scores.dtype, jnp.float32))


def check_negatives(negatives: ArrayLike, n: int) -> Array:
    mask = whole(jnp.asarray(negatives))
    if mask.shape != (n, n) or mask.dtype != bool:
        raise InputError(
            f"negatives must be a boolean mask of shape {(n, n)}, "
            f"not {mask.dtype} of shape {mask.shape}."
        )
    if is_concrete(negatives) and not np.any(np.asarray(negatives)):
        raise InputError("negatives selects no pair. Set at least one entry, or pass None.")
    return mask


def _terms(scores: ArrayLike, negatives: ArrayLike | None) -> tuple[Array, Array, Array]:
    """The joint term and the log of the marginal term, both less a shift, and the shift."""
    scores = _as_scores(scores)
    mask = jnp.ones(scores.shape, bool)
    if negatives is not None:
        mask = check_negatives(negatives, len(scores))
    chosen = jnp.where(mask, scores, -jnp.inf)
    # Shifting both terms keeps their difference precise when the scores are large.
    shift = lax.stop_gradient(chosen.max())
    marginal = jnp.log(jnp.exp(chosen - shift).sum() / mask.sum())
    return jnp.mean(jnp.diagonal(scores) - shift), marginal, shift


def donsker_varadhan(scores: ArrayLike, *, negatives: ArrayLike | None = None) -> Array:
    """The Donsker-Varadhan bound in nats: mean_i S_ii - ln mean_ij exp S_ij.

    Args:
        scores: Shape (n, n), with matching pairs on the diagonal.
        negatives: A boolean mask of the pairs in the second mean. By default all n² are, which
            caps the value at ln n. With any other mask it has no cap and is biased upwards.

    Examples:
        >>> print(rj.donsker_varadhan(100 * jnp.eye(4)).round(3))  # ln 4
        1.386
    """
    joint, marginal, _ = _terms(scores, negatives)
    return joint - marginal


def infonce(scores: ArrayLike) -> Array:
    """The InfoNCE bound in nats (van den Oord et al. 2018): mean_i (S_ii - ln mean_j exp S_ij).

    It lies between `donsker_varadhan(scores)` and ln n.

    Examples:
        >>> print(rj.infonce(100 * jnp.eye(4)).round(3))  # ln 4
        1.386
    """
    scores = _as_scores(scores)
    shifted = scores - lax.stop_gradient(scores.max(axis=1, keepdims=True))
    return jnp.mean(jnp.diagonal(shifted) - jnp.log(jnp.exp(shifted).mean(axis=1)))


def sample_negatives(key: Array, batch_size: int, count: int) -> Array:
    """Zhu et al.'s pairing scheme: a boolean mask with `count` random columns in each row.

    A row may draw its own column, so `count = batch_size` selects all pairs.

    Examples:
        >>> print(rj.sample_negatives(jax.random.key(0), 4, 2).sum(axis=1))
        [2 2 2 2]
    """
    check_count("batch_size", batch_size)
    check_count("count", count)
    if count > batch_size:
        raise InputError(f"count ({count}) must be at most batch_size ({batch_size}).")
    row = jnp.arange(batch_size) < count
    return jax.random.permutation(key, jnp.tile(row[None], (batch_size, 1)), 1, independent=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mine:
    """The bound in `nats`, and the `log_average` to pass to the next call of `mine`."""

    nats: Array
    log_average: Array


def mine(
    scores: ArrayLike,
    log_average: ArrayLike = -np.inf,
    *,
    negatives: ArrayLike | None = None,
    decay: float | Array = 0.99,
) -> Mine:
    """`donsker_varadhan` with MINE's gradient correction (Belghazi et al. 2018).

    The value is unchanged. The gradient of ln m, with m = mean exp S_ij, is biased because it
    divides by one batch's m; here it divides by a moving average of m.

    Args:
        scores: Shape (n, n), with matching pairs on the diagonal.
        log_average: The last result's `log_average`, or -inf on the first step.
        negatives: As in `donsker_varadhan`.
        decay: The weight of the past in the average, in [0, 1). 0 turns the correction off.

    Examples:
        >>> first = rj.mine(100 * jnp.eye(4))
        >>> print(rj.mine(100 * jnp.eye(4), first.log_average).nats.round(3))
        1.386
    """
    if is_concrete(decay) and not 0 <= float(np.asarray(decay)) < 1:
        raise InputError(f"decay must be in [0, 1), not {decay!r}.")
    joint, marginal, shift = _terms(scores, negatives)
    now, past = lax.stop_gradient((marginal, log_average - shift))
    mixed = jnp.logaddexp(jnp.log(decay) + past, jnp.log1p(-decay) + now)
    average = jnp.where(jnp.isneginf(past), now, mixed)
    corrected = now + jnp.exp(now - average) * (marginal - now)
    return Mine(joint - corrected, average + shift)
