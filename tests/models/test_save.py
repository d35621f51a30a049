"""From Python to a run folder, and back."""

import json

import flax.linen as nn
import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.common import frame
from robust_jax._models.description import build, describe
from robust_jax.experiments.common import controls
from robust_jax.nets import _catalog

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A table in its own units, its recipe, a classifier, and another head on that."""
    path, y = tmp_path_factory.mktemp("data") / "t.csv", np.arange(100) % 2
    x = np.random.default_rng(0).normal(size=(100, 2)) * [1, 100] + 5 * y[:, None]
    path.write_text(
        "a;b;kind\n" + "".join(f"{a};{b};{'xy'[k]}\n" for (a, b), k in zip(x, y, strict=True))
    )
    data = rj.load_dataset(path, label="kind")
    recipe = rj.recipes.get(None, data, steps=50, head_steps=50)
    examples, linear = (data.x_train, data.y_train), rj.nets.LinearHead(2)
    trained = rj.train_classifier(KEY, *examples, recipe.training_ball, **recipe.classifier)
    head = rj.train_head(KEY, trained.encode, *examples, None, head=linear, **recipe.head)
    return recipe, trained, head


def test_what_is_saved_loads_with_its_heads_labels_and_ball(made, tmp_path):
    (recipe, trained, head), x = made, made[0].data.x_test
    rj.save(tmp_path, trained, ball=recipe.ball, heads={"probe": head}, data=recipe.data)
    model = rj.load(tmp_path)
    np.testing.assert_array_equal(model.logits(x), trained.logits(x))
    np.testing.assert_array_equal(rj.load(tmp_path, head="probe").logits(x), head.logits(x))
    assert (model.labels, model.ball) == (("x", "y"), recipe.ball)
    assert np.mean(model.logits(x).argmax(1) == recipe.data.y_test) > 0.9
    assert json.loads((tmp_path / "run.json").read_text())["model"]["schema"]["separator"] == ";"
    with pytest.raises(rj.InputError, match="'mlp', 'probe'"):
        rj.load(tmp_path, head="linear")


def test_an_audit_finds_the_saved_data_and_ball(made, tmp_path, monkeypatch, capsys):
    def claimed(folder, settings, **extra):
        seen.update(settings)
        raise KeyboardInterrupt

    (recipe, trained, _), seen = made, {}
    monkeypatch.setattr(frame, "claimed", claimed)
    rj.save(tmp_path / "a", trained, ball=recipe.ball, data=recipe.data)
    assert main(["audit", str(tmp_path / "a")]) == 130
    assert (seen["main_radius"], seen["scale"]) == (0.1, "sd")
    assert seen["data_sha256"] == recipe.data.checksum()

    rj.save(tmp_path / "b", trained, ball=recipe.ball)
    assert rj.load(tmp_path / "b").ball == recipe.ball
    assert main(["audit", str(tmp_path / "b")]) == 2 and "--data" in capsys.readouterr().err


def test_nothing_is_overwritten(made, tmp_path):
    recipe, trained, head = made
    for _ in range(2):
        rj.save(tmp_path, trained, ball=recipe.ball)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(rj.InputError, match=r"weights differ.*another folder"):
        rj.save(tmp_path, trained, ball=recipe.ball, heads=head)
    assert main(["train", "--out", str(tmp_path)]) == 2
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_what_could_not_be_loaded_rightly_is_refused(made, tmp_path):
    (recipe, trained, head), x = made, made[0].data.x_train
    for model, options, message in (
        (controls.random(KEY, nn.Dense(3), x), {}, "networks of rj.nets, and not Dense"),
        (controls.raw(), {"heads": head}, "another encoder"),
        (head, {}, "train_head as heads"),
        (trained, {"data": rj.load_dataset("digits")}, "shape"),
        (trained, {"ball": rj.Ball("linf", [1, 2, 3], bounds=None)}, "broadcast"),
    ):
        with pytest.raises(rj.InputError, match=message):
            rj.save(tmp_path / "out", model, **{"ball": recipe.ball, "data": recipe.data} | options)
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", _catalog.ENCODERS)
def test_every_named_network_is_rebuilt_from_json(name):
    module = rj.recipes.get(None, rj.load_dataset("digits"), network=name).encoder["encoder"]
    description = json.loads(json.dumps(describe(module)))
    assert description["network"] == name and build(description) == module
