import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import robust_jax as rj
from robust_jax._training.loop import dispatch, fit


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Square:
    traces = []  # noqa: RUF012

    def loss(self, params, state, key, batch, elapsed):
        self.traces.append(1)
        (index,) = batch
        repeats = jnp.sum(index[:, None] == index[None]) - len(index)
        return params**2, (state + 1, {"elapsed": elapsed, "repeats": repeats})


def run(key, rate, **options):
    start = jnp.ones(()), jnp.zeros(())
    found = fit(key, Square(), (np.arange(10),), *start, optax.sgd(rate), batch_size=4, **options)
    return found.last, found.history


def test_runs_exactly_the_steps_asked_for_in_one_program(key):
    Square.traces.clear()
    calls = []
    last, history = run(key, 0.005, steps=123, progress=lambda *call: calls.append(call))
    assert last.state == 123
    assert last.params == pytest.approx(0.99**123, rel=1e-4)
    np.testing.assert_allclose(history["elapsed"], np.arange(123) / 123, atol=1e-6)
    assert not history["repeats"].any()
    assert calls == [(50, 123), (100, 123), (123, 123)]
    assert len(Square.traces) == 1


def test_smaller_transfers_from_the_host_give_the_same_steps(key, monkeypatch):
    def record(task, snapshot, key, batches, start, *rest):
        sizes[start // 2] = batches[0].size
        return dispatch(task, snapshot, key, batches, start, *rest)

    sizes, whole = {}, run(key, 0.005, steps=23)
    monkeypatch.setattr("robust_jax._training.loop._TRANSFER_BYTES", 64)
    monkeypatch.setattr("robust_jax._training.loop.dispatch", record)
    chex.assert_trees_all_equal(run(key, 0.005, steps=23), whole)
    assert [*sizes.values()] == [8] * 12  # Two batches of four 8-byte rows, and never all ten rows.


def test_divergence_stops_training(key):
    with pytest.raises(rj.TrainingError, match="diverged"):
        run(key, 100.0, steps=500)


def test_slow_steps_are_dispatched_and_reported_one_by_one_to_the_same_result(key, monkeypatch):
    calls, whole = [], run(key, 0.005, steps=60)
    monkeypatch.setattr("robust_jax._training.loop._DISPATCH_SECONDS", 0)
    monkeypatch.setattr("robust_jax._training.loop._REPORT_SECONDS", -1)
    found = run(key, 0.005, steps=60, progress=lambda done, total: calls.append(done))
    chex.assert_trees_all_equal(found, whole)
    assert calls == [*range(1, 61)]
