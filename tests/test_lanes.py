"""Two jobs at a time give what one at a time would."""

import dataclasses
import json
import threading

import jax.numpy as jnp
import numpy as np
import pytest

from robust_jax._backend import lanes
from robust_jax._backend.devices import across_devices
from robust_jax._cli import main
from robust_jax._measures.effort import OF_TRAINING


@pytest.fixture(autouse=True)
def _with_room(monkeypatch):
    monkeypatch.setattr(lanes, "has_room", lambda: True)


def test_jobs_overlap_wait_for_what_they_need_and_come_in_order():
    third_ran, order = threading.Event(), []

    def first():
        assert third_ran.wait(60)
        order.append(0)

    jobs = [
        lanes.Job(first),
        lanes.Job(lambda: order.append(1) or "second", after=[0]),
        lanes.Job(lambda: (order.append(2), third_ran.set()) and "third"),
    ]
    with lanes.in_order(jobs, together=True) as results:
        assert [*results] == [None, "second", "third"]
    assert order == [2, 0, 1]


def test_a_failure_comes_in_its_turn_and_stops_the_other_jobs():
    running, ended, before = threading.Event(), [], threading.active_count()

    def failing():
        assert running.wait(60)
        raise ValueError("the cause")

    def endless():
        running.set()
        try:
            while True:
                across_devices("x")(lambda x: jnp.sin(x))(np.zeros(2))
        except KeyboardInterrupt:
            ended.append("stopped")
            raise

    jobs = [lanes.Job(each) for each in (failing, endless, lambda: ended.append("late"))]
    with pytest.raises(ValueError, match="the cause"), lanes.in_order(jobs, True) as results:
        next(results)
    assert ended == ["stopped"] and threading.active_count() <= before


def test_a_run_has_the_same_results_and_tells_its_main_figure_first(
    tmp_path, monkeypatch, rng, capsys
):
    y = rng.integers(0, 2, 400)
    np.savez(tmp_path / "rows.npz", x=rng.normal(size=(400, 3)) + 2 * y[:, None], y=y)
    few = dataclasses.replace(OF_TRAINING, sample=20)
    monkeypatch.setattr("robust_jax._commands.train.job.OF_TRAINING", few)
    flags = "--steps 30 --head-steps 30 --critic-steps 4 --branches 0 --parts accuracy retained"
    found = []
    for room in (True, False):
        monkeypatch.setattr(lanes, "has_room", lambda room=room: room)
        where = ["--data", f"{tmp_path}/rows.npz", "--out", f"{tmp_path}/{room}"]
        assert main(["train", *where, *flags.split()]) == 0
        results = json.loads((tmp_path / f"{room}/results.json").read_text())
        found.append(json.dumps(results | {"seconds": None}))
    assert found[0] == found[1]
    printed, heads = capsys.readouterr().out, results["accuracy"]
    assert printed.startswith("With the robust encoder, ")
    assert "* A control, scored on the first 20 examples." in printed
    assert len(heads["robust"]["mlp"]["survived"]) == results["examples"]["test"] > 20
    assert len(heads["infomax"]["mlp"]["survived"]) == 20
