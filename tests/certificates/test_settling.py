"""Which examples get the sub-problems, with a search whose outcomes are scripted."""

import contextlib

import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._certificates import settling
from robust_jax._certificates.branching import Outcome
from robust_jax._core.callables import as_traced

X = np.float32(np.arange(1, 61))[:, None]  # Each example's margin.
MODEL, BALL = as_traced(lambda x: jnp.hstack([x, 0 * x])), rj.Ball("linf", 0.1, bounds=None)


@pytest.fixture
def tried(monkeypatch):
    """Margins over 55 are proved at once, and in the second round the multiples of 10."""
    calls = []

    def search(x, y, most, tuned):
        margin = int(x[0, 0])
        calls.append((margin, tuned))
        return Outcome(margin % 10 == 0 if tuned else margin > 55, None, most, margin % 10)

    monkeypatch.setattr(settling, "_Search", lambda *_: search)
    return calls


def branched(found=None, x=X, patient=False, **more):
    found = found or settling.Verdicts.of(*np.zeros((2, len(x)), bool))
    y = np.zeros(len(x), int)
    settling.branch(found, MODEL, x, y, BALL, 1000, patient=patient, progress=None, **more)
    return found


def test_the_likeliest_go_first_and_a_run_of_failures_ends_each_round(tried):
    found = branched()
    assert tried[:21] == [(margin, False) for margin in range(60, 39, -1)]
    assert tried[21:25] == [(50, True), (40, True), (51, True), (41, True)] and len(tried) == 39
    assert X[found.proved].ravel().tolist() == [40, 50, *range(56, 61)]
    assert found.spent.max() == 1000


def test_a_hopeless_network_is_left_soon_unless_a_count_was_asked_for(tried):
    assert not branched(x=X[:50]).proved.any() and len(tried) == 16
    assert branched(x=X[:50], patient=True).proved.sum() == 5


@pytest.mark.parametrize("patient", [False, True])
def test_stopping_after_every_example_changes_nothing(tried, patient):
    def stop():
        raise KeyboardInterrupt

    whole, calls = branched(patient=patient), [*tried]
    found = settling.Verdicts.of(*np.zeros((2, len(X)), bool))
    for _ in range(len(calls) + 1):
        with contextlib.suppress(KeyboardInterrupt):
            branched(found, patient=patient, changed=stop)
    np.testing.assert_equal(vars(found), vars(whole))
    assert tried == 2 * calls


def test_only_a_small_network_is_branched_on_by_default():
    def network(width, depth):
        def logits(x):
            for _ in range(depth):
                x = jnp.maximum(x @ jnp.ones((x.shape[1], width)), 0)
            return x[:, :2]

        return as_traced(logits)

    sizes = (256, 4), (4096, 2), (4, 9)
    assert [settling.is_small(network(*each), X, BALL) for each in sizes] == [True, False, False]
