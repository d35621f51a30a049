"""Branching in a command, on a model that errs where the attacks have not looked."""

import dataclasses
import json

import numpy as np

from robust_jax._certificates import settling
from robust_jax._cli import main
from robust_jax._measures import accuracy, branching

SOURCE = """
import jax.numpy as jnp

def logits(x):
    distance = jnp.abs(x[:, :3] - 0.5).sum(axis=1)
    spike = jnp.maximum(1 - 10 * distance, 0)
    # The last two terms cancel, which plain bounds cannot see.
    lead = 2 * spike - 1 + jnp.abs(20 * x[:, 3]) - jnp.abs(20 * x[:, 3] + 0.1)
    return jnp.stack([0 * lead, lead], axis=1)

def load():
    return {"logits": logits}
"""


def test_an_audit_resumes_and_counts_what_branching_proves_and_breaks(tmp_path, monkeypatch, rng):
    x = np.float32(rng.uniform(0, 1, (60, 12)) * (np.arange(12) != 3)[None])
    x[:, 0], y = 0.9, np.arange(60) // 59
    x[:10, :3] = rng.uniform(0.39, 0.4, (10, 3))
    np.savez(tmp_path / "a.npz", x_train=x[::-1] + 2, y_train=y, x_test=x[:20], y_test=y[:20])
    (tmp_path / "spiked.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(branching, "EXAMPLES", 16)
    record, attack, rows = settling._record, accuracy.attack, []

    def stop_once(found, row, *more):
        if len(rows) == 5:
            rows.append(None)
            raise KeyboardInterrupt
        rows.append(row)
        record(found, row, *more)

    def weakly(case, *more):
        return attack(dataclasses.replace(case, settings=case.settings | {"radius": 0}), *more)

    monkeypatch.setattr(settling, "_record", stop_once)
    monkeypatch.setattr(accuracy, "attack", weakly)
    words = "audit spiked.py:load --data a.npz --radius 0 0.1 --parts certificates --out out"
    assert [main(words.split()) for _ in range(2)] == [130, 0]
    assert len(rows) == len({*rows})
    results = json.loads((tmp_path / "out/results.json").read_text())
    found, order = results["model"][1], results["rows"]
    safe = "".join("01"[int(row >= 10)] for row in order[:16])
    assert found["branching"]["proved"] == found["survived"][:16] == safe
    assert found["robust"] == found["survived"].count("1") / 20
    assert found["certified"] == safe.count("1") / 16 and len(rows) == 17
    assert "of the first 16 by proof" in (tmp_path / "out/report.html").read_text("utf-8")
