"""format_1 came from `train --width 2 --steps 300 --head-steps 100 --critic-steps 50`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import robust_jax as rj
from robust_jax import load_dataset
from robust_jax._cli import main
from robust_jax._commands.train.report import report
from robust_jax._store import claims
from robust_jax._store.files import write_bytes

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def test_format_1_loads_with_the_accuracy_it_recorded():
    data = load_dataset("digits")
    for encoder, heads in json.loads((FORMAT_1 / "results.json").read_text())["accuracy"].items():
        for head, recorded in heads.items():
            model = rj.load(FORMAT_1, encoder=encoder, head=head)
            right = model.logits(data.x_test).argmax(1) == data.y_test
            assert right.mean() == pytest.approx(recorded["clean"], abs=0.003)
    assert model.ball == rj.Ball("linf", 0.1, bounds=(0, 1))


def test_repeating_a_format_1_command_keeps_its_files_and_redraws_the_report(folder):
    flags = "--width 2 --steps 300 --head-steps 100 --critic-steps 50"
    assert main(["train", *flags.split(), "--out", str(folder)]) == 0
    assert all(p.read_bytes() == (folder / p.name).read_bytes() for p in FORMAT_1.iterdir())
    assert (folder / "report.html").read_text("utf-8").count("data:image/png") == 2


def test_a_format_1_sweep_opens_as_it_was(tmp_path):
    stored = Path(__file__).parent / "hardness_1"
    folder = shutil.copytree(stored, tmp_path / "run")
    flags = "--classes 1 3 --per-class 10 --norm l2 --radius 1 1.5"
    assert main(["hardness", *flags.split(), "--out", str(folder)]) == 0
    assert all(path.read_bytes() == (folder / path.name).read_bytes() for path in stored.iterdir())
    assert (folder / "report.html").read_text("utf-8").count("data:image/png") == 3


def test_doubtful_accuracies_are_marked(folder):
    results = claims.read(folder / "results.json")
    report(results).write(folder)
    assert "weaker attacks" in (folder / "report.html").read_text("utf-8")
    for heads in results["accuracy"].values():
        for head, found in heads.items():
            found.update(interval=[0, 1], masked=head == "linear")
    report(results).write(folder)
    page = (folder / "report.html").read_text("utf-8")
    assert page.count('">?') == 2 and "look masked" in page and "weaker attacks" not in page


@pytest.mark.parametrize("images", [np.zeros((2, 8, 8)), np.zeros((2, 8, 8, 1), np.uint8)])
def test_a_loaded_model_refuses_images_it_would_misread(images):
    with pytest.raises(ValueError, match=r"\(n, 8, 8, 1\)"):
        rj.load(FORMAT_1).encode(images)


@pytest.mark.parametrize("pixel", [16.0, -1.0])
def test_a_loaded_model_refuses_pixels_on_another_scale(pixel):
    with pytest.raises(ValueError, match="Rescale"):
        rj.load(FORMAT_1).logits(np.full((2, 8, 8, 1), pixel))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_by_a_windows_editor_still_load(encoding, folder):
    text = (folder / "run.json").read_text()
    (folder / "run.json").write_text(text, encoding, newline="\r\n")
    assert rj.load(folder).ball.radius == 0.1


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("robust.npz", lambda data: data[:-100], "robust.npz is damaged"),
        ("robust.npz", lambda d: d[:9000] + bytes([d[9000] ^ 1]) + d[9001:], "npz is damaged"),
        ("run.json", lambda data: data[:-9], "run.json is damaged"),
        ("run.json", lambda data: data.replace(b'version": 1', b'version": 2'), "newer"),
        ("run.json", lambda data: data.replace(b"classes", b"kinds"), "do not describe"),
    ],
)
def test_damage_is_an_error_that_names_the_file(name, damage, message, folder):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        rj.load(folder)


def test_a_pickle_is_never_opened(folder):
    np.savez(folder / "robust.npz", weights=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        rj.load(folder)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="file: No space"):
        write_bytes(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_the_report_escapes_text_and_withholds_a_saturated_drop(folder):
    results = claims.read(folder / "results.json")
    results["settings"]["data"] = "<script>"
    results["information"]["robust"]["attacked"]["saturated"] = True
    report(results).write(folder)
    page = (folder / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert ">n/a<" in page
