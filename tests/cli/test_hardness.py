import json

import numpy as np
import pytest
from sklearn.datasets import load_digits

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._commands.hardness import job

PAIR = "--classes 3,1 --per-class 100 --norm l2 --radius 1.5 5/4 0.5"


def run(folder, flags):
    return main(["hardness", "--out", str(folder), *flags.split()])


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def pair_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hardness")
    assert run(folder, PAIR) == 0
    return folder


def test_two_classes_give_the_known_figures(pair_run):
    found = results(pair_run)
    assert found["format_version"] == 1 and found["exact"] is True
    assert found["radius"] == [0.5, 1.25, 1.5]
    assert found["ceiling"] == found["attained"] == [1, 0.865, 0.505]
    assert found["cross_entropy"] == pytest.approx([0, 0.26022590668, 0.689323077])
    assert found["examples"] == {"used": 200, "available": 292}
    monge = found["monge"]
    assert monge["classes"] == [1, 3] and monge["blunt"] == pytest.approx(np.log(2))
    assert monge["w1"] == pytest.approx([1.8155082801, 0.32201464985, 0.0011509828219])
    assert monge["w2_squared"] == pytest.approx([3.3553599318, 0.13456872431, 8.6290568828e-05])
    assert monge["jensen"] == pytest.approx([0.33891870798, 0.61588044386, 0.69285947625])
    assert (np.diff([monge[key] for key in ("tangent", "jensen", "floor")], axis=0) > 0).all()
    assert {"settings", "versions", "hardware", "seconds"} < set(found)
    page = (pair_run / "report.html").read_text("utf-8")
    assert page.count("data:image/png") == 3 and "86.500" in page


def test_the_evidence_names_rows_of_the_data_set(pair_run):
    digits = load_digits()
    with np.load(pair_run / "evidence.npz") as evidence:
        first, second = evidence["1/collisions"].T
        assert set(digits.target[evidence["1/monge_pairs"][:, 1]]) == {3}
    assert len(first) == 27 and (digits.target[first] != digits.target[second]).all()
    assert np.linalg.norm(digits.data[first] - digits.data[second], axis=1).max() <= 2.5 * 16


def test_all_classes_sweep_from_no_attack_to_chance(tmp_path, capsys):
    assert run(tmp_path, "--split test --per-class 12 --seed 1 --loss square") == 0
    found = results(tmp_path)
    assert found["radius"] == pytest.approx(np.linspace(0, 0.5, 11)) and not found["exact"]
    assert (found["ceiling"][0], found["ceiling"][-1]) == (1, 0.1)
    assert (np.diff(found["ceiling"]) <= 0).all() and found["monge"]["floor"][-1] == 0.25
    assert "120 of 360 test examples (a random 12 of each class)" in capsys.readouterr().out


def test_no_collisions_leave_nothing_to_draw(tmp_path, usps_folder):
    assert run(tmp_path / "out", f"--data usps --data-dir {usps_folder[0]} --radius 8/255") == 0
    assert results(tmp_path / "out")["ceiling"] == [1]
    assert "No two examples collide" in (tmp_path / "out/report.html").read_text("utf-8")


def test_an_interrupted_sweep_resumes_to_the_same_result(tmp_path, pair_run, monkeypatch):
    solved = []

    def once_interrupted(positives, negatives, ball):
        solved.append(ball.radius)
        if len(solved) == 2:
            raise KeyboardInterrupt
        return rj.monge_adversary(positives, negatives, ball)

    monkeypatch.setattr(job, "monge_adversary", once_interrupted)
    assert (run(tmp_path, PAIR), run(tmp_path, PAIR)) == (130, 0)
    assert solved == [0.5, 1.25, 1.25, 1.5]
    assert results(tmp_path) == {**results(pair_run), "seconds": None}


def test_other_runs_leave_the_folder_alone(pair_run, capsys):
    before = {path: path.read_bytes() for path in pair_run.iterdir()}
    assert run(pair_run, f"{PAIR} --lipschitz 2") == main(["train", "--out", str(pair_run)]) == 2
    errors = capsys.readouterr().err
    assert "lipschitz is 1.0 there and 2.0 here" in errors and "results of hardness" in errors
    assert before == {path: path.read_bytes() for path in pair_run.iterdir()}
    with pytest.raises(ValueError, match="no model"):
        rj.load(pair_run)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--classes 3", "two or more different labels"),
        ("--classes 3 3", "two or more different labels"),
        ("--classes shirt coat", "have the labels 0, 1, 2"),
        ("--classes 3 12", "have the labels 0, 1, 2"),
        ("--radius big", "such as 0.1 or 8/255"),
        ("--radius -1", "--radius must be a finite number of at least 0"),
        ("--per-class 0", "--per-class must be"),
        ("--lipschitz nan", "--lipschitz must be"),
        ("--data usps", "zip.train.gz, zip.test.gz"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(flags, message, tmp_path, capsys):
    assert run(tmp_path / "out", flags) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def ceiling_of(tmp_path, header, rows, flags):
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    assert run(tmp_path / "out", f"--data {tmp_path / 't.csv'} {flags}") == 0
    return results(tmp_path / "out")


def test_a_sample_keeps_the_shares_of_the_classes_and_spans_the_file(tmp_path):
    rows = [f"{i // 450},no" for i in range(900)] + [f"{i // 50},yes" for i in range(100)]
    found = ceiling_of(tmp_path, "a,label", rows, "--radius 0 --per-class 180")
    assert found["ceiling"] == [0.9] and found["examples"]["used"] == 200


def test_the_default_sample_fits_many_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_MOST_EXAMPLES", 130)
    rows = [f"{i / 7},c{i % 26}" for i in range(520)]
    assert ceiling_of(tmp_path, "a,label", rows, "--radius 0")["examples"]["used"] == 130


def test_a_category_is_out_of_reach_and_a_left_out_column_is_beside_the_figure(tmp_path, capsys):
    rows = [f"{i},{1_700_000_000 + i % 5},{'ab'[i % 4 == 0]},{'xy'[i % 2]}" for i in range(40)]
    found = ceiling_of(tmp_path, "id,time,ward,label", rows, "--norm l2 --radius 9")
    assert found["ceiling"] == [0.75] and "'id' was left out" in found["caveats"][0]
    assert "Note: The column 'id'" in capsys.readouterr().out
    assert "was left out" in (tmp_path / "out/report.html").read_text("utf-8")
