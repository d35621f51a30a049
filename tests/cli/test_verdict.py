"""What an audit tells first, on linear models whose breaking radii have closed forms."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.stats import binomtest

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._measures import glance, retained

CODES = np.float32([[1, 0.5, 0], [0, 1, 0.3], [0.2, 0, 1], [0.3, -0.3, 0.1]])
SOUND, FRAIL = np.float32([[1, 0, 0, 0], [0.3, 0.5, 0, 0]])


def product(weights, x):
    return x @ weights


def classifier(slope):
    return lambda: {"logits": Partial(product, np.stack([-slope, slope], axis=1))}


def audit(words, radius="0.3"):
    return main(f"audit {words} --data rows.npz --out out --radius {radius}".split())


def results():
    return json.loads(Path("out/results.json").read_text())


def radii(found):
    return np.array([np.inf if each is None else each for each in found["radius"]])


@pytest.fixture
def data(tmp_path, monkeypatch, rng):
    y = np.int32(rng.random(200) < 0.3)
    x = np.float32(rng.normal(0, 0.5, (200, 4)) + np.where(y, 0.6, -1.2)[:, None] * [[1, 0, 0, 0]])
    np.savez(tmp_path / "rows.npz", x=x, y=y)
    module = types.ModuleType("linear")
    module.encoder = lambda: Partial(product, CODES)
    module.sound, module.frail = classifier(SOUND), classifier(FRAIL)
    monkeypatch.setitem(sys.modules, "linear", module)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    return rj.load_dataset("rows.npz")


def test_a_search_breaks_where_the_closed_form_says(data, capsys):
    np.savez("rows.npz", x=np.concatenate([data.x_train, data.x_test]))
    assert audit("linear:encoder --parts search", "0.02") == 0
    data, found = rj.load_dataset("rows.npz"), results()["search"]
    items = data.x_train @ CODES
    items = (items / np.linalg.norm(items, axis=1, keepdims=True)) @ CODES.T
    apart = items[(data.x_test @ items.T).argmax(axis=1)][:, None] - items[None]
    lengths = np.abs(apart).sum(axis=2)
    each = np.einsum("nkd,nd->nk", apart, data.x_test) / np.where(lengths, lengths, np.nan)
    exact = np.nanmin(each, axis=1)
    np.testing.assert_allclose(radii(found), np.where(exact < 0.16, exact, np.inf), rtol=0.02)
    np.testing.assert_array_equal(np.load("rows.npz")["x"][results()["rows"]], data.x_test)
    assert found["robust"] == np.mean(exact > 0.02) and 0.1 < found["robust"] < 0.9
    verdict = f"Half of the queries lose their match at radius {np.sort(radii(found))[19]:.2g}."
    printed, page = capsys.readouterr(), Path("out/report.html").read_text("utf-8")
    assert printed.out.startswith(verdict) and "nats" not in printed.out
    assert page.index(verdict) < page.index("<img") < page.index("nearest after")
    assert "\r" not in printed.err and len(printed.err.splitlines()) < 12


def test_models_are_compared_by_their_own_heads_on_the_same_examples(data, capsys):
    assert audit("linear:frail linear:sound --parts accuracy,curve", "0 0.3") == 0
    survived = []
    for name, slope in (("linear:sound", SOUND), ("linear:frail", FRAIL)):
        found = results()["models"][name]
        exact = np.maximum((2 * data.y_test - 1) * (data.x_test @ slope) / np.abs(slope).sum(), 0)
        np.testing.assert_allclose(radii(found["curve"]), exact, rtol=0.02)
        assert "probe" not in found and found["information"] == []
        survived.append(exact > 0.3)
        for label in (0, 1):
            own = data.y_test == label
            expected = {"examples": own.sum(), "clean": np.mean(exact[own] > 0)}
            expected["robust"] = survived[-1][own].mean()
            assert found["model"][1]["classes"][str(label)] == expected
    won, lost = (survived[0] & ~survived[1]).sum(), (survived[1] & ~survived[0]).sum()
    text = " ".join(capsys.readouterr().out.split())
    assert f" {won} {lost} {binomtest(won, won + lost).pvalue:.2g} " in text
    assert "linear:sound keeps most: its own head gets" in text and "clearly above" in text
    assert "The weakest class is 1, at" in text


def test_each_figure_is_told_before_the_next_is_begun(data, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(retained.Retained, "run", stop)
    monkeypatch.setattr(glance, "_EXAMPLES", 16)
    monkeypatch.setattr("robust_jax._commands.common.fitting._COSTLY_BYTES", -1)
    assert audit("linear:sound --parts retained curve") == 130
    first, second = capsys.readouterr().out.split("\n\n")
    assert "first look" in first and second.startswith("Half of the model's right answers")
    page = Path("out/report.html").read_text("utf-8")
    assert "unfinished" in page and "turn wrong" in page and "first look" not in page
    assert not Path("out/results.json").exists()


def test_only_attacks_that_succeeded_are_shown(data):
    assert audit("linear:frail --parts examples --critic-steps 2") == 0
    shown = np.load("out/evidence.npz")
    right, before, after = shown["classes"]
    assert len(right) > 4 and (before == right).all() and (after != right).all()
    np.testing.assert_array_equal(shown["attacked"] @ FRAIL > 0, after)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--parts recall", "search"),
        ("--parts curve", "needs logits"),
        ("--top 160", "under the 160"),
        ("--parts features --quick", "--features above 0"),
    ],
)
def test_a_part_that_cannot_be_measured_is_refused(data, flags, message, capsys):
    assert audit(f"linear:encoder {flags}") == 2
    assert message in capsys.readouterr().err and not Path("out").exists()
