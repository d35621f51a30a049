import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import linprog
from scipy.stats import binomtest

import robust_jax as rj

pytestmark = pytest.mark.optimised

DUALS = {"linf": 1, "l2": 2, "l1": np.inf}

pytestmark = [
    pytest.mark.usefixtures("full_precision"),
    pytest.mark.filterwarnings("error:The model's gradients"),
]


def linear(w, x):
    return (x.reshape(len(x), -1) - 0.5) @ w


def problem(rng, shape, classes):
    """150 examples, which no batch size divides, and a model that errs on some of them."""
    x = rng.uniform(size=(150, *shape)).astype(np.float32)
    w = rng.normal(size=(x[0].size, classes)) * rng.uniform(0.3, 2, (1, classes))
    return x, (linear(w, x) + 0.2 * rng.normal(size=(150, classes))).argmax(axis=1), w


def survivors(x, y, w, norm, radius):
    gaps = w.T[y][:, None] - w.T[None]
    leads = np.einsum("nkd,nd->nk", gaps, x.reshape(len(x), -1) - 0.5)
    return (leads - np.linalg.norm(radius * gaps, DUALS[norm], axis=2)).min(axis=1) >= 0


@pytest.mark.parametrize(
    ("norm", "radius", "shape", "classes"),
    [
        ("linf", 0.05, (6,), 2),
        ("linf", 0.01, (20,), 40),
        ("l2", 0.1, (5, 6, 1), 12),
        ("l1", 0.2, (9,), 3),
    ],
)
def test_is_exact_on_a_linear_model_at_any_scale(norm, radius, shape, classes, key, rng, lengths):
    x, y, w = problem(rng, shape, classes)
    expected = survivors(x, y, w, norm, radius)
    assert 0.2 < expected.mean() < 0.8
    for scale in (1, 1000, 0.001):
        model = Partial(linear, scale * w)
        found = rj.robust_accuracy(key, model, x, y, rj.Ball(norm, radius, bounds=None))
        np.testing.assert_array_equal(linear(w, found.x_adv).argmax(axis=1) == y, expected)
        assert found.robust == expected.mean() <= found.pgd <= found.clean
        assert found.clean == np.mean(linear(w, x).argmax(axis=1) == y)
        assert lengths(norm, found.x_adv, x).max() <= radius * (1 + 1e-5) and not found.masked
    assert found.interval == pytest.approx(binomtest(int(expected.sum()), 150).proportion_ci())


def test_is_exact_when_the_box_binds(key, rng):
    x, _, w = problem(rng, (9,), 2)
    x = np.clip(3 * x - 1, 0, 1)
    y = linear(w, x).argmax(axis=1)

    def survives(point, gap):
        limits = [*((0, 1 - v) for v in point), *((0, v) for v in point)]
        worst = linprog(np.append(gap, -gap), np.ones((1, 18)), [0.8], bounds=limits).fun
        return (point - 0.5) @ gap + worst > 0

    expected = [survives(point, w[:, c] - w[:, 1 - c]) for point, c in zip(x, y, strict=True)]
    found = rj.robust_accuracy(key, Partial(linear, w), x, y, rj.Ball("l1", 0.8, bounds=(0, 1)))
    assert found.robust == np.mean(expected) > survivors(x, y, w, "l1", 0.8).mean()
    assert found.x_adv.min() >= 0 and found.x_adv.max() <= 1


def test_a_radius_for_each_feature(key, rng):
    (x, y, w), radius = problem(rng, (3,), 3), np.array([0, 0.02, 0.2])
    found = rj.robust_accuracy(key, Partial(linear, w), x, y, rj.Ball("linf", radius, bounds=None))
    assert found.robust == survivors(x, y, w, "linf", radius).mean()
    np.testing.assert_array_equal(found.x_adv[:, 0], x[:, 0])


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.02), ("l2", 0.2)])
def test_quantised_inputs_do_not_fool_it(norm, radius, key, rng):
    x, y, w = problem(rng, (12, 12, 1), 3)
    ball = rj.Ball(norm, radius, bounds=None)
    with pytest.warns(RuntimeWarning, match="zero or NaN"):
        found = rj.robust_accuracy(key, lambda x: linear(w, jnp.round(255 * x) / 255), x, y, ball)
    # Rounding moves a pixel by at most 1/510, so these can surely be broken.
    least = radius - (1 if norm == "linf" else 12) / 510
    assert found.masked and found.pgd > found.robust + 0.2
    assert found.robust <= survivors(x, y, w, norm, least).mean()


def test_misleading_gradients_are_noticed(key, rng):
    x, y, w = problem(rng, (6,), 2)

    def reversed_slope(x):
        return linear(w, 2 * jax.lax.stop_gradient(x) - x)

    with pytest.warns(RuntimeWarning, match="a random search finds"):
        found = rj.robust_accuracy(key, reversed_slope, x, y, rj.Ball("linf", 0.1, bounds=None))
    assert found.masked and found.robust == survivors(x, y, w, "linf", 0.1).mean()


def test_probabilities_are_noticed(key, rng):
    (x, y, w), ball = problem(rng, (6,), 2), rj.Ball("linf", 0.05, bounds=None)
    with pytest.warns(RuntimeWarning, match="come from probabilities"):
        assert rj.robust_accuracy(key, lambda x: jax.nn.softmax(linear(w, x)), x, y, ball).masked


def test_agrees_with_a_grid_on_a_network_and_compiles_once(key, rng):
    def network(weights, x):
        return jnp.sin(x @ weights[0]) @ weights[1]

    x, ball = rng.normal(size=(100, 2)).astype(np.float32), rj.Ball("linf", 0.1, bounds=None)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.1, 0.1, 41)] * 2), axis=-1).reshape(1, -1, 2)
    # Once each for the check, PGD's three passes, Auto-PGD, the search and the verdict.
    counted = chex.assert_max_traces(network, n=8)
    for scale in (1, 1000):
        weights = 2 * rng.normal(size=(2, 8)), scale * rng.normal(size=(8, 4))
        y = np.asarray(network(weights, x).argmax(axis=1))
        expected = (network(weights, x[:, None] + grid).argmax(axis=2) == y[:, None]).all(axis=1)
        found = rj.robust_accuracy(key, Partial(counted, weights), x, y, ball)
        assert 0.2 < found.robust == pytest.approx(float(expected.mean()))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (lambda x: x * jnp.nan, [0, 1], "NaN"),
        (jnp.sqrt, [0, 1], "NaN or infinity near example 0"),
        (lambda x: x, [0, -1], "count from 0"),
        (lambda x: x, [0, 2], "2 classes"),
        (lambda x: x[:, 0], [0, 1], "jnp.stack"),
        (lambda x: x - x.mean(axis=0, keepdims=True), [0, 1], "training mode"),
    ],
)
def test_gives_an_error_and_never_a_score(model, y, message, key):
    with pytest.raises(ValueError, match=message):
        rj.robust_accuracy(key, model, np.eye(2), y, rj.Ball("linf", 0.1, bounds=None))


def test_nothing_left_to_attack(key):
    found = rj.robust_accuracy(key, lambda x: x, np.eye(2)[:1], [1], rj.Ball("l2", 1, bounds=None))
    assert (found.clean, found.robust, found.masked) == (0, 0, False)
    assert found.interval == pytest.approx((0, 0.975))


def test_the_survivors_are_those_beyond_the_attackers_reach(key, rng):
    x, y = rng.normal(size=(64, 2)), rng.integers(0, 2, 64)
    found = rj.robust_accuracy(key, lambda x: x, x, y, rj.Ball("linf", 0.2, bounds=None))
    np.testing.assert_array_equal(found.survived, (2 * y - 1) * (x[:, 1] - x[:, 0]) > 0.4)
    assert found.survived.mean() == found.robust


def test_a_few_survivors_of_a_large_input_get_a_small_batch_and_the_exact_answer(key, rng):
    def logits(x):
        sizes.add(len(x))
        return x @ w

    x, w, sizes = rng.normal(size=(64, 256)), rng.normal(size=(256, 2)), set()
    y, lead = (x @ w).argmax(axis=1), w[:, 1] - w[:, 0]
    found = rj.robust_accuracy(key, logits, x, y, rj.Ball("l2", 1.2, bounds=None))
    np.testing.assert_array_equal(found.survived, np.abs(x @ lead) > 1.2 * np.linalg.norm(lead))
    assert sizes == {8, 64}
