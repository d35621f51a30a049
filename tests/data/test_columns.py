"""What each of a table's columns and labels is taken for, and what is said about it."""

import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import robust_jax as rj

N = 60
NOISE = np.random.default_rng(0).normal(size=(2, N)).round(3)
KINDS = ["x"] * 30 + ["y"] * 30


def text(columns, separator=",", header=True):
    rows = [*zip(*columns.values(), strict=True)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([[*columns]] * header + rows)
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(columns, **options):
        content = columns if isinstance(columns, str) else text(columns)
        (tmp_path / "t.csv").write_text(content, "utf-8", newline="")
        return rj.load_dataset(tmp_path / "t.csv", **options)

    return load


def in_order(data):
    order = np.argsort(np.concatenate(data.rows))
    y = np.concatenate([data.y_train, data.y_test])[order]
    return np.concatenate([data.x_train, data.x_test])[order], [
        data.labels[i] for i in y if data.labels
    ]


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "01", "001"],
        ["1.0", "1.00", "2"],
        ["1", "1,000"],
        ["007", "010"],
        ["m2", "m²"],
        ["EU", "NA", "AS"],
        ["target", "class", "label"],
        ["none", "total", "mean"],
        ["#1", "#2"],
        [-1, 0, 1],
        [2**53, 2**53 + 1],
    ],
    ids=str,
)
@pytest.mark.parametrize("header", [True, False])
def test_labels_stay_themselves(labels, header, load):
    given = (labels * N)[:N]
    content = text({"kind": given, "a": NOISE[0], "b": NOISE[1]}, header=header)
    assert in_order(load(content, label="kind" if header else "1"))[1] == given


def test_a_word_for_a_missing_label_is_quoted_and_can_be_a_class(load):
    table = {"a": NOISE[0], "label": ["null", "alternative"] * 30}
    with pytest.raises(rj.InputError, match=r"line 2, has no label, only 'null' \(30 in all\)"):
        load(table)
    assert load(table, na=()).labels == ("alternative", "null")


@pytest.mark.parametrize(
    ("row", "at"), [("0.1,0.2,Average", N), ("9,9,TOTAL:", 0), ("{},{},Итого", N), ("Sum,1,x", N)]
)
def test_a_summary_row_is_refused(row, at, load):
    lines = text({"a": NOISE[0], "b": NOISE[1], "label": KINDS}).splitlines()
    lines.insert(at + 1, row.format(*NOISE.sum(axis=1)))
    with pytest.raises(rj.InputError, match=f"line {at + 2}, looks like a row of totals"):
        load("\n".join(lines))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", np.arange(N) ** 2),
        ("CustomerID", np.arange(N)[::-1] * 7.0),
        ("specimen", np.random.default_rng(0).permutation(N) + 500),
        ("file", [f"scan-{i}.png" for i in range(N)]),
    ],
)
@pytest.mark.parametrize("place", range(3))
def test_a_column_that_names_the_rows_is_left_out_wherever_it_stands(name, values, place, load):
    columns = [("a", NOISE[0]), ("label", KINDS)]
    columns.insert(place, (name, values))
    data = load(dict(columns))
    assert data.columns == ("a",) and name in data.caveats[0]
    assert len(load(dict(columns), keep=name).columns) > 1


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (np.r_[99999, NOISE[1, 1:]], "99999 at line 2 of column 'b'"),
        (NOISE[1], None),
        (np.arange(N) % 7, None),
    ],
)
def test_a_doubtful_column_stays_and_is_reported(values, said, load):
    data = load({"a": NOISE[0], "b": values, "label": KINDS})
    assert data.columns == ("a", "b") and len(data.caveats) == bool(said)
    assert not said or said in data.caveats[0]


@pytest.mark.parametrize("columns", [1, 2])
def test_copies_stay_on_one_side_of_every_split(columns, load):
    table = {f"c{k}": np.tile(NOISE[k], 5) for k in range(columns)}
    data = load(table | {"label": KINDS * 5})
    for split in (data, data.for_validation()):
        assert len(split.x_test) and not {*split.x_train[:, 0]} & {*split.x_test[:, 0]}
    assert "are copies" in data.caveats[0]


def test_rows_that_coincide_are_counted_and_copies_in_a_test_file_are_left_out(load, tmp_path):
    data = load({"a": np.arange(600) % 10, "label": KINDS * 10})
    assert len({*data.x_test[:, 0]}) == 10 and "120 of the 120 test examples" in data.caveats[0]
    (tmp_path / "test.csv").write_text(text({"a": [*NOISE[0, :3], 9], "label": "xxxy"}))
    data = load({"a": NOISE[0], "label": KINDS}, test_data=tmp_path / "test.csv")
    assert "3 test examples are copies" in data.caveats[0] and data.x_test.tolist() == [[9]]


def test_every_class_has_a_training_example(load):
    data = load({"a": NOISE[0], "label": [*"abcdefghij", *KINDS[10:]]})
    assert len({*data.y_train}) == data.classes == 12


MIXED = {
    "colour": ["red", "green", "blue"] * 20,
    "size": ["", "?", *NOISE[0, 2:]],
    "smoker": ["Yes", "no"] * 30,
    "age": np.arange(N) % 9,
    "zip": [1011, 2022] * 30,
    "label": KINDS,
}


def test_text_answers_and_gaps_become_inputs_and_only_numbers_move(load, capsys):
    data = load(MIXED, immutable="age", categorical="zip")
    colours = [f"colour={colour}" for colour in ("blue", "green", "red")]
    assert data.columns == (
        *colours,
        "size",
        "size missing",
        "smoker",
        "age",
        "zip=1011",
        "zip=2022",
    )
    median = np.sort(NOISE[0, 2:])[28]
    np.testing.assert_allclose(in_order(data)[0][0], [0, 0, 1, median, 1, 1, 0, 1, 0], rtol=1e-6)
    assert "'colour' is categorical" in capsys.readouterr().err and "values (2)" in data.caveats[0]
    for norm in ("linf", "l2", "l1"):
        ball = rj.recipes.get(None, data, norm=norm, radius=0.5).ball
        moved = ball.project(data.x_test + 1, data.x_test) != data.x_test
        assert np.flatnonzero(moved.any(axis=0)).tolist() == [3, 5]
    assert len(in_order(load(MIXED, missing="drop"))[0]) == N - 2
    with pytest.raises(rj.InputError, match="line 2, column 'size', has no value, and 2 cells"):
        load(MIXED, missing="refuse")


def test_parquet_gives_what_csv_does(load, tmp_path):
    typed = MIXED | {"size": [None, None, *NOISE[0, 2:]], "smoker": [True, False] * 30}
    typed |= {"colour": pa.array(MIXED["colour"]).dictionary_encode()}
    pyarrow.parquet.write_table(pa.table(typed), tmp_path / "t.parquet")
    ours, theirs = rj.load_dataset(tmp_path / "t.parquet"), load(MIXED)
    assert (ours.checksum(), ours.columns) == (theirs.checksum(), theirs.columns)


def test_parquets_own_types_count_and_a_number_can_mark_a_gap(load, tmp_path):
    table = {"a": np.r_[-999, NOISE[0, 1:]], "code": ["01", "1", "001"] * 20, "label": KINDS}
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "t.parquet")
    found = rj.load_dataset(tmp_path / "t.parquet", na="-999")
    assert found.columns == ("a", "a missing", "code=001", "code=01", "code=1")
    assert found.checksum() == load(table, na="-999", categorical="code").checksum()


def test_years_head_whole_numbers_and_a_first_row_may_lack_its_numbers(load, rng):
    table = {"country": [f"c{i % 9}" for i in range(N)]}
    table |= {year: rng.integers(0, 5000, N) for year in (2019, 2020)}
    assert load(table).schema.features == ("country", "2019", "2020")
    rows = text({"a": ["", *NOISE[0, 1:]], "b": ["", *NOISE[1, 1:]], "kind": KINDS}, header=False)
    assert in_order(load(rows, label="3"))[1] == KINDS


def test_a_table_of_text_alone_has_a_header(load):
    data = load("Survey\n" + text({"colour": MIXED["colour"], "kind": KINDS}))
    assert data.schema.features == ("colour", "kind") and len(in_order(data)[0]) == N


@pytest.mark.parametrize(("start", "step"), [(1_700_000_000, 1), (48.8566, 1e-7), (-(2**40), 3)])
def test_differences_that_float32_would_lose_are_kept(start, step, load, tmp_path):
    values = start + step * np.arange(N)
    np.savez(tmp_path / "a.npz", x=values, y=KINDS)
    for data in (load({"time": values, "label": KINDS}), rj.load_dataset(tmp_path / "a.npz")):
        np.testing.assert_allclose(np.diff(in_order(data)[0][:, 0]), step, rtol=1e-4)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.arange(N) // 2 % 15 * 10**8 + np.arange(N) // 30, "float32 cannot tell"),
        (10**18 + np.arange(N), "float64 cannot hold"),
    ],
)
def test_differences_that_no_shift_keeps_are_refused(values, message, load):
    with pytest.raises(rj.InputError, match=message):
        load({"time": values, "label": KINDS})


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ([400, 402, 404], {}),
        ([0, 1], {}),
        ([900.5, 800.5, 700.5], {}),
        (["country", 2019, 2020], {"ignore": "country"}),
    ],
)
def test_a_header_of_numbers_is_no_example(names, options, load, rng):
    table = {n: rng.normal(size=N).round(3) if n != "country" else KINDS for n in names}
    assert len(in_order(load(table, **options))[0]) == N


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,label\n" + "1,x\n" * 9 + '2,"y\n' + "3,x\n" * 9, "line 11.*unclosed quote"),
        ("a,b,label\n" + '1,1,"x\n2,2,y\n3,3,"x\n' + "4,4,y\n" * 9, "line 2.*unclosed quote"),
        ("@RELATION t\n@ATTRIBUTE a numeric\n@DATA\n1\n2\n", "ARFF.*loadarff"),
        ('{"a": 1, "label": "x"}\n' * 9, "JSON.*read_json"),
        ("1 1:0.5 3:2\n-1 2:1e-3\n", "LIBSVM.*load_svmlight_file"),
    ],
    ids=range(5),
)
def test_what_is_no_plain_table_is_named(content, message, load):
    with pytest.raises(rj.InputError, match=message):
        load(content)


TITLES = [
    "Made by the lab, in spring, by hand",
    "rate{}44100",
    "2024",
    "",
    "# a note",
    "run 7 of 9",
]


@pytest.mark.parametrize("seed", range(60))
def test_any_table_under_any_titles_comes_back(seed, load):
    rng = np.random.default_rng(seed)
    count, separator = rng.choice([8, 40, 700]), str(rng.choice([",", ";", "\t", "|"]))
    table, expected = {"kind": rng.permutation((["p q", "r,s"] * count)[:count]).tolist()}, {}
    for k, kind in enumerate(
        ["number", *rng.choice(["number", "answer", "word"], rng.integers(4))]
    ):
        if kind == "number":
            values = rng.normal(0, 10.0 ** rng.integers(4), count).round(2)
            mark = "," if separator == ";" and seed % 2 else "."
            table[f"c{k}"] = [str(v).replace(".", mark) for v in values]
            expected[f"c{k}"] = values
            continue
        first = rng.permutation(np.arange(count) % 2 == 0)
        table[f"c{k}"] = np.where(first, *(("yes", "No") if kind == "answer" else ("a;b", 'c "d"')))
        expected |= (
            {f"c{k}": first} if kind == "answer" else {f"c{k}=a;b": first, f'c{k}=c "d"': ~first}
        )
    titles = [str(t).format(separator) + "\n" for t in rng.choice(TITLES, rng.choice([0, 3, 900]))]
    shuffled = {str(name): table[name] for name in rng.permutation([*table])}
    data = load("".join(titles) + text(shuffled, separator), label="kind")
    x, y = in_order(data)
    assert y == table["kind"] and {*data.columns} == expected.keys()
    np.testing.assert_array_equal(x.T, np.float32([expected[name] for name in data.columns]))


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("b", ["cat"] * 30 + ["dog"] * 30, "repeats the labels"),
        ("b", ["pug"] * 15 + ["PUG"] * 5 + ["husky"] * 11 + ["tabby"] * 29, "repeats the labels"),
        ("b", [0] * 30 + [7] * 30, "repeats the labels"),
        ("b", np.arange(N) ** 2, "only rises"),
        ("b", -(np.arange(N) // 3) / 7, "only falls"),
        ("patient_id", np.arange(N) % 15 * 3, "identifier"),
    ],
)
def test_a_column_that_may_give_the_label_away_needs_a_decision(name, values, said, load):
    table = {"a": NOISE[0], name: values, "label": KINDS}
    with pytest.raises(rj.InputError, match=f"'{name}' .*{said}.*--ignore.*--keep"):
        load(table)
    assert load(table, ignore=name).schema.features == ("a",)
    assert load(table, keep=name).schema.features == ("a", name)


def test_so_does_an_arrays_column(tmp_path):
    np.savez(
        tmp_path / "a.npz", x=np.column_stack([NOISE[0], np.arange(N) % 2]), y=np.arange(N) % 2
    )
    with pytest.raises(rj.InputError, match="'2' all but repeats the labels"):
        rj.load_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["y", "Y", "outcome", "true_label"])
def test_labels_under_another_name_never_reach_the_encoder_unasked(name, load):
    with pytest.raises(rj.InputError, match=r"named like labels .*--label"):
        load({"a": NOISE[0], name: np.arange(N) % 2})
    assert load({"x": NOISE[0], "y": NOISE[1]}).columns == ("x", "y")


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "level_0", "__index_level_0__"])
def test_a_saved_index_is_no_feature_although_it_repeats(name, load):
    assert load({name: np.arange(N) % 6, "a": NOISE[0], "label": KINDS}).columns == ("a",)


def test_spellings_of_one_category_are_one(load):
    table = {"a": NOISE[0], "city": ["Paris", "PARIS", "Paris ", "Lyon"] * 15}
    data = load(table | {"genes": ["AA", "Aa", "aa"] * 20})
    assert data.schema.categories == {"city": ("Lyon", "Paris"), "genes": ("AA", "Aa", "aa")}
    assert in_order(data)[0][:4, 2].tolist() == [1, 1, 1, 0]


START = np.datetime64("2024-01-30T23:00")
MINUTES = (START + np.arange(N) * np.timedelta64(47, "m")).tolist()


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (MINUTES, {}),
        ([f"{t:%d/%m/%Y %H:%M}" for t in MINUTES], {}),
        ([str(START.astype("M8[D]") + i // 4) for i in range(N)], {}),
        (1_700_000_000 + 60 * np.arange(N), {"ignore": "when"}),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_the_latest_rows_are_the_test_set(times, options, step, load):
    table = {"when": times[::step], "a": NOISE[0][::step], "label": ["x", "y"] * 30}
    data = load(table, **options)
    assert data.columns == ("a",) and {*data.x_test[:, 0]} == {*np.float32(NOISE[0, 48:])}
    assert {*data.for_validation().x_test[:, 0]} == {*np.float32(NOISE[0, 40:48])}
    drawn = load(table, holdout="random", **options)
    assert (drawn.rows[1] == load({"a": NOISE[0], "label": KINDS}).rows[1]).all()


@pytest.mark.parametrize(("name", "options"), [("patient_id", {}), ("ward", {"holdout": "ward"})])
def test_one_patients_rows_stay_on_one_side(name, options, load):
    data = load({name: np.arange(N) % 15, "a": NOISE[0], "label": KINDS}, ignore=name, **options)
    for split in (data, data.for_validation()):
        assert len(split.x_test) and not {*split.rows[0] % 15} & {*split.rows[1] % 15}


def test_the_report_says_when_an_attacker_can_make_a_length_negative(load):
    data = load({"length": np.abs(NOISE[0]), "b": NOISE[1] + 9, "label": KINDS})
    (said,) = rj.recipes.get(None, data).data.caveats
    assert "'length' below 0" in said and "--bounds" in said
    assert not rj.recipes.get(None, data, bounds=(0, 99)).data.caveats
