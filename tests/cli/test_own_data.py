"""The commands and experiments on users' own files."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_wine

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.train import job
from robust_jax.experiments.monge_boosting import MongeBoosting
from robust_jax.experiments.monge_digits import MongeDigits
from robust_jax.experiments.saliency import Saliency

SHORT = "--steps 100 --head-steps 50 --critic-steps 10 --narrowing 0"
AUDIT = "--critic-steps 10 --features 2"
RUNS = Path(__file__).parents[1] / "runs"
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


@pytest.fixture(scope="module")
def flags(wine):
    return ["train", "--data", str(wine), "--label", "grape", *SHORT.split(), "--out"]


@pytest.fixture(scope="module")
def straight(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    assert main([*flags, str(folder)]) == 0
    return folder


def on_two_hosts(*commands):
    """The exit code, stdout and stderr of each of two local processes with one device."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = dict.fromkeys(("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"), address)
    shared |= {"JAX_NUM_PROCESSES": "2", "JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
    # The second host fails if it so much as tries to write.
    second = "from robust_jax._store import files as f, claims as c; "
    second += "f.write_here = f.remove_here = c.write_here = c.remove_here = None; "
    # Every exchange between processes is slow, and more heads or radii would show nothing new.
    start = "from robust_jax._commands.train import job; job._HEADS = ['mlp']; "
    start += "from robust_jax._measures import band; band._SHARES = [1]; "
    start += "from robust_jax._measures import linear; linear._STEPS = 20; "
    start += "from robust_jax._commands.train import headline; headline._CHEAP_STEPS = 0; "
    start += "from robust_jax._store import hosts; hosts._PATIENCE = 1; "
    start += "from robust_jax._cli import main; raise SystemExit(main())"
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", second * index + start, *command],
            env={**os.environ, **shared, "JAX_PROCESS_ID": str(index)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, command in enumerate(commands)
    ]
    try:
        printed = [host.communicate(timeout=400) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    return [(host.returncode, *texts) for host, texts in zip(hosts, printed, strict=True)]


def test_two_hosts_match_one_and_only_the_first_writes(flags, straight, tmp_path):
    first, second = on_two_hosts(*[[*flags, str(tmp_path)]] * 2)  # They share batches of 35, too.
    assert first[0] == second[0] == 0, first[2] + second[2]
    assert "Joined 2 processes with 2 devices" in second[2]
    assert "The report is" in first[1] and "The report is" not in second[1]
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in straight.iterdir()}
    for name in ("robust", "infomax"):
        two, one = (np.load(run / f"{name}.npz")["history/nats"] for run in (tmp_path, straight))
        np.testing.assert_allclose(two[:10], one[:10], atol=1e-4)
    two, one = results(tmp_path), results(straight)
    # Sums in another order round differently, and a hundred steps can then turn an example.
    for head, found in two["accuracy"]["robust"].items():
        assert found["robust"] == pytest.approx(one["accuracy"]["robust"][head]["robust"], abs=0.06)
    for figure in ("clean", "attacked", "retained"):
        nats = [run["information"]["robust"][figure]["nats"] for run in (two, one)]
        assert nats[0] == pytest.approx(nats[1], abs=0.05)


def test_hosts_that_do_not_share_the_folder_both_stop(flags, tmp_path):
    for code, _, error in on_two_hosts(*([*flags, str(tmp_path / name)] for name in "ab")):
        assert code == 2 and "file system that they share" in error


def test_half_of_the_hosts_settings_is_an_error(monkeypatch, capsys):
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    assert main(["train"]) == 2 and "JAX_COORDINATOR_ADDRESS" in capsys.readouterr().err


def test_a_killed_run_on_a_table_resumes_to_the_same_result(flags, straight, tmp_path):
    """It is killed within the first encoder, and stopped again between the two."""

    def only_the_first(run, name, *rest):
        if name == "infomax":
            raise KeyboardInterrupt
        return heads(run, name, *rest)

    heads = job._heads
    killed = tmp_path / "killed"
    one_device = {**os.environ, "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, "-m", "robust_jax", *flags, killed]
    with subprocess.Popen(command, env=one_device) as process:
        while not (killed / "checkpoint-robust-encoder.npz").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "_heads", only_the_first)
        assert main([*flags, str(killed)]) == 130 and (killed / "robust.npz").is_file()
    assert main([*flags, str(killed)]) == 0
    assert results(killed) == {**results(straight), "seconds": None}
    assert {p.name for p in killed.iterdir()} == {p.name for p in straight.iterdir()}

    found, model, data = results(killed), rj.load(killed), load_wine()
    assert found["accuracy"]["robust"]["mlp"]["robust"] > 0.8
    assert (found["settings"]["scale"], model.ball.bounds) == ("sd", None)
    np.testing.assert_allclose(model.ball.radius, 0.1 * data.data.std(axis=0), rtol=1e-5)
    predicted = np.array(model.labels)[model.logits(data.data).argmax(axis=1)]
    assert np.mean(predicted == NAMES[data.target]) > 0.9
    assert "<b>Grig" not in (killed / "report.html").read_text("utf-8")


def released(name, tmp_path):
    """A copy of a folder that commit c7ca576 wrote, by the same command as `straight`."""
    return shutil.copytree(RUNS / name, tmp_path / name)


def assert_trained_as_released(folder):
    """Another processor rounds differently, and training amplifies that."""
    for name in ("robust.npz", "infomax.npz"):
        ours, theirs = np.load(folder / name), np.load(RUNS / "finished_1" / name)
        assert {n: a.shape for n, a in ours.items()} == {n: a.shape for n, a in theirs.items()}
        np.testing.assert_allclose(
            ours["history/loss"][:10], theirs["history/loss"][:10], atol=1e-3
        )
        kernels = [each["encoder/params/network/code/kernel"].ravel() for each in (ours, theirs)]
        assert np.corrcoef(kernels)[0, 1] > 0.98


def test_training_gives_the_released_weights_and_keys(straight):
    assert_trained_as_released(straight)
    before, now = results(RUNS / "finished_1"), results(straight)
    assert before.keys() <= now.keys() and before["settings"].items() <= now["settings"].items()


def test_a_released_finished_run_and_its_audit_open_as_they_were(flags, wine, tmp_path):
    folder, data = released("finished_1", tmp_path), rj.load_dataset(wine, label="grape")
    assert main([*flags, str(folder)]) == 0
    for encoder, heads in results(folder)["accuracy"].items():
        for head, recorded in heads.items():
            logits = rj.load(folder, encoder=encoder, head=head).logits(data.x_test)
            assert np.mean(logits.argmax(1) == data.y_test) == pytest.approx(recorded["clean"])
    model, audit = folder.rename(tmp_path / "wine"), released("audit_1", tmp_path)
    given = ["--data", str(wine), "--label", "grape", *AUDIT.split(), "--head-steps", "50"]
    assert main(["audit", str(model), *given, "--out", str(audit)]) == 0
    for name, copy in (("finished_1", model), ("audit_1", audit)):
        assert all(p.read_bytes() == (copy / p.name).read_bytes() for p in (RUNS / name).iterdir())
        assert (copy / "report.html").is_file()


def test_a_released_unfinished_run_goes_on_although_the_defaults_have_changed(
    flags, tmp_path, monkeypatch, capsys
):
    def changed(*arguments):
        return get_preset(*arguments).overridden(attack_steps=5, steps=7)

    folder, get_preset = released("unfinished_1", tmp_path), rj.recipes.get_preset
    monkeypatch.setattr(rj.recipes, "get_preset", changed)
    monkeypatch.setattr(job, "_measure", lambda *_: results(RUNS / "finished_1"))
    monkeypatch.setattr(rj.recipes.Recipe, "_network", lambda self: rj.nets.MLPEncoder(32))
    assert main([*flags, str(folder)]) == 0
    assert "was begun with attack_steps 3" in capsys.readouterr().err
    assert results(folder)["settings"]["attack_steps"] == 3
    assert_trained_as_released(folder)
    begun = np.load(RUNS / "unfinished_1/checkpoint-robust-encoder.npz")["history/loss"]
    ours, theirs = (
        np.load(p / "robust.npz")["history/loss"] for p in (folder, RUNS / "finished_1")
    )
    assert len(begun) == 50 and (ours[:50] == begun).all()
    np.testing.assert_allclose(ours[50:55], theirs[50:55], atol=1e-3)


def test_leaving_out_a_flag_that_was_given_is_another_run(flags, straight, capsys):
    without = [word for word in flags if word not in ("--steps", "100")]
    assert main([*without, str(straight)]) == 2
    assert "steps is 100 there and 200 here" in capsys.readouterr().err
    assert main([*flags, str(straight), "--recipe", "mnist"]) == 2
    error = capsys.readouterr().err
    assert "recipe is none there and mnist here" in error and "overshoot is 1.0 there" in error


def test_compiled_programs_are_kept_in_the_users_cache(wine, tmp_path):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    del env["JAX_COMPILATION_CACHE_DIR"]
    flags = ["--data", wine, "--label", "grape", "--radius", "0.1sd", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "robust_jax", "hardness", *flags], env=env, check=True)
    assert any((tmp_path / "robust-jax/compiled").iterdir())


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
    assert main(["audit", str(run), "--out", str(out), *AUDIT.split()]) == 0
    found = results(out)
    assert "probe" not in found and found["settings"]["data"] == "x.npy"
    assert found["radius"][2] == results(run)["settings"]["radius"]
    assert main(["hardness", "--data", str(tmp_path / "x.npy")]) == 2
    assert "needs labels" in capsys.readouterr().err


def test_divergence_is_reported_with_the_checkpoint(wine, tmp_path, monkeypatch, capsys):
    def diverge(*arguments, checkpoint, **options):
        checkpoint.write_bytes(b"good")
        raise rj.TrainingError("Training diverged.")

    monkeypatch.setattr(job, "train_encoder", diverge)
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
