"""The method in the code of Zhu et al. (2020)."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._training.adversary import Adversary
from robust_jax._training.descriptors import describe_inputs, describe_photographs
from robust_jax._training.modules import Bound
from robust_jax._training.objectives.local import Local, local_bound
from robust_jax._training.views import Views

BALL = rj.Ball("linf", 0.1, bounds=(0, 1))


def written_out(scores):
    """`scores[l, j, i]` is for the code i and the location l of the image j."""
    n, bounds = scores.shape[-1], []
    for u in np.float64(scores):
        others = sum(np.exp(u[j, i]) for i in range(n) for j in range(n) if i != j)
        bounds.append(np.trace(u) / n - np.log((n + others) / (n * (n - 1))))
    return np.mean(bounds)


def test_the_loss_is_a_bound_for_each_location(rng):
    scores = np.float32(rng.normal(0, 3, (4, 5, 5)))
    assert float(local_bound(scores)) == pytest.approx(written_out(scores), abs=1e-5)
    assert abs(written_out(scores) - written_out(scores.mean(axis=0, keepdims=True))) > 1


@pytest.fixture
def critic(key, rng):
    module, x = rj.nets.LocalCritic(2, 6), rng.random((5, 8, 12, 1), np.float32)
    shapes = jax.eval_shape(module.init, key, x, x[:, 0, :3, 0])
    variables = jax.tree.map(lambda s: np.float32(rng.uniform(0.1, 1, s.shape)), shapes)
    variables["params"] = jax.tree.map(lambda a: 2 * a - 1, variables["params"])
    return Bound(module, variables), x


@pytest.mark.usefixtures("full_precision")
def test_the_critic_is_the_dot_product_of_their_two_embeddings(critic):
    def embedded(name, v):
        own, seen = params[name], bound.variables["batch_stats"][name]["hidden_norm"]
        h = v @ own["hidden"]["kernel"] + own["hidden"]["bias"]
        h = (h - seen["mean"]) / np.sqrt(seen["var"] + 1e-5)
        h = np.maximum(h * own["hidden_norm"]["scale"] + own["hidden_norm"]["bias"], 0)
        h = h @ own["out"]["kernel"] + own["out"]["bias"] + v @ own["shortcut"]["kernel"]
        h = (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5)
        return h * own["scale"]["scale"] + own["scale"]["bias"]

    (bound, x), z = critic, critic[1][:, 0, :3, 0]
    params = bound.variables["params"]
    maps = jax.jit(lambda v: rj.nets.Encoder(2).apply(v, x, layer=2))(bound.variables)
    places = embedded("input", np.asarray(maps).reshape(5, 6, 4))
    expected = np.einsum("jlf,if->lji", places, embedded("code", z))
    for form in (bound, bound.folded()):
        np.testing.assert_allclose(jax.jit(form)(x, z), expected, atol=1e-3)


def test_the_attack_starts_clean_and_works_through_the_code_alone(key, critic):
    bound, x = critic
    models = {"encoder": lambda x: x[:, 0, :3, 0], "critic": bound}
    attack = Adversary(BALL, 0.1, 0.0, 1)
    x_adv = jax.jit(lambda x: Local().inputs("attacked", key, x, adversary=attack, **models))(x)
    slope = jax.jit(jax.grad(lambda z: local_bound(bound(x, z))))(x[:, 0, :3, 0])
    expected = np.clip(x[:, 0, :3, 0] - 0.01 * np.sign(slope), 0, 1)
    np.testing.assert_allclose(x_adv[:, 0, :3, 0], expected, atol=1e-6)


@pytest.mark.parametrize("clean", [False, True])
def test_the_critic_reads_the_attacked_image_unless_told_otherwise(key, critic, clean):
    def code(x):
        return x[:, 0, :3, 0]

    def shown(x_adv):
        return x if clean else x_adv

    bound, x = critic
    encoder = mock.Mock(side_effect=code, training=lambda _, x: code(x), bfloat16=False)
    objective = Local(critic=bound.module, clean_critic=clean)
    attack = Adversary(rj.Ball("linf", 0.5, bounds=(0, 1)), 0.25, 0.0, 3)
    params = {"attacked": bound.variables["params"]}
    state = {"attacked": {"batch_stats": bound.variables["batch_stats"]}}
    state["log_average"] = {"attacked": 0.0}
    models = {"encoder": encoder, "adversary": attack}
    loss = jax.jit(lambda x: objective.loss(params, state, key, (x,), **models)[0])(x)

    nats = jax.jit(jax.value_and_grad(lambda p, seen: local_bound(bound(seen, code(p)))))
    path = [x]
    for _ in range(3):
        path.append(np.clip(path[-1] - 0.125 * np.sign(nats(path[-1], shown(path[-1]))[1]), 0, 1))
    worst = min(path, key=lambda p: nats(p, shown(p))[0])
    scores, _ = jax.jit(bound.training)(key, shown(worst), code(worst))
    assert float(loss) == pytest.approx(-written_out(scores), abs=1e-3)


def test_it_learns_and_their_head_is_saved_with_its_statistics(key, tmp_path):
    data = rj.load_dataset("digits")
    recipe = rj.recipes.get(None, data, objective="local", width=4, batch_size=32, attack_steps=1)
    x, y = data.x_train[:500], data.y_train[:500]
    options = recipe.encoder | {"steps": 100, "critic": rj.nets.LocalCritic(4, 16, scale=0.25)}
    trained = rj.train_encoder(key, x, BALL, **options)
    assert trained.history["nats"][-10:].mean() > 0.5
    theirs = rj.nets.MLPHead(10, dropout=0.1, batch_norm=True)
    head = rj.train_head(
        key, trained.encode, x, y, BALL, head=theirs, **recipe.head | {"steps": 100}
    )
    rj.save(tmp_path, trained, ball=BALL, heads=head)
    logits = jax.jit(rj.load(tmp_path).logits)(data.x_test)
    np.testing.assert_allclose(logits, jax.jit(head.logits)(data.x_test), atol=1e-4)
    assert np.mean(logits.argmax(axis=1) == data.y_test) > 0.6


def test_the_paper_preset_takes_it_for_images_alone(rng):
    digits = rj.load_dataset("digits")
    recipe = rj.recipes.get("cifar10", digits, preset="paper")
    assert recipe.encoder["objective"] == "local" and recipe.encoder["augment"]
    assert recipe.head["start"] == "clean" and recipe.head["mirror"]
    with pytest.raises(rj.InputError, match="Choose 'worst_case'"):
        rj.train_encoder(jax.random.key(0), rng.random((9, 3)), BALL, objective="local")


def test_mirror_flips_some_images_left_to_right(key, rng):
    x = rng.random((64, 3, 4, 2), np.float32)
    batch = Views(mirror=True)(key, x)
    same, flipped = ((batch == each).all(axis=(1, 2, 3)) for each in (x, np.flip(x, 2)))
    assert (same != flipped).all() and 16 < flipped.sum() < 48


def test_augmentation_shifts_by_up_to_an_eighth_and_changes_brightness_by_a_quarter(key):
    x = np.zeros((500, 32, 32, 3), np.float32)
    x[:, 16, 16] = 0.5
    found = np.asarray(jax.jit(Views(augment=True))(key, x))[..., 0].reshape(500, -1)
    for places in np.divmod(found.argmax(axis=1), 32):
        assert {*places} == {*range(12, 21)}
    peaks = found.max(axis=1) / 0.5  # Brightness times contrast.
    assert 0.75**2 < peaks.min() < 0.65 and 1.45 < peaks.max() < 1.25**2
    with pytest.raises(rj.InputError, match=r"pixels in \[0, 1\]"):
        Views(augment=True).check(4 * x, None)


def test_steady_descriptors_pass_over_a_mirror(rng):
    i, j = np.mgrid[:16, :16]
    ways = np.stack([i + j, i - j, 1.4 * i])  # The first two are each other's mirror image.
    kind = np.arange(120) % 3
    waves = np.sin(ways[kind] + rng.uniform(0, 7, (120, 1, 1)))[..., None]
    x = np.float32(0.5 + 0.2 * waves + rng.normal(0, 0.01, (120, 16, 16, 3)))

    def gap(points):
        first, mirror, other = (points[kind == k].mean(axis=0) for k in range(3))
        return np.linalg.norm(first - mirror) / np.linalg.norm(first - other)

    assert gap(describe_photographs(x)) < 0.6 * gap(describe_inputs(x))


@pytest.mark.parametrize(("preset", "code"), [("cpu", 256), ("paper", 64)])
def test_only_the_cpu_preset_widens_the_authors_code(preset, code):
    digits = rj.load_dataset("digits")
    many = {name: np.repeat(getattr(digits, name), 14, axis=0) for name in ("x_train", "y_train")}
    large = dataclasses.replace(digits, **many)
    recipe = rj.recipes.get(None, large, preset=preset, objective="local")
    assert recipe.encoder["encoder"].features == code
