"""Hardening under noise, and the smoothed model that is then proved, loaded and exported."""

import contextlib
import csv
import io
import json

import jax
import numpy as np
import pytest
from scipy.stats import binomtest, norm

import robust_jax as rj
from robust_jax._certificates import smoothing
from robust_jax._cli import main
from robust_jax._models.smoothed import _least_to_win

SOURCE = """
import jax.numpy as jnp
from jax.tree_util import Partial

def load():
    return Partial(lambda w, x: x @ w, jnp.array([[1.0, 0, 2], [0, 1, 1], [1, 1, 0], [0, 2, 1]]))
"""
TRAIN = "train --from own.py:load --data rows.npz --out run --noise 0.5 --steps 20 --draws 400"


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The encoder and its head are linear. The run is stopped once, amid its proofs."""
    folder, rng = tmp_path_factory.mktemp("smoothed"), np.random.default_rng(0)
    y = rng.integers(0, 2, 300)
    np.savez(
        folder / "rows.npz", x=np.float32(rng.normal(0, 0.5, (300, 4)) + 0.8 * y[:, None]), y=y
    )
    (folder / "own.py").write_text(SOURCE)
    radii, asked, printed = smoothing.radii, [], io.StringIO()

    def stopping(*given, rows):
        asked.append(rows.start)
        yield from radii(*given, rows=rows[:7] if len(asked) == 2 else rows)
        if len(asked) == 2:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(printed):
        patch.chdir(folder)
        patch.setattr(smoothing, "radii", stopping)
        assert [main(TRAIN.split()) for _ in range(2)] == [130, 0]
    assert asked == [0, 0, 7]
    return folder, rj.load_dataset(folder / "rows.npz"), " ".join(printed.getvalue().split())


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project[0])
    return project[0] / "run"


def distances(model, x):
    """To the boundary of a linear model, and positive on the side of the class 1."""

    def lead(x):
        return model.smoothed.base(x) @ np.float32([-1, 1])

    return np.array(lead(x) / np.linalg.norm(jax.grad(lambda x: lead(x)[0])(x[:1])))


def test_the_radii_are_those_of_the_model_that_loads(project, run):
    (_, data, printed), found = project, results(run)["smoothing"]["robust"]
    exact = distances(rj.load(run), data.x_test) * (2 * data.y_test - 1)
    radius = np.array(found["radius"])
    assert (radius <= exact.clip(0)).all() and (radius > 0.7 * exact.clip(max=0.9) - 0.15).all()
    assert 0.3 < found["proved"] == np.mean(radius > 0.5)
    assert f"proved to keep {found['proved']:.1%}" in printed and "99.9% confidence" in printed
    assert "with a new linear head fitted under the noise" in printed
    assert not results(run)["accuracy"] and "certified" not in printed


def test_what_loads_is_the_vote_under_noise(project, run, key):
    model, x = rj.load(run, draws=2000), project[1].x_test
    exact = distances(model, x)
    np.testing.assert_allclose(np.exp(model.logits(key, x))[:, 1], norm.cdf(exact / 0.5), atol=0.05)
    answers = np.array(model.smoothed.predict(key, x))
    assert (answers == (exact > 0))[np.abs(exact) > 0.1].all()
    slope = jax.grad(lambda x: model.logits(key, x)[0, 1])(x[:1])
    tie = x[:1] - exact[0] * slope / np.linalg.norm(slope)  # So attacks have a gradient.
    assert model.smoothed.predict(key, tie) == -1
    with pytest.raises(rj.InputError, match="call it with a key"):
        model.logits(x)
    with pytest.raises(rj.InputError, match=f"at least {_least_to_win(0)[0]}"):
        rj.load(run, draws=10)


def test_a_lead_is_one_that_the_binomial_test_finds():
    for second, least in enumerate(_least_to_win(40)):
        clear, close = (binomtest(n, n + second).pvalue for n in (least, least - 1))
        assert clear <= 0.001 < close


def test_the_export_and_encode_vote_too(project, run):
    x, model = project[1].x_test, rj.load(run)
    assert main(["export", "run"]) == 0
    exported = jax.export.deserialize(bytearray((run / "model.jaxexport").read_bytes()))
    seed = np.uint32([1, 2])
    found, own = exported.call(x, seed), model.smoothed.outputs(jax.random.wrap_key_data(seed), x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, own)
    assert (exported.call(x, seed + 1)["logits"] != found["logits"]).any()

    np.savez("new.npz", x=x)
    assert main(["encode", "run", "--data", "new.npz", "--proof", "--seed", "0"]) == 0
    with open("new-codes.csv") as file:
        rows = [*csv.DictReader(file)]
    for row, exact in zip(rows, distances(model, x), strict=True):
        assert abs(exact) >= float(row["proved_radius"]) >= 0.7 * min(abs(exact), 1) - 0.15
        assert row["abstains"] == "True" or int(row["label"]) == (exact > 0)


def test_an_audit_smooths_a_smoothed_run_and_any_model_that_it_is_asked_to(run, capsys):
    def audit(words):
        return main(["audit", "run", *words.split()])

    assert audit("--draws 400 --out own") == 0
    assert results(run.parent / "own")["smoothing"][0]["radius"] == pytest.approx(
        results(run)["smoothing"]["robust"]["radius"]
    )
    assert audit("own.py:load --out both") == 2
    assert "not all smoothed by the same noise" in capsys.readouterr().err
    assert audit("own.py:load --logits none --noise 0.4 --out both") == 0
    assert "give run noise of 0.5, so it is not" in " ".join(capsys.readouterr().out.split())
    each = [own["smoothing"][0] for own in results(run.parent / "both")["models"].values()]
    assert all(found["head"] == "probe" and found["proved"] > 0.4 for found in each)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--noise 0.1 --radius 0.3", "prove a radius of at most 0.246"),
        ("--noise 0.1 --norm linf", "Leave out --norm linf"),
        ("--noise 0.1 --parts accuracy", "Leave out --parts"),
        ("--noise 0", "--noise must be above 0"),
        ("--draws 10", "Add --noise"),
    ],
)
@pytest.mark.parametrize("command", ["audit", "train --from"])
def test_what_smoothing_cannot_prove_is_refused(run, capsys, command, flags, message):
    assert main(f"{command} own.py:load --data rows.npz --out no {flags}".split()) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_head_that_is_saved_after_noise_loads_smoothed(project, tmp_path, key):
    data, ball = project[1], rj.Ball("l2", 0.5, bounds=None)
    encoder = rj.nets.LinearEncoder(2)
    trained = rj.train_encoder(key, data.x_train, ball, encoder=encoder, steps=5)
    head = rj.train_head(key, trained.encode, data.x_train, data.y_train, None, noise=0.3, steps=5)
    rj.save(tmp_path, trained, ball=ball, heads=head)
    assert rj.load(tmp_path).smoothed.sigma == 0.3
    with pytest.raises(rj.InputError, match="takes the place of an attack"):
        rj.train_head(key, trained.encode, data.x_train, data.y_train, ball, noise=0.3)
