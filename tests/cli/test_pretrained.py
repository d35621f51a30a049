"""Hardening a published model, and auditing it beside the original."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._backend.batches import in_batches
from robust_jax._cli import main
from robust_jax._commands.harden import job
from robust_jax._training.loop import dispatch

SHORT = "--size 12 --radius 0.02 --steps 60 --head-steps 10 --critic-steps 10 --examples 32"


def harden(model, out, *more):
    return main(["train", "--from", f"hf:{model}", "--out", str(out), *SHORT.split(), *more])


@pytest.fixture(scope="module")
def run(tiny_resnet, tmp_path_factory):
    """It is stopped once, when the encoder is trained."""

    def stop(*args, **options):
        raise KeyboardInterrupt

    folder, printed = tmp_path_factory.mktemp("hardened"), io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job.Case, "probe", stop)
        assert harden(tiny_resnet, folder) == 130
    with contextlib.redirect_stdout(printed), pytest.MonkeyPatch.context() as patch:
        patch.setattr("robust_jax._training.loop.dispatch", only_heads)
        assert harden(tiny_resnet, folder) == 0
    return folder, json.loads((folder / "results.json").read_text()), printed.getvalue()


def only_heads(task, *args):
    assert not hasattr(task, "objective_loss"), "The encoder was trained again."
    return dispatch(task, *args)


def test_the_report_is_about_the_weights_that_were_saved(run, tiny_resnet):
    (folder, results, printed), data = run, rj.load_dataset("digits").first_tests(32)
    x, page = data.x_test, (folder / "report.html").read_text("utf-8")
    for name, heads in results["accuracy"].items():
        for head, found in heads.items():
            logits = jax.jit(rj.load(folder, encoder=name, head=head).logits)(x)
            assert np.mean(logits.argmax(1) == data.y_test) == pytest.approx(found["clean"])
            assert f"{100 * found['robust']:.1f}" in printed
    before, after = (
        jax.jit(rj.pretrained(f, size=12))(x) for f in (tiny_resnet, folder / "hardened")
    )
    for name, codes in (("original", before), ("robust", after)):
        np.testing.assert_allclose(
            jax.jit(rj.load(folder, encoder=name).encode)(x), codes, atol=1e-5
        )
    drift = np.mean((after - before) ** 2) / np.var(before, axis=0).mean()
    assert 0 < results["drift"] == pytest.approx(float(drift), rel=1e-2)
    assert "After hardening, a robust linear head gets" in page and "raw inputs" in page


def test_recall_is_against_the_old_index_and_a_rebuilt_one(run):
    data = rj.load_dataset("digits").first_tests(32)

    def codes(encoder, x):
        found = np.asarray(jax.jit(rj.load(run[0], encoder=encoder).encode)(x), np.float64)
        return found / np.linalg.norm(found, axis=1, keepdims=True)

    rows = {"original": ["original"] * 2, "old_index": ["robust", "original"]}
    for name, (queries, items) in (rows | {"rebuilt_index": ["robust"] * 2}).items():
        nearest = (codes(queries, data.x_test) @ codes(items, data.x_train).T).argmax(axis=1)
        found = run[1]["recall"][name]
        assert found["robust"] < found["clean"] == np.mean(data.y_train[nearest] == data.y_test)


def test_the_same_command_changes_nothing_and_other_weights_are_refused(
    run, tiny_resnet, tmp_path, capsys
):
    def contents():
        return {path: path.read_bytes() for path in run[0].rglob("*") if path.is_file()}

    before = contents()
    assert harden(tiny_resnet, run[0]) == 0
    assert harden(shutil.copytree(run[0] / "hardened", tmp_path / tiny_resnet.name), run[0]) == 2
    assert "the weights differ" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--from hf:any --width 8", "from scratch"),
        ("--from hf:any --objective infomax", "from scratch"),
        ("--from hf:any --teacher hf:any", "its own teacher"),
        ("--from hf:any --radius 0", "above 0"),
        ("--from timm/resnet18", "write hf:timm/resnet18"),
        ("--objective distil", "--from"),
        ("--learning-rate 1", "--from"),
        ("--teacher hf:any --objective infomax", "--objective neighbour"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flags, message, hub, tmp_path, capsys):
    assert main(["train", "--out", str(tmp_path / "out"), *flags.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_teacher_gives_its_codes_once(hub, tmp_path, monkeypatch):
    def stop(key, x, ball, teacher, **options):
        codes.append(in_batches(teacher, x))
        raise KeyboardInterrupt

    codes, flags = [], ["train", "--teacher", "hf:any", "--size", "12", "--out", str(tmp_path)]
    monkeypatch.setattr("robust_jax._commands.train.job.train_encoder", stop)
    assert main(flags) == 130
    expected = jax.jit(rj.pretrained("any", size=12))(rj.load_dataset("digits").x_train[:32])
    monkeypatch.setattr("robust_jax._backend.batches.computed", None)
    assert main(flags) == 130
    np.testing.assert_allclose(codes[1][:32], expected, atol=1e-5)
    assert Path(tmp_path, "checkpoint-robust-teacher.npz").is_file()


def test_hardening_that_diverges_keeps_and_names_its_checkpoint(
    tiny_resnet, tmp_path, monkeypatch, capsys
):
    def diverge(*arguments, checkpoint, **options):
        checkpoint.write_bytes(b"good")
        raise rj.TrainingError("Training diverged.")

    monkeypatch.setattr(job, "train_encoder", diverge)
    monkeypatch.setattr(job._Job, "announce", lambda self: None)
    kept = tmp_path / "checkpoint-encoder.npz"
    assert harden(tiny_resnet, tmp_path) == 1
    assert f"last good checkpoint is {kept}" in capsys.readouterr().err and kept.is_file()
