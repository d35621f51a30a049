import functools
import itertools

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from jax.tree_util import Partial
from scipy.optimize import Bounds, LinearConstraint, brentq, linprog, milp, minimize

import robust_jax as rj
from robust_jax._certificates import tuning
from robust_jax._certificates.bounds import margin_bounds
from robust_jax._certificates.branching import by_units
from robust_jax._certificates.halving import by_inputs
from robust_jax._certificates.program import VALLEYS
from robust_jax._certificates.region import Region
from robust_jax._core.callables import as_traced

NORMS = {"linf": np.inf, "l2": 2, "l1": 1}
ACTIVATIONS = "relu relu6 leaky_relu elu selu celu gelu silu softplus sigmoid tanh hard_tanh"
ACTIVATIONS += " hard_sigmoid hard_silu soft_sign mish log_sigmoid"


def dense_layers(rng, sizes):
    return [
        (np.float32(rng.normal(0, a**-0.5, (a, b))), np.float32(rng.normal(0, 0.3, (1, b))))
        for a, b in itertools.pairwise(sizes)
    ]


def mlp(layers, x, activation=jax.nn.relu):
    for w, b in layers[:-1]:
        x = activation(x @ w + b)
    return x @ layers[-1][0] + layers[-1][1]


@functools.partial(jax.jit, static_argnames="budget")
def margins(model, x, y, ball, budget):
    return margin_bounds(model, Region.of(ball, x), y, budget)


def points_in(ball, x, rng, count=200):
    """Shape (count, *x.shape): random points, corners, and the ends of single axes."""
    steps = rng.normal(size=(count, len(x), x[0].size))
    steps[::3] = np.sign(steps[::3])
    steps[1::3] *= np.abs(steps[1::3]) == np.abs(steps[1::3]).max(axis=2, keepdims=True)
    steps /= np.linalg.norm(steps, NORMS[ball.norm], axis=2, keepdims=True) * (1 + 1e-6)
    points = x + steps.reshape(count, *x.shape) * ball.radius
    points = points if ball.fixed is None else np.where(ball.fixed, x, points)
    return np.float32(np.clip(points, *(ball.bounds or (-np.inf, np.inf))))


def check_sound(model, x, ball, rng):
    """No point leaves the intervals, or passes the bounds on differences. Returns both widths."""
    y = np.arange(len(x)) % 2
    points = points_in(ball, x, rng)
    values = np.asarray(jax.jit(model)(points.reshape(-1, *x.shape[1:]))).reshape(200, len(x), -1)
    found = rj.interval_bounds(model, x, ball)
    assert (values >= found.low[None]).all() and (values <= found.high[None]).all()
    upper = np.asarray(margins(model, x, y, ball, 1e5))
    assert (values - values[:, np.arange(len(x)), y, None] <= upper).all()
    low, high = np.asarray(found.low), np.asarray(found.high)
    assert (upper <= high - low[np.arange(len(x)), y, None] + 1e-2).all()
    return high - low, upper


@pytest.mark.parametrize("norm", NORMS)
def test_no_point_or_attack_leaves_the_bounds_of_random_networks(key, norm):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        model, x = Partial(mlp, dense_layers(rng, [5, 8, 8, 3])), rng.random((6, 5), np.float32)
        low = -np.inf if seed % 2 else 0.0
        radius = 10 ** rng.uniform(-5, 0.5, (6, 5 if norm == "linf" else 1))
        ball = rj.Ball(norm, radius, bounds=(low, 1 - low), fixed=rng.random(5) < 0.2)
        check_sound(model, x, ball, rng)
        found = rj.interval_bounds(model, x, ball)
        for sign, end in ((1.0, found.high), (-1.0, found.low)):
            objective = Partial(_first_output, model, np.float32(sign))
            assert (objective(rj.pgd(key, objective, x, ball)) <= sign * end[:, 0]).all()


def _first_output(model, sign, x):
    return sign * model(x)[:, 0]


def every_activation(x):
    functions = [getattr(jax.nn, name) for name in ACTIVATIONS.split()]
    functions += [VALLEYS["exact_gelu"][0], jnp.abs, jnp.square, jnp.exp, lambda x: x**3]
    return jnp.concatenate([function(x) for function in functions], axis=1)


def test_activations_are_bounded_by_their_true_range(rng):
    x, radius = np.float32(rng.normal(0, 2, (60, 1))), np.float32(rng.random((60, 1)) ** 3 * 3)
    found = rj.interval_bounds(every_activation, x, rj.Ball("linf", radius, bounds=None))
    grid = x + radius * np.linspace(-1, 1, 4001, dtype=np.float32)[None]
    values = np.asarray(jax.jit(every_activation)(grid.reshape(-1, 1))).reshape(60, 4001, -1)
    np.testing.assert_allclose(found.low, values.min(axis=1), rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(found.high, values.max(axis=1), rtol=1e-4, atol=1e-3)
    assert (found.low <= values[:, 1:-1].min(axis=1)).all()
    assert (found.high >= values[:, 1:-1].max(axis=1)).all()


def test_the_backward_pass_is_sound_and_tighter_through_curves(rng):
    def some(x):
        curves = jax.nn.gelu, jax.nn.leaky_relu, jnp.tanh, jnp.abs, jax.nn.relu6
        return jnp.concatenate(
            [f(part) for f, part in zip(curves, jnp.split(x, 5, 1), strict=True)], 1
        )

    model = Partial(functools.partial(mlp, activation=some), dense_layers(rng, [4, 40, 3]))
    x, ball = rng.random((6, 4), np.float32), rj.Ball("linf", 0.2, bounds=None)
    upper, y = check_sound(model, x, ball, rng)[1], np.arange(6) % 2
    assert (margins(model, x, y, ball, None) - upper).sum() > 0.3 * 12


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (3, 3))((jnp.clip(x, 0, 1) - 0.5) / 0.25)
        x = nn.relu(nn.BatchNorm(use_running_average=True)(x))
        x = nn.max_pool(x + nn.Conv(4, (3, 3), feature_group_count=2)(x), (2, 2), (2, 2))
        x = nn.avg_pool(jnp.pad(x, ((0, 0), (1, 0), (0, 1), (0, 0)))[:, ::-1], (2, 2))
        x = jnp.concatenate([x.mean((1, 2)), x[:, 0, 0, jnp.array([3, 0])]], axis=1)
        return nn.log_softmax(nn.Dense(3)(x))


def with_random_weights(module, x, rng):
    shapes = jax.eval_shape(module.init, jax.random.key(0), x)
    drawn = jax.tree.map(lambda a: np.float32(rng.normal(0, 0.2, a.shape)), shapes)
    positive = jax.tree.map(lambda a: np.abs(a) + 0.5, drawn.get("batch_stats", {}))
    return Partial(module.apply, {**drawn, "batch_stats": positive})


@pytest.mark.parametrize(
    ("module", "norm"),
    [(Residual(), "linf"), (Residual(), "l1"), (rj.nets.Encoder(2, 8, 3), "l2")],
)
def test_convolutional_networks(rng, module, norm):
    x = rng.random((3, 8, 8, 2), np.float32)
    model, ball = with_random_weights(module, x, rng), rj.Ball(norm, 0.05, bounds=(0, 1))
    assert np.isfinite(check_sound(model, x, ball, rng)[0]).all()
    found = rj.interval_bounds(model, x, rj.Ball(norm, 0, bounds=(0, 1)))
    np.testing.assert_allclose([found.low, found.high], [jax.jit(model)(x)] * 2, atol=2e-6)


def test_our_convolution_is_bounded_as_the_plain_one_is(rng):
    """On a CPU it runs in Winograd's form at this size, whose own parts bound very loosely."""
    x, kernel = rng.random((64, 4, 4, 64), np.float32), np.float32(rng.normal(size=(4, 4, 64, 64)))
    weights = {"params": {"kernel": kernel, "bias": np.zeros(64, np.float32)}}
    layers = rj.nets._conv.HalvingConv(64), nn.Conv(64, (4, 4), 2, 1)
    ours, plain = (
        rj.interval_bounds(Partial(layer.apply, weights), x, rj.Ball("linf", 0.1, bounds=None))
        for layer in layers
    )
    np.testing.assert_allclose(ours.high - ours.low, plain.high - plain.low, rtol=1e-4)


def test_models_of_other_frameworks(key, rng):
    x, ball = rng.random((4, 3), np.float32), rj.Ball("l2", 0.1, bounds=None)
    rngs = nnx.Rngs(0)
    for model in (
        nnx.Sequential(nnx.Linear(3, 4, rngs=rngs), nnx.relu, nnx.Linear(4, 2, rngs=rngs)),
        eqx.filter_vmap(eqx.nn.MLP(3, 2, 4, 1, key=key)),
    ):
        check_sound(Partial(lambda x, model=model: model(x)), x, ball, rng)


@pytest.mark.parametrize("norm", NORMS)
def test_the_first_layer_is_bounded_by_the_dual_norm(rng, norm):
    [(w, b)], x = dense_layers(rng, [6, 4]), rng.random((3, 2, 3), np.float32)
    gain = np.float32([[1, 10, 0.1, 1, 3, -2]])
    found = rj.interval_bounds(
        lambda x: (x.reshape(len(x), -1) - 0.5) * gain @ w + b, x, rj.Ball(norm, 0.3, bounds=None)
    )
    half = 0.3 * np.linalg.norm(gain.T * w, {"linf": 1, "l2": 2, "l1": np.inf}[norm], axis=0)
    centre = (x.reshape(3, -1) - 0.5) * gain @ w + b
    np.testing.assert_allclose([found.low, found.high], [centre - half, centre + half], atol=1e-4)


def test_an_input_that_is_used_twice_is_not_taken_for_two():
    ball = rj.Ball("l2", 1.0, bounds=None)
    twice = lambda x: jnp.broadcast_to(x, (1, 2)) @ jnp.ones((2, 1))  # noqa: E731
    assert rj.interval_bounds(twice, np.zeros((1, 1)), ball).high.item() == pytest.approx(2, 1e-5)


@pytest.mark.parametrize("norm", NORMS)
def test_a_linear_model_is_exact_in_a_ball_cut_by_the_box(rng, norm):
    [(w, b)], x = dense_layers(rng, [5, 2]), rng.random((4, 5), np.float32) ** 2
    ball = rj.Ball(norm, 0.6, bounds=(0, 1))
    found = margins(Partial(mlp, [(w, b)]), x, np.zeros(4, int), ball, None)[:, 1]
    lead = np.float64(w[:, 1] - w[:, 0])
    for centre, upper in zip(x, found, strict=True):
        room = np.minimum(np.where(lead > 0, 1 - centre, centre), 0.6)
        limits = [(0, each) for each in room]
        if norm == "l2":
            inside = {"type": "ineq", "fun": lambda d: 0.36 - d @ d}
            best = minimize(lambda d: -abs(lead) @ d, 0 * room, bounds=limits, constraints=inside)
        else:
            best = linprog(-abs(lead), np.ones((1, 5)), [0.6 if norm == "l1" else 9], bounds=limits)
        assert upper == pytest.approx(centre @ lead + b[0, 1] - b[0, 0] - best.fun, abs=1e-4)


def greatest_lead(layers, x, radius):
    """The exact maximum of logit 1 less logit 0, by a mixed-integer program with big-M ReLUs."""
    layers, x = jax.tree.map(np.float64, (layers, x))
    sizes = [len(x), *(2 * len(b[0]) for _, b in layers[:-1])]
    ends, rows, limits, big = np.cumsum([0, *sizes]), [], [], 50.0
    pick = np.eye(ends[-1])
    before, whole = pick[: len(x)], np.zeros(ends[-1])
    for (w, b), start, stop in zip(layers, ends[1:-1], ends[2:], strict=False):
        after, on = np.split(pick[start:stop], 2)
        gap, whole = after - w.T @ before, whole + on.sum(axis=0)
        rows += [-gap, gap + big * on, after - big * on]
        limits += [-b[0], b[0] + big, 0 * b[0]]
        before = after
    low, high = np.zeros(ends[-1]), np.where(whole, 1, np.inf)
    low[: len(x)], high[: len(x)] = x - radius, x + radius
    w, b = layers[-1]
    inside = LinearConstraint(np.vstack(rows), ub=np.concatenate(limits))
    lead = (w[:, 1] - w[:, 0]) @ before
    found = milp(-lead, constraints=inside, integrality=whole, bounds=Bounds(low, high))
    return b[0, 1] - b[0, 0] - found.fun


def true_radius(layers, x):
    """Of the class 0, which must be ahead at x."""
    return brentq(lambda radius: greatest_lead(layers, x, radius), 0, 4, rtol=1e-4)


@pytest.mark.parametrize("search", ["units", "inputs"])
def test_branching_proves_just_inside_the_true_radius_and_never_just_outside(rng, search):
    """No attack comes first here, which could hide a false proof."""
    spent = []
    while len(spent) < 8:
        layers, x = dense_layers(rng, [4, 8, 8, 2]), rng.random((1, 4), np.float32)
        layers[-1][1][0, 0] += np.diff(mlp(layers, x))[0, 0] + 0.3
        if greatest_lead(layers, x[0], 4) < 0:
            continue
        model, radius = as_traced(Partial(mlp, layers)), true_radius(layers, x[0])
        for share in (1.002, 0.97):
            ball = rj.Ball("linf", share * radius, bounds=None)
            if search == "units":
                found = by_units(
                    model, x, 0, ball, np.array([1]), 3000, np.inf, tuned_root=len(spent) % 2 == 0
                )
            else:
                found = by_inputs(model, x, 0, ball, 3000, 1e6)
            assert found.proved == (share < 1)
            if found.point is not None:
                assert np.abs(found.point - x).max() <= ball.radius * (1 + 1e-6)
                assert np.diff(mlp(layers, found.point[None])) > 0
        spent.append(found.spent)
    assert max(spent) > 10


def kinked(layers, x):
    """Has every kind of unit that can be split, and one that cannot."""
    (a, b), (c, d), (e, f) = layers
    z = x @ a + b
    kinds = jax.nn.relu(z), jax.nn.leaky_relu(z, 0.2), jnp.abs(z), jnp.minimum(z, 0.3)
    return (jnp.abs(jnp.concatenate(kinds, axis=1) @ c + d) + jnp.tanh(z)) @ e + f


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_any_numbers_bound_a_sub_problem_at_the_points_on_its_sides(rng, norm):
    layers = [dense_layers(rng, sizes)[0] for sizes in ([3, 5], [20, 5], [5, 2])]
    model, x = as_traced(Partial(kinked, layers)), rng.random((1, 3), np.float32)
    ball = rj.Ball(norm, 0.6, bounds=(0, 1))
    points = points_in(ball, x, rng, 4000)[:, 0]
    points = np.float32(x + (points - x) * rng.random((4000, 1)) ** 0.2)
    z = points @ layers[0][0] + layers[0][1]
    joined = np.hstack([z.clip(0), np.maximum(z, 0.2 * z), np.abs(z), z.clip(max=0.3)])
    signs = np.sign(np.hstack([z, z, z, z - 0.3, joined @ layers[1][0] + layers[1][1]]))
    sides = np.int8(signs[:32] * (rng.random((32, 25)) < np.linspace(0, 1, 32)[:, None]))
    inside = ((signs[None] * sides[:, None]) >= 0).all(axis=2)
    reached = np.where(inside, np.diff(kinked(layers, points)).T, -np.inf).max(axis=1)
    root = tuning.at_the_root(model, x, ball, 0, True)[0]
    problems = tuning.Problems(np.ones(32, int), sides, np.float32(rng.random((32, 25))))
    loose, tight = (tuning.bounded(model, x, 0, ball, root, problems, n).upper for n in (0, 500))
    assert (tight >= reached).all() and (loose >= tight - 1e-4).all()
    assert np.mean(tight - reached) < np.mean(loose - reached) / 3


def test_with_branches_each_example_ends_proved_or_broken(rng):
    layers, x = dense_layers(rng, [12, 8, 8, 2]), rng.random((12, 12), np.float32)
    layers[-1][1][0, 0] += np.diff(mlp(layers, x)).mean() + 0.25
    model, y, ball = Partial(mlp, layers), np.zeros(12, int), rj.Ball("linf", 0.2, bounds=None)
    robust = np.array([greatest_lead(layers, point, 0.2) < 0 for point in x])
    plain, found = (rj.certified_accuracy(model, x, y, ball, branches=n) for n in (0, None))
    assert plain.proved.sum() < robust.sum() < 12 and not plain.spent.any()
    assert (found.proved == robust).all() and (found.broken == ~robust).all()
    assert (np.diff(model(found.x_adv))[~robust] > 0).all() and found.spent.max() <= 5000
    assert np.abs(found.x_adv - x).max() <= 0.2 + 1e-6


def test_bounds_lie_above_the_exact_maximum_and_the_backward_pass_nearer(rng):
    ball, y, gaps = rj.Ball("linf", 0.1, bounds=None), np.zeros(4, int), []
    for _ in range(4):
        layers, x = dense_layers(rng, [3, 6, 6, 2]), rng.random((4, 3), np.float32)
        exact = [greatest_lead(layers, point, 0.1) for point in x]
        found = [margins(Partial(mlp, layers), x, y, ball, b)[:, 1] for b in (None, 1e5)]
        gaps.append(np.array(found) - exact)
    gaps = np.hstack(gaps)
    assert gaps.min() > -1e-5 and gaps[1].mean() < gaps[0].mean() / 4


@pytest.mark.parametrize("norm", NORMS)
def test_certificates_agree_with_brute_force_in_two_dimensions(rng, norm):
    model, x = Partial(mlp, dense_layers(rng, [2, 8, 8, 2])), np.float32(rng.normal(0, 2, (128, 2)))
    middle = np.median(np.diff(model(x)))
    model.args[0][-1][1][0, 1] -= middle
    y = np.asarray(model(x)).argmax(axis=1)
    y[:8] ^= 1
    grid = np.stack(np.meshgrid(*[np.linspace(-0.2, 0.2, 41)] * 2), -1).reshape(-1, 2)
    grid = np.float32(grid[np.linalg.norm(grid, NORMS[norm], axis=1) <= 0.2])
    guesses = np.asarray(model((x[:, None] + grid[None]).reshape(-1, 2))).argmax(axis=1)
    robust = (guesses.reshape(128, -1) == y[:, None]).all(axis=1)
    found = rj.certified_accuracy(model, x, y, rj.Ball(norm, 0.2, bounds=None))
    assert found.clean == 120 / 128 > robust.mean() and not (found.proved & ~robust).any()
    assert found.certified == found.proved.mean() > 0.9 * robust.mean()


def test_differences_are_bounded_and_a_tie_is_no_certificate():
    ball, x = rj.Ball("linf", 0.5, bounds=None), np.array([[0.5]])
    shared = lambda h: jnp.concatenate([h + 0.5, h], axis=1)  # noqa: E731
    assert rj.certified_accuracy(shared, x, [0], ball).certified == 1
    tied = lambda h: jnp.concatenate([h, 0 * h], axis=1)  # noqa: E731
    assert rj.certified_accuracy(tied, x, [0], ball).certified == 0


def test_a_model_that_may_give_nan_is_not_certified():
    def logits(x):
        return jnp.concatenate([jnp.tanh(jnp.sqrt(x)) + 5, 0 * x], axis=1)

    found = rj.certified_accuracy(logits, [[0.5], [2.0]], [0, 0], rj.Ball("linf", 1, bounds=None))
    assert found.proved.tolist() == [False, True]


def test_a_custom_gradient_cannot_hide_a_change():
    @jax.custom_jvp
    def hidden(x):
        return 3 * x

    hidden.defjvps(lambda tangent, *_: 0 * tangent)

    def logits(x):
        return jnp.concatenate([lax.stop_gradient(hidden(x)), 0 * x], axis=1)

    found = rj.certified_accuracy(logits, [[0.5], [2.0]], [0, 0], rj.Ball("linf", 1, bounds=None))
    assert found.proved.tolist() == [False, True]


def test_a_divisor_that_holds_zero_gives_valid_bounds(rng):
    def normalised(x):
        centred = x - x.mean(axis=1, keepdims=True)
        return centred / jnp.sqrt(jnp.mean(centred**2, axis=1, keepdims=True))

    x, ball = rng.random((2, 3), np.float32), rj.Ball("linf", 1.0, bounds=None)
    found = rj.interval_bounds(normalised, x, ball)
    assert np.isneginf(found.low).all() and np.isposinf(found.high).all()
    check_sound(with_random_weights(nn.LayerNorm(), x, rng), x, ball, rng)


def test_relu_inside_two_jits():
    ball = rj.Ball("linf", 1.5, bounds=None)
    found = rj.interval_bounds(jax.jit(jax.jit(jax.nn.relu)), np.array([[0.5]]), ball)
    assert (found.low.item(), found.high.item()) == (0, 2)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (jnp.sin, "sin"),
        (jnp.sort, "sort"),
        (lambda x: lax.map(jnp.tanh, x), "scan"),
        (lambda x: x.astype(int) * 1.0, "convert_element_type"),
    ],
)
def test_an_operation_without_a_rule_is_named(model, name):
    x, ball = np.float32([[0, 1], [2, 3]]), rj.Ball("linf", 0.1, bounds=None)
    with pytest.raises(rj.InputError, match=f"operation {name}"):
        rj.interval_bounds(model, x, ball)
    with pytest.raises(rj.InputError, match=f"operation {name}"):
        rj.certified_accuracy(model, x, [0, 0], ball)  # Though no example is left to prove.


def test_zero_weights_have_a_finite_gradient_in_l2(rng):
    x, ball = rng.random((4, 3), np.float32), rj.Ball("l2", 0.1, bounds=None)
    top = jax.grad(lambda w: rj.interval_bounds(lambda x: x @ w, x, ball).high.sum())
    np.testing.assert_allclose(jax.jit(top)(jnp.zeros((3, 1)))[:, 0], x.sum(axis=0), atol=1e-3)


def test_numpy_and_probabilities_are_named_as_the_cause():
    x, ball = np.float32([[2, 0], [0, 1]]), rj.Ball("linf", 0.1, bounds=None)
    with pytest.raises(rj.InputError, match="outside JAX"):
        rj.interval_bounds(lambda x: np.tanh(x), x, ball)
    with pytest.warns(RuntimeWarning, match="last softmax"):
        rj.certified_accuracy(jax.nn.softmax, x, np.arange(2), ball)


def test_under_transformations(check_transform, rng):
    layers = dense_layers(rng, [3, 4, 2])

    def bounds(x, radius):
        return rj.interval_bounds(Partial(mlp, layers), x, rj.Ball("l2", radius, bounds=(0, 1)))

    check_transform(bounds, rng.random((2, 4, 3), np.float32), np.float32([0.1, 0.2]))


@pytest.mark.parametrize("norm", NORMS)
def test_gradients_match_finite_differences(rng, norm):
    x, kernel = rng.random((2, 4, 4, 1), np.float32), np.float32(rng.normal(size=(3, 3, 1, 2)))

    @jax.jit
    def top(kernel, x, radius):
        def model(x):
            return jnp.tanh(
                nn.Conv(2, (3, 3), use_bias=False).apply({"params": {"kernel": kernel}}, x)
            )

        return rj.interval_bounds(model, x, rj.Ball(norm, radius, bounds=None)).high.sum()

    point, way = (kernel, x, 0.1), (0.3 * kernel[::-1], x[::-1], 0.5)
    slope = sum(map(np.vdot, jax.jit(jax.grad(top, (0, 1, 2)))(*point), way))
    ends = [top(*(p + h * w for p, w in zip(point, way, strict=True))) for h in (1e-3, -1e-3)]
    assert slope == pytest.approx(float(ends[0] - ends[1]) / 2e-3, rel=0.02)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: jnp.pad(x, ((0, 0), (1, 2)), "edge"),
        lambda x: jnp.roll(x, 0, axis=1),
        lambda x: jax.lax.reduce_window(
            x, -np.inf, jax.lax.max, (1, 2), (1, 1), "VALID", window_dilation=(1, 2)
        ),
    ],
    ids=["edge padding", "an empty roll", "dilated pooling"],
)
def test_whatever_has_intervals_has_certificates(layer, rng):
    def logits(x):
        z = layer(x)
        return jnp.stack([z.mean(axis=1), jnp.full(len(x), 0.5)], axis=1)

    # The layers only rise with their input, so the ball's least corner is its worst.
    x, ball = np.float32(rng.uniform(size=(64, 4))), rj.Ball("linf", 0.1, bounds=None)
    found = rj.certified_accuracy(logits, x, np.zeros(64, int), ball)
    np.testing.assert_array_equal(found.proved, logits(x - 0.1)[:, 0] > 0.5)
    assert 0 < found.certified < found.clean
