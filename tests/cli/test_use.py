"""A saved model of a mixed table, on new rows and outside the library."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import robust_jax as rj
from robust_jax._cli import main

DIGITS = str(Path(__file__).parents[1] / "runs/format_1")
RNG = np.random.default_rng(0)
TABLE = {
    "row_id": np.arange(80),
    "time": 1_700_000_000 + RNG.integers(0, 60, 80),
    "colour": RNG.choice(["red", "blue"], 80),
    "size": RNG.normal(size=80).round(3),
}
KINDS = np.where(TABLE["time"] > 1_700_000_030, "=late", "007")


def write(path, table):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([[*table], *zip(*table.values(), strict=True)])
    return str(path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("table"), jax.random.key(0)
    data = rj.load_dataset(write(folder / "t.csv", TABLE | {"label": KINDS}), immutable="size")
    recipe = rj.recipes.get(None, data, steps=50, head_steps=50)
    trained = rj.train_encoder(key, data.x_train, recipe.ball, **recipe.encoder)
    head = rj.train_head(key, trained.encode, data.x_train, data.y_train, None, **recipe.head)
    rj.save(folder / "run", trained, ball=recipe.ball, heads=head, data=data)
    x = np.concatenate([data.x_train, data.x_test])[np.argsort(np.concatenate(data.rows))]
    assert rj.load(folder / "run").ball == recipe.ball
    return str(folder / "run"), x, np.asarray(trained.encode(x))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_new_rows_are_matched_by_name_and_keep_their_order(run, capsys):
    new = {"note": ["any"] * 80} | {name: TABLE[name] for name in ("size", "colour", "time")}
    assert main(["encode", run[0], "--data", write("new.csv", new)]) == 0
    with open("new-codes.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:4] == ["label", "probability_007", "probability_=late", "code_0"]
    np.testing.assert_allclose(np.float32([row[3:] for row in rows]), run[2], atol=1e-5)
    expected = jax.nn.softmax(rj.load(run[0]).logits(run[1]))
    np.testing.assert_allclose(np.float32([row[1:3] for row in rows]), expected, atol=1e-5)
    assert np.mean([row[0] for row in rows] == np.char.replace(KINDS, "=", "'=")) > 0.9

    one = write("one.csv", {name: column[5:6] for name, column in new.items()})
    assert main(["encode", run[0], "--data", one, "--out", "one.npz"]) == 0
    np.testing.assert_allclose(np.load("one.npz")["codes"], run[2][5:6], atol=1e-5)
    assert main(["encode", run[0], "--data", "new.csv"]) == 2
    assert "exists already" in capsys.readouterr().err
    Path("gap.csv").write_text("size,colour,time\n1,red,1700000001\n,,\n2,red,1700000002\n,,\n")
    assert main(["encode", run[0], "--data", "gap.csv", "--out", "gap.npy"]) == 0
    assert len(np.load("gap.npy")) == 3
    del new["colour"]
    assert main(["encode", run[0], "--data", write("few.csv", new)]) == 2
    assert "lacks the column 'colour'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "kept"),
    [("", ["row_id", "orderId"]), ("--id", []), ("--id BATCH label", ["batch", "data_label"])],
)
def test_identifiers_come_first_and_keep_their_text(run, flags, kept):
    more = {"orderId": [f"{10**18 + i}" for i in range(80)], "batch": ["07"] * 80, "label": KINDS}
    new = TABLE | {"row_id": [f"{i:04}" for i in range(80)]} | more
    assert main(["encode", run[0], "--data", write("new.csv", new), *flags.split()]) == 0
    with open("new-codes.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[: len(kept) + 1] == [*kept, "label"]
    for k, name in enumerate(kept):
        assert [row[k].lstrip("'") for row in rows] == [*new[name.removeprefix("data_")]]


def test_a_loaded_model_takes_a_table_and_refuses_what_it_would_misread(run):
    model, x = rj.load(run[0]), run[1]
    np.testing.assert_allclose(model.encode(dict(reversed(TABLE.items()))), run[2], atol=1e-5)
    np.testing.assert_array_equal(model.prepare([[*(c[0] for c in [*TABLE.values()][1:])]]), x[:1])
    assert (
        model.logits(x[:0]).shape
        == model.logits({n: c[:0] for n, c in TABLE.items()}).shape
        == (0, 2)
    )
    for bad, message in (
        (x + np.array([[1.7e9, 0, 0, 0]]), "less 1700000000"),
        (np.where(np.arange(80)[:, None] == 7, np.nan, x), "Row 7"),
        (TABLE | {"size": np.full(80, np.nan)}, "index 0, column 'size', has no value"),
    ):
        with pytest.raises(rj.InputError, match=message):
            model.logits(bad)


def test_images_are_scaled_by_their_type_and_not_by_their_brightest(rng):
    dark = rng.integers(0, 2, (3, 8, 8), np.uint8)
    np.save("dark.npy", dark)
    Path("files").mkdir()
    for i, image in enumerate(dark):
        Image.fromarray(image).save(f"files/{i}.png")
    for data in ("dark.npy", "files"):
        assert main(["encode", DIGITS, "--data", data, "--out", f"{data}.npz"]) == 0
        expected = rj.load(DIGITS).encode(dark[..., None] / 255)
        np.testing.assert_allclose(np.load(f"{data}.npz")["codes"], expected, atol=1e-5)
    assert np.load("files.npz")["files"].tolist() == ["0.png", "1.png", "2.png"]


def test_an_export_runs_at_any_batch_size_without_the_library(run, rng):
    inputs = {"table": run[1], "digits": rng.random((70, 8, 8, 1), np.float32)}
    for name, folder in (("table", run[0]), ("digits", DIGITS)):
        assert main(["export", folder, "--out", name]) == 0
        np.savez(f"{name}.npz", x=inputs[name], logits=rj.load(folder).logits(inputs[name]))
    program = """if True:
        import sys; sys.modules["robust_jax"] = sys.modules["flax"] = None
        import jax, numpy as np
        for name in ("table", "digits"):
            model = jax.export.deserialize(bytearray(open(name, "rb").read()))
            x, logits = np.load(name + ".npz").values()
            for n in (1, 70):
                np.testing.assert_allclose(model.call(x[:n])["logits"], logits[:n], atol=1e-3)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    assert json.loads(Path("table.json").read_text())["labels"] == ["007", "=late"]
