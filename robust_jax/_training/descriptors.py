"""A label-free description of each input, in which similar inputs lie close together."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.decomposition import PCA

from .._callables import Traced, as_traced, in_batches
from .._checks import check_data
from .._messages import InputError

_COMPONENTS = 128
_SAMPLE = 5000  # Examples that the principal components are fitted to.
_BLOCK = 2048
_LEAST_SIDE = 16  # Smaller images are no more than a patch or two.
_PATCH, _ATOMS, _GRID = 6, 128, 4


def describe_inputs(x: np.ndarray) -> np.ndarray:
    """Shape (n, at most 128): principal components of pixels, of patch responses, or of both."""
    images = x.ndim == 4 and x.min() >= 0
    patches = images and min(x.shape[1:3]) >= _LEAST_SIDE and x.shape[-1] <= 4
    colour = patches and x.shape[-1] > 1
    top = (x.max() or 1) if images else None

    def values(some: np.ndarray) -> np.ndarray:
        some = some if top is None else some / top
        # The root makes an image's outline count for more than its brightness.
        return np.sqrt(some) if images and not colour else some

    respond = _responder(values(x[:: -(-len(x) // 500)])) if patches else None

    def parts(some: np.ndarray) -> list[np.ndarray]:
        some = values(some)
        # The pixels of a colour photograph say more about its background than about its subject.
        pixels = [] if colour else [some.reshape(len(some), -1)]
        return [*pixels, in_batches(respond, some)] if respond else pixels

    sampled = parts(x[:: -(-len(x) // _SAMPLE)])
    scales = [np.sqrt(part.var(axis=0).sum()) or 1 for part in sampled]

    def joined(found: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part / scale for part, scale in zip(found, scales, strict=True)], 1)

    sample = joined(sampled)
    del sampled
    # The responses are five times the size of a small image, so they are never all held.
    blocks = (joined(parts(x[i : i + _BLOCK])) for i in range(0, len(x), _BLOCK))
    return _components(sample, blocks, 0.3 if colour else 0.15)


def describe_codes(codes: np.ndarray) -> np.ndarray:
    """The same for a teacher's codes."""
    flat = check_data("The output of teacher", codes).reshape(len(codes), -1).astype(np.float32)
    if (flat == flat[:1]).all():
        raise InputError("teacher gives every input the same code. Use another, or leave it out.")
    return _components(flat[:: -(-len(flat) // _SAMPLE)], [flat], 0.15)


def _components(sample: np.ndarray, blocks: Iterable[np.ndarray], whitening: float) -> np.ndarray:
    pca = PCA(min(_COMPONENTS, *sample.shape), iterated_power=2, random_state=0).fit(sample)
    variance = np.maximum(pca.explained_variance_, 1e-6 * pca.explained_variance_[0])
    points = np.concatenate([*map(pca.transform, blocks)]) * variance**-whitening
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if points.shape[1] <= 2:  # With so few components a direction says too little.
        lengths = lengths.mean()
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


def _responder(x: np.ndarray) -> Traced:
    """How well each region matches whitened patches drawn from `x` (Coates and Ng 2011)."""
    patches = np.asarray(_patches(x))
    patches = patches.reshape(-1, patches.shape[-1])
    mean, contrast = patches.mean(axis=0), np.linalg.norm(patches, axis=1).astype(float) + 1e-9
    values, vectors = np.linalg.eigh(np.cov(patches.T))
    whiten = vectors / np.sqrt(values + 0.1) @ vectors.T
    white = (patches - mean) @ whiten
    atoms = white[np.random.default_rng(0).choice(len(white), _ATOMS, p=contrast / contrast.sum())]
    atoms /= np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-12)
    _, down, across = _sides(x)
    pooling = np.kron(_pooling(down), _pooling(across))
    arrays = whiten @ atoms.T, mean, (white @ atoms.T).std() / 4, pooling
    respond = jax.tree_util.Partial(_respond, *(jnp.asarray(a, jnp.float32) for a in arrays))
    return as_traced(respond)
