from robust_jax.experiments.objectives import Objectives


def test_objectives_prints_a_row_for_each(capsys):
    Objectives(preset="smoke", validate=True).run()
    rows = [line.strip().rsplit(maxsplit=4) for line in capsys.readouterr().out.splitlines()[-6:]]
    assert [row[0] for row in rows] == [
        "neighbour",
        "worst_case",
        "infomax",
        "supervised",
        "neighbour, no attacker",
        "raw pixels",
    ]
    assert all(100 >= float(row[1]) >= float(row[2]) >= float(row[3]) >= 0 for row in rows)
