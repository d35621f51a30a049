import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import robust_jax as rj

each_norm = pytest.mark.parametrize("norm", ["linf", "l2", "l1"])


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        ("l1", [2.25, -0.25, 0]),
        ("l2", [2.3426064, -0.7808688, 0.3904344]),
        ("linf", [2.5, -1, 0.5]),
    ],
)
def test_known_projections(norm, expected):
    found = rj.Ball(norm, 2.5, bounds=None).project([[3, -1, 0.5]], np.zeros((1, 3)))
    np.testing.assert_allclose(found[0], expected, atol=1e-6)


def solve(norm, radius, target, x):
    """The projection as a smooth program in the offset's positive and negative parts."""
    d = len(x)
    slack = {
        "linf": lambda v: radius - v,
        "l2": lambda v: radius**2 - v @ v,
        "l1": lambda v: radius - v.sum(),
    }[norm]
    best = minimize(
        lambda v: np.sum((x + v[:d] - v[d:] - target) ** 2),
        np.zeros(2 * d),
        method="SLSQP",
        bounds=[(0, room) for room in (*(1 - x), *x)],
        constraints={"type": "ineq", "fun": slack},
        options={"ftol": 1e-12, "maxiter": 500},
    ).x
    return x + best[:d] - best[d:]


@each_norm
def test_projection_on_ball_and_box_matches_scipy(norm, rng):
    x = rng.uniform(-0.2, 1.2, (40, 6)).clip(0, 1)
    target = x + rng.normal(size=x.shape) * rng.choice([0.1, 1, 3], (40, 1))
    radius = rng.uniform(0.05, 1.5, (40, 1))
    found = rj.Ball(norm, radius, bounds=(0, 1)).project(target, x)
    expected = [solve(norm, *problem) for problem in zip(radius[:, 0], target, x, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@each_norm
@pytest.mark.parametrize("shape", [(4,), (4, 3), (4, 8, 8, 3)])
def test_each_example_has_its_own_norm(norm, shape, rng, lengths):
    x = rng.uniform(0.3, 0.7, shape).astype(np.float32)
    found = rj.Ball(norm, 0.2, bounds=(0, 1)).project(x + 9 * rng.choice([-1, 1], shape), x)
    np.testing.assert_allclose(lengths(norm, found, x), 0.2, rtol=1e-4)


@each_norm
@pytest.mark.parametrize(
    ("centre", "radius", "reach"), [(0, 1e-25, 1e-20), (0, 1, 1e30), (1e4, 3e-3, 1), (1, 0, 1)]
)
def test_rounding_never_leaves_the_ball(norm, centre, radius, reach, rng, lengths):
    x = (centre * rng.uniform(1, 2, (50, 20))).astype(np.float32)
    found = rj.Ball(norm, radius, bounds=None).project(x + reach * rng.normal(size=x.shape), x)
    assert np.all(lengths(norm, found, x) <= radius * (1 + 1e-6))
    if centre == 0:
        np.testing.assert_allclose(lengths(norm, found, x), radius, rtol=1e-5)


@each_norm
def test_allowed_points_stay_exactly_where_they_are(norm, rng):
    x = rng.uniform(size=(20, 5)).astype(np.float32)
    inside = rng.uniform(size=(20, 5)).astype(np.float32)
    np.testing.assert_array_equal(rj.Ball(norm, 5, bounds=(0, 1)).project(inside, x), inside)


def test_radius_and_bounds_by_feature():
    ball = rj.Ball("linf", (0, 0.1, 5), bounds=(0, np.array([9, 9, 3])))
    np.testing.assert_allclose(
        ball.project(np.full((2, 3), 7.0), np.ones((2, 3))), [[1, 1.1, 3]] * 2, 1e-6
    )


@each_norm
def test_transforms(norm, rng, check_transform):
    def project(radius, x_adv, x):
        return rj.Ball(norm, radius, bounds=(0, 1)).project(x_adv, x)

    x = jnp.asarray(rng.uniform(size=(2, 5, 4)))
    check_transform(project, jnp.array([0.1, 0.7]), x + rng.normal(size=x.shape), x)


@each_norm
def test_gradient_of_a_projection_matches_finite_differences(norm, rng):
    x = rng.uniform(size=(30, 4))
    target, direction = (
        x + rng.normal(size=x.shape) * rng.uniform(size=(30, 1)),
        rng.normal(size=x.shape),
    )

    def total(t):
        ball = rj.Ball(norm, 0.5 + t, bounds=(0, 1))
        return jnp.sum(direction**2 * ball.project(target + t * direction, x))

    with jax.enable_x64(True):
        expected = (total(1e-7) - total(-1e-7)) / 2e-7
        np.testing.assert_allclose(jax.grad(total)(0.0), expected, rtol=1e-5)


def test_balls_compare_by_value():
    ball = rj.Ball("linf", (0, 0.1), bounds=None)
    assert ball == rj.Ball("linf", np.array([0, 0.1]), bounds=None)
    assert ball != rj.Ball("linf", (0, 0.2), bounds=None)
    assert ball != rj.Ball("linf", (0, 0.1), bounds=(0, 1))


@pytest.mark.parametrize(
    ("args", "bounds", "message"),
    [
        (("l3", 1), None, "norm must be one of"),
        (("l2", -1), None, "at least 0"),
        (("l2", np.nan), None, "finite"),
        (("l2", "wide"), None, "number"),
        (("l2", 1), (1, 0), "low <= high"),
        (("l2", 1), 1, r"\(low, high\)"),
    ],
)
def test_bad_balls(args, bounds, message):
    with pytest.raises(ValueError, match=message):
        rj.Ball(*args, bounds=bounds)


@pytest.mark.parametrize(
    ("radius", "x", "message"),
    [
        (0.1, np.full((2, 3), -0.5), "bounds"),
        (0.1, np.ones((2, 3), np.uint8), "uint8"),
        (0.1, np.full((2, 3), np.nan), "NaN"),
        (np.ones(3), np.ones((2, 3)), "by feature only"),
        (np.ones(2), np.ones((2, 3)), r"shape \(2, 1\)"),
    ],
)
def test_bad_inputs(radius, x, message):
    with pytest.raises(ValueError, match=message):
        rj.Ball("l2", radius, bounds=(0, 1)).project(x, x)


def test_traced_inputs_outside_the_bounds_become_nan():
    x = jnp.array([0.5, -0.5])
    np.testing.assert_array_equal(
        jax.jit(rj.Ball("l2", 1, bounds=(0, 1)).project)(x, x), [0.5, np.nan]
    )
