"""Information does not change under a one-to-one map of a column."""

import numpy as np
import pytest

import robust_jax as rj
from robust_jax._core.callables import as_traced
from robust_jax._estimators.retained import retained_information
from robust_jax._estimators.split import split_examples

pytestmark = pytest.mark.optimised


def test_tails_and_outliers_change_nothing(key, rng):
    x = rng.normal(size=4000)
    z = 0.9 * x + 0.19**0.5 * rng.normal(size=4000)
    plain = rj.estimate_mi(key, x, z)
    assert plain.nats == pytest.approx(-np.log(0.19) / 2, abs=0.08)
    x[0] = 50
    assert rj.estimate_mi(key, np.exp(9 * x), 1e9 + z).nats == pytest.approx(plain.nats, abs=0.06)


def test_a_sharp_band(key, rng):
    x = rng.uniform(size=4000)
    found = rj.estimate_mi(key, x, x + rng.uniform(-0.1, 0.1, 4000))
    assert found.nats == pytest.approx(np.log(5) + 0.1, abs=0.12)


def test_categories_under_any_codes(key, rng):
    x = rng.integers(0, 40, 4000)
    found = rj.estimate_mi(key, 10 ** rng.uniform(0, 12, 40)[x], rng.permutation(40)[x] % 5)
    assert found.nats == pytest.approx(np.log(5), abs=0.06)


def test_a_wide_column_does_not_set_the_clusters_alone(key, rng):
    x, ball = np.float32(rng.normal(size=(600, 2)) * [[1, 1e3]]), rj.Ball("linf", 0, bounds=None)
    first, probe = as_traced(lambda x: x[:, :1]), {"steps": 100, "batch_size": 64}
    assert (
        retained_information(key, first, x, ball, split_examples(key, 600, 64), 1, probe).nats > 0.4
    )
