import ast
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax.experiments.fano import Fano
from robust_jax.experiments.gaussian import Gaussian
from robust_jax.experiments.hardening import Variant
from robust_jax.experiments.monge_boosting import MongeBoosting
from robust_jax.experiments.monge_digits import MongeDigits
from robust_jax.experiments.monge_toy import MongeToy
from robust_jax.experiments.objectives import Objectives
from robust_jax.experiments.teacher import Teacher

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def results_of(experiment, folder, figures, **options):
    experiment(preset="smoke", out=folder, **options).run()
    assert sorted(path.stem for path in folder.glob("*.png")) == figures
    assert {p.stem for p in folder.glob("*.csv")} == {p.stem for p in folder.glob("*.tex")} != set()
    return json.loads((folder / "results.json").read_text())


def test_objectives_prints_a_row_for_each(tmp_path, capsys):
    Objectives(preset="smoke", validate=True, out=tmp_path).run()
    rows = [line.strip().rsplit(maxsplit=4) for line in capsys.readouterr().out.splitlines()[-8:-2]]
    assert [row[0] for row in rows] == [
        "neighbour",
        "worst_case",
        "infomax",
        "supervised",
        "neighbour, no attacker",
        "raw pixels",
    ]
    assert all(100 >= float(row[1]) >= float(row[2]) >= float(row[3]) >= 0 for row in rows)


def test_the_teacher_reaches_the_encoder(tmp_path, hub, monkeypatch):
    def record(key, x, ball, teacher, **options):
        assert teacher(x[:2]).shape == (2, 512) and teacher.module.size == 16
        raise KeyboardInterrupt

    monkeypatch.setattr("robust_jax.train_encoder", record)
    with pytest.raises(KeyboardInterrupt):
        Teacher(preset="smoke", teacher_size=16, out=tmp_path).run()


def test_a_variant_of_hardening_that_adds_nothing_is_the_default(key, rng):
    x, ball = np.float32(rng.normal(size=(64, 3))), rj.Ball("linf", 0.3, bounds=None)
    model = jax.tree_util.Partial(lambda w, x: x @ w, np.float32(rng.normal(size=(3, 2))))
    default, variant = (
        rj.train_encoder(key, x, ball, encoder=model, objective=each, steps=40).history["loss"]
        for each in (None, Variant(model, model(x), False))
    )
    assert variant.mean() == pytest.approx(default.mean(), rel=0.05)


def test_monge_toy_matches_an_independent_solution(tmp_path, capsys):
    curves = results_of(MongeToy, tmp_path, ["figure_2", "supplement"])["curves"]
    for name, expected in (
        ("no penalty", [0.081997097702, 0.86274144954, 0.78891568116, 0.03984544396]),
        ("penalty 1e-4", [0.37542864053, 0.13255050027, 0.60775373701, 0.03984544396]),
    ):
        (row,) = (row for row in curves[name] if row["alpha"] == 0.9)
        assert [row[key] for key in ("a/a", "a/c", "c/a", "delta")] == pytest.approx(expected, 1e-5)
        assert all(row["floor"] <= row["a/a"] for row in curves[name])
    assert "NO: 0.082" in capsys.readouterr().out


def test_monge_digits_matches_an_independent_solution(tmp_path, usps_folder, capsys):
    found = results_of(MongeDigits, tmp_path / "out", ["digits", "usps"], data_dir=usps_folder[0])
    first, *_, last = found["digits"]["rows"]
    for losses, expected in (
        (first["training"], [0.0277, 0.0911, 0.0144, 0.0573]),
        (last["training"], [0.0277, 0.6729, 0.1559, 0.6549]),
        (first["held_out"], [0.1021, 0.2139, 0.077, 0.1821]),
        (last["held_out"], [0.1021, 0.817, 0.2076, 0.677]),
    ):
        assert list(losses.values()) == pytest.approx(expected, abs=5e-4)
    assert "Further off (x): a/a at 0.45, a/a at 0.60." in capsys.readouterr().out
    assert (found["usps"]["train"], found["usps"]["held_out"]) == (15, 10)
    with pytest.raises(ValueError, match="holds the results of monge_digits"):
        MongeToy(out=tmp_path / "out").run()


def test_monge_boosting_keeps_its_bounds(tmp_path):
    found = results_of(MongeBoosting, tmp_path, ["boosting"])
    for row in found["rounds"]:
        assert (
            row["W1"] <= row["bound"] and row["paper's floor"] <= row["MMD floor"] <= row["trained"]
        )
    assert found["rounds"][-1]["trained"] > 0.95 * np.log(2)
    for row in found["needed"]:
        assert row["measured"] <= row["boosting_rounds"] <= row["Theorem 12 as printed"]


@pytest.mark.optimised
def test_gaussian_simulation_agrees_with_the_closed_forms(tmp_path):
    for row in results_of(Gaussian, tmp_path, ["gaussian"])["l2"]:
        assert row["simulated gap"] == pytest.approx(row["gap"], abs=0.015)
        assert row["simulated RV"] == pytest.approx(row["RV"], abs=0.03)
        assert row["neural RV"] == pytest.approx(row["RV"], abs=0.05)


def test_fanos_sound_limits_hold(tmp_path):
    found = results_of(Fano, tmp_path, ["fano"], validate=True)
    for row in (*found["standard"], *found["robust"]):
        assert row["robust"] <= row["counts"] <= row["information"] <= row["entropy"] + 1e-9


@pytest.mark.parametrize("path", sorted(EXPERIMENTS.rglob("*.py")), ids=lambda path: path.stem)
def test_experiments_use_only_public_names(path):
    tree = ast.parse(path.read_text("utf-8"))
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names |= {getattr(node, "module", None) or "", *(each.name for each in node.names)}
        elif isinstance(node, ast.Attribute) and node.attr not in own:
            names.add(node.attr)
    assert not [name for name in names if re.search(r"(^|\.)_(?!_)", name)]


def test_a_copy_of_an_experiment_runs_elsewhere(tmp_path, monkeypatch):
    copy = shutil.copy(EXPERIMENTS / "monge_toy.py", tmp_path / "mine.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["mine.py", "--preset", "smoke"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(copy), run_name="__main__")
    assert (tmp_path / "runs/monge_toy-smoke/claims.csv").is_file()
