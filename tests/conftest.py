import gzip
import struct

import chex
import jax
import numpy as np
import pytest

chex.set_n_cpu_devices(2)  # So that pmap has more than one device to map over.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _fresh_trace_counts():
    chex.clear_trace_counter()


@pytest.fixture(params=["jit", "vmap", "pmap"])
def check_transform(request):
    """Asserts that a transformed function agrees with plain calls on two stacked problems."""

    def check(function, *stacked, atol=1e-5):
        problems = [jax.tree.map(lambda leaf, i=i: leaf[i], stacked) for i in range(2)]
        expected = [function(*problem) for problem in problems]
        if request.param == "jit":
            compiled = jax.jit(chex.assert_max_traces(function, n=1))
            found = [compiled(*problem) for problem in problems]
        else:
            both = jax.device_get(getattr(jax, request.param)(function)(*stacked))
            found = [jax.tree.map(lambda leaf, i=i: leaf[i], both) for i in range(2)]
        chex.assert_tree_all_finite(found)
        chex.assert_trees_all_close(found, jax.device_get(expected), atol=atol)

    return check


@pytest.fixture
def lengths():
    """Each example's norm, in float64."""

    def measure(norm, x_adv, x):
        offset = (np.asarray(x_adv, np.float64) - np.asarray(x, np.float64)).reshape(len(x), -1)
        return np.linalg.norm(offset, {"linf": np.inf, "l2": 2, "l1": 1}[norm], axis=1)

    return measure


@pytest.fixture
def idx_folder(tmp_path, rng):
    """Four small files in the official layout. Returns the folder and the arrays."""
    folder = tmp_path / "idx"
    folder.mkdir()
    arrays = {}
    for split, count in (("train", 60), ("t10k", 40)):
        arrays[f"{split}-images-idx3-ubyte"] = rng.integers(0, 256, (count, 9, 8), np.uint8)
        arrays[f"{split}-labels-idx1-ubyte"] = rng.integers(0, 3, count, np.uint8)
    for name, array in arrays.items():
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (folder / f"{name}.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder, arrays
