"""A command runs the user's own model, on the user's own pixels, and says what it must."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
from PIL import Image

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands import encode
from robust_jax._commands.audit import job
from robust_jax._commands.common import attacked
from robust_jax._commands.common.fitting import check
from robust_jax._commands.common.subject import Subject
from robust_jax._core.messages import Doubt
from robust_jax._store import hosts
from robust_jax.experiments.common import controls


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Folders 0 to 10. An image is bright in the pixel at its class's place in torchvision."""
    root, rng = tmp_path_factory.mktemp("numbered"), np.random.default_rng(0)
    for place, name in enumerate(sorted(map(str, range(11)))):
        (root / name).mkdir()
        for i in range(10):
            pixels = rng.integers(0, 99, (1, 11), np.uint8)
            pixels[0, place] = 255
            Image.fromarray(pixels).save(root / name / f"{i}.png")
    return rj.load_dataset(root)


def flat(x):
    return x.reshape(len(x), -1)


def test_folders_that_sort_in_two_ways_need_a_decision(numbered):
    with pytest.raises(
        rj.InputError, match=r"--logits numeric for 0, 1, 2.*alphabetical for 0, 1, 10"
    ):
        check(Subject("mine", flat, flat), numbered)
    found = check(Subject("mine", flat, flat), numbered, "alphabetical")
    predicted = np.array(found.labels)[found.logits(numbered.x_test).argmax(axis=1)]
    assert (predicted == np.array(numbered.labels)[numbered.y_test]).all()


def test_a_pytorch_classifier_is_scored_as_one_in_its_own_layout(tmp_path, rng):
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3, bias=False)).eval()
    x = rng.random((200, 4, 4, 3), np.float32)
    torch.manual_seed(0)
    weights = torch.randn(3, 48)
    module[1].weight.data = weights - weights.mean(1, keepdim=True)
    y = module(torch.tensor(x).movedim(-1, 1)).argmax(1).numpy()
    subject = Subject("mine", module, either=True, foreign=True)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    data = rj.load_dataset(tmp_path / "a.npz")
    assert (check(subject, data).logits(data.x_test).argmax(axis=1) == data.y_test).all()
    np.savez(tmp_path / "a.npz", x=x, y=rng.permutation(y))
    with pytest.raises(rj.InputError, match=r"may be a classifier.*--logits none"):
        check(subject, rj.load_dataset(tmp_path / "a.npz"))


def test_a_model_of_any_size_is_not_given_a_size_that_nobody_chose(tmp_path, rng):
    for i in range(12):
        Image.fromarray(rng.integers(0, 256, (70 + i, 80), np.uint8)).save(tmp_path / f"{i}.png")
    pooled, fixed = (
        (lambda x: x.mean(axis=(1, 2))),
        lambda x: flat(x) @ np.ones((4096, 2), np.float32),
    )
    with pytest.raises(rj.InputError, match="--size"):
        check(Subject("mine", pooled), rj.load_dataset(tmp_path))
    assert check(Subject("mine", pooled), rj.load_dataset(tmp_path, size=64)).logits is None
    assert check(Subject("mine", fixed), rj.load_dataset(tmp_path)).logits is None


@pytest.mark.parametrize(
    "command", ["train --radius 8", "audit runs/digits --radius 0.1 0.2 8", "hardness --radius 8"]
)
def test_a_radius_meant_for_bytes_is_refused(command, tmp_path, capsys):
    run = os.path.join(os.path.dirname(__file__), "../runs/format_1")
    assert main([*command.replace("runs/digits", run).split(), "--out", str(tmp_path / "out")]) == 2
    assert "--radius 8/255" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_warning_of_the_users_own_model_is_shown(tmp_path, monkeypatch):
    def measured(*_):
        warnings.warn("ours", Doubt, stacklevel=1)
        warnings.warn("theirs", RuntimeWarning, stacklevel=1)
        raise KeyboardInterrupt

    run = os.path.join(os.path.dirname(__file__), "../runs/format_1")
    monkeypatch.setattr(job._Job, "announce", lambda self: None)
    monkeypatch.setattr("robust_jax._measures.accuracy.Accuracy.run", measured)
    with pytest.warns(RuntimeWarning) as shown:
        main(["audit", run, "--out", str(tmp_path), "--parts", "accuracy"])
    assert [str(each.message) for each in shown] == ["theirs"]


def test_a_class_name_reaches_the_terminal_as_text_and_a_figure_as_its_number(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("v,label\n-20,\x1b[2J\n20,\x1b[2J\n30,猫\n70,猫\n", "utf-8")
    flags = ["--data", str(tmp_path / "t.csv"), "--out", str(tmp_path / "out"), "--radius", "1"]
    assert main(["hardness", *flags]) == 0
    printed = "".join(capsys.readouterr())
    assert "\x1b[2J" not in printed and r"\x1b[2J" in printed
    x, data = np.zeros((2, 8, 8, 1)), rj.load_dataset("digits")
    shown = attacked.section(
        attacked.Attacked(x, x, np.array([[0, 1]] * 3)),
        data,
        ["cat", "猫"],
        {"radius": 0.1, "scale": None, "norm": "linf"},
    )
    assert [axes.get_title() for axes in shown.picture.figure.axes[:2]] == ["cat", "no. 2"]
    assert shown.notes == ["Class no. 2 is 猫."]


def test_the_first_host_listens_only_where_it_was_told(monkeypatch):
    given = {}
    for name, value in (
        ("COORDINATOR_ADDRESS", "127.0.0.1:7"),
        ("NUM_PROCESSES", "2"),
        ("PROCESS_ID", "0"),
        ("ENABLE_PREEMPTION_SERVICE", "1"),
    ):
        monkeypatch.setenv(f"JAX_{name}", value)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: given.update(options))
    hosts.join()
    assert given["coordinator_bind_address"] == "127.0.0.1:7"


def test_codes_become_text_a_block_at_a_time(tmp_path, rng, monkeypatch):
    codes = rng.normal(size=(1000, 32)).astype(np.float32)
    monkeypatch.setattr(encode, "_BLOCK", 500)
    with (tmp_path / "codes.csv").open("wb") as file:
        tracemalloc.start()
        encode._write_csv(file, {}, {"codes": codes}, ())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * (tmp_path / "codes.csv").stat().st_size
    assert (
        np.loadtxt(tmp_path / "codes.csv", np.float32, delimiter=",", skiprows=1) == codes
    ).all()


def test_sigterm_leaves_no_half_written_file(tmp_path):
    script = (
        "import os, pathlib, signal, time; from robust_jax._cli import script as s; "
        "from robust_jax._store.files import write_with; "
        "stop = lambda file: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(60)); "
        "s.leave(lambda: s.exit_code(lambda: write_with(pathlib.Path('codes.csv'), stop)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode
        == 128 + signal.SIGTERM
    )
    assert not any(tmp_path.iterdir())


def test_altered_files_lose_the_official_name_and_keep_the_recipe(idx_folder, tmp_path):
    data = rj.load_dataset("mnist", idx_folder[0])
    assert data.name == "altered-mnist" and "differ from the official" in data.caveats[0]
    assert rj.recipes.get(None, data).ball.radius == 0.3
    rj.save(
        tmp_path / "run", controls.pca(data.x_train), ball=rj.Ball("l2", 1, bounds=None), data=data
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["data"] == data.name
