"""Tuning the bounds of sub-problems by Adam, and choosing the unit to split next."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from .._backend.devices import across_devices
from .._core.callables import Traced
from .._core.threat import Ball, move, project_offset, spread
from . import backward, intervals
from . import operations as kinds
from .hinges import Hinge, hinge_of, hinges_of
from .intervals import Known
from .program import Node, Program, program_of
from .region import Interval, Region

_SLOPE_RATE, _PUSH_RATE = 0.3, 0.6
_NARROWED, _AT_ONCE, _NARROWING_STEPS = 1024, 32, 10  # Units of a layer.
_CANDIDATES = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problems:
    """A row for each, with the class that must not win. The rest is as in `hinges`."""

    rival: Array
    sides: Array
    tuned: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bounded:
    """For each sub-problem.

    Attributes:
        upper: The most that the rival can lead by, with the allowance for rounding.
        unit: The one to split, or -1 if none is left.
        point: Where the bound is reached, which is in the ball.
        wrong: Whether the model errs there.
    """

    upper: Array
    tuned: Array
    unit: Array
    point: Array
    wrong: Array


class _Sum:
    """One weighted sum of a node's values, to be bounded from above."""

    def __init__(
        self,
        program: Program,
        known: Known,
        region: Region,
        target: Node,
        weights: Array,
        ready: backward.Ready | None = None,
    ) -> None:
        self.program, self.known, self.region = program, known, region
        self.target, self.weights, self.ready = target, weights, ready
        self.hinges = hinges_of(program, known)

    def flat(self, part: Callable[[Node, Hinge], Array]) -> Array:
        parts = (part(node, hinge).ravel() for node, hinge in self.hinges.items())
        return jnp.concatenate([*parts])

    def bound(self, tuned: Array, sides: Array, careful: bool = False) -> tuple[Array, list[Array]]:
        """With the weights that reach each layer of hinges, and last the input."""
        region = self.region if careful else dataclasses.replace(self.region, careful=None)
        met = {
            n: jnp.zeros(n.like.shape, n.like.dtype) for n in (*self.hinges, self.program.nodes[0])
        }

        def rule(node: Node, own: Array) -> tuple[Array, Node, Array] | None:
            if node in met:
                met[node] = own[0]
            if hinge := self.hinges.get(node):
                total, share = hinge.passed(own[0], sides, tuned, region)
                return total, hinge.root, share[None]
            return None

        start = self.program, self.known, region, self.target, self.weights[None]
        return backward.upper_bounds(*start, relax=True, rule=rule, ready=self.ready)[0], [
            *met.values()
        ]

    def rates(self, tuned: Array, sides: Array) -> Array:
        """A multiplier moves in steps of the weights on its layer."""
        met = dict(zip(self.hinges, self.bound(tuned, sides)[1], strict=False))

        def usual(node: Node, hinge: Hinge) -> Array:
            mean = jnp.abs(met[node] * hinge.bent).sum() / jnp.maximum(hinge.bent.sum(), 1)
            return jnp.full_like(hinge.kink, mean)

        return jnp.where(sides == 0, _SLOPE_RATE, _PUSH_RATE * self.flat(usual))

    def tune(self, tuned: Array, sides: Array, steps: int, rate: ArrayLike) -> Array:
        """The best numbers met."""
        adam = optax.scale_by_adam()

        def step(k: Array, state: tuple) -> tuple:
            now, moments, best, least = state
            (value, _), slope = jax.value_and_grad(self.bound, has_aux=True)(now, sides)
            best, least = jnp.where(value < least, now, best), jnp.fmin(value, least)
            change, moments = adam.update(jnp.nan_to_num(slope), moments)
            now -= ((1 - k / steps) * rate * change).astype(now.dtype)
            return jnp.clip(now, 0, jnp.where(sides == 0, 1, jnp.inf)), moments, best, least

        unknown = jnp.full((), jnp.inf, self.weights.dtype)
        return lax.fori_loop(0, steps, step, (tuned, adam.init(tuned), tuned, unknown))[2]

    def first_guess(self) -> Array:
        """Each free line follows the longer part."""
        return self.flat(lambda _, hinge: (hinge.share > 0.5).astype(hinge.kink.dtype))

    def to_split(self, tuned: Array, sides: Array, met: list[Array]) -> Array:
        """Tries the units whose chords cost most, by one plain bound (De Palma et al. 2021)."""
        weights = dict(zip(self.hinges, met, strict=False))
        free = self.flat(lambda _, hinge: hinge.bent) & (sides == 0)
        cost = self.flat(lambda node, hinge: weights[node] * hinge.lift)
        # A unit on its free line costs nothing now, and so comes after all those on a chord.
        cost = jnp.where(free, jnp.maximum(cost, -1e-3 * cost), -jnp.inf)
        units = lax.top_k(cost, min(_CANDIDATES, len(cost)))[1]

        def child(unit: Array, side: Array) -> Array:
            return self.bound(tuned.at[unit].set(0), sides.at[unit].set(side))[0]

        def both(unit: Array) -> Array:
            return jax.vmap(child, (None, 0))(unit, jnp.array([-1, 1], sides.dtype)).sum()

        worth = jnp.where(free[units], -jnp.nan_to_num(jax.vmap(both)(units)), -jnp.inf)
        return jnp.where(free.any(), units[jnp.argmax(worth)], -1)


def _program(model: Traced, x: Array) -> Program:
    return program_of(lambda point: model(point).ravel(), x)


def _narrowing(
    program: Program, region: Region, budget: float, tuned: Array
) -> Callable[[Node, Known], None]:
    """As `backward.tightening`, and then with tuned slopes for the units that are most bent.

    That saves most of the sub-problems, since they all keep these intervals.
    """
    ready = backward.Ready()
    plainly = backward.tightening(program, region, budget, ready)

    def narrow(node: Node, known: Known) -> None:
        plainly(node, known)
        if not hinges_of(program, known) or (hinge := hinge_of(node, known, 0)) is None:
            return
        like, lift = hinge.root.like, jnp.abs(hinge.lift).ravel()
        order = jnp.argsort(-lift)
        ready.update(known, region)

        def bound(unit: Array, sign: Array) -> Array:
            row = sign * jax.nn.one_hot(unit, like.size, dtype=like.dtype).reshape(like.shape)
            own = _Sum(program, known, region, hinge.root, row, ready)
            sides = jnp.zeros_like(tuned := own.first_guess())
            tuned = own.tune(tuned, sides, _NARROWING_STEPS, _SLOPE_RATE)
            return own.bound(tuned, sides, careful=True)[0]

        def some(k: Array, ends: Array) -> Array:
            units = order[(k * _AT_ONCE + jnp.arange(_AT_ONCE)) % like.size]
            signs = jnp.array([-1, 1], like.dtype)
            found = jax.vmap(bound)(jnp.tile(units, 2), jnp.repeat(signs, _AT_ONCE))
            return ends.at[:, units].set(found.reshape(2, -1))

        batches = -(-jnp.minimum((lift > 0).sum(), _NARROWED * tuned) // _AT_ONCE)
        ends = lax.fori_loop(0, batches, some, jnp.full((2, like.size), jnp.inf, like.dtype))
        below, high = ends.reshape(2, *like.shape)
        known[hinge.root] = intervals.narrowed(known[hinge.root], Interval(-below, high))

    return narrow


@across_devices(static=("budget",), exact=True)
def at_the_root(
    model: Traced, x: Array, ball: Ball, budget: float, tuned: Array | None
) -> tuple[list[Interval], Array]:
    """Of a batch of one: each node's interval, and the first numbers to tune.

    `tuned` intervals are narrower, and take several times as long to run. Unless it is None, they
    are compiled either way.
    """
    program, region = _program(model, x), Region.of(ball, x)
    if tuned is None:
        narrow = backward.tightening(program, region, budget)
    else:
        narrow = _narrowing(program, region, budget, tuned)
    known = intervals.forward(program, region, narrow)
    guess = _Sum(program, known, region, program.output, x).first_guess()
    return [known[node] for node in program.nodes], guess


@dataclasses.dataclass
class Size:
    """A model's `units` that can be split and their `layers`, for one example."""

    units: int = 0
    layers: int = 0
    multiplications: int = 0
    outputs: int = 0


def size_of(model: Traced, x: ArrayLike, ball: Ball) -> Size:
    """It costs a trace."""
    size = Size()

    def count(x: Array) -> None:
        program = _program(model, x)
        known = intervals.forward(program, Region.of(ball, x, careful=False))
        layers = [hinge.kink.size for hinge in hinges_of(program, known).values()]
        products = (node for node in program.nodes if node.name in kinds.PRODUCTS)
        size.units, size.layers = sum(layers), len(layers)
        size.multiplications = sum(node.like.size * kinds.terms(node) for node in products)
        size.outputs = intervals.output(program, known).low.size

    jax.eval_shape(count, x)
    return size


@across_devices("problems", exact=True)
def bounded(
    model: Traced,
    x: Array,
    y: Array,
    ball: Ball,
    root: list[Interval],
    problems: Problems,
    steps: int,
) -> Bounded:
    """Sub-problems of one example, whose intervals at the `root` they all keep."""
    program, region = _program(model, x), Region.of(ball, x)
    known, last = dict(zip(program.nodes, root, strict=True)), program.output
    ready = backward.Ready().update(known, region)

    def one(rival: Array, sides: Array, tuned: Array) -> tuple[Array, ...]:
        classes = jnp.eye(last.like.size, dtype=last.like.dtype)
        own = _Sum(program, known, region, last, classes[rival] - classes[y], ready)
        sides = sides.astype(tuned.dtype)
        tuned = own.tune(tuned, sides, steps, own.rates(tuned, sides))
        upper, met = own.bound(tuned, sides, careful=True)
        direction = jnp.nan_to_num(met[-1] / jnp.abs(met[-1]).max())
        point = move(ball, project_offset(ball, 1e6 * spread(ball.radius, x) * direction, x), x)
        return upper, tuned, own.to_split(tuned, sides, met), point[0]

    upper, tuned, unit, points = jax.vmap(one)(problems.rival, problems.sides, problems.tuned)
    upper = jnp.where(intervals.is_defined(known), upper, jnp.inf)
    return Bounded(upper, tuned, unit, points, model(points).argmax(axis=1) != y)
