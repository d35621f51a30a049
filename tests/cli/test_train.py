"""The main job, from the command line to the loaded model."""

import contextlib
import io
import json
import shutil

import chex
import jax
import numpy as np
import optax
import pytest

import robust_jax as rj
from robust_jax import load_dataset
from robust_jax._cli import main
from robust_jax._commands.train import job
from robust_jax._measures.comparing import from_marks
from robust_jax.experiments.representations import Representations

pytestmark = pytest.mark.optimised

SHORT = ["train", "--steps", "400", "--head-steps", "150", "--critic-steps", "20"]
SHORT += ["--branches", "256"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A short run on the digits: its folder, results and printed table."""
    folder, printed = tmp_path_factory.mktemp("run"), io.StringIO()
    with contextlib.redirect_stdout(printed), pytest.MonkeyPatch.context() as patch:
        patch.setattr("robust_jax._measures.band._SHARES", (0, 1))  # The certified run has all.
        assert main([*SHORT, "--out", str(folder)]) == 0
    return folder, json.loads((folder / "results.json").read_text()), printed.getvalue()


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run[0], tmp_path / "copy")


def test_the_robust_encoder_beats_infomax_under_attack(run):
    accuracy, information = run[1]["accuracy"], run[1]["information"]
    for head in ("mlp", "linear"):
        assert accuracy["robust"][head]["clean"] > 0.8
        assert accuracy["robust"][head]["robust"] > accuracy["infomax"][head]["robust"] + 0.15
    kept = {name: found["retained"]["nats"] for name, found in information.items()}
    assert kept["robust"] > kept["infomax"]


def test_branching_proves_some_of_what_survives_and_nothing_else(run):
    head = run[1]["headline"]["head"]
    proof, attacked = run[1]["certified"]["accuracy"][head], run[1]["accuracy"]["robust"][head]
    proved, survived = from_marks(proof["branching"]["proved"]), from_marks(attacked["survived"])
    assert 0.05 < proof["certified"] == proved.mean() and survived[proved].all()
    assert proof["branching"]["open"] == (survived & ~proved).sum()
    assert f"at least {proof['certified']:.1%} by proof" in " ".join(run[2].split())


def test_results_keep_their_keys_and_appear_in_both_reports(run):
    folder, results, printed = run
    assert results["format_version"] == 1
    assert {"accuracy", "information", "examples", "settings", "versions", "hardware"} < set(
        results
    )
    page = (folder / "report.html").read_text(encoding="utf-8")
    for encoder in ("robust", "infomax"):
        assert set(results["accuracy"][encoder]) == {
            "mlp",
            "linear",
            "mlp_standard",
            "linear_standard",
        }
        for head in results["accuracy"][encoder].values():
            assert 0 <= head["robust"] <= head["pgd"] <= head["clean"] <= 1
            assert f"{100 * head['robust']:.1f}" in printed
            assert f"{100 * head['robust']:.1f}" in page
        found = results["information"][encoder]
        assert set(found) == {"clean", "attacked", "attacked_frozen", "drop", "retained", "masked"}
        assert f"{found['retained']['nats']:.2f} ±" in printed
        assert set(found["clean"]) == {"nats", "stderr", "cap", "saturated"}


def test_no_certificate_passes_the_attacks(run, tmp_path):
    proved = run[1]["certified"]
    assert proved["band"]["accuracy"][0]["certified"] > 0.9
    small = rj.recipes.get(None, load_dataset("digits").first_tests(64), radius=1e-5)
    with rj.open_run(tmp_path, {}, recipe=small) as own:
        assert own.measure(rj.load(run[0]), "certificates")["model"]["certified"] > 0.8
    assert "--objective certified" in " ".join(run[2].split())  # Its bounds are empty.
    assert all(each["certified"] <= each["robust"] for each in proved["band"]["accuracy"])
    assert proved["accuracy"]["mlp"]["certified"] <= run[1]["accuracy"]["robust"]["mlp"]["robust"]


def test_a_longer_attack_on_the_loaded_model_confirms_the_report(run, key):
    data, model, reported = (
        load_dataset("digits"),
        rj.load(run[0], head="mlp"),
        run[1]["accuracy"]["robust"]["mlp"],
    )

    def loss(x):
        return optax.softmax_cross_entropy_with_integer_labels(model.logits(x), data.y_test)

    x_adv = rj.pgd(key, loss, data.x_test, model.ball, steps=50, restarts=2)
    clean, attacked = (
        np.mean(jax.jit(model.logits)(x).argmax(1) == data.y_test) for x in (data.x_test, x_adv)
    )
    assert clean == pytest.approx(reported["clean"])
    assert attacked > reported["robust"] - 0.01


def test_the_accuracy_table_trains_what_the_command_does(run, tmp_path):
    row = {"encoders": ("neighbour",), "trainings": ("robust",), "heads": ("mlp",), "seeds": (0,)}
    Representations(steps=400, head_steps=150, out=tmp_path, **row).run()
    (trial,) = json.loads((tmp_path / "results.json").read_text())["trials"]
    assert run[1]["accuracy"]["robust"]["mlp"].items() <= trial.items()
    saved = tmp_path / "models/neighbour-robust-mlp-seed-0"
    chex.assert_trees_all_equal(
        *(jax.tree.leaves(rj.load(each, head="mlp").logits) for each in (saved, run[0]))
    )


def test_the_same_command_changes_nothing_and_another_is_refused(copy, capsys):
    before = contents(copy)
    assert main([*SHORT, "--out", str(copy), "--radius", "1/10"]) == 0
    assert main([*SHORT, "--out", str(copy), "--seed", "1"]) == 2
    assert "seed is 0 there and 1 here" in capsys.readouterr().err
    assert contents(copy) == before


def test_a_collapse_fails_and_frees_the_folder(tmp_path, capsys):
    assert main([*SHORT, "--out", str(tmp_path), "--radius", "0.99"]) == 1
    assert "collapsed" in capsys.readouterr().err
    assert contents(tmp_path) == {}


def test_idx_files_and_flags_reach_the_encoder(idx_folder, tmp_path, monkeypatch):
    def record(key, x, ball, **options):
        calls.append(
            (x.shape, ball, options["beta"], options.get("labels"), options["encoder"].width)
        )
        raise KeyboardInterrupt

    calls = []
    monkeypatch.setattr(job, "train_encoder", record)
    flags = "train --data mnist --validate --norm l2 --radius 3/2 --bounds none --width 5"
    paths = ["--data-dir", str(idx_folder[0]), "--out", str(tmp_path / "out")]
    assert main([*flags.split(), "--objective", "worst_case", "--beta", "0.5", *paths]) == 130
    assert calls == [((50, 9, 8, 1), rj.Ball("l2", 1.5, bounds=None), 0.5, None, 5)]


def test_a_folder_of_other_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "results.json").write_text("mine")
    assert main(["train", "--out", str(tmp_path)]) == 2
    assert "another --out" in capsys.readouterr().err
    assert contents(tmp_path) == {"results.json": b"mine"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--radius wide", "8/255"),
        ("--radius 1/0", "8/255"),
        ("--radius=-1", "at least 0"),
        ("--norm l2", "--radius"),
        ("--bounds 0 0.5", "must include"),
        ("--bounds 1", "two numbers"),
        ("--steps 0", "--steps"),
        ("--seed=-1", "--seed"),
        ("--beta 0.5", "--objective worst_case or --objective local"),
        ("--objective local --beta 0 --clean-critic", "Leave --clean-critic out"),
        ("--recipe imagenet", "fashion-mnist"),
        ("--objective best", "worst_case"),
        ("--network mlp --width 8", "--width is for convolutional"),
        ("--overshoot 0", "--overshoot must be above 0"),
        ("--objective worst_case --temperature 1", "--objective neighbour"),
        ("--data mnist", "--data-dir"),
        ("--data-dir .", "built in"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flags, message, tmp_path, capsys):
    assert main(["train", "--out", str(tmp_path / "out"), *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
