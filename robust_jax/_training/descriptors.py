"""A label-free description of each input, in which similar inputs lie close together."""

import warnings
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from .._backend.batches import check_model, in_batches
from .._core.arrays import check_data
from .._core.callables import Encode, Traced, as_traced
from .._core.messages import InputError
from .._core.scaling import comparable
from .._core.threat import Ball
from .views import distorted

_COMPONENTS, _WIDE = 128, 1024
_SAMPLE = 5000  # Examples that the principal components are fitted to.
_BLOCK = 2048
_LEAST_SIDE = 16  # Smaller images are no more than a patch or two.
_PATCH, _ATOMS, _GRID = 6, 128, 4


def describe(
    x: np.ndarray, ball: Ball, teacher: Encode | None, steady: bool = False, seen: int | None = None
) -> np.ndarray:
    """By the teacher if there is one. `steady` asks for `describe_photographs` where it suits.

    Here and below, only the first `seen` examples are fitted to, if that is given.
    """
    if teacher is not None:
        return describe_codes(in_batches(check_model("teacher", teacher, x), x), seen)
    if steady and is_photograph(x):
        return describe_photographs(x, seen)
    return describe_inputs(comparable(x, ball.norm, ball.radius, seen), seen)


def clusters_of(points: np.ndarray, count: int, seen: int | None = None) -> np.ndarray:
    """Each point's k-means cluster. Equal points may leave fewer than `count`."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        sample = _some(points, 10_000, seen)
        means = KMeans(count, n_init=3, max_iter=50, random_state=0).fit(sample)
    return means.predict(points).astype(np.int32)


def _some(x: np.ndarray, most: int, seen: int | None) -> np.ndarray:
    return x[: seen : -(-(seen or len(x)) // most)]


def describe_inputs(x: np.ndarray, seen: int | None = None) -> np.ndarray:
    """Shape (n, at most 128): principal components of pixels, of patch responses, or of both."""
    known = x if seen is None else x[:seen]
    images = x.ndim == 4 and known.min() >= 0
    patches = images and min(x.shape[1:3]) >= _LEAST_SIDE and x.shape[-1] <= 4
    colour = patches and x.shape[-1] > 1
    top = (known.max() or 1) if images else None

    def values(some: np.ndarray) -> np.ndarray:
        some = some if top is None else some / top
        # The root makes an image's outline count for more than its brightness.
        return np.sqrt(np.maximum(some, 0)) if images and not colour else some

    respond = _responder(values(_some(x, 500, seen))) if patches else None

    def parts(some: np.ndarray) -> list[np.ndarray]:
        some = values(some)
        # The pixels of a colour photograph say more about its background than about its subject.
        pixels = [] if colour else [some.reshape(len(some), -1)]
        return [*pixels, in_batches(respond, some)] if respond else pixels

    sampled = parts(_some(x, _SAMPLE, seen))
    scales = [np.sqrt(part.var(axis=0).sum()) or 1 for part in sampled]

    def joined(found: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part / scale for part, scale in zip(found, scales, strict=True)], 1)

    sample = joined(sampled)
    del sampled
    # The responses are five times the size of a small image, so they are never all held.
    blocks = (joined(parts(x[i : i + _BLOCK])) for i in range(0, len(x), _BLOCK))
    return _components(sample, blocks, 0.3 if colour else 0.15, seen)


def is_photograph(x: np.ndarray) -> bool:
    """Whether these are colour images that are large enough to have patches."""
    return x.ndim == 4 and min(x.shape[1:3]) >= _LEAST_SIDE and x.shape[-1] == 3 and x.min() >= 0


def describe_photographs(x: np.ndarray, seen: int | None = None) -> np.ndarray:
    """The 128 mixtures of patch responses that a crop, a mirror or new colours change least.

    That is slow feature analysis (Wiskott and Sejnowski 2002) on pairs of views.
    """
    sample = np.asarray(_some(x, _SAMPLE, seen))
    top = sample.max() or 1
    respond = _responder(_some(x, 500, seen) / top, 2 * _ATOMS)
    responses = in_batches(respond, sample / top)
    # The covariances below need several examples for each dimension.
    count = max(min(_WIDE, len(sample) // 4), 2)
    pca = PCA(count, iterated_power=2, random_state=0).fit(responses)
    first = pca.transform(responses)
    del responses

    def components(images: np.ndarray, view: bool = False) -> np.ndarray:
        found = []
        for i in range(0, len(images), _BLOCK // 4):
            some = images[i : i + _BLOCK // 4] / top
            some = np.asarray(distorted(jax.random.key(i), some)) if view else some
            found.append(pca.transform(in_batches(respond, some)))
        return np.concatenate(found)

    second = components(sample, view=True)
    change, spread = np.cov((second - first).T), np.cov(np.concatenate([first, second]).T)
    ridge = (0.05 * np.trace(change) / count or 1) * np.eye(count)
    steadiest = scipy.linalg.eigh(spread, change + ridge)[1][:, ::-1][:, :_COMPONENTS]
    return of_one_length(components(x) @ steadiest, seen)


def describe_codes(codes: np.ndarray, seen: int | None = None) -> np.ndarray:
    """The same for a teacher's codes."""
    flat = check_data("The output of teacher", codes).reshape(len(codes), -1).astype(np.float32)
    if (flat == flat[:1]).all():
        raise InputError("teacher gives every input the same code. Use another, or leave it out.")
    return _components(_some(flat, _SAMPLE, seen), [flat], 0.15, seen)


def _components(
    sample: np.ndarray, blocks: Iterable[np.ndarray], whitening: float, seen: int | None
) -> np.ndarray:
    pca = PCA(min(_COMPONENTS, *sample.shape), iterated_power=2, random_state=0).fit(sample)
    variance = np.maximum(pca.explained_variance_, 1e-6 * pca.explained_variance_[0])
    return of_one_length(np.concatenate([*map(pca.transform, blocks)]) * variance**-whitening, seen)


def of_one_length(points: np.ndarray, seen: int | None) -> np.ndarray:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if points.shape[1] <= 2:  # With so few components a direction says too little.
        lengths = lengths[:seen].mean()
    return (points * points.shape[1] ** 0.5 / np.maximum(lengths, 1e-12)).astype(np.float32)


def _sides(x: Array | np.ndarray) -> tuple[int, int, int]:
    """The stride between patches, and how many fit down and across."""
    stride = max(min(x.shape[1:3]) // 14, 2)
    return stride, (x.shape[1] - _PATCH) // stride + 1, (x.shape[2] - _PATCH) // stride + 1


@jax.jit
def _patches(x: Array) -> Array:
    """Shape (n, places, values), each patch with its brightness and contrast evened out."""
    stride, down, across = _sides(x)
    shifts = [(i, j) for i in range(_PATCH) for j in range(_PATCH)]
    windows = [x[:, i::stride, j::stride][:, :down, :across] for i, j in shifts]
    patches = jnp.concatenate(windows, axis=-1).reshape(len(x), down * across, -1)
    patches -= patches.mean(axis=-1, keepdims=True)
    return patches / jnp.sqrt(jnp.mean(patches**2, axis=-1, keepdims=True) + 0.01)


def _pooling(places: int) -> np.ndarray:
    centres = (np.arange(_GRID) + 0.5) * places / _GRID - 0.5
    weights = np.exp(-2 * ((np.arange(places)[None] - centres[:, None]) * _GRID / places) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _respond(filters: Array, mean: Array, threshold: Array, pooling: Array, x: Array) -> Array:
    match = _patches(x) @ filters - (mean @ filters)[None, None]
    pooled = [
        jnp.einsum("gp,npf->ngf", pooling, jax.nn.relu(m - threshold)) for m in (match, -match)
    ]
    return jnp.sqrt(jnp.concatenate(pooled, axis=-1)).reshape(len(x), -1)


def _responder(x: np.ndarray, count: int = _ATOMS) -> Traced:
    """How well each region matches whitened patches drawn from `x` (Coates and Ng 2011)."""
    patches = np.asarray(_patches(x))
    patches = patches.reshape(-1, patches.shape[-1])
    mean, contrast = patches.mean(axis=0), np.linalg.norm(patches, axis=1).astype(float) + 1e-9
    values, vectors = np.linalg.eigh(np.cov(patches.T))
    whiten = vectors / np.sqrt(values + 0.1) @ vectors.T
    white = (patches - mean) @ whiten
    atoms = white[np.random.default_rng(0).choice(len(white), count, p=contrast / contrast.sum())]
    atoms /= np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-12)
    _, down, across = _sides(x)
    pooling = np.kron(_pooling(down), _pooling(across))
    arrays = whiten @ atoms.T, mean, (white @ atoms.T).std() / 4, pooling
    respond = jax.tree_util.Partial(_respond, *(jnp.asarray(a, jnp.float32) for a in arrays))
    return as_traced(respond)
