"""The one training loop: batches stream from the host, and many steps run per dispatch."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .._devices import across_devices, detached, placed

Progress = Callable[[int, int], None]
Data = tuple[np.ndarray, ...]  # Each has a row for each example.
Batch = tuple[Any, ...]
Metrics = dict[str, Array]
History = dict[str, np.ndarray]

STEPS_PER_ROUND = 50
# A round whose batches are larger than this takes several dispatches.
_TRANSFER_BYTES = 2**27


class TrainingError(RuntimeError):
    """Training diverged, or ended in an encoder that keeps no information."""


class Collapse(TrainingError):
    """Holds the useless encoder, for a comparison that must still score it."""

    def __init__(self, message: str, encode: Callable[[Array], Array] | None = None) -> None:
        super().__init__(message)
        self.encode = encode


class Task(Protocol):
    """A pytree that says what to minimise."""

    METRICS: ClassVar[tuple[str, ...]]

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, elapsed: Array
    ) -> tuple[Array, tuple[Any, Metrics]]:
        """The loss on some rows of each of the data's arrays, the new state, and metrics.

        `state` is whatever no gradient trains. `elapsed` is the share of the steps already run.
        """


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Snapshot:
    params: Any
    state: Any
    optimizer_state: Any


@runtime_checkable
class Journal(Protocol):
    """A `Progress` that also keeps the training's state, so that `fit` can resume."""

    def restore(self, start: Snapshot) -> tuple[Snapshot, History] | None: ...
    def due(self) -> bool: ...
    def save(self, snapshot: Snapshot, history: History) -> None: ...


@functools.lru_cache(maxsize=32)  # Equal settings give the same object, and so compile once.
def cosine_adamw(
    peak: float, steps: int, weight_decay: float = 1e-4
) -> optax.GradientTransformation:
    return optax.adamw(_cosine(peak, steps), weight_decay=weight_decay)


@functools.lru_cache(maxsize=32)
def cosine_muon(peak: float, steps: int) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) for the encoder's kernels, and AdamW for everything else."""

    def matrices(params: Any) -> Any:
        def axes(path: tuple[Any, ...], value: Array) -> Any:
            if value.ndim < 2 or path[0] != jax.tree_util.DictKey("encoder"):
                return None
            return optax.contrib.MuonDimensionNumbers(tuple(range(value.ndim - 1)), value.ndim - 1)

        return jax.tree.map_with_path(axes, params)

    return optax.contrib.muon(
        _cosine(peak, steps),
        weight_decay=0.1,
        adam_weight_decay=0.1,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.2,
    )


def _cosine(peak: float, steps: int) -> optax.Schedule:
    rise = steps // 20
    return optax.warmup_cosine_decay_schedule(peak / 20, peak, rise, max(steps, rise + 1))


def _batches(key: Array, examples: int, size: int) -> Iterator[np.ndarray]:
    """Indices, shuffled each epoch. A repeat within a batch would be its own negative."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    while True:
        order = rng.permutation(examples).astype(np.int32)
        yield from order[: examples - examples % size].reshape(-1, size)


def take(data: Data, index: np.ndarray | slice) -> Data:
    return tuple(array[index] for array in data)


def _stream(data: Data, batches: Iterator[np.ndarray], steps: int) -> Iterator[Batch]:
    """The next `steps` batches at a time, stacked and on their way to the devices."""
    while True:
        indices = np.stack([next(batches) for _ in range(steps)])
        yield placed(take(data, indices), axis=1)


@across_devices("batches", axis=1, static=("optimizer",))
def dispatch(
    task: Task,
    snapshot: Snapshot,
    key: Array,
    batches: Batch,
    first: int,
    total: int,
    optimizer: optax.GradientTransformation,
) -> tuple[Snapshot, Metrics, Array]:
    """Runs the steps from `first`, one for each of `batches`, but none past `total`.

    Also says whether the weights are still finite.
    """

    def step(now: Snapshot, number: Array, batch: Batch) -> tuple[Snapshot, Metrics]:
        (loss, (state, metrics)), gradient = jax.value_and_grad(task.loss, has_aux=True)(
            now.params, now.state, jax.random.fold_in(key, number), batch, number / total
        )
        updates, optimizer_state = optimizer.update(gradient, now.optimizer_state, now.params)
        params = optax.apply_updates(now.params, updates)
        return Snapshot(params, state, optimizer_state), {"loss": loss, **metrics}

    def body(i: Array, carry: tuple[Snapshot, Metrics]) -> tuple[Snapshot, Metrics]:
        now, metrics = step(carry[0], first + i, tuple(array[i] for array in batches))
        return now, {name: log.at[i].set(metrics[name]) for name, log in carry[1].items()}

    # A traced count lets a short last dispatch reuse the program.
    count = jnp.minimum(len(batches[0]), total - first)
    logs = {name: jnp.zeros(len(batches[0])) for name in ("loss", *task.METRICS)}
    last, logs = lax.fori_loop(0, count, body, (snapshot, logs))
    finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(last.params)]
    return last, logs, jnp.array(finite).all()


def fit(
    key: Array,
    task: Task,
    data: Data,
    params: Any,
    state: Any,
    optimizer: optax.GradientTransformation,
    *,
    batch_size: int,
    steps: int,
    progress: Progress | None = None,
    after_round: Callable[[Snapshot], None] | None = None,
) -> tuple[Snapshot, History]:
    """Minimises `task.loss`. Returns the last snapshot, and each metric at every step.

    `data` stays on the host. The devices hold only the batches in use and those that come next.
    """
    snapshot = Snapshot(params, state, jax.jit(optimizer.init)(params))
    journal = progress if isinstance(progress, Journal) else None
    logs: list[History] = []

    def history() -> History:
        return {name: np.concatenate([part[name] for part in logs]) for name in logs[0]}

    if journal and (restored := journal.restore(snapshot)):
        snapshot, logs = restored[0], [restored[1]]
    done = sum(len(part["loss"]) for part in logs)
    size = min(batch_size, len(data[0]))
    fitting = max(_TRANSFER_BYTES // (size * sum(array[0].nbytes for array in data)), 1)
    at_once = max(
        n for n in range(1, STEPS_PER_ROUND + 1) if n <= fitting and not STEPS_PER_ROUND % n
    )
    stream = _stream(data, itertools.islice(_batches(key, len(data[0]), size), done, None), at_once)
    task, batches = placed(task), next(stream)
    for first in range(done, steps, at_once):
        count = min(at_once, steps - first)
        after, metrics, sound = dispatch(task, snapshot, key, batches, first, steps, optimizer)
        if first + count < steps:
            batches = next(stream)  # While the devices work.
        log = {name: np.asarray(values)[:count] for name, values in metrics.items()}
        finite = np.append(np.isfinite(log["loss"]), sound)
        if not finite.all():
            if journal and logs:
                journal.save(snapshot, history())
            step = first + min(int(finite.argmin()) + 1, count)
            raise TrainingError(
                f"Training diverged at step {step}: the loss or the weights are not finite. Lower "
                "the learning rate or the radius, or scale the inputs down."
            )
        snapshot = after
        logs.append(log)
        if journal and (first + count == steps or journal.due()):
            journal.save(snapshot, history())
        if after_round and ((first + count) % STEPS_PER_ROUND == 0 or first + count == steps):
            after_round(detached(snapshot))
        if progress:
            progress(first + count, steps)
    if progress and done == steps:
        progress(steps, steps)
    return detached(snapshot), history()
