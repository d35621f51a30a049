"""No command scores a run on its own training examples, whatever has happened to the file."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.audit import job
from robust_jax.experiments.common import controls

RUNS = Path(__file__).parents[1] / "runs"
X = np.random.default_rng(0).normal(size=(300, 8))
ROWS = np.column_stack([X, np.random.default_rng(1).integers(0, 2, 300)])
NEW = np.column_stack([np.random.default_rng(2).normal(size=(100, 8)), np.arange(100) % 2])
BALL = rj.Ball("linf", 0.1, bounds=None)


def write(path, rows, form="%.17g"):
    np.savetxt(path, rows, form, ",", header="a,b,c,d,e,f,g,h,label", comments="")
    return path


@pytest.fixture
def scored(tmp_path, monkeypatch, capsys):
    """The data that a command would score, or its error."""

    def run(*words):
        found = []
        monkeypatch.setattr(job, "audit", lambda models, data, *_, **__: found.append(data))
        for module in ("harden.job.harden", "train.job.train"):
            keep = lambda *given, **_: found.extend(g for g in given if isinstance(g, rj.Dataset))  # noqa: E731
            monkeypatch.setattr(f"robust_jax._commands.{module}", keep)
        code = main([*map(str, words)])
        return found[0] if code == 0 else capsys.readouterr().err.splitlines()[-1]

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def data(scored):
    """That of the folder named run."""
    data = rj.load_dataset(write("t.csv", ROWS))
    rj.save("run", controls.pca(data.x_train), ball=BALL, data=data)
    return data


def edited(rows):
    rows = rows[1:].copy()
    rows[::3, 2] += 1
    return rows


EDITS = {
    "unchanged": lambda rows: rows,
    "a row deleted": lambda rows: rows[1:],
    "reversed": lambda rows: rows[::-1],
    "extended": lambda rows: np.concatenate([rows, NEW]),
    "relabelled": lambda rows: np.column_stack([rows[1:, :8], 1 - rows[1:, 8]]),
    "cells edited": edited,
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("command", ["audit", "train --from", "train --teacher"])
def test_an_edited_file_gives_the_runs_own_test_set(edit, command, data, scored):
    write("t.csv", EDITS[edit](ROWS))
    found, own = scored(*command.split(), "run", "--data", "t.csv").x_test[:, 0], data.x_test[:, 0]
    assert len(found) > 30 and found.tolist() == [value for value in own if value in found]


def test_training_examples_are_left_out_of_another_file(data, scored):
    write("other.csv", NEW[50:])
    write("test.csv", np.concatenate([ROWS, NEW[:50]]))
    Path("mine.py").write_text(
        "import robust_jax as rj\nm = rj.load('run')\nload = lambda: lambda x: m.encode(x)"
    )
    found = scored("audit", "run", "--data", "other.csv", "--test-data", "test.csv")
    assert {*found.x_test[:, 0]} == {*data.x_test[:, 0], *np.float32(NEW[:50, 0])}
    assert "240 test examples were left out" in found.caveats[-1]
    assert (
        len(
            scored("audit", "mine.py:load", "--data", "other.csv", "--test-data", "test.csv").x_test
        )
        == 110
    )
    assert len(scored("audit", "run", "--test-data", write("new.csv", NEW)).x_test) == 100


def test_what_cannot_be_scored_fairly_is_refused(data, scored):
    assert "trained on the examples" in scored("audit", "run", "--validate")
    write("rounded.csv", ROWS[1:], "%.2f")
    assert "all but equal" in scored("audit", "run", "--data", "rounded.csv")
    write("t.csv", ROWS[1:] * ([2] * 8 + [1]))
    assert "cannot be told" in scored("audit", "run")
    write("rescaled.csv", ROWS[1:] * ([10] + [1] * 8))
    assert "all but equal" in scored("audit", "run", "--data", "rescaled.csv")


def test_rows_that_values_cannot_tell_apart_keep_their_split_or_are_refused(scored):
    rows = np.column_stack([X > 0, ROWS[:, 8]])
    data = rj.load_dataset(write("t.csv", rows))
    rj.save("run", controls.pca(data.x_train), ball=BALL, data=data)
    assert scored("audit", "run").checksum() == data.checksum()
    assert "trained on the examples" in scored("audit", "run", "--validate")
    write("t.csv", rows[1:])
    assert "--test-data" in scored("audit", "run")


def test_a_model_that_was_saved_without_its_data_knows_it_all_the_same(scored):
    x, encoder = np.float32(X[:200]), rj.nets.LinearEncoder(2)
    trained = rj.train_encoder(
        jax.random.key(0), x, BALL, encoder=encoder, objective="infomax", steps=2
    )
    rj.save("run", trained, ball=BALL)
    found = scored("audit", "run", "--data", write("t.csv", ROWS))
    assert len(found.x_test) > 8 and {*found.x_test[:, 0]} <= {*np.float32(X[200:, 0])}


def write_log(path, count=100):
    """What dated_2 was trained on. Today it would be read and split otherwise."""
    lines = ["time,load,a,city,label"]
    for i, (a, b) in enumerate(X[:count, :2].round(3)):
        city = ("Paris", "PARIS", "Lyon")[i % 3]
        lines.append(f"2024-01-01 {i // 60:02}:{i % 60:02},{i**2},{a},{city},{int(a + b > 0)}")
    Path(path).write_text("\n".join(lines))


def test_a_released_folder_keeps_its_split_and_its_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("log.csv")
    folder = shutil.copytree(RUNS / "dated_2", tmp_path / "runs/log")
    flags = "--network linear --steps 50 --head-steps 50 --critic-steps 10"
    assert main(["train", "--data", "log.csv", *flags.split()]) == 0
    assert all(
        p.read_bytes() == (folder / p.name).read_bytes() for p in (RUNS / "dated_2").iterdir()
    )


def test_a_released_run_is_audited_on_its_own_split_or_refused(scored):
    run = RUNS / "dated_2"
    write_log("log.csv")
    found, recorded = (
        scored("audit", run, "--data", "log.csv"),
        json.loads((run / "results.json").read_text()),
    )
    assert found.checksum() == recorded["settings"]["data_sha256"]
    clean = np.mean(rj.load(run).logits(found.x_test).argmax(axis=1) == found.y_test)
    assert clean == pytest.approx(recorded["accuracy"]["robust"]["mlp"]["clean"])
    write_log("log.csv", 99)
    assert "has changed" in scored("audit", run, "--data", "log.csv")
