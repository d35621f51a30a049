import functools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import rbf_kernel

import robust_jax as rj

gaussian = functools.partial(rbf_kernel, gamma=0.5)


def test_efficiency_is_the_wasserstein_distance(rng, lp_cost):
    x, z, a, b = rng.normal(size=6), rng.normal(size=9), rng.random(6), rng.random(9)
    assert rj.monge_efficiency(x, z, a=a, b=b) == pytest.approx(wasserstein_distance(x, z, a, b))
    x, z = rng.normal(size=(6, 2)), rng.normal(size=(9, 2))
    assert rj.monge_efficiency(x, z, power=2) == pytest.approx(lp_cost(cdist(x, z) ** 2))
    expected = lp_cost(np.sqrt(2 - 2 * gaussian(x, z)))
    assert rj.monge_efficiency(x, z, kernel=gaussian) == pytest.approx(expected)


def test_mixup_scales_w1():
    classes = [[0.0, 0.0], [1.0, 0.0], [0.0, 2.0]], [[1.0, 1.0], [2.0, 0.0], [-1.0, 1.0]]
    mixed = (rj.mixup(each, [0.5, 0.5], keep=0.3) for each in classes)
    assert rj.monge_efficiency(*mixed) == pytest.approx(0.38284271247)


def test_mixup_and_boost_keep_float64():
    times = np.array([1.7e9, 1.7e9 + 50])
    mixed = rj.boost(functools.partial(rj.mixup, target=times.mean(), keep=0.9), times, rounds=2)
    assert mixed[1] - mixed[0] == pytest.approx(40.5)


def test_mixup_and_boost_transform(rng, check_transform):
    def attack(x, keep):
        return rj.boost(lambda points: rj.mixup(points, x[0], keep=keep), x, rounds=3)

    x = jnp.asarray(rng.normal(size=(2, 4, 2)))
    check_transform(attack, x, jnp.array([0.5, 0.9]))
    np.testing.assert_allclose(attack(x[0], 0.5), rj.mixup(x[0], x[0, 0], keep=0.125), atol=1e-6)


@pytest.mark.parametrize(
    ("diameter", "eta"), [(1, 0.45352637139), (3, 0.17360164156), (10, 1.863328322e-06)]
)
def test_contraction_of_mixup_matches_its_closed_form(diameter, eta):
    x = diameter * np.array([0, 0, 1e-9, 0.2, 0.7, 1])
    weak = functools.partial(rj.mixup, target=0.3, keep=0.5)
    assert rj.contraction(weak, x, kernel=gaussian) == pytest.approx(eta)
    assert rj.contraction(weak, x) == pytest.approx(0.5)
    assert rj.contraction(lambda points: 2 * points, x) == -1


@pytest.mark.parametrize(
    ("eta", "distance", "target", "rounds"),
    [
        (0.5, 1, 0.01, 7),
        (0.1, 2, 0.05, 36),
        (0.9, 1, 0.002, 3),
        (0.5, 1, 2**-29, 29),
        (0.5, 1, 1, 0),
        (1, 1, 0, 1),
    ],
)
def test_boosting_rounds(eta, distance, target, rounds):
    assert rj.boosting_rounds(contraction=eta, distance=distance, target=target) == rounds


def test_boosting_reaches_its_target(rng):
    x = rng.normal(size=(20, 2)) / 2 + np.repeat([[0, 0], [1, 0]], 10, axis=0)
    weak = functools.partial(rj.mixup, target=x.mean(axis=0), keep=0.7)
    for kernel in (gaussian, None):
        start = rj.monge_efficiency(x[:10], x[10:], kernel=kernel)
        eta = rj.contraction(weak, x, kernel=kernel)
        rounds = rj.boosting_rounds(contraction=eta, distance=start, target=0.01)
        assert (
            rj.monge_efficiency(*np.split(rj.boost(weak, x, rounds=rounds), 2), kernel=kernel)
            <= 0.01
        )
    # Without a kernel the bound is an equality, so no round is spare.
    assert rj.monge_efficiency(*np.split(rj.boost(weak, x, rounds=rounds - 1), 2)) > 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rj.mixup(x, 0, keep=1.5), "from 0 to 1"),
        (lambda x: rj.mixup(x, np.ones(3), keep=0.5), "one example of x"),
        (lambda x: rj.boost(lambda points: points[0], x, rounds=2), "keep its input's shape"),
        (lambda x: rj.boost(jnp.sin, x, rounds=-1), "rounds"),
        (lambda x: rj.contraction(jnp.sin, 0 * x), "two different points"),
        (lambda x: rj.boosting_rounds(contraction=0, distance=1, target=0.1), "No number"),
        (lambda x: rj.monge_efficiency(x, x, kernel="rbf"), "must be a function"),
        (lambda x: rj.monge_efficiency(x, x + 1, kernel=cdist), "not positive semi-definite"),
        (lambda x: rj.monge_efficiency(x, x, kernel=lambda p, q: p), r"gave shape \(3, 2\)"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.arange(6.0).reshape(3, 2))
