from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import robust_jax as rj
from robust_jax._store import checkpoints
from robust_jax._store.claims import occupy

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
        rj.train_encoder(key, X, BALL, checkpoint=path, progress=stop_at(step), **OPTIONS)
    calls = []
    resumed = rj.train_encoder(
        key, X, BALL, checkpoint=path, progress=lambda done, _: calls.append(done), **OPTIONS
    )
    straight = rj.train_encoder(key, X, BALL, **OPTIONS)
    chex.assert_trees_all_equal(*((each.variables, each.history) for each in (resumed, straight)))
    assert calls[0] == min(step + 50, 170)


@pytest.mark.parametrize("damage", [lambda d: d[:-50], lambda d: d.replace(b"params/", b"parans/")])
def test_a_damaged_checkpoint_is_named_and_kept(damage, path, key):
    with pytest.raises(KeyboardInterrupt):
        rj.train_encoder(key, X, BALL, checkpoint=path, progress=stop_at(50), **OPTIONS)
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"checkpoint\.npz is .*Delete it"):
        rj.train_encoder(key, X, BALL, checkpoint=path, **OPTIONS)
    assert path.read_bytes() == content


@pytest.mark.parametrize("step", [120, 149])
def test_divergence_keeps_the_last_finite_state(step, tmp_path, key):
    """At step 149 only the weights show it, since no loss follows in that dispatch."""
    optimizer = optax.sgd(lambda count: jnp.where(count < step, 0.01, jnp.nan))
    path = tmp_path / "c.npz"
    with pytest.raises(rj.TrainingError, match=f"diverged at step {min(step + 2, 150)}"):
        rj.train_head(
            key, lambda x: x, X, np.arange(300) % 2, None, optimizer=optimizer, checkpoint=path
        )
    with np.load(path) as kept:
        assert len(kept["history/loss"]) == 100
        assert all(np.isfinite(array).all() for array in kept.values())


def test_one_command_at_a_time_and_no_litter(tmp_path):
    Path(tmp_path, ".run.json.123.partial").write_text("{")
    with occupy(tmp_path, {"settings": {}}):
        with pytest.raises(ValueError, match="Another command"), occupy(tmp_path, {"settings": {}}):
            pass
        (tmp_path / "result").touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["result", "run.json"]


def test_a_run_killed_before_it_saved_anything_leaves_the_folder_free(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1, "settings": {"seed": 0}}')
    with occupy(tmp_path, {"settings": {"seed": 1}}):
        assert '"seed": 1' in (tmp_path / "run.json").read_text()


def test_ctrl_c_keeps_the_very_step_and_the_arrays_keep_their_names(tmp_path, key, monkeypatch):
    path = tmp_path / "new/folder/c.npz"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("robust_jax._training.loop._DISPATCH_SECONDS", 0)
        patch.setattr("robust_jax._training.loop._REPORT_SECONDS", -1)
        rj.train_encoder(key, X, BALL, checkpoint=path, progress=stop_at(57), **OPTIONS)
    with np.load(path) as kept:
        assert len(kept["history/nats"]) == 57
        names = "params/encoder/code/bias params/attacked/code/out/bias state/log_average/attacked"
        assert {*names.split(), "optimizer_state/0/mu/encoder/code/bias"} < {*kept}
    resumed = rj.train_encoder(key, X, BALL, checkpoint=str(path), **OPTIONS)
    straight = rj.train_encoder(key, X, BALL, **OPTIONS)
    chex.assert_trees_all_equal(*((each.variables, each.history) for each in (resumed, straight)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": jax.random.key(1)}, "key differs"),
        ({"x": X[::-1]}, "x differs"),
        ({"ball": rj.Ball("linf", 0.2, bounds=None)}, "radius is 0.1 there and 0.2 here"),
        ({"steps": 171}, "steps is 170 there"),
        ({"beta": 2}, "beta is 1.0 there"),
        ({"objective": "infomax"}, "objective is WorstCase there"),
        ({"encoder": rj.nets.MLPEncoder(8, 5)}, "features is 4 there"),
        ({"optimizer": optax.adam(2e-2)}, "optimizer differs"),
    ],
)
def test_another_training_is_refused_and_the_file_kept(change, message, path, key):
    call = {"key": key, "x": X, "ball": BALL, "checkpoint": path, **OPTIONS}
    rj.train_encoder(**call)
    before = path.read_bytes()
    with pytest.raises(rj.InputError, match=message):
        rj.train_encoder(**call | change)
    assert path.read_bytes() == before


def test_a_head_that_stops_early_resumes_with_its_candidates(path, key, rng):
    """The first candidate wins, since the head later leans on a fragile feature."""
    y = rng.integers(0, 2, 1200)
    sign = 2 * y - 1
    robust = 2 * sign * rng.choice([1, -1], 1200, p=[0.9, 0.1])
    x, ball = np.column_stack([*[robust] * 30, 0.1 * sign]), rj.Ball("linf", 0.3, bounds=None)
    options = {"head": rj.nets.LinearHead(2), "steps": 2000, "stop_early": ball}
    with pytest.raises(KeyboardInterrupt):
        rj.train_head(
            key, jnp.asarray, x, y, None, checkpoint=path, progress=stop_at(1900), **options
        )
    with pytest.raises(rj.InputError, match="encode differs"):
        rj.train_head(key, jnp.tanh, x, y, None, checkpoint=path, **options)
    resumed = rj.train_head(key, jnp.asarray, x, y, None, checkpoint=path, **options)
    straight = rj.train_head(key, jnp.asarray, x, y, None, **options)
    chex.assert_trees_all_equal(resumed.variables, straight.variables)
    with np.load(path) as kept:
        last = kept["params/logits/kernel"]
    assert not np.allclose(resumed.variables["params"]["logits"]["kernel"], last)
