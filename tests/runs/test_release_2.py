"""Folders that commit db1d396 wrote, by the commands in inputs.py. Never regenerate them.

An unfinished one was killed at its encoder's checkpoint. `parts` has what the finished one kept
while it was scored.
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.common import examples, frame, subject

STORED = Path(__file__).parent / "release_2"
INPUTS = runpy.run_path(str(Path(__file__).parent / "inputs.py"))
COMMANDS = INPUTS["COMMANDS"]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    INPUTS["write"](tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def repeat(name):
    return main(["train", *COMMANDS[name].split(), "--out", "run"])


def results(folder):
    return json.loads((Path(folder) / "results.json").read_text())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_finished_run_opens_as_it_was(name, capsys):
    stored = STORED / name / "finished"
    shutil.copytree(stored, "run")
    assert repeat(name) == 0
    for path in filter(Path.is_file, stored.rglob("*")):
        assert path.read_bytes() == Path("run", path.relative_to(stored)).read_bytes()
    page, printed = Path("run/report.html").read_text("utf-8"), capsys.readouterr().out
    table = "wine.csv" in COMMANDS[name]
    data = rj.load_dataset("wine.csv", label="kind") if table else rj.load_dataset("digits.npz")
    data = data.first_tests(results("run")["examples"]["test"])
    for head, recorded in results("run")["accuracy"]["robust"].items():
        logits = jax.jit(rj.load("run", head=head).logits)(data.x_test)
        assert np.mean(logits.argmax(1) == data.y_test) == pytest.approx(recorded["clean"])
        assert all(f"{100 * recorded['robust']:.1f}" in text for text in (page, printed))


@pytest.mark.parametrize("name", COMMANDS)
def test_an_unfinished_run_goes_on_to_the_same_weights(name, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    (checkpoint,) = shutil.copytree(STORED / name / "unfinished", Path("run")).glob("*.npz")
    begun = np.load(checkpoint)["history/loss"]
    monkeypatch.setattr(frame, "concluded", stop)
    if name in ("table", "certified"):  # The baseline has no checkpoint to take up.
        shutil.copy(STORED / name / "finished/infomax.npz", "run")
    assert repeat(name) == 130
    ours, theirs = (
        np.load(each / "robust.npz") for each in (Path("run"), STORED / name / "finished")
    )
    assert {n: a.shape for n, a in ours.items()} == {n: a.shape for n, a in theirs.items()}
    assert 0 < len(begun) < 60 and (ours["history/loss"][: len(begun)] == begun).all()
    # Another processor rounds differently, and training amplifies that.
    np.testing.assert_allclose(ours["history/loss"], theirs["history/loss"], rtol=0.02, atol=0.01)


def test_its_own_data_as_test_data_is_not_scored_where_it_was_trained():
    shutil.copytree(STORED / "table/finished", "run")
    flags = {"data": "other.csv", "test_data": Path("wine.csv"), "label": "kind", "size": None}
    header, *rows = Path("wine.csv").read_text().splitlines()
    Path("other.csv").write_text("\n".join([header, *(f"1{row}" for row in rows)]))
    data, _ = examples.load(flags, False, None, [subject.find("run")])
    assert 8 <= len(data.x_test) <= results("run")["examples"]["test"]


def test_a_run_that_was_stopped_while_it_was_scored_keeps_its_figures(monkeypatch):
    shutil.copytree(STORED / "own/finished", "run", ignore=shutil.ignore_patterns("results.json"))
    shutil.copytree(STORED / "own/parts", "run", dirs_exist_ok=True)
    for costly in ("accuracy.attack", "retained.retained_information"):
        monkeypatch.setattr(f"robust_jax._measures.{costly}", pytest.fail)
    assert repeat("own") == 0
    now, before = results("run"), results(STORED / "own/finished")
    assert all(now[key] == before[key] for key in ("accuracy", "information", "baseline"))
    assert now["drift"] == pytest.approx(before["drift"], rel=1e-3)
    newer = dict.fromkeys(("parts", "noise", "draws")) | {"update_statistics": False}
    assert now["settings"] == before["settings"] | newer | {"narrowing": 0}
    assert not [*Path("run").glob("part-*")]
