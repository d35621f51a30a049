"""Our side of each case."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._backend.devices import placed, true_float32
from robust_jax._certificates import tuning
from robust_jax._core.callables import Encode, as_traced
from robust_jax._training import loop
from robust_jax._training.adversary import Adversary
from robust_jax._training.modules import Bound
from robust_jax._training.neighbours import nearest_neighbours
from robust_jax._training.objectives.worst_case import WorstCase
from robust_jax._training.task import EncoderTask

from . import users
from .harness import Work

Weights = dict[str, Any]


def _ball(radius: float, norm: str = "linf") -> rj.Ball:
    return rj.Ball(norm, radius, bounds=(0, 1))


def _chained(body: Encode, head: Encode, x: Array) -> Array:
    return head(body(x))


def encoder(weights: Weights) -> Bound:
    """As training and `rj.load` return it, with batch normalisation folded in."""
    variables = jax.device_put(weights["encoder"])
    width, hidden, code = (len(variables["params"][n]["bias"]) for n in ("conv1", "hidden", "code"))
    normalised = "batch_stats" in variables
    module = rj.nets.Encoder(width, hidden, code, normalised, centred=weights["centred"])
    return Bound(module, variables).folded()


def classifier(weights: Weights) -> Encode:
    """`weights` has a "head", and for a convolutional model an "encoder" and "centred".

    Or it names a "user" model, and has that one's "variables".
    """
    if "user" in weights:
        return Partial(users.MODELS[weights["user"]].apply, jax.device_put(weights["variables"]))
    classes, hidden = (len(weights["head"]["params"][n]["bias"]) for n in ("logits", "hidden"))
    head = Bound(rj.nets.MLPHead(classes, hidden), jax.device_put(weights["head"]))
    body = encoder(weights) if "encoder" in weights else Partial(lambda x: x.reshape(len(x), -1))
    return Partial(_chained, body, head)


def pgd(weights: Weights, x: np.ndarray, y: np.ndarray, radius: float, steps: int) -> Work:
    @jax.jit
    def attack(key: Array, model: Encode, x: Array, y: Array) -> Array:
        def loss(point: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(model(point), y)

        return rj.pgd(key, loss, x, _ball(radius), steps=steps, step_size=radius / 4)

    arguments = jax.random.key(0), placed(classifier(weights)), *placed((x, y), axis=0)
    return lambda: np.asarray(attack(*arguments))


def accuracy(
    weights: Weights, x: np.ndarray, y: np.ndarray, norm: str, radius: float, seed: int = 0
) -> Work:
    model, ball = classifier(weights), _ball(radius, norm)
    return lambda: rj.robust_accuracy(jax.random.key(seed), model, x, y, ball).x_adv


def step(weights: Weights, x: np.ndarray, radius: float, *, bfloat16: bool = False) -> Work:
    """One step of the loop that `train_encoder` runs for the paper preset."""
    adversary = Adversary(_ball(radius), step_fraction=0.25, warm_up=0.0, steps=10)
    task = EncoderTask.of(
        WorstCase(rj.nets.DotCritic()), adversary, rj.nets.Encoder(), None, bfloat16
    )
    state = {"encoder": dict(weights["encoder"]), "attacked": dict(weights["critic"])}
    params = {name: variables.pop("params") for name, variables in state.items()}
    state["log_average"] = {"attacked": np.float32(-np.inf)}
    optimizer, key = optax.adam(1e-4), jax.random.key(0)
    now = jax.device_put(loop.Snapshot(params, state, optimizer.init(params)))

    def work() -> float:
        nonlocal now
        now, logs, _ = loop.dispatch(task, now, key, (x[None],), 0, 1, 1, optimizer)
        return float(logs["nats"][0])

    return work


def training(x: np.ndarray, radius: float, steps: int, *, bfloat16: bool) -> Work:
    options = {"steps": steps, "bfloat16": bfloat16, "objective": "worst_case"}
    train: Any = rj.train_encoder
    return lambda: (
        train(jax.random.key(0), x, _ball(radius), **options).history["nats"][-20:].mean()
    )


def _hidden(kernel: Array, bias: Array, x: Array) -> Array:
    return x.reshape(len(x), -1) @ kernel + bias[None]


def features(layer: Weights, x: np.ndarray, radius: float, steps: int, *, each: bool) -> Work:
    """With `each`, one critic after another. They still share one compiled program."""
    count = len(layer["bias"]) if each else 1
    pieces = (jnp.split(layer[name], count, axis=-1) for name in ("kernel", "bias"))
    parts = [Partial(_hidden, *weights) for weights in zip(*pieces, strict=True)]

    def drops(part: Encode) -> np.ndarray:
        return rj.feature_vulnerability(jax.random.key(0), part, x, _ball(radius), steps=steps).drop

    return lambda: np.concatenate([drops(part) for part in parts])


def _rectified(kernels: list[Array], x: Array) -> Array:
    for kernel in kernels[:-1]:
        x = jax.nn.relu(x @ kernel)
    return x @ kernels[-1]


def branching(
    kernels: list[np.ndarray], x: np.ndarray, radius: float, sides: np.ndarray, steps: int
) -> Work:
    """One batch, as `certified_accuracy` bounds it. It also chooses each one's next split."""
    model, ball = (
        placed(as_traced(Partial(_rectified, kernels))),
        rj.Ball("linf", radius, bounds=None),
    )
    with true_float32():
        root, guess = tuning.at_the_root(model, x, ball, 0, None)
    tuned = np.where(sides == 0, np.asarray(guess)[None], 0)
    problems = tuning.Problems(*placed((np.ones(len(sides), np.int32), sides, tuned)))  # type: ignore[arg-type]

    @true_float32()
    def solve() -> np.ndarray:
        return np.asarray(tuning.bounded(model, x, 0, ball, root, problems, steps).upper)

    return solve


def sinkhorn(costs: np.ndarray, epsilon: float, steps: int) -> Work:
    options = {"epsilon": epsilon, "tolerance": 0, "max_steps": steps}
    solve, matrix = jax.jit(lambda a: rj.sinkhorn(a, **options).cost), jax.device_put(costs)  # type: ignore[arg-type]
    return lambda: float(solve(matrix))


def transport(costs: np.ndarray) -> Work:
    solve = rj.exact_transport
    return lambda: float(jax.block_until_ready(solve(costs)).cost)


def monge(x: np.ndarray, z: np.ndarray, norm: str, radius: float) -> Work:
    solve = rj.monge_adversary
    return lambda: solve(x, z, _ball(radius, norm)).cost


def neighbours(points: np.ndarray, count: int) -> Work:
    return lambda: nearest_neighbours(points, count)
