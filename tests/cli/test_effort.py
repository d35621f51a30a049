"""What an audit costs, by a model that counts its gradients."""

import json
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest

from robust_jax._cli import main


def counting(weights, counts):
    @jax.custom_vjp
    def model(x):
        return x @ weights

    def backward(_, cotangent):
        def counted(values):
            counts.append(values.size // values.shape[-1])
            return values

        same = jax.pure_callback(
            counted, jax.typeof(cotangent), cotangent, vmap_method="expand_dims"
        )
        return (same @ weights.T,)

    model.defvjp(lambda x: (x @ weights, None), backward)
    return model


@pytest.fixture
def gradients(tmp_path, monkeypatch, rng):
    """Every example is out of the attacker's reach for `sturdy`, which is the costliest case."""
    y = rng.integers(0, 2, 5000)
    x = np.float32(rng.normal(0, 0.3, (5000, 2)) + (2 * y[:, None] - 1) * [[3, 0.2]])
    np.savez(tmp_path / "rows.npz", x=x, y=y)
    counts, module = [], types.ModuleType("counted")
    module.sturdy = lambda: {"logits": counting(np.float32([[-1, 1], [0, 0]]), counts)}
    module.frail = lambda: counting(np.float32([[0, 0], [-1, 1]]), [])
    monkeypatch.setitem(sys.modules, "counted", module)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    return counts


def test_a_quick_comparison_keeps_its_budget_and_ranks_the_models(gradients, capsys):
    flags = "audit counted:frail counted:sturdy --data rows.npz --radius 1 --quick --out out"
    assert main(flags.split()) == 0
    assert 50_000 < sum(gradients) <= 100_000
    printed, results = capsys.readouterr(), json.loads(Path("out/results.json").read_text())
    assert printed.err.index("a gradient takes") < printed.err.index("done in")
    frail, sturdy = results["models"].values()
    assert sturdy["examples"]["test"] == 500
    assert sturdy["model"][1]["robust"] == 1 and sturdy["model"][1]["cut_short"]
    assert frail["probe"][1]["robust"] < 0.6 and sturdy["baseline"]["robust"] > 0.99
    page = Path("out/report.html").read_text("utf-8")
    for text in (page, " ".join(printed.out.split())):
        assert "counted:sturdy keeps most" in text and "--quick gives up" in text
        assert "ran out of gradients" in text
    assert all(Path("out", each["folder"], "report.html").is_file() for each in (frail, sturdy))
