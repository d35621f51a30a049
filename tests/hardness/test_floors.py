import functools
import itertools

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

import robust_jax as rj

LOSSES = ("log", "square", "matsushita")
X = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 2.0]])
Z = np.array([[1.0, 1.0], [2.0, 0.0], [-1.0, 1.0]])
NO_ATTACK = rj.Ball("l2", 0, bounds=None)
gaussian = functools.partial(rbf_kernel, gamma=0.5)


def train(loss, design, signs, masses, constraint):
    """The least loss of the scores design @ theta, with theta held by `constraint`."""
    loss = rj.ProperLoss(loss)

    def objective(theta):
        margins = signs * (design @ theta)
        return masses @ loss.on_margin(margins), -(
            masses * signs * loss.inverse_link(-margins)
        ) @ design

    start, options = np.zeros(design.shape[1]), {"ftol": 1e-11, "maxiter": 500}
    found = minimize(objective, start, jac=True, constraints=constraint, options=options)
    assert found.success
    return found.fun


def stacked(x, z, prior, weights=None):
    a, b = (np.full(len(each), 1 / len(each)) if weights is None else weights for each in (x, z))
    signs = np.repeat([1, -1], [len(x), len(z)])
    return np.concatenate([x, z]), signs, np.concatenate([prior * a, (1 - prior) * b])


def train_lipschitz(loss, points, signs, masses, lipschitz):
    """Any scores that keep the bound between the points extend to the whole space (McShane)."""
    i, j = np.triu_indices(len(points), 1)
    eye, reach = np.eye(len(points)), lipschitz * cdist(points, points)[i, j] + 1e-12
    return train(loss, eye, signs, masses, LinearConstraint(eye[i] - eye[j], -reach, reach))


def train_kernel(loss, points, signs, masses, radius, bias):
    values, vectors = np.linalg.eigh(gaussian(points, points))
    design = np.column_stack([vectors * np.sqrt(values.clip(0)), np.full(len(points), bias)])
    inside = {
        "type": "ineq",
        "fun": lambda theta: radius**2 - theta[:-1] @ theta[:-1],
        "jac": lambda theta: np.append(-2 * theta[:-1], 0),
    }
    return train(loss, design, signs, masses, inside)


def attacked(rng, n, m, norm, power):
    x, z = rng.normal(size=(n, 2)) + np.array([2, 0]), rng.normal(size=(m, 2))
    ball = rj.Ball(norm, rng.uniform(0.1, 0.5), bounds=None)
    return x, z, ball, rj.monge_adversary(x, z, ball, power=power)


def test_two_points_where_the_printed_bounds_fail():
    found = rj.loss_floor([1.0, -1.0], [1, -1], NO_ATTACK, lipschitz=1)
    assert (found.tangent, found.floor) == pytest.approx((0.19314718056, 0.31326168752))
    assert found.distance == rj.mmd([1.0], [-1.0]) == 2
    weighted = rj.distortion_floor(rj.mmd([1.0], [-1.0], prior=0.5))
    assert (weighted.tangent, weighted.floor) == pytest.approx((found.tangent, found.floor))
    assert found.epsilon == pytest.approx(1 - 0.31326168752 / np.log(2))


# Tangent and Jensen floors for Lipschitz scores, the kernel's unit ball, and that ball with a bias.
@pytest.mark.parametrize(
    ("loss", "prior", "expected"),
    [
        ("log", 0.5, [0.3741116, 0.4241628, 0.5530287, 0.5628134, 0.5530287, 0.5628134]),
        ("log", 0.8, [0.2962196, 0.3196783, 0.4458870, 0.4761493, 0.4107266, 0.4149992]),
        ("square", 0.5, [0, 0.0327481, 0.1098816, 0.1295147, 0.1098816, 0.1295147]),
        ("square", 0.8, [0, 0.0209588, 0.0027399, 0.0638774, 0.0703242, 0.0828894]),
        ("matsushita", 0.8, [0.1958172, 0.2374950, 0.2527399, 0.3105369, 0.3103242, 0.3177042]),
    ],
)
def test_reference_floors(loss, prior, expected):
    floors = (
        rj.ipm_floor(rj.monge_efficiency(X, Z), prior=prior, loss=loss),
        rj.distortion_floor(rj.mmd(X, Z, kernel=gaussian, prior=prior), loss=loss),
        rj.ipm_floor(rj.mmd(X, Z, kernel=gaussian), prior=prior, loss=loss),
    )
    found = [value for each in floors for value in (each.tangent, each.floor)]
    assert found == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("log", 0.42524801237), ("square", 0.035131072938), ("matsushita", 0.27555169486)],
)
def test_reference_pairwise_floors(loss, expected):
    found = rj.loss_floor([*X, *Z], [1, 1, 1, 0, 0, 0], NO_ATTACK, lipschitz=1, loss=loss)
    assert found.floor == pytest.approx(expected, abs=1e-9)


def test_digits(ones_threes):
    x, y = np.concatenate(ones_threes), np.repeat([1, 3], 100)
    found = rj.loss_floor(x, y, rj.Ball("l1", 3.172875, bounds=(0, 1)), lipschitz=1)
    assert (found.distance, found.jensen) == pytest.approx((1.2721485812, 0.42485359037))
    assert found.tangent < found.jensen < found.floor < found.blunt


@pytest.mark.parametrize("loss", LOSSES)
def test_lipschitz_floors_hold_for_scores_trained_on_attacked_data(loss, rng):
    ratios = []
    for (n, m), norm, lipschitz in zip(
        [(4, 4), (2, 4), (5, 3)] * 2, ["l1", "l2", "linf"] * 2, [0.1] * 3 + [1] * 3, strict=True
    ):
        x, z, ball, adversary = attacked(rng, n, m, norm, power=1)
        prior, moved = n / (n + m), (adversary.positives, adversary.negatives)
        trained = train_lipschitz(loss, *stacked(*moved, prior, adversary.weights), lipschitz)
        found = rj.loss_floor([*x, *z], [1] * n + [0] * m, ball, lipschitz=lipschitz, loss=loss)
        assert found.tangent <= found.jensen <= trained + 1e-7
        ratios.append(found.tangent / trained)
    assert max(ratios) > 0.95


@pytest.mark.parametrize("loss", LOSSES)
def test_the_pairwise_floor_holds_for_scores_trained_against_every_pairs_attack(loss, rng):
    ratios = []
    for n, m, lipschitz in ((2, 2, 1), (1, 3, 2), (3, 2, 0.5), (3, 3, 1)):
        x, z, ball, _ = attacked(rng, n, m, "l2", power=1)
        ends = [rj.monge_adversary([p], [q], ball) for p in x for q in z]
        points = np.concatenate(
            [each.positives for each in ends] + [each.negatives for each in ends]
        )
        # Variables: a score at each attacked point, and each original's worst margin.
        eye, k = np.eye(2 * n * m + n + m), n * m
        owner = np.concatenate([np.repeat(np.arange(n), m), n + np.tile(np.arange(m), n)])
        worst = np.repeat([1, -1], k)[:, None] * eye[: 2 * k] - eye[2 * k + owner]
        i, j = np.triu_indices(2 * k, 1)
        reach = lipschitz * cdist(points, points)[i, j] + 1e-12
        limits = [LinearConstraint(worst, 0), LinearConstraint(eye[i] - eye[j], -reach, reach)]
        trained = train(loss, eye[2 * k :], 1, np.full(n + m, 1 / (n + m)), limits)
        found = rj.loss_floor([*x, *z], [1] * n + [0] * m, ball, lipschitz=lipschitz, loss=loss)
        assert found.jensen <= found.floor <= trained + 1e-7
        ratios.append(found.floor / max(trained, 1e-3))
    assert max(ratios) > 0.98


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("bias", [False, True])
def test_kernel_floors_hold_for_classifiers_trained_on_attacked_data(loss, bias, rng):
    ratios = []
    for (n, m), radius in itertools.product([(6, 6), (3, 9)], [0.3, 3]):
        adversary, prior = attacked(rng, n, m, "l2", power=2)[3], n / (n + m)
        moved, weights = (adversary.positives, adversary.negatives), adversary.weights
        trained = train_kernel(loss, *stacked(*moved, prior, weights), radius, bias)
        mmd = functools.partial(rj.mmd, *moved, kernel=gaussian, a=weights, b=weights)
        if bias:
            found = rj.ipm_floor(radius * mmd(), prior=prior, loss=loss)
        else:
            found = rj.distortion_floor(radius * mmd(prior=prior), loss=loss)
        assert found.tangent <= found.floor <= trained + 1e-7
        ratios.append(found.tangent / max(trained, 1e-3))
    assert max(ratios) > 0.95


@pytest.mark.parametrize("name", LOSSES)
def test_floors_hold_for_the_best_of_listed_classifiers_with_any_link(name, rng):
    loss, ratios = rj.ProperLoss(name), []
    for (n, m), size in itertools.product([(8, 8), (12, 4)], [0.1, 1.5]):
        adversary, prior = attacked(rng, n, m, "linf", power=2)[3], n / (n + m)
        moved, weights = (adversary.positives, adversary.negatives), adversary.weights
        directions = size * rng.normal(size=(2, 30))
        # A sigmoid is the canonical link of the log loss only.
        p, q = (1 / (1 + np.exp(-each @ np.hstack([directions, -directions]))) for each in moved)
        best = min(
            weights @ (prior * loss.on_probability(p) + (1 - prior) * loss.on_probability(1 - q))
        )
        scores, masses = (loss.link(p), loss.link(q)), {"a": weights, "b": weights}
        by_distortion = rj.distortion_floor(
            rj.distortion(*scores, prior=prior, **masses), loss=loss
        )
        by_ipm = rj.ipm_floor(rj.ipm(*scores, **masses), prior=prior, loss=loss)
        assert max(by_distortion.floor, by_ipm.floor) <= best + 1e-12
        ratios.append(min(by_distortion.tangent, by_ipm.tangent) / best)
    assert max(ratios) > 0.95


def test_joint_defeat_holds_for_every_loss(rng):
    adversary = attacked(rng, 6, 6, "l2", power=2)[3]
    moved = adversary.positives, adversary.negatives
    epsilon = rj.joint_defeat(0.3 * rj.mmd(*moved, kernel=gaussian, prior=0.5))
    shares = [
        train_kernel(loss, *stacked(*moved, 0.5), 0.3, False) / rj.ProperLoss(loss).blunt
        for loss in LOSSES
    ]
    assert 1 - epsilon <= min(shares) < 1 - 0.9 * epsilon
    assert rj.joint_defeat(0.1) == pytest.approx(0.2)
    assert rj.joint_defeat(0.1, losses=["log"]) == pytest.approx(0.05 / np.log(2))
    assert rj.joint_defeat(5) == 1


def test_mmd_over_several_blocks(rng):
    x, z = rng.normal(size=(700, 2)), rng.normal(size=(400, 2)) + 1
    square = gaussian(x, x).mean() + gaussian(z, z).mean() - 2 * gaussian(x, z).mean()
    assert rj.mmd(x, z, kernel=gaussian) == pytest.approx(np.sqrt(square))
    assert rj.mmd(x, z) == pytest.approx(rj.mmd(x, z, kernel=lambda p, q: p @ q.T))


def test_merged_classes_leave_the_risk_of_the_prior():
    found = rj.loss_floor(
        np.arange(4.0), [0, 1, 1, 1], rj.Ball("l1", 9, bounds=None), lipschitz=1e6
    )
    assert found.floor == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.loss_floor(X, [0, 1, 2], NO_ATTACK, lipschitz=1), "two classes, but y has 3"),
        (lambda: rj.loss_floor(X, [0, 1, 1], NO_ATTACK, lipschitz=-1), "lipschitz must be"),
        (lambda: rj.loss_floor(X, [0, 1, 1], NO_ATTACK, lipschitz=1, loss="l2"), "'square'"),
        (
            lambda: rj.loss_floor(np.ones(10**5), np.arange(10**5) % 2, NO_ATTACK, lipschitz=1),
            "subset",
        ),
        (lambda: rj.ipm_floor(1, prior=1), "two classes"),
        (lambda: rj.distortion_floor(np.nan), "finite number"),
        (lambda: rj.distortion(X, Z, prior=50), "from 0 to 1"),
        (lambda: rj.joint_defeat(1, losses=[]), "empty"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
