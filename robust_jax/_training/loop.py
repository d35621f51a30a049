"""The one training loop: batches stream from the host, and many steps run per dispatch."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .._backend.devices import across_devices, detached, placed
from .._core.messages import Progress, TrainingError
from .._store.checkpoints import Checkpoint, Trail

Data = tuple[np.ndarray, ...]  # Each has a row for each example.
Batch = tuple[Any, ...]
Metrics = dict[str, Array]
History = dict[str, np.ndarray]
Outcome = tuple[Array, tuple[Any, Metrics]]

STEPS_PER_ROUND = 50
# A round whose batches are larger than this takes several dispatches.
_TRANSFER_BYTES = 2**27
# A dispatch cannot be interrupted, so slow steps run fewer at a time.
_DISPATCH_SECONDS, _REPORT_SECONDS = 0.5, 3.0


class Task(Protocol):
    """A pytree that says what to minimise."""

    def loss(self, params: Any, state: Any, key: Array, batch: Batch, elapsed: Array) -> Outcome:
        """The loss on some rows of each of the data's arrays, the new state, and metrics.

        `state` is whatever no gradient trains. `elapsed` is the share of the steps already run.
        """


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Snapshot:
    params: Any
    state: Any
    optimizer_state: Any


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
    start: int,
    stop: int,
    total: int,
    optimizer: optax.GradientTransformation,
) -> tuple[Snapshot, Metrics, Array]:
    """Runs the steps from `start` to `stop`, and says whether the weights are still finite.

    A step's place in `batches`, and in the metrics, is its number modulo their length.
    """
    length = len(batches[0])

    @functools.partial(jax.jit, inline=True)  # Asking for the metrics' names then costs no trace.
    def step(now: Snapshot, number: Array) -> tuple[Snapshot, Metrics]:
        batch = tuple(array[number % length] for array in batches)
        (loss, (state, metrics)), gradient = jax.value_and_grad(task.loss, has_aux=True)(
            now.params, now.state, jax.random.fold_in(key, number), batch, number / total
        )
        updates, optimizer_state = optimizer.update(gradient, now.optimizer_state, now.params)
        params = optax.apply_updates(now.params, updates)
        return Snapshot(params, state, optimizer_state), {**metrics, "loss": loss}

    def body(number: Array, carry: tuple[Snapshot, Metrics]) -> tuple[Snapshot, Metrics]:
        now, metrics = step(carry[0], jnp.int32(number))
        return now, {n: log.at[number % length].set(metrics[n]) for n, log in carry[1].items()}

    logs = {name: jnp.zeros(length) for name in step.eval_shape(snapshot, jnp.int32(start))[1]}
    # Traced limits let a dispatch of any length reuse the program.
    last, logs = lax.fori_loop(start, stop, body, (snapshot, logs))
    finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(last.params)]
    return last, logs, jnp.array(finite).all()


def _steps(
    key: Array,
    task: Task,
    data: Data,
    snapshot: Snapshot,
    optimizer: optax.GradientTransformation,
    size: int,
    done: int,
    total: int,
) -> Iterator[tuple[int, Snapshot, History]]:
    """After each dispatch: the steps done, the snapshot, and that dispatch's metrics."""
    fitting = max(_TRANSFER_BYTES // (size * sum(array[0].nbytes for array in data)), 1)
    length = max(n for n in range(1, min(fitting, STEPS_PER_ROUND) + 1) if not STEPS_PER_ROUND % n)
    indices = itertools.islice(_batches(key, len(data[0]), size), done - done % length, None)
    stream = _stream(data, indices, length)
    task, batches, pace = placed(task), next(stream), 1
    while done < total:
        # Hosts' clocks differ, and they must all make the same calls.
        place, started = done % length, time.monotonic()
        count = min(pace if jax.process_count() == 1 else length, length - place, total - done)
        snapshot, metrics, sound = dispatch(
            task, snapshot, key, batches, done, done + count, total, optimizer
        )
        if place + count == length and done + count < total:
            batches = next(stream)  # While the devices work.
        log = {name: np.asarray(values)[place : place + count] for name, values in metrics.items()}
        finite = np.append(np.isfinite(log["loss"]), sound)
        if not finite.all():
            step = done + min(int(finite.argmin()) + 1, count)
            raise TrainingError(
                f"Training diverged at step {step}: the loss or the weights are not finite. Lower "
                "the learning rate or the radius, or scale the inputs down."
                + " Or the model has an infinite gradient, as a square root has at 0."
                * (step == 1)
            )
        pace = max(int(count * _DISPATCH_SECONDS / max(time.monotonic() - started, 1e-6)), 1)
        done += count
        yield done, snapshot, log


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
    checkpoint: Checkpoint | None = None,
    keep: Collection[int] = (),
    after_round: Callable[[Snapshot], None] | None = None,
) -> Trail:
    """Minimises `task.loss`. The snapshots at the steps in `keep`, each the end of a round, stay.

    `data` stays on the host. The devices hold only the batches in use and those that come next.
    """
    start = Snapshot(params, state, jax.jit(optimizer.init)(params))
    trail = (checkpoint and checkpoint.restore(start)) or Trail(start)
    before = saved = len(trail.history.get("loss", ()))
    size, reported = min(batch_size, len(data[0])), None
    if progress and before == steps:
        progress(steps, steps)
    try:
        for done, last, log in _steps(key, task, data, trail.last, optimizer, size, before, steps):
            history = {n: np.concatenate([trail.history.get(n, v[:0]), v]) for n, v in log.items()}
            # One assignment, so that Ctrl-C cannot leave the weights and the history apart.
            trail = Trail(last, history, trail.kept | ({done: last} if done in keep else {}))
            if checkpoint and (done == steps or checkpoint.due()):
                checkpoint.save(trail)
                saved = done
            ends_round = done % STEPS_PER_ROUND == 0 or done == steps
            if after_round and ends_round:
                after_round(detached(last))
            reported = reported or time.monotonic()
            if progress and (ends_round or time.monotonic() - reported > _REPORT_SECONDS):
                progress(done, steps)
                reported = time.monotonic()
    except (TrainingError, KeyboardInterrupt) as error:
        # Saving waits for every host, and only a divergence reaches them all at one step.
        together = isinstance(error, TrainingError) or jax.process_count() == 1
        if checkpoint and together and len(trail.history.get("loss", ())) > saved:
            checkpoint.save(trail)
        raise
    return Trail(detached(trail.last), trail.history, detached(trail.kept))
