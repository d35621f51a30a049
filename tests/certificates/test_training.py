import itertools

import numpy as np
from scipy.special import logsumexp

import robust_jax as rj
from robust_jax._training.objectives.certified import Certified, _cross_entropies
from robust_jax.nets._interval import _stepped


def test_the_loss_takes_each_rival_at_its_own_worst_corner(rng):
    kernel, bias, middle = (np.float32(rng.normal(size=size)) for size in ((5, 3), 5, (4, 3)))
    half, c = rng.random((4, 3), np.float32), np.array([0, 4, 2, 2])
    corners = middle + np.array([*itertools.product((-1, 1), repeat=3)])[:, None] * half
    logits = corners @ kernel.T + bias
    leads = logits - logits[:, np.arange(4), c][..., None]
    plain, worst = _cross_entropies(kernel, bias, middle, half, c)
    np.testing.assert_allclose(plain, logsumexp(leads.mean(axis=0), axis=1).mean(), rtol=1e-5)
    np.testing.assert_allclose(worst, logsumexp(leads.max(axis=0), axis=1).mean(), rtol=1e-5)


def test_clusters_of_both_sizes_keep_far_groups_apart(rng):
    y = np.arange(900) % 3
    x = np.float32(np.eye(4)[y] + rng.normal(0, 0.05, (900, 4)))
    ready, (_, choices) = Certified().prepare(x, None, rj.Ball("linf", 0.1, bounds=None))
    assert choices.shape[1] == 2 and len(ready.counts[0]) == 20 < len(ready.counts[1]) <= 45
    for level in choices.swapaxes(0, 1):
        assert all(len({*y[(level == c).any(axis=1)]}) == 1 for c in np.unique(level))


def test_steps_absorb_the_attacker_at_black_and_white():
    for tolerance in (0.1, 0.25, 0.345):
        x = np.float32([0, tolerance, 1 - tolerance, 1])[:, None]
        coded = np.asarray(_stepped(x, tolerance))
        np.testing.assert_allclose(coded.mean(axis=1), [0, 0, 1, 1], atol=0.01)


def test_the_default_network_for_pixels_lies_within_its_bounds(key, rng):
    x, ball = rng.random((40, 8, 8, 1), np.float32), rj.Ball("linf", 0.1, bounds=(0, 1))
    trained = rj.train_encoder(key, x, ball, objective="certified", steps=2, batch_size=8)
    assert trained.variables["params"]["conv1"]["kernel"].shape[2] == 4  # One for each step.
    found = rj.interval_bounds(trained.encode, x, ball)
    z = trained.encode(np.clip(x + 0.099 * np.sign(x[::-1] - 0.5), 0, 1))
    assert (found.low <= z).all() and (z <= found.high).all() and np.ptp(z, axis=0).any()
