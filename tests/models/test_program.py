"""A model of the user's own, as a run folder stores it."""

import dataclasses
import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._cli import main

SOURCE = """
import jax, jax.numpy as jnp
def load(): return jax.tree_util.Partial(lambda w, x: jax.nn.gelu(x @ w, False), jnp.eye(2))
def other(): return jax.tree_util.Partial(lambda w, x: jnp.sin(x @ w), jnp.eye(2))
"""
X = np.float32(np.random.default_rng(0).normal(size=(32, 2)))
BALL = rj.Ball("linf", 0.1, bounds=None)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root, limit = tmp_path_factory.mktemp("program"), "jax_traceback_in_locations_limit"
    (root / "mine.py").write_text(SOURCE)
    model = Partial(lambda w, x: jax.nn.gelu(x @ w, False), jnp.eye(2))
    before = getattr(jax.config, limit)
    jax.config.update(limit, 10)  # As it is outside the tests.
    try:
        trained = rj.train_encoder(jax.random.key(0), X, BALL, encoder=model, steps=2)
        rj.save(root / "run", trained, ball=BALL)
        assert main(["export", str(root / "run")]) == 0
    finally:
        jax.config.update(limit, before)
    return root, np.asarray(trained.encode(X))


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved[0] / "run", tmp_path / "run")


def replace(run, change):
    stored = dict(np.load(run / "program.npz"))
    program = change(export.deserialize(bytearray(stored["forward"])))
    np.savez(
        run / "program.npz", **stored | {"forward": np.frombuffer(program.serialize(), np.uint8)}
    )


def test_no_file_has_the_authors_paths(run):
    for name in ("program.npz", "model.jaxexport"):
        assert b".py" not in (run / name).read_bytes()


def test_a_program_that_calls_anything_but_arithmetic_is_not_run(run):
    def factorised(leaves, x):
        return x @ jnp.linalg.cholesky(leaves[0])

    replace(run, lambda _: export.export(jax.jit(factorised))([np.eye(2, dtype="f")], X[:16]))
    with pytest.raises(rj.InputError, match="calls lapack"):
        rj.load(run)


def test_an_expired_program_says_so_and_is_made_anew(run, saved, capsys):
    replace(run, lambda program: dataclasses.replace(program, calling_convention_version=1))
    with pytest.raises(rj.InputError, match="robust-jax refresh"):
        rj.load(run)
    assert main(["refresh", str(run), f"{saved[0]}/mine.py:other"]) == 2
    assert "other outputs" in capsys.readouterr().err
    assert main(["refresh", str(run), f"{saved[0]}/mine.py:load"]) == 0
    np.testing.assert_allclose(rj.load(run).encode(X), saved[1], atol=1e-6)


def test_a_loaded_model_multiplies_at_the_precision_that_was_proved():
    model = rj.load(Path(__file__).parents[1] / "runs/format_1")
    traced = jax.jit(lambda x: model.logits(x)).trace(np.zeros((2, 8, 8, 1), np.float32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert len(products) > 4 and all("HIGHEST" in each for each in products)
