import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist

import robust_jax as rj

NORMS = ("l1", "l2", "linf")
D = 10.57625
POSITIVES, NEGATIVES = [[0.0, 0.0], [1.0, 0.0], [0.0, 2.0]], [[1.0, 1.5], [3.0, 0.5], [-1.0, 1.0]]


def gap_left(gap, norm, reach):
    """|gap - its projection on the ball|, with the L1 projection by sorting (Duchi et al. 2008)."""
    size = np.abs(gap)
    if norm == "l2":
        return max(np.linalg.norm(size) - reach, 0)
    if norm == "linf":
        return np.linalg.norm(np.maximum(size - reach, 0))
    level = ((np.cumsum(np.sort(size)[::-1]) - reach) / np.arange(1, len(size) + 1)).max()
    return np.linalg.norm(np.minimum(size, max(level, 0)))


@pytest.mark.parametrize(
    ("norm", "radius", "w2_squared", "w1"),
    [
        ("l1", 0, 7.992109375, 2.8155082801),
        ("l1", 0.15 * D, 3.9219908044, 1.9596522946),
        ("l1", 0.3 * D, 1.6949265011, 1.2721485812),
        ("l1", 0.45 * D, 0.50297980586, 0.66576155913),
        ("l1", 0.6 * D, 0.038021672057, 0.14841521213),
        ("l2", 1.25, 0.13456872431, 0.32201464985),
        ("l2", 1.5, 8.6290568828e-05, 0.0011509828219),
        ("linf", 0.1, 3.8267375, 1.9433162326),
        ("linf", 0.4, 0.051225, 0.20805044183),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_digits(norm, radius, w2_squared, w1, dtype, ones_threes, lengths):
    ones, threes = (digit.reshape(-1, 8, 8).astype(dtype) for digit in ones_threes)
    for power, expected in ((2, w2_squared), (1, w1)):
        found = rj.monge_adversary(ones, threes, rj.Ball(norm, radius, bounds=(0, 1)), power=power)
        assert found.cost == pytest.approx(expected, abs=1e-9)
        assert found.pairs[:, 0].tolist() == sorted(found.pairs[:, 1]) == list(range(100))
        for moved, start in ((found.positives, ones), (found.negatives, threes[found.pairs[:, 1]])):
            assert moved.dtype == dtype and moved.min() >= 0 and moved.max() <= 1
            assert lengths(norm, moved, start).max() <= radius * (1 + 1e-12)
        # The moved points really are that close.
        costs = cdist(found.positives.reshape(100, -1), found.negatives.reshape(100, -1)) ** power
        assert costs[linear_sum_assignment(costs)].mean() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("norm", "expected"), [("l1", 1.1515), ("l2", 0.93282948137), ("linf", 0.681)]
)
def test_weighted_classes(norm, expected):
    ball = rj.Ball(norm, 0.3, bounds=None)
    found = rj.monge_adversary(POSITIVES, NEGATIVES, ball, a=[5, 3, 2], b=[0.2, 0.2, 0.6])
    assert found.cost == pytest.approx(expected, abs=1e-9)
    np.testing.assert_allclose(np.bincount(found.pairs[:, 0], found.weights), [0.5, 0.3, 0.2])


def test_a_point_splits_between_unequal_classes():
    found = rj.monge_adversary([0.0], [-3.0, 3.0], rj.Ball("l2", 1, bounds=None))
    assert found.cost == 1 and found.weights.tolist() == [0.5, 0.5]
    assert found.positives.tolist() == [-1, 1] and found.negatives.tolist() == [-2, 2]


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("norm", NORMS)
def test_random_problems_agree_with_a_linear_program(norm, power, rng, lp_cost):
    for scale, offset in ((1, 0), (1e-6, 0), (1e6, 0), (1, 1e6), (1, 0)):
        n, m = rng.integers(1, 9, 2)
        x, z, radius = rng.normal(size=(n, 64)), rng.normal(size=(m, 64)), rng.uniform(0.05, 0.5)
        radius *= {"l1": 64, "l2": 8, "linf": 1}[norm]
        costs = np.array([[gap_left(p - q, norm, 2 * radius) ** power for q in z] for p in x])
        ball = rj.Ball(norm, radius * scale, bounds=None)
        found = rj.monge_adversary(x * scale + offset, z * scale + offset, ball, power=power)
        assert found.cost / scale**power == pytest.approx(lp_cost(costs), rel=1e-7)
        assert len(found.pairs) <= n + m - 1
        np.testing.assert_allclose(np.bincount(found.pairs[:, 1], found.weights), 1 / m)


def test_no_matching_and_moves_do_better(rng):
    x, z, radius = rng.normal(size=(3, 2)), rng.normal(size=(3, 2)), np.array([0.4, 0.1])

    def best_moves(order):
        def cost(moves):
            first, second = moves.reshape(2, 3, 2)
            return ((x + first - z[list(order)] - second) ** 2).sum(axis=1).mean()

        return minimize(cost, np.zeros(12), bounds=[(-r, r) for r in radius] * 6).fun

    found = rj.monge_adversary(x, z, rj.Ball("linf", radius, bounds=None))
    assert found.cost == pytest.approx(min(map(best_moves, itertools.permutations(range(3)))))


def test_sets_larger_than_a_tile(rng):
    x, z = rng.normal(size=(2, 600, 2))
    costs = np.maximum(cdist(x, z + 1) - 0.6, 0) ** 2
    found = rj.monge_adversary(x, z + 1, rj.Ball("l2", 0.3, bounds=None))
    assert found.cost == pytest.approx(costs[linear_sum_assignment(costs)].mean())
    np.testing.assert_allclose(found.move(x, 1), found.positives, atol=1e-12)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(("norm", "radius"), [("l1", 3.0), ("l2", 0.8), ("linf", 0.2)])
def test_move_repeats_old_moves_and_brings_new_points_closer(norm, radius, ones_threes, lengths):
    ones, threes = ones_threes
    ball = rj.Ball(norm, radius, bounds=(0, 1))
    found = rj.monge_adversary(ones[::2], threes[::2], ball)
    np.testing.assert_allclose(found.move(ones[::2], 1), found.positives, atol=1e-12)
    again = found.move(threes[::2], -1)[found.pairs[:, 1]]
    np.testing.assert_allclose(again, found.negatives, atol=1e-12)

    new = np.concatenate([ones[1::2], threes[1::2]])
    moved = found.move(new, np.repeat([True, False], 50))
    assert lengths(norm, moved, new).max() <= radius * (1 + 1e-12)
    assert moved.min() >= 0 and moved.max() <= 1
    clean, after = (rj.monge_efficiency(each[:50], each[50:], power=2) for each in (new, moved))
    best = rj.monge_adversary(new[:50], new[50:], ball).cost
    assert best <= after < best + 0.25 * (clean - best)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positives": np.ones((0, 2))}, "positives needs at least"),
        ({"negatives": [[0.0, np.nan]]}, "negatives has NaN"),
        ({"negatives": np.ones((2, 3))}, "must match"),
        ({"positives": np.ones((2, 2), np.uint8)}, "positives must be floating"),
        ({"ball": rj.Ball("l2", 1, bounds=(0, 2))}, "negatives runs from -1 to 3"),
        ({"ball": rj.Ball("l2", np.ones((3, 1)), bounds=None)}, "one ball"),
        ({"power": 3}, "power must be 1"),
        ({"a": [1, 1]}, r"a must have shape \(3,\)"),
        ({"positives": np.ones((10**5, 1)), "negatives": np.ones((10**4, 1))}, "random subset"),
    ],
)
def test_bad_input_is_refused(change, message):
    ball = rj.Ball("l2", 1, bounds=None)
    with pytest.raises(ValueError, match=message):
        rj.monge_adversary(
            **{"positives": POSITIVES, "negatives": NEGATIVES, "ball": ball, **change}
        )


def test_bad_new_points_are_refused():
    found = rj.monge_adversary(POSITIVES, NEGATIVES, rj.Ball("l2", 1, bounds=None))
    with pytest.raises(ValueError, match="1 for a positive"):
        found.move(POSITIVES, [1, 3, 3])
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        found.move(np.ones((3, 4)), 1)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda x: found.move(x, 1))(np.ones((3, 2)))
