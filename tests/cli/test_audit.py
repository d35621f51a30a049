"""Auditing a linear model, whose robust accuracy has a closed form."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import robust_jax as rj
from robust_jax import load_dataset
from robust_jax._cli import main
from robust_jax._commands.common.fitting import check
from robust_jax._commands.common.subject import Subject
from robust_jax._measures import pace

SHORT = "--label kind --radius 0 0.5 --critic-steps 100 --head-steps 50 --features 2 --branches 0"
SOURCE = '''
import types
import jax, jax.numpy as jnp, numpy as np

W = jnp.array([[0, 0, 0, -1.0, 0, 0, 0, 1], [0, 0, 0, -1.0, 0, 0, 0, 1]])

def load():
    """Feature 0 is too small to be measured, 1 is out of the attacker's reach, and 2 within it."""
    encode = lambda x: jnp.stack([1e-6 * x[:, 0], jnp.tanh(3 * x[:, 0]), x[:, 1]], 1)
    return types.SimpleNamespace(encode=encode, logits=lambda x: x @ W)

def on_host(): return lambda x: np.asarray(x)
def narrow(): return lambda x: x @ jnp.ones((5, 2))
def three_classes(): return {"logits": lambda x: x @ W[:, :3]}
def whole_numbers(): return lambda x: x.argmax(1)
def training(): return lambda x: x - x.mean(0, keepdims=True)
def nothing(): pass
def broken(): return 1 / 0
'''


def audit(model, flags=SHORT):
    return main(["audit", model, "--data", "rows.csv", "--out", "out", *flags.split()])


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, rng):
    side = rng.choice([-1, 1], 600)
    x = side[:, None] * [[2, 0.3]] + rng.normal(size=(600, 2)) * [[0.5, 0.1]]
    rows = "".join(f"{a},{b},{5 + 2 * s}\n" for (a, b), s in zip(x, side, strict=True))
    (tmp_path / "rows.csv").write_text("<i>wide</i>,$narrow_$,kind\n" + rows)
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("mine", None)


def test_the_audit_finds_the_weak_feature_and_the_exact_accuracy(capsys):
    assert audit("mine.py:load") == 0
    found, data = (
        json.loads(Path("out/results.json").read_text()),
        load_dataset("rows.csv", label="kind"),
    )
    margins = (2 * data.y_test - 1) * data.x_test.sum(axis=1)
    assert [each["robust"] for each in found["model"]] == [np.mean(margins > m) for m in (0, 1)]
    assert [each["certified"] for each in found["model"]] == [np.mean(margins > m) for m in (0, 1)]
    assert found["ceiling"][1] >= found["probe"][1]["robust"] > 0.9
    assert (found["features"]["index"], found["features"]["total"]) == ([2, 1], 3)
    before, after = (each["retained"]["nats"] for each in found["information"])
    assert before > after + 0.3 and after > 0.5
    assert (found["settings"]["scale"], found["settings"]["bounds"]) == ("own", None)
    page = Path("out/report.html").read_text("utf-8")
    assert page.count("data:image/png") == 5 and "&lt;i&gt;wide" in page and "<i>" not in page
    assert "in the data's own units" in capsys.readouterr().out.replace("\n", " ")

    stored = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert audit("mine.py:load") == 0
    Path("mine.py").write_text(SOURCE.replace("tanh(3", "tanh(0.3"))
    assert audit("mine.py:load") == 2 and "other weights" in capsys.readouterr().err
    assert stored == {path: path.read_bytes() for path in Path("out").iterdir()}


def test_a_model_that_runs_in_chunks_can_still_be_bounded(monkeypatch):
    monkeypatch.setattr(pace, "_MOST_BYTES", 1)
    data, model = load_dataset("rows.csv", label="kind"), lambda x: x[:, :1] * np.float32([[-1, 1]])
    for bare in check(Subject("mine", model, model), data).bare:
        with rj.open_run(
            "run", {}, recipe=rj.recipes.get(None, data, norm="l2", radius=0.1)
        ) as run:
            found = run.measure(types.SimpleNamespace(encode=bare, logits=bare), "certificates")
        assert found == {"model": {"certified": 1.0, "unbounded": None}}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("mine.py", "as in mine.py:load"),
        ("other.py:load", "no file other.py"),
        ("no_such_package.net:load", "No module named"),
        ("mine:missing", "It has: load, on_host"),
        ("mine:broken", "mine.py, line 18: ZeroDivisionError"),
        ("mine:nothing", "returned NoneType"),
        ("mine:on_host", "differentiable JAX code"),
        ("mine:narrow", "failed on a batch of shape (8, 2)"),
        ("mine:three_classes", "has the labels 3, 7"),
        ("mine:whole_numbers", "array of floats"),
        ("mine:training", "training mode"),
        (".", "no run.json"),
        (
            str(Path(__file__).parents[1] / "runs/format_1"),
            "trained on examples of shape (8, 8, 1)",
        ),
    ],
)
def test_a_model_that_does_not_fit_gets_one_line(model, message, capsys):
    assert audit(model) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not Path("out").exists()
