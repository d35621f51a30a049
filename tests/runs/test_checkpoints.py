import os
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import robust_jax as rj
from robust_jax._runs import checkpoints
from robust_jax._runs.checkpoints import Checkpoint
from robust_jax._runs.folder import occupy

X = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
BALL = rj.Ball("linf", 0.1, bounds=None)
OPTIONS = {"steps": 170, "objective": "worst_case", "encoder": rj.nets.MLPEncoder(8, 4)}
OPTIONS |= {"critic": rj.nets.MLPCritic(8, 4), "optimizer": optax.adam(1e-2)}


def stop_at(step):
    def progress(done, total):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS", 0)
    return tmp_path / "checkpoint.npz"


@pytest.mark.parametrize("step", [50, 150, 170])
def test_training_resumes_to_the_same_bits(step, path, key):
    with pytest.raises(KeyboardInterrupt):
        rj.train_encoder(key, X, BALL, progress=Checkpoint(path, stop_at(step)), **OPTIONS)
    calls = []
    journal = Checkpoint(path, lambda done, total: calls.append(done))
    resumed = rj.train_encoder(key, X, BALL, progress=journal, **OPTIONS)
    straight = rj.train_encoder(key, X, BALL, **OPTIONS)
    chex.assert_trees_all_equal(*((each.variables, each.history) for each in (resumed, straight)))
    assert calls[0] == min(step + 50, 170)


@pytest.mark.parametrize("damage", [lambda d: d[:-50], lambda d: d.replace(b"params/", b"parans/")])
def test_a_damaged_checkpoint_is_named_and_kept(damage, path, key):
    with pytest.raises(KeyboardInterrupt):
        rj.train_encoder(key, X, BALL, progress=Checkpoint(path, stop_at(50)), **OPTIONS)
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"checkpoint\.npz is .*Delete it"):
        rj.train_encoder(key, X, BALL, progress=Checkpoint(path, print), **OPTIONS)
    assert path.read_bytes() == content


@pytest.mark.parametrize("step", [120, 149])
def test_divergence_keeps_the_last_finite_state(step, tmp_path, key):
    """At step 149 only the weights show it, since no loss follows in that dispatch."""
    optimizer = optax.sgd(lambda count: jnp.where(count < step, 0.01, jnp.nan))
    journal = Checkpoint(tmp_path / "c.npz", lambda done, total: None)
    with pytest.raises(rj.TrainingError, match=f"diverged at step {min(step + 2, 150)}"):
        rj.train_head(
            key, lambda x: x, X, np.arange(300) % 2, None, optimizer=optimizer, progress=journal
        )
    with np.load(journal.path) as kept:
        assert len(kept["history/loss"]) == 100
        assert all(np.isfinite(array).all() for array in kept.values())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no flock")
def test_one_command_at_a_time_and_no_litter(tmp_path):
    Path(tmp_path, ".run.json.123.partial").write_text("{")
    with occupy(tmp_path, {"settings": {}}):
        with pytest.raises(ValueError, match="Another command"), occupy(tmp_path, {"settings": {}}):
            pass
        assert [path.name for path in tmp_path.iterdir()] == ["run.json"]
