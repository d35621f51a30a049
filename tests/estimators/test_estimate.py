import numpy as np
import pytest

import robust_jax as rj

pytestmark = pytest.mark.optimised


def gaussians(rng, nats, n=8000, d=5):
    """A pair whose information is exactly `nats`."""
    rho = np.sqrt(1 - np.exp(-2 * nats / d))
    x = rng.normal(size=(n, d))
    return x, rho * x + np.sqrt(1 - rho**2) * rng.normal(size=(n, d))


@pytest.mark.parametrize("nats", [0.3, 1, 2])
def test_recovers_known_information(nats, key, rng):
    found = rj.estimate_mi(key, *gaussians(rng, nats))
    assert found.nats == pytest.approx(nats, abs=0.15)
    assert 0 < found.stderr < 0.07
    assert found.cap == pytest.approx(np.log(256))
    assert not found.saturated


@pytest.mark.parametrize("n", [100, 8000])
def test_finds_nothing_in_independent_data(n, key, rng):
    found = rj.estimate_mi(key, *gaussians(rng, 0, n), steps=300)
    assert abs(found.nats) < (0.2 if n == 100 else 0.01)
    assert found.cap == pytest.approx(np.log(min(n // 5, 256)))


def test_column_units_do_not_matter(key, rng):
    x, z = gaussians(rng, 1)
    scales, offsets = np.array([1e-9, 1e-3, 1, 1e4, 1e12]), np.array([1, 0, 1e9, -1e6, 0])
    rescaled = rj.estimate_mi(key, x * scales + offsets, z * scales[::-1], steps=300)
    assert rescaled.nats == pytest.approx(rj.estimate_mi(key, x, z, steps=300).nats, abs=0.02)


def test_finds_dependence_without_correlation(key, rng):
    x, z = gaussians(rng, 1)
    x[:, 0] = np.abs(x[:, 0])
    z = np.sign(rng.normal(size=z.shape)) * x[:, :1] * np.eye(5)[0]
    assert rj.estimate_mi(key, x, z, steps=300).nats > 2


def test_discrete_codes_in_sorted_order(key, rng):
    x = np.sort(rng.uniform(0, 4, 4000))
    found = rj.estimate_mi(key, x, x.astype(int), steps=300)
    assert found.nats == pytest.approx(np.log(4), abs=0.1)


def test_says_when_it_is_saturated(key, rng):
    found = rj.estimate_mi(key, *gaussians(rng, 12), steps=300)
    assert found.saturated
    assert found.nats <= found.cap


def test_the_standard_error_matches_the_spread_over_samples(key, rng):
    found = [rj.estimate_mi(key, *gaussians(rng, 1, n=640), steps=100) for _ in range(60)]
    spread = np.std([each.nats for each in found], ddof=1)
    assert np.mean([each.stderr for each in found]) == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize(
    ("x", "z", "message"),
    [
        (np.ones(30), np.ones(31), "paired"),
        (np.ones(5), np.ones(5), "at least 20"),
        (np.r_[np.ones(29), np.nan], np.ones(30), "example 29"),
        (np.full(30, "a"), np.ones(30), "real numbers"),
    ],
)
def test_bad_data(x, z, message, key):
    with pytest.raises(ValueError, match=message):
        rj.estimate_mi(key, x, z)


def test_thousands_of_correlated_inputs_do_not_silence_the_critic(key, rng):
    bits = rng.choice([-1.0, 1.0], (400, 2))
    x = np.repeat(bits, 1500, axis=1) + rng.normal(size=(400, 3000))
    assert rj.estimate_mi(key, x, bits, steps=100).nats == pytest.approx(np.log(4), abs=0.15)
