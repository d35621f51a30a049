"""A run on a table: the head that it chooses, and the linear model beside it."""

import json

import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.train import job
from robust_jax._models.load import headline

FLAGS = "--radius 0.2 --steps 50 --head-steps 50 --parts baseline"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The linear head is made to win, whatever the trial gives."""
    folder, rng = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    y = rng.integers(0, 2, 240)
    x = np.float32(rng.normal(size=(240, 3)) + 2 * y[:, None] * [[1, 0.5, 0]])
    np.savez(folder / "rows.npz", x=x, y=y)
    trained, scores = [], job.trial_scores

    def train_head(key, encode, x, *more, **options):
        trained.append(len(x))
        return rj.train_head(key, encode, x, *more, **options)

    def train_encoder(key, x, *more, **options):
        trained.append(len(x))
        return rj.train_encoder(key, x, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("robust_jax._commands.train.headline.train_encoder", train_encoder)
        patch.setattr("robust_jax._commands.train.headline.train_head", train_head)
        patch.setattr(job, "trial_scores", lambda *given: scores(*given) | {"linear": 1.5})
        assert main(f"train --data {folder}/rows.npz --out {folder}/run {FLAGS}".split()) == 0
    assert trained == [160] * 3  # Of 192.
    return folder, x, json.loads((folder / "run/results.json").read_text())


def test_the_head_that_wins_on_validation_leads_and_is_loaded(run):
    folder, x, results = run
    assert results["headline"]["head"] == "linear" and results["information"] == {}
    assert results["headline"]["validation"]["mlp"] > 0.5
    usual, linear, mlp = (
        rj.load(folder / "run", head=h).logits(x) for h in (None, "linear", "mlp")
    )
    assert np.array_equal(usual, linear) and not np.allclose(usual, mlp)
    robust = results["accuracy"]["robust"]["linear"]["robust"]
    assert f"a linear head gets {robust:.1%}" in (folder / "run/report.html").read_text("utf-8")


def test_the_linear_models_proofs_and_radii_are_its_distances_to_the_boundary(run):
    folder, x, results = run
    flags = f"--data {folder}/rows.npz --encoder raw --proof --breaking-radius --out {folder}/a.npz"
    assert main(["encode", str(folder / "run"), *flags.split()]) == 0
    logits = rj.load(folder / "run", encoder="raw").logits

    def distance(x):
        score = np.diff(logits(np.concatenate([np.zeros((1, 3)), np.eye(3), x])))[:, 0]
        return score[4:] / np.abs(score[1:4] - score[0]).sum()

    found, exact = np.load(folder / "a.npz"), np.abs(distance(x))
    expected = np.where(exact < 1.6, exact, np.inf)
    np.testing.assert_allclose(found["breaking_radius"], expected, rtol=0.02)
    np.testing.assert_array_equal(found["proved"], exact > 0.2)
    data = rj.load_dataset(folder / "rows.npz")
    share = np.mean((2 * data.y_test - 1) * distance(data.x_test) > 0.2)
    assert results["linear"]["certified"] == results["linear"]["robust"] == share > 0.7


def test_a_lead_within_the_standard_error_does_not_displace_the_mlp(run):
    stored = json.loads((run[0] / "run/validation.json").read_text())
    score = stored["heads"]["mlp"]
    assert stored["error"] == pytest.approx((score * (1 - score) / 32) ** 0.5)
    trials = ({"heads": {"mlp": 0.8, "linear": each}, "error": 0.05} for each in (0.84, 0.86))
    assert [headline(["linear", "mlp"], trial) for trial in trials] == ["mlp", "linear"]
