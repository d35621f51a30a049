import json
import types
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.stats import entropy

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.train.report import findings
from robust_jax._estimators.certified import floor, least_entropy
from robust_jax._measures.certificates import Certificates
from robust_jax._training.descriptors import describe


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.02, 0.01, 0], [0.05] * 20])
def test_the_entropy_bound_holds_at_its_level_and_closes_in(rng, shares):
    few = [least_entropy(counts, 0.1) for counts in rng.multinomial(60, shares, 200)]
    assert np.mean(np.array(few) > entropy(shares)) <= 0.1 and max(few) > 0
    many = least_entropy(rng.multinomial(10**6, shares), 0.1)
    assert entropy(shares) - 0.01 < many < entropy(shares)


def test_the_floor_holds_at_its_level_on_a_channel_of_known_information(rng):
    """A bit that is flipped a tenth of the time, read by the best probe."""
    true = np.log(2) - entropy([0.1, 0.9])
    losses = -np.log(np.where(rng.random((200, 2000)) < 0.1, 0.1, 0.9))
    found = [floor(each, rng.integers(0, 2, 2000), 2, 0.9) for each in losses]
    assert np.mean([each.nats > true for each in found]) <= 0.1
    assert np.mean([each.on_sample > true for each in found]) > 0.3  # So the allowance is needed.
    assert np.mean([each.nats for each in found]) > true - 0.1


def test_a_bit_is_certified_until_the_attacker_can_merge_it(key, rng):
    x = rng.choice([-1.0, 1.0], (3000, 1))
    same = jax.tree_util.Partial(jax.numpy.multiply, np.float32(1))
    near, far = (
        rj.certified_information(key, same, x, rj.Ball("linf", radius, bounds=None), steps=500)
        for radius in (0.2, 1.0)
    )
    assert 0.5 < near.nats < near.on_sample <= near.cap <= np.log(2)
    assert far.nats == 0 and far.on_sample < 0.01


@pytest.mark.parametrize("shape", [(3,), (16, 16, 1)])
def test_what_is_scored_does_not_shape_the_descriptors(rng, shape):
    x, ball = rng.random((60, *shape), np.float32), rj.Ball("linf", 0.1, bounds=None)
    other = np.concatenate([x[:41], 5 * x[41:] - 1])
    first, second = (describe(each, ball, None, seen=40)[:41] for each in (x, other))
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_a_report_says_why_nothing_is_certified(rng, tmp_path):
    def proved(logits):
        model = types.SimpleNamespace(encode=logits, logits=logits)
        with rj.open_run(tmp_path / "run", {}, recipe=recipe) as run:
            return run.measure(model, "certificates")["model"]

    def notes(found):
        results = {"accuracy": {"robust": {"mlp": found | {"robust": 0.4}}}}
        results["settings"] = {"objective": "neighbour"}
        return Certificates().section(findings(results)).notes

    np.savez(tmp_path / "a.npz", x=rng.random((50, 2)), y=np.arange(50) % 2)
    recipe = rj.recipes.get(None, rj.load_dataset(tmp_path / "a.npz"), norm="l2", radius=9)
    (note,) = notes(proved(jax.numpy.sin))
    assert "operation sin" in note
    (note,) = notes(proved(jax.numpy.tanh))
    assert "empty" in note and "--objective certified" in note
    assert not notes({"certified": 0.3, "unbounded": None})


def test_the_command_trains_proves_and_draws_the_band(tmp_path, rng, capsys, monkeypatch):
    # The critics take longest to compile, and have tests of their own.
    stored = json.loads((Path(__file__).parents[1] / "runs/finished_1/results.json").read_text())
    for measure in ("critics.Critics", "retained.Retained"):
        place = f"robust_jax._measures.{measure}.run"
        monkeypatch.setattr(place, lambda *_: stored["information"]["robust"])
    y = np.arange(600) % 3
    np.savez(tmp_path / "a.npz", x=np.eye(3)[y] + rng.normal(0, 0.1, (600, 3)), y=y)
    flags = "--objective certified --radius 0.2 --steps 200 --head-steps 100 --critic-steps 2"
    words = ["train", "--data", str(tmp_path / "a.npz"), *flags.split()]
    assert main([*words, "--out", str(tmp_path / "run")]) == 0
    results = json.loads((tmp_path / "run/results.json").read_text())
    found, band = results["certified"], results["certified"]["band"]
    for head in ("mlp", "linear"):
        assert (
            0.9
            < found["accuracy"][head]["certified"]
            <= results["accuracy"]["robust"][head]["robust"]
        )
    for each, ceiling in zip(band["accuracy"], band["ceiling"], strict=True):
        assert each["certified"] <= each["robust"] <= ceiling
    assert results["baseline"]["clean"] > 0.9
    assert band["accuracy"][-1]["certified"] < 0.9
    assert 0.3 < found["information"]["on_sample"] < found["information"]["cap"]
    assert (tmp_path / "run/band.png").is_file() and "by proof" in " ".join(
        capsys.readouterr().out.split()
    )
