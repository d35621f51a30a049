import atexit
import gc
import gzip
import json
import os
import shutil
import socket
import struct
import tempfile

import chex
import jax
import numpy as np
import pytest
import threadpoolctl
from safetensors.numpy import save_file
from scipy.optimize import linprog
from sklearn.datasets import load_digits

# Workers that share cores wait on each other's threads. With one each they get more done.
if (_WORKER := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    _CORES = sorted(os.sched_getaffinity(0))
    _COUNT = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(_CORES))
    os.sched_setaffinity(0, _CORES[int(_WORKER[2:]) % _COUNT :: _COUNT])
    threadpoolctl.threadpool_limits(len(os.sched_getaffinity(0)))
gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and few of them in cycles.
# Compiling takes most of the tests' time, and these halve it.
_FLAGS = ["--xla_backend_optimization_level=1"]
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it has dropped.
    _FLAGS += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # For subprocesses, as below.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
os.environ["XLA_FLAGS"] = " ".join([*_FLAGS, os.environ.get("XLA_FLAGS", "")])
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    # A fresh cache, which workers and subprocesses share.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
chex.set_n_cpu_devices(2)  # So that pmap has more than one device to map over.
jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS") or "cpu")
jax.config.update("jax_default_device", jax.devices()[0])  # test_devices.py uses them all.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True, scope="session")
def _offline(tmp_path_factory):
    """No test reads the user's cache, or reaches any address but this machine's loopback."""
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def checked(host):
        assert host == "127.0.0.1", f"A test tried to reach {host}."
        return host

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROBUST_JAX_MIRROR", "off")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("no_proxy", "*")
        patch.setattr(socket.socket, "connect", lambda s, to: connect(s, (checked(to[0]), to[1])))
        patch.setattr(socket, "getaddrinfo", lambda host, *a, **k: look_up(checked(host), *a, **k))
        yield


def pytest_runtest_setup(item):
    """Halves the time to compile and triples the time to run, so long-running tests opt out."""
    optimised = item.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def full_precision():
    """For tests that compare two orders of a matrix product, which a GPU rounds to 10 bits."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(autouse=True)
def _fresh_trace_counts():
    chex.clear_trace_counter()


@pytest.fixture(params=["jit", "vmap", "pmap"])
def check_transform(request):
    """Asserts that a transformed function agrees with plain calls on two stacked problems."""
    if request.param == "pmap" and jax.local_device_count() < 2:
        pytest.skip("pmap needs two devices")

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


@pytest.fixture(scope="session")
def ones_threes():
    """The first 100 ones and threes of the 8×8 digits, in [0, 1]."""
    digits = load_digits()
    return tuple(digits.data[digits.target == digit][:100] / 16 for digit in (1, 3))


@pytest.fixture
def lp_cost():
    """The least transport cost according to HiGHS, which shares no code with our solver."""

    def solve(costs, a=None, b=None):
        n, m = costs.shape
        a, b = np.full(n, 1 / n) if a is None else a, np.full(m, 1 / m) if b is None else b
        sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
        return linprog(costs.ravel(), A_eq=sums, b_eq=np.concatenate([a, b])).fun

    return solve


@pytest.fixture
def usps_folder(tmp_path, rng):
    """Two small files in the USPS text layout. Returns the folder and the tables."""
    folder = tmp_path / "usps"
    folder.mkdir()
    tables = {}
    for name, count in (("zip.train", 60), ("zip.test", 40)):
        labels = np.arange(count) % 4
        pixels = rng.uniform(-1, 0, (count, 256)) + (np.arange(256)[None] // 64 == labels[:, None])
        tables[name] = np.column_stack([labels, pixels.round(3)])
        np.savetxt(folder / f"{name}.gz", tables[name], fmt="%g")
    return folder, tables


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """A folder in timm's format: a random ResNet with 512 features and 1000 classes."""
    rng, tensors = np.random.default_rng(0), {}

    def layer(conv, norm, outputs, inputs, side):
        shape = outputs, inputs, side, side
        tensors[f"{conv}.weight"] = rng.normal(0, (inputs * side**2) ** -0.5, shape)
        for part, low in (("weight", 1), ("running_var", 0.5), ("bias", 0), ("running_mean", -0.2)):
            tensors[f"{norm}.{part}"] = rng.uniform(low, low + 0.4, outputs)

    layer("conv1", "bn1", 4, 3, 7)
    for block, inputs, outputs in (("layer1.0", 4, 4), ("layer2.0", 4, 512)):
        layer(f"{block}.conv1", f"{block}.bn1", 4, inputs, 3)
        layer(f"{block}.conv2", f"{block}.bn2", outputs, 4, 3)
    layer("layer2.0.downsample.0", "layer2.0.downsample.1", 512, 4, 1)
    tensors |= {"fc.weight": rng.normal(0, 0.1, (1000, 512)), "fc.bias": rng.normal(size=1000)}
    folder = tmp_path_factory.mktemp("tiny-resnet")
    save_file({n: t.astype(np.float32) for n, t in tensors.items()}, folder / "model.safetensors")
    pixels = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4], "input_size": [3, 16, 16]}
    config = {"architecture": "resnet18", "pretrained_cfg": pixels}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def hub(tiny_resnet, monkeypatch):
    """Every name on the Hugging Face Hub gives that folder."""
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: tiny_resnet)
