import dataclasses

import flax.errors
import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._cli.train import Train
from robust_jax._commands.common import frame
from robust_jax.nets._standardised import Standardised


@pytest.fixture
def mine(tmp_path, rng):
    np.savez(tmp_path / "mine.npz", x=rng.random((60, 8, 8)), y=np.arange(60) % 2)
    return tmp_path / "mine.npz"


@pytest.fixture
def settings_of(monkeypatch):
    def claimed(folder, settings, **extra):
        seen.append(settings)
        raise KeyboardInterrupt

    def run(*flags):
        assert main(["train", *" ".join(map(str, flags)).split()]) == 130
        return seen[-1]

    seen = []
    monkeypatch.setattr(frame, "claimed", claimed)
    return run


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("fashion-mnist", "--overshoot 1.3 --steps 12000 --head-steps 1500 --pgd-step-size 0.02"),
        ("mnist", "--radius 0.3 --overshoot 1.15 --pgd-step-size 0.1"),
        (
            "cifar10",
            "--radius 8/255 --overshoot 1.25 --mirror --steady --width 32 --steps 9000 "
            "--head-steps 2000 --attack-steps 2 --step-fraction 0.75 --pgd-steps 7 "
            "--pgd-step-size 0.01",
        ),
    ],
)
def test_a_recipe_gives_any_data_what_its_flags_do(name, flags, mine, settings_of):
    tuned = settings_of("--data", mine, "--recipe", name)
    assert tuned == settings_of("--data", mine, flags) != settings_of("--data", mine)
    as_named = dataclasses.replace(rj.load_dataset(mine), name=name)
    assert (rj.recipes.get(None, as_named).settings | {"data": "mine.npz"}).items() <= tuned.items()


def test_every_part_has_a_flag_that_overrules_the_recipe(mine, settings_of):
    parts = rj.recipes.get(None, rj.load_dataset(mine)).settings.keys() - {"data_sha256", "scale"}
    assert parts <= {field.name for field in dataclasses.fields(Train)}
    found = settings_of("--data", mine, "--recipe cifar10 --mirror no --overshoot 1 --radius 0.2")
    assert (found["mirror"], found["overshoot"], found["radius"], found["width"]) == (
        False,
        1,
        0.2,
        32,
    )


def test_a_named_set_overshoots_only_in_its_usual_ball(mine):
    data = rj.load_dataset(mine)
    named = dataclasses.replace(data, name="mnist")
    assert rj.recipes.get(None, named, radius=0.2).training_ball.radius == 0.2
    assert rj.recipes.get("mnist", data, radius=0.2).training_ball.radius == pytest.approx(0.23)


def test_a_table_keeps_its_own_scale_and_loses_what_is_for_images(tmp_path, rng, capsys):
    np.save(tmp_path / "t.npy", rng.normal(size=(60, 2)) * [1, 100])
    data = rj.load_dataset(tmp_path / "t.npy")
    recipe = rj.recipes.get("cifar10", data)
    np.testing.assert_allclose(recipe.training_ball.radius, 0.125 * np.array(data.deviations))
    assert not recipe.encoder["mirror"] and "mirror and width" in capsys.readouterr().err
    half = recipe.replace(radius=0.05)
    np.testing.assert_allclose(2 * half.accuracy["pgd_step_size"], recipe.accuracy["pgd_step_size"])


def test_standardising_passes_the_mode_to_any_network(key, rng):
    module, x = Standardised(rj.nets.VGG16(1), (0.0,), (1.0,)), rng.random((2, 8, 8, 1))
    variables = jax.eval_shape(module.init, key, x)
    with pytest.raises(flax.errors.ModifyScopeVariableError):
        jax.eval_shape(lambda v: module.apply(v, x, train=True), variables)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: rj.load_dataset("digits", test_data=path), "^test_data= is not for digits"),
        (lambda path: rj.load_dataset(path, size=0), "^size= must be"),
        (lambda path: rj.load_dataset(path, separator=";"), "^separator= is not for arrays"),
        (
            lambda path: rj.recipes.get(None, rj.load_dataset(path), beta=1),
            "objective='worst_case'",
        ),
        (lambda path: rj.recipes.get(None, rj.load_dataset(path), step=1), "has no step"),
        (lambda path: rj.recipes.get(None, np.zeros((50, 2))), "must be a Dataset"),
    ],
)
def test_in_python_an_error_names_the_argument(call, message, mine):
    with pytest.raises(rj.InputError, match=message):
        call(mine)


def test_bounds_are_narrowed_only_where_that_was_measured(mine, tmp_path, rng):
    np.savez(tmp_path / "rows.npz", x=rng.random((60, 3)))
    digits, table, images = map(rj.load_dataset, ("digits", tmp_path / "rows.npz", mine))

    def narrowing(data, **changes):
        return rj.recipes.get(None, data, **changes).settings["narrowing"]

    assert narrowing(digits) > 0 and narrowing(table) > 0 and narrowing(images, narrowing=1) == 1
    others = {"narrowing": 0}, {"network": "resnet-18"}, {"norm": "l2", "radius": 0.5}
    assert not any([narrowing(images), *(narrowing(digits, **each) for each in others)])
