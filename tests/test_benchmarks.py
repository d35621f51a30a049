"""The benchmarks' arithmetic and checks. Nothing here depends on a clock."""

import functools
import itertools
from pathlib import Path

import jax
import numpy as np
import pytest

import robust_jax as rj


@pytest.fixture(autouse=True)
def _from_the_checkout(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])


def test_sides_run_and_a_missing_peer_is_named(rng):
    from benchmarks import harness, ours, peers

    sides = (
        harness.Side("ours", ours.transport),
        harness.Side("POT", peers.pot_emd, 1),
        harness.Side("absent", functools.partial(__import__, "no_such_peer")),
    )
    case = harness.Case("title", (rng.uniform(size=(9, 7)),), sides, "{:.5f}".format)
    (own, peer), (missing,) = harness.measure(case, rounds=3)
    assert own.quality == peer.quality and len(own.seconds) == len(peer.seconds) == 3
    assert own.peak_mib > 10 and "absent needs no_such_peer" in missing

    own.seconds, peer.seconds = [1, 2, 4], [3, 1, 2]
    assert "0.50× (0.50 to 3.00), target 1× MISSED" in harness.lines(case, [own, peer])[2]
    assert harness.covered([(1, 2), (0, 3), (5, 6)]) == 4


@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.1), ("l2", 0.2), ("l1", 0.4)])
def test_the_alternating_peer_is_optimal_for_one_pair_and_never_beats_us(norm, radius, rng):
    from benchmarks import peers

    for count in (1, 20):
        x, z = rng.uniform(size=(2, count, 6))
        best = rj.monge_adversary(x, z, rj.Ball(norm, radius, bounds=(0, 1))).cost
        found = peers.pot_alternating(x, z, norm, radius)()
        assert found == pytest.approx(best) if count == 1 else found >= best - 1e-9


def test_a_device_that_differs_is_reported():
    from benchmarks import agreement

    calls = itertools.count()

    def work():
        return {"same": (1.0, 0), "drifts": (next(calls), 0.5), "broken": (np.nan, 1)}

    assert [ok for _, ok in agreement.compare(work, jax.default_device(jax.devices()[-1]))] == [
        True,
        False,
        False,
    ]
