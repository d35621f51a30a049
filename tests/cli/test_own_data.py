"""The commands and experiments on users' own files."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from robust_jax.experiments.monge_boosting import MongeBoosting
from robust_jax.experiments.monge_digits import MongeDigits
from robust_jax.experiments.saliency import Saliency
from sklearn.datasets import load_wine

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._runs import stages

SHORT = "--steps 100 --head-steps 50 --critic-steps 10"
NAMES = np.array(["Barolo", "<b>Grignolino", "$Barbera_$"])


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """Columns whose units differ a thousandfold."""
    data, path = load_wine(), tmp_path_factory.mktemp("wine") / "wine.csv"
    rows = np.column_stack([data.data, NAMES[data.target]])
    np.savetxt(path, rows, "%s", ",", header=",".join([*data.feature_names, "grape"]))
    return path


def test_a_killed_run_on_a_table_resumes_to_the_same_result(wine, tmp_path):
    flags = ["train", "--data", str(wine), "--label", "grape", *SHORT.split(), "--out"]
    straight, killed = tmp_path / "straight", tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "robust_jax", *flags, killed]) as process:
        while not (killed / "checkpoint-robust-encoder.npz").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert main([*flags, str(killed)]) == main([*flags, str(straight)]) == 0
    assert results(killed) == {**results(straight), "seconds": None}
    assert {p.name for p in killed.iterdir()} == {p.name for p in straight.iterdir()}

    found, model, data = results(killed), rj.load(killed), load_wine()
    assert found["accuracy"]["robust"]["mlp"]["robust"] > 0.8
    assert (found["settings"]["scale"], model.ball.bounds) == ("sd", None)
    np.testing.assert_allclose(model.ball.radius, 0.1 * data.data.std(axis=0), rtol=1e-5)
    predicted = np.array(model.labels)[model.logits(data.data).argmax(axis=1)]
    assert np.mean(predicted == NAMES[data.target]) > 0.9
    assert "<b>Grig" not in (killed / "report.html").read_text("utf-8")


def test_images_without_labels_get_everything_label_free(tmp_path, rng, capsys):
    x = rng.normal(size=(4, 3, 5, 6))[rng.integers(0, 4, 100)] + rng.normal(size=(100, 3, 5, 6)) / 9
    np.save(tmp_path / "x.npy", x)
    run, out = tmp_path / "run", tmp_path / "audit"
    assert (
        main(["train", "--data", str(tmp_path / "x.npy"), "--out", str(run), *SHORT.split()]) == 0
    )
    assert results(run)["accuracy"] == {} and (run / "attacked.png").is_file()
    with pytest.raises(ValueError, match="no labels"):
        rj.load(run).logits(x)
    assert (
        main(["audit", str(run), "--out", str(out), "--critic-steps", "10", "--features", "2"]) == 0
    )
    found = results(out)
    assert "probe" not in found and found["settings"]["data"] == "x.npy"
    assert found["radius"][2] == results(run)["settings"]["radius"]
    assert main(["hardness", "--data", str(tmp_path / "x.npy")]) == 2
    assert "needs labels" in capsys.readouterr().err


def test_divergence_is_reported_with_the_checkpoint(wine, tmp_path, monkeypatch, capsys):
    def diverge(label, objective, settings, data, stem):
        stem.with_name(f"{stem.name}-encoder.npz").write_bytes(b"good")
        raise rj.TrainingError("Training diverged.")

    monkeypatch.setattr(stages, "fit_encoder", diverge)
    assert main(["train", "--data", str(wine), "--label", "grape", "--out", str(tmp_path)]) == 1
    kept = tmp_path / "checkpoint-robust-encoder.npz"
    assert f"last good checkpoint is {kept}" in capsys.readouterr().err and kept.is_file()


@pytest.mark.parametrize(("radii", "ceilings"), [("4.9 5", [1, 0.75]), ("0.1sd 0.2sd", [1, 0.75])])
def test_hardness_uses_every_row_of_a_table_in_its_own_units(radii, ceilings, tmp_path):
    (tmp_path / "t.csv").write_text(
        "v,label\n-20,a\n20,a\n30,<b>\n70,<b>\n"
    )  # The deviation is 32.
    flags = ["--data", str(tmp_path / "t.csv"), "--out", str(tmp_path / "out")]
    assert main(["hardness", *flags, "--radius", *radii.split()]) == 0
    assert results(tmp_path / "out")["ceiling"] == ceilings
    assert results(tmp_path / "out")["monge"]["classes"] == ["<b>", "a"]
    with np.load(tmp_path / "out/evidence.npz") as evidence:
        assert sorted(evidence["1/collisions"][0]) == [1, 2]


def test_experiments_take_the_same_data(wine, tmp_path):
    flags = {"preset": "smoke", "data": str(wine), "label": "grape"}
    MongeDigits(out=tmp_path / "a", classes=("Barolo", "<b>Grignolino"), **flags).run()
    costs = [row["w2_squared"] for row in results(tmp_path / "a")["data"]["rows"]]
    assert costs == sorted(costs, reverse=True)
    MongeBoosting(out=tmp_path / "b", **flags).run()
    assert all(row["W1"] <= row["bound"] for row in results(tmp_path / "b")["rounds"])
    with pytest.raises(ValueError, match="needs images"):
        Saliency(out=tmp_path / "c", **flags).run()
