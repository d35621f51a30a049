import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import linprog
from scipy.stats import kstest

import robust_jax as rj

each_norm = pytest.mark.parametrize("norm", ["linf", "l2", "l1"])


@each_norm
def test_reaches_the_dual_norm_on_a_linear_objective(norm, key, rng):
    w = jnp.asarray(rng.normal(size=(8, 30)))
    ball = rj.Ball(norm, 0.5, bounds=None)
    found = rj.pgd(key, lambda x: (w * x).sum(1), jnp.zeros((8, 30)), ball)
    dual = np.linalg.norm(w, {"linf": 1, "l2": 2, "l1": np.inf}[norm], axis=1)
    np.testing.assert_allclose((w * found).sum(1), 0.5 * dual, rtol=1e-4)


def test_l1_in_a_box_matches_a_linear_program(key, rng):
    x, w = rng.uniform(-0.5, 1.5, 40).clip(0, 1), rng.normal(size=40)
    found = rj.pgd(key, lambda x: x @ w, x[None], rj.Ball("l1", 3, bounds=(0, 1)))
    rooms = [(0, room) for room in (*(1 - x), *x)]
    best = linprog(np.concatenate([-w, w]), np.ones((1, 80)), [3], bounds=rooms)
    assert (found[0] - x) @ w == pytest.approx(-best.fun, rel=1e-4)


@each_norm
def test_finds_a_maximum_inside_the_ball(norm, key):
    peak, ball = jnp.array([[0.3, -0.2, 0.1]]), rj.Ball(norm, 1, bounds=None)
    found = rj.pgd(key, lambda x: -((x - peak) ** 2).sum(1), jnp.zeros((1, 3)), ball, steps=100)
    np.testing.assert_allclose(found, peak, atol=5e-3)


@pytest.mark.parametrize("scale", [1e-20, 1e30])
def test_the_gradients_scale_does_not_matter(scale, key):
    ball = rj.Ball("l2", 1, bounds=None)
    found = rj.pgd(key, lambda x: scale * (3 * x[:, 0] + 4 * x[:, 1]), jnp.zeros((5, 2)), ball)
    np.testing.assert_allclose(found, [[0.6, 0.8]] * 5, atol=5e-3)


@each_norm
def test_is_finite_and_inside_whatever_the_gradient(norm, key, rng, lengths):
    x = rng.uniform(size=(6, 7)).astype(np.float32)
    slopes = jnp.array([0, 1e-42, 1e-20, np.nan, np.inf, -3e38])
    found = rj.pgd(key, lambda x: slopes * x.sum(1), x, rj.Ball(norm, 0.1, bounds=(0, 1)))
    assert np.all((found >= 0) & (found <= 1))
    assert np.all(lengths(norm, found, x) <= 0.1 * (1 + 1e-6))


def test_a_nan_in_the_gradient_leaves_the_other_features_their_direction(key):
    def objective(x):
        # The unused branch makes the first feature's gradient NaN.
        return jnp.where(x[:, 0] > 9, jnp.sqrt(x[:, 0] - 9), 0) + x[:, 1] - x[:, 2]

    x, ball = jnp.zeros((20, 3)), rj.Ball("linf", 0.5, bounds=None)
    found = rj.pgd(key, objective, x, ball, steps=1, step_size=0.5, start="clean")
    np.testing.assert_array_equal(found[:, 1:], [[0.5, -0.5]] * 20)
    assert np.all(np.abs(found[:, 0]) <= 0.5)


def test_a_random_start_and_a_full_step_stay_inside(key, lengths):
    x, ball = np.full(200, 0.5, np.float32), rj.Ball("linf", 0.1, bounds=(0, 1))
    found = rj.pgd(key, lambda x: x, x, ball, steps=1, step_size=0.1)
    assert 0.099 < lengths("linf", found, x).max() <= np.float32(0.1)


@each_norm
def test_leaves_a_clean_start_where_a_distance_has_no_gradient(norm, key, lengths):
    x, ball = jnp.ones((3, 4)), rj.Ball(norm, 0.5, bounds=None)
    found = rj.pgd(key, lambda y: jnp.linalg.norm(y - x, axis=1), x, ball, start="clean")
    np.testing.assert_allclose(lengths(norm, found, x), 0.5, rtol=1e-4)


@each_norm
def test_random_starts_are_uniform(norm, key, lengths):
    x = jnp.zeros((2000, 3))
    found = rj.pgd(key, lambda x: 0 * x.sum(1), x, rj.Ball(norm, 1, bounds=None), steps=0)
    assert kstest(lengths(norm, found, x) ** 3, "uniform").pvalue > 0.001


def test_keeps_each_examples_best_iterate_or_the_batchs(key):
    x, peaks, ball = jnp.zeros(2), jnp.array([0.25, 1.0]), rj.Ball("linf", 1, bounds=None)

    def height(x):
        return -((x - peaks - 0.01) ** 2)

    options = {"steps": 2, "step_size": 0.25, "start": "clean"}
    np.testing.assert_allclose(rj.pgd(key, height, x, ball, **options), [0.25, 0.5])
    np.testing.assert_allclose(rj.pgd(key, lambda x: height(x).sum(), x, ball, **options), 0.5)


def test_is_never_worse_than_not_attacking(key):
    x = jnp.zeros(9)
    found = rj.pgd(key, lambda x: -abs(x), x, rj.Ball("linf", 1, bounds=None), steps=2)
    np.testing.assert_array_equal(found, x)


def test_restarts_escape_a_local_maximum_at_a_given_start(key):
    x, ball = jnp.zeros(20), rj.Ball("linf", 1, bounds=None)
    options = {"start": x - 7, "step_size": 0.2}
    np.testing.assert_allclose(rj.pgd(key, lambda x: x**2 + 0.1 * x, x, ball, **options), -1)
    found = rj.pgd(key, lambda x: x**2 + 0.1 * x, x, ball, restarts=20, **options)
    np.testing.assert_allclose(found, 1)


def test_honours_a_radius_by_feature(key):
    found = rj.pgd(key, jnp.sum, jnp.zeros((2, 3)), rj.Ball("linf", (0, 0.1, 5), bounds=None))
    np.testing.assert_allclose(found, [[0, 0.1, 5]] * 2, rtol=1e-6)


@each_norm
def test_no_gradient_flows_through_the_result(norm, key):
    def total(w, x):
        return rj.pgd(key, lambda y: jnp.sin(y @ w), x, rj.Ball(norm, 0.1, bounds=None)).sum()

    for gradient in jax.grad(total, (0, 1))(jnp.ones(3), jnp.ones((2, 3))):
        np.testing.assert_array_equal(gradient, 0)


@each_norm
def test_transforms(norm, rng, check_transform):
    def attack(seed, radius, w, x):
        ball = rj.Ball(norm, radius, bounds=(0, 1))
        return rj.pgd(jax.random.key(seed), lambda x: jnp.tanh(x @ w), x, ball, restarts=2)

    w, x = jnp.asarray(rng.normal(size=(2, 4))), jnp.asarray(rng.uniform(size=(2, 5, 4)))
    check_transform(attack, jnp.arange(2), jnp.array([0.1, 0.3]), w, x, atol=1e-3)


def test_a_new_radius_or_new_weights_do_not_recompile(key):
    traces = []

    def score(w, x):
        traces.append(1)
        return x @ w

    counts = set()
    for radius, sign in [(1, 1.0), (0.5, -1.0), (np.float32(2), 1.0), (jnp.array(3.0), -1.0)]:
        ball = rj.Ball("linf", radius, bounds=None)
        found = rj.pgd(key, Partial(score, sign * jnp.ones(2)), jnp.zeros((1, 2)), ball)
        np.testing.assert_allclose(found, sign * radius)
        counts.add(len(traces))
    assert len(counts) == 1


def test_steps_and_restarts_are_loops_and_are_not_unrolled(key):
    score = chex.assert_max_traces(lambda x: x.sum(1), n=3)
    found = rj.pgd(
        key, score, jnp.zeros((1, 2)), rj.Ball("linf", 1, bounds=None), steps=50, restarts=5
    )
    np.testing.assert_allclose(found, 1)


def test_a_bare_function_is_attacked_with_its_current_weights(key):
    weights = {}

    def score(x):
        return weights["w"] * x

    for weights["w"] in (1.0, -1.0):
        found = rj.pgd(key, score, jnp.zeros(1), rj.Ball("linf", 1, bounds=None))
        np.testing.assert_allclose(found, weights["w"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps"),
        ({"restarts": 0}, "restarts"),
        ({"step_size": -1}, "step_size"),
        ({"start": "zero"}, "start"),
        ({"start": np.zeros(3)}, "start has shape"),
        ({}, "objective must return"),
    ],
)
def test_bad_options(options, message, key):
    with pytest.raises(ValueError, match=message):
        rj.pgd(key, lambda x: x, jnp.zeros((2, 3)), rj.Ball("l2", 1, bounds=None), **options)
