import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, minimize
from scipy.spatial.distance import cdist

import robust_jax as rj

METRICS = {"l1": "cityblock", "l2": "euclidean", "linf": "chebyshev"}


def ceiling(x, y, radius, norm="linf"):
    return rj.accuracy_ceiling(x, y, rj.Ball(norm, radius, bounds=None))


def collisions(x, y, radius, norm):
    return (cdist(x, x, METRICS[norm]) <= 2 * radius) & (y[:, None] != y[None])


def best_accuracy(edges):
    subsets = np.array(list(itertools.product([0, 1], repeat=len(edges))))
    return subsets[((subsets @ edges) * subsets).sum(axis=1) == 0].mean(axis=1).max()


def least_cross_entropy(count, cliques):
    sums = np.array([np.isin(np.arange(count), clique) for clique in cliques] + [np.zeros(count)])
    found = minimize(
        lambda q: (-np.log(q).mean(), -1 / q / count),
        np.full(count, 0.1),
        jac=True,
        bounds=Bounds(1e-3, 1),
        constraints=LinearConstraint(sums, ub=1),
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return found.fun


def check_evidence(found, edges):
    assert edges[tuple(found.pairs.T)].all() and len(set(found.pairs.flat)) == found.pairs.size
    together = found.groups[:, None] == found.groups[None]
    assert (edges | np.eye(len(edges), dtype=bool))[together].all()


@pytest.mark.parametrize(
    ("norm", "radius", "matched", "cross_entropy"),
    [
        ("l2", 1, 1, 0.0069314718056),
        ("l2", 1.25, 27, 0.26022590668),
        ("l2", 1.4, 70, 0.57934016636),
        ("l2", 1.5, 99, 0.689323077),
        ("linf", 0.35, 0, 0),
        ("linf", 0.375, 4, 0.030342127941),
        ("linf", 0.45, 34, 0.32069171361),
        ("linf", 0.5, 100, 0.69314718056),
        ("l1", 4.7593125, 4, 0.032041118309),
        ("l1", 6.34575, 55, 0.46482036617),
    ],
)
def test_digits(norm, radius, matched, cross_entropy, ones_threes, rng):
    order = rng.permutation(200)
    x, y = np.concatenate(ones_threes)[order], np.repeat([1, 3], 100)[order]
    found = ceiling(x.reshape(-1, 8, 8, 1).astype(np.float32), y, radius, norm)
    assert found.exact and len(found.pairs) == matched
    assert found.accuracy == found.attained == pytest.approx(1 - matched / 200)
    assert found.cross_entropy == pytest.approx(cross_entropy, abs=1e-9)
    check_evidence(found, collisions(x, y, radius, norm))


@pytest.mark.parametrize("norm", METRICS)
def test_two_classes_agree_with_brute_force(norm, rng):
    for _ in range(15):
        x, y = rng.integers(0, 6, (11, 2)).astype(float), np.arange(11) < rng.integers(1, 10)
        radius = rng.integers(0, 5) / 2
        found, edges = ceiling(x, y, radius, norm), collisions(x, y, radius, norm)
        assert found.accuracy == pytest.approx(best_accuracy(edges))
        expected = least_cross_entropy(11, np.argwhere(np.triu(edges)))
        assert found.cross_entropy == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("norm", METRICS)
def test_more_classes_bracket_brute_force(norm, rng):
    tight = 0
    for _ in range(15):
        x, y, radius = rng.normal(size=(12, 2)), np.arange(12) % rng.integers(3, 6), rng.random()
        found, edges = ceiling(x, y, radius, norm), collisions(x, y, radius, norm)
        best = best_accuracy(edges)
        assert not found.exact and found.attained <= best <= found.accuracy
        tight += best == found.accuracy
        check_evidence(found, edges)
        pairs = [list(pair) for pair in np.argwhere(np.triu(edges))]
        relaxed = least_cross_entropy(12, pairs)
        if norm == "linf":
            # The true floor has a constraint wherever boxes overlap, so at corners of overlaps.
            corners = np.array(list(itertools.product(*(x.T - radius))))
            inside = np.unique(cdist(corners, x, "chebyshev") <= radius + 1e-12, axis=0)
            choices = (
                itertools.product(*(np.flatnonzero(row & (y == c)) for c in set(y[row])))
                for row in inside
            )
            true = least_cross_entropy(12, sorted(set(itertools.chain(*choices))))
            assert relaxed - 1e-6 <= found.cross_entropy <= true + 1e-6
        else:
            assert found.cross_entropy == pytest.approx(relaxed, abs=1e-6)
    assert tight >= 12


def test_a_huge_radius_leaves_the_commonest_class(rng):
    found = ceiling(rng.normal(size=(400, 2)), np.repeat([0, 4, 5, 9], 100), 100)
    assert found.accuracy == found.attained == 0.25
    assert found.cross_entropy == pytest.approx(np.log(4))


@pytest.mark.parametrize("radius", [0.02, 0.3, 0.8])
def test_dense_graphs_larger_than_a_tile(radius, rng):
    x, y = rng.normal(size=(1300, 2)), rng.permutation(1300) < 600
    x[y] += 2
    edges = collisions(x, y, radius, "l2")
    between = edges[y][:, ~y]
    found = ceiling(x, y, radius, "l2")
    assert len(found.pairs) == between[linear_sum_assignment(between, maximize=True)].sum()
    check_evidence(found, edges)
    # A third class that is out of reach takes the other route through the code.
    more = ceiling(np.vstack([x, [[99.0, 99.0]]]), np.append(y, 2), radius, "l2")
    assert more.accuracy * 1301 == pytest.approx(found.accuracy * 1300 + 1)
    assert more.cross_entropy * 1301 == pytest.approx(found.cross_entropy * 1300)


def test_repeated_points_act_as_masses():
    x = np.repeat([0.0, 1.0, 4.0, 9.0, 0.5, 4.5, 5.0], [1, 2, 1, 2, 1, 2, 1])
    found = ceiling(x, np.repeat([1, -1], [6, 4]), 0.5)
    assert (found.accuracy, found.cross_entropy) == pytest.approx((0.8, 0.4498681157))


@pytest.mark.parametrize("norm", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_collide_and_near_misses_do_not(norm, dtype):
    for points, radius in (([0, 1], 0.5), ([0.6, 0.8], 0.1), ([1e6, 1e6 + 1], 0.5), ([3, 3], 0)):
        x = np.array(points, dtype)
        assert ceiling(x, [0, 1], radius, norm).accuracy == 0.5
        assert ceiling(x, [0, 1], radius * (1 - 1e-8), norm).accuracy == (1 if radius else 0.5)
    assert ceiling(np.array([0, 0.7], dtype), [0, 1], np.float32(0.35), norm).accuracy == 0.5


@pytest.mark.parametrize(
    "scale",
    [lambda v: v / 255, lambda v: v.astype(np.float32) / 255, jax.jit(lambda v: v / 255)],
    ids=["float64", "float32", "jax"],
)
def test_every_tie_between_8_bit_pixels_collides(scale):
    low = np.arange(240)
    # Each pair has a feature of its own, which keeps it away from the other pairs.
    x = np.column_stack(
        [np.concatenate([low, low + 16]), 255 * np.tile(np.eye(240, dtype=int), (2, 1))]
    )
    assert ceiling(scale(x), np.repeat([0, 1], 240), 8 / 255).accuracy == 0.5
    assert ceiling(scale(x), np.repeat([0, 1], 240), 7.9999 / 255).accuracy == 1


@pytest.mark.parametrize(
    "names", [(0.0, 1.0), (-1.0, 1.0), (0, 2**32), ("cat", "dog"), (True, False)]
)
def test_labels_of_any_kind(names):
    assert ceiling([0.0, 0.2, 0.3, 1.0], np.repeat(names, 2), 0.05).accuracy == 0.75


def test_a_radius_for_each_feature():
    radius = (0, 0.1, 5)
    for other, expected in (([1, 0.8, 20], 0.5), ([1 + 1e-12, 0.6, 10], 1), ([1, 0.81, 10], 1)):
        assert ceiling([[1, 0.6, 10], other], [0, 1], radius).accuracy == expected


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0.0, np.nan], [0, 1], "NaN or infinity in example 1"),
        ([0.0, 2.0], [0, 1], "outside the bounds"),
        (np.array([0, 1], np.uint8), [0, 1], "floating point"),
        ([0.0, 1.0], [1, 1], "two classes"),
        ([0.0, 1.0], [0, np.nan], "fractions, NaN"),
        ([0.0, 1.0], ["cat", None], "no label missing"),
        ([0.0, 1.0], [0, 1, 1], r"shape \(2,\)"),
        ([], [], "at least 2"),
        (np.zeros(30_000), np.arange(30_000) % 2, "15,000 × 15,000 points.*random subset"),
        (np.zeros(30_000), np.arange(30_000) % 3, "30,000 points in 3 classes.*random subset"),
    ],
)
def test_bad_input_is_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        rj.accuracy_ceiling(x, y, rj.Ball("l2", 0.1, bounds=(0, 1)))


def test_a_class_may_be_minus_one():
    ball = rj.Ball("linf", 0.5, bounds=None)
    assert rj.accuracy_ceiling([0.0, 1.0, 9.0], [-1, 0, 1], ball).accuracy == 2 / 3
