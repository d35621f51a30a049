"""What commands and users' scripts share."""

import csv
import json
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main

BUSY = """
import dataclasses, hashlib
import robust_jax as rj

@dataclasses.dataclass
class Busy:
    def run(self):
        print("started", flush=True)
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # One long call, as compiling is.

rj.run_script(Busy)
"""


def test_results_are_strict_json_and_parts_are_done_once(tmp_path):
    calls = []
    for _ in range(2):
        with rj.open_run(tmp_path, {"sizes": (1, 2), "file": tmp_path}) as run:
            run.results["part"] = run.once("a/b", lambda: calls.append(1) or jnp.arange(2))
            run.results["found"] = rj.MutualInformation(np.float32(0.5), np.nan, 1.0, np.False_)
    found = json.loads((tmp_path / "results.json").read_text())
    assert calls == [1] and found["part"] == [0, 1] and found["settings"]["sizes"] == [1, 2]
    assert found["found"] == {"nats": 0.5, "stderr": None, "cap": 1, "saturated": False}
    with pytest.raises(rj.InputError, match="sizes is"), rj.open_run(tmp_path, {"sizes": 3}):
        pass


def test_a_tables_text_stays_text_in_a_spreadsheet_and_in_latex(tmp_path, capsys):
    rows = [
        {"name": "=1+1", "v": -0.5},
        {"name": r"a_b & 5% \x", "v": "-1.0 ± 0.2"},
        {"name": "-2+3"},
    ]
    with rj.open_run(tmp_path, {}) as run:
        run.table(rows, text_columns=1)
    with (tmp_path / "table-1.csv").open(encoding="utf-8", newline="") as file:
        assert [*csv.reader(file)] == [
            ["name", "v"],
            ["'=1+1", "-0.5"],
            [r"a_b & 5% \x", "-1.0 ± 0.2"],
            ["'-2+3", ""],
        ]
    latex = (tmp_path / "table-1.tex").read_text()
    assert r"a\_b \& 5\% \textbackslash{}x & $-$1.0 $\pm$ 0.2 \\" in latex and "{lr}" in latex
    assert "=1+1" in capsys.readouterr().out


def test_nothing_is_written_outside_the_folder(tmp_path):
    with pytest.raises(rj.InputError, match="not inside"), rj.open_run(tmp_path / "a", {}) as run:
        run.table([["x"]], name="../b")
    assert not (tmp_path / "b.csv").exists()


def test_a_bug_is_not_called_bad_input(monkeypatch, tmp_path):
    monkeypatch.setattr("robust_jax._hardness.survey.closest_classes", lambda x, y: int("bug"))
    with pytest.raises(ValueError, match="invalid literal"):
        main(["hardness", "--out", str(tmp_path)])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_ends_a_call_that_python_cannot_interrupt():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", listen + BUSY], **pipes) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal.SIGINT)
            assert "Interrupted" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130
