"""What accelerators and shared file systems do differently, imitated on a CPU."""

import os
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._attacks import campaign
from robust_jax._store import cache, hosts
from robust_jax._transport import pairwise

BALL = rj.Ball("linf", 0.2, bounds=None)
FULL = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")


@pytest.fixture
def points(rng):
    return rng.normal(size=(64, 2)), rng.integers(0, 2, 64)


def test_scores_ask_for_full_precision_whatever_the_default(points, key):
    def logits(x):
        seen.add(jax.config.jax_default_matmul_precision)
        return x

    seen = set()
    with jax.default_matmul_precision("bfloat16"):
        rj.saliency(key, logits, *points)
        rj.robust_accuracy(key, logits, *points, BALL)
    assert seen == {"highest"}


def test_on_a_tpu_distances_are_taken_on_the_host(monkeypatch):
    def kernel(x, z):
        seen.append((jax.config.jax_default_device.platform, x.dtype))
        return jnp.zeros((x.shape[1], z.shape[1]))

    seen = []
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with jax.default_device(None):
        pairwise.matrix(kernel, np.eye(2), np.eye(2))
    assert seen == [("cpu", np.float64)]


def test_attacks_shrink_their_batch_to_fit(points, key, monkeypatch, capsys):
    def visit(model, x, *rest):
        if len(x) > 20:
            raise FULL
        return whole(model, x, *rest)

    (x, y), whole = points, campaign.visit
    monkeypatch.setattr(campaign, "visit", visit)
    found = rj.robust_accuracy(key, lambda x: x, x, y, BALL)
    np.testing.assert_array_equal(found.survived, (2 * y - 1) * (x[:, 1] - x[:, 0]) > 0.4)
    assert "batches shrink to 16" in capsys.readouterr().err


def test_training_that_does_not_fit_names_the_batch_size(points, key, monkeypatch):
    def dispatch(*arguments):
        raise FULL

    monkeypatch.setattr("robust_jax._training.loop.dispatch", dispatch)
    with pytest.raises(rj.InputError, match=r"out of memory. Lower batch_size="):
        rj.train_head(key, lambda x: x, *points, None)


def test_a_host_waits_for_a_file_that_it_does_not_see_yet(monkeypatch):
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    looks = iter([False, False, True])
    hosts.on_first(pytest.fail, looks.__next__)
    assert not [*looks]
    monkeypatch.setattr(hosts, "_PATIENCE", 0)
    with pytest.raises(OSError, match="does not see"):
        hosts.on_first(pytest.fail, lambda: False)


def test_the_cache_drops_damaged_programs_and_those_that_have_no_time(tmp_path):
    for name in (
        "jit_a-1-cache",
        "jit_a-1-atime",
        "jit_b-1-cache",
        "jit_b-1-atime",
        "jit_c-1-cache",
    ):
        (tmp_path / name).write_bytes(bytes(8))
    shown = []
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = cache._dropping_damaged(
            tmp_path, lambda text, *_: shown.append(str(text))
        )
        for text in ("Error reading persistent compilation cache entry for 'jit_b': cut", "other"):
            warnings.warn(text, stacklevel=1)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["jit_a-1-cache"]
    assert shown == ["other"]


def test_the_cache_drops_its_oldest_programs(tmp_path):
    script = """
import jax
from robust_jax._store import cache
cache._MOST_BYTES = 20_000
cache.keep_compiled_programs()
for power in range(2, 14):
    jax.jit(lambda x: x**power)(1.5)
"""
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    del env["JAX_COMPILATION_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    sizes = [path.stat().st_size for path in tmp_path.glob("robust-jax/compiled/*-cache")]
    assert 0 < len(sizes) < 12 and sum(sizes) <= 20_000
