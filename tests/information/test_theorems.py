import numpy as np
import pytest

import robust_jax as rj
from robust_jax.experiments.fano import code_limits

W, MEAN, COVARIANCE = [0.6, -0.8], [1, -0.5], [[1, 0.3], [0.3, 0.5]]


@pytest.mark.parametrize(
    ("model", "norm", "radius", "expected"),
    [
        (([1], [1], [[1]]), "l2", 2, [0.8413447461, 0.4143715174, 0.2557139396, 0.6931471806]),
        (([1], [0], [[1]]), "l2", 0.5, [0.6914624613, 0.0752216635, 0.0184425954, 0.0752216635]),
        (
            (W, MEAN, COVARIANCE),
            "l1",
            0.4,
            [0.1387195526, 0.0073648437, 0.0034992347, 0.0140464974],
        ),
        ((W, MEAN, COVARIANCE), "l2", 0.4, [0.1689520096, 0.01226166, 0.0064938973, 0.0261480263]),
        (
            (W, MEAN, COVARIANCE),
            "linf",
            0.4,
            [0.2411013488, 0.0278109796, 0.017397232, 0.0708754009],
        ),
    ],
)
def test_gaussian_values(model, norm, radius, expected):
    found = rj.gaussian_vulnerability(*model, rj.Ball(norm, radius, bounds=None))
    values = [found.adversarial_risk, found.vulnerability, found.lower, found.upper]
    assert values == pytest.approx(expected, abs=1e-9)


def test_the_gap_bounds_the_vulnerability(rng):
    for _ in range(100):
        root, ball = rng.normal(size=(3, 3)), rj.Ball("linf", rng.exponential(size=3), bounds=None)
        found = rj.gaussian_vulnerability(*rng.normal(size=(2, 3)), root @ root.T, ball)
        assert found.lower - 1e-12 <= found.vulnerability <= found.upper + 1e-12


@pytest.mark.parametrize(
    ("nats", "classes", "line", "sharp"),
    [
        (0, 2, 0, 0.5),
        (0.3, 2, 0, 0.13358602535),
        (-1, 10, 0.69897000434, 0.9),
        (1, 10, 0.26467552243, 0.31078277346),
        (2, 10, 0, 0.04887624098),
        (3, 10, 0, 0),
    ],
)
def test_fano_values(nats, classes, line, sharp):
    assert 1 - rj.fano_limit(nats, classes=classes, sharp=False) == pytest.approx(line, abs=1e-9)
    assert 1 - rj.fano_limit(nats, classes=classes) == pytest.approx(sharp, abs=1e-9)


def test_limits_from_a_table_of_codes():
    counts = np.array([[6, 2, 2, 0], [1, 5, 2, 2], [1, 1, 4, 4]])
    y, codes = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
    expected = (1, 1 - 0.31459989781, 1 - 0.36666666667)
    assert tuple(code_limits(codes, y).values()) == pytest.approx(expected)


def test_no_head_passes_the_limits_whatever_the_class_sizes(rng):
    for _ in range(100):
        y = np.append(rng.choice(4, 60, p=rng.dirichlet(np.ones(4))), [0, 1])
        codes = np.where(rng.random(62) < rng.random(), y, rng.integers(0, 2, 62))
        best = sum(np.bincount(y[codes == code]).max() for code in set(codes)) / 62
        found = code_limits(codes, y)
        assert best == found["counts"] <= found["information"] + 1e-7 <= found["entropy"] + 2e-7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: rj.gaussian_vulnerability(W, MEAN, COVARIANCE, rj.Ball("l2", 1, bounds=(0, 1))),
            "None",
        ),
        (
            lambda: rj.gaussian_vulnerability(W, [1], COVARIANCE, rj.Ball("l2", 1, bounds=None)),
            "shapes",
        ),
        (
            lambda: rj.gaussian_vulnerability([0], [1], [[1]], rj.Ball("l2", 1, bounds=None)),
            "non-zero",
        ),
        (
            lambda: rj.gaussian_vulnerability(
                W, MEAN, [[1, 0], [1, 1]], rj.Ball("l2", 1, bounds=None)
            ),
            "symmetric",
        ),
        (lambda: rj.fano_limit(1, classes=1), "classes"),
        (lambda: rj.fano_limit(1, classes=2, label_entropy=1), "label_entropy"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
