"""CSV files. Each way of saving one must give the clean file's data, or name the fault."""

import bz2
import gzip
import tracemalloc
import unicodedata

import numpy as np
import pytest

from robust_jax import load_dataset
from robust_jax._data.schema import TableOptions
from robust_jax._data.tables import cells, dialect, table
from robust_jax._data.tables.dialect import encoding_of

NAMES = ["größe", "weight", "kind"]
VALUES = np.random.default_rng(0).normal([0, 2000], [1, 1500], (30, 2)).round(2)
KINDS = ["cat", "dog, small", "émeu"] * 10


def saved(separator=",", number=str, before=None, header=NAMES):
    rows = [[*map(number, row), f'"{kind}"'] for row, kind in zip(VALUES, KINDS, strict=True)]
    rows = [header, *rows] if header else rows
    if before is not None:
        rows = [[str(i - 1) if i else before, *row] for i, row in enumerate(rows)]
    return "".join(separator.join(row) + "\n" for row in rows)


def comma(value):
    return str(value).replace(".", ",")


CLEAN = saved()
SAME = {
    "clean": CLEAN.encode(),
    "semicolons": saved(";").encode(),
    "tabs": saved("\t").encode(),
    "bars": saved("|").encode(),
    "spaces": saved("  ").encode(),
    "padded": saved(", ").encode(),
    "decimal commas": saved(";", comma).encode(),
    "quoted decimal commas": saved(",", lambda v: f'"{comma(v)}"').encode(),
    "thousands": saved(",", lambda v: f'"{v:,}"').encode(),
    "German thousands": saved(";", lambda v: f"{v:,}".translate({44: ".", 46: ","})).encode(),
    "typeset minus": CLEAN.replace("-", "\u2212").encode(),
    "bracketed minus": saved(",", lambda v: f"({-v})" if v < 0 else str(v)).encode(),
    "trailing minus": saved(",", lambda v: f"{-v}-" if v < 0 else str(v)).encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": saved("\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n,,\n", 5) + "\n\n").encode(),
    "title": ("Survey of 2024, spring\n\n" + CLEAN).encode(),
    "padded title": ("Survey;;\n2024;;\n" + saved(";", comma)).encode(),
    "declared separator": ("sep=;\n" + saved(";")).encode(),
    "Pandas index": saved(before="").encode(),
    "named index": saved(before="id").encode(),
    "counting column": saved(before="specimen").encode(),
    "R row names": saved(before="")[1:].encode(),
    "NumPy header": ("# " + CLEAN).encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 3).encode(),
    "bzip2, level 1": bz2.compress(CLEAN.encode(), 1),
    "gzip": gzip.compress(CLEAN.encode()),
}


def load(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(str(tmp_path / "t.csv"), **options)


@pytest.mark.parametrize("way", SAME)
def test_every_way_of_saving_gives_the_same_data(way, tmp_path):
    data = load(tmp_path, SAME[way], label="kind")
    whole = data.sample("all", None, 100, None)
    np.testing.assert_array_equal(whole.x, VALUES.astype(np.float32))
    assert (whole.y.tolist(), data.columns) == (KINDS, tuple(NAMES[:2]))
    assert (len(data.x_test), data.pixels) == (6, False)


def test_columns_without_a_header_are_counted_from_one(tmp_path):
    data = load(tmp_path, saved(header=None), label="3", ignore=("1",))
    assert sorted(data.x_train[:, 0].tolist() + data.x_test[:, 0].tolist()) == pytest.approx(
        sorted(VALUES[:, 1])
    )


def test_a_column_named_label_is_never_a_feature(tmp_path):
    rows = "".join(f"{i / 7},{[10, 2, 7.0][i % 3]}\n" for i in range(30))
    data = load(tmp_path, "a,Label\n" + rows)
    assert (data.columns, data.labels) == (("a",), (2, 7, 10))
    assert load(tmp_path, "a,Label\n" + rows, ignore=("label",)).labels == ()


def test_a_label_may_start_like_a_comment(tmp_path):
    rows = "label,a,b\n" + "# 3,1,2\nx,3,4\n" * 10 + "# The end\n"
    data = load(tmp_path, rows, keep=("a", "b"))
    assert (data.labels, len(data.x_train)) == (("# 3", "x"), 16)


def test_a_test_file_shares_the_classes_and_must_share_the_columns(tmp_path):
    (tmp_path / "test.csv").write_text("größe;weight;kind\n1,5;2;émeu\n3;4;cat\n", "utf-8")
    data = load(tmp_path, CLEAN, label="kind", test_data=tmp_path / "test.csv")
    assert len(data.x_train) == 30 and {data.labels[i] for i in data.y_test} == {"émeu", "cat"}
    with pytest.raises(ValueError, match=r"has the labels 'cat', which .*t\.csv lacks"):
        load(tmp_path, CLEAN.replace("cat", "ox"), label="kind", test_data=tmp_path / "test.csv")
    with pytest.raises(ValueError, match=r"test\.csv lacks the column 'mass'"):
        load(
            tmp_path, CLEAN.replace("weight", "mass"), label="kind", test_data=tmp_path / "test.csv"
        )


@pytest.mark.parametrize(
    ("line", "row", "message"),
    [
        (2, "nan,1,cat", "line 2, column 'größe', has no value"),
        (2, "oops,1,cat", "line 2, column 'größe', has 'oops'"),
        (9, "1,,cat", "line 9, column 'weight', has no value"),
        (9, "1,1e99,cat", "line 9, column 'weight', has '1e99'"),
        (9, "1,1_0,cat", "line 9, column 'weight', has '1_0'"),
        (9, '1,"2,5",cat', "line 9, column 'weight', has '2,5'"),
        (9, "1,2,", "line 9, has no label"),
        (9, "1,2,cat,4", "line 9, has 4 values"),
        (31, "3,60000,Total", "line 31, looks like a row of totals"),
        (31, "1.2", "line 31, has 1 values.*cut short"),
    ],
)
def test_a_bad_row_is_named(line, row, message, tmp_path):
    lines = CLEAN.splitlines()
    lines[line - 1] = row
    with pytest.raises(ValueError, match=f"t.csv, {message}"):
        load(tmp_path, "\n".join(lines), label="kind", missing="refuse")


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        (CLEAN.replace("cat", "Cat", 1), "kind", "'Cat' and 'cat'"),
        ("a;b\n792;1\n2.564;2\n", None, "line 3.*decimals or thousands"),
        ("", None, "is empty"),
        ("a,b\n", None, "no rows"),
        ("a,b\n" + "".join(f"{i}%,{i / 7}\n" for i in range(30)), None, "'0%'.*unit"),
        (CLEAN, "type", "no column named 'type'.*größe, weight, kind"),
        (saved(header=["a", "b", "c"]).replace('"', "").replace(", small", ""), "1", "no column"),
        ('a,b\n"1,234",2\n"5,678",3\n', None, "decimals or thousands"),
        ("a,b\n" + "".join(f"{i % 2},{i / 7}\n" for i in range(30)), "b", "not classes"),
        (gzip.compress(CLEAN.encode())[:-30], "kind", "cut short"),
        (b"PAR1" + bytes(100), None, "damaged"),
    ],
    ids=range(11),
)
def test_an_unusable_file_says_why(content, label, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, content, label=label)


def test_a_huge_file_is_refused_from_its_first_lines(tmp_path):
    with (tmp_path / "t.csv").open("w") as file:
        file.write("1,2,3,4\n" * 1000)
        file.truncate(2**33)  # The rest is a hole, which would be an error if it were reached.
    with pytest.raises(ValueError, match="limit is 1,073,741,824"):
        load_dataset(str(tmp_path / "t.csv"))


def test_reading_holds_little_more_than_the_numbers(tmp_path, rng, monkeypatch):
    def decoded(data):
        encoding = encoding_of(data)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * len(data)
        return encoding

    def rows(*arguments):
        tracemalloc.reset_peak()  # The text is held once by now.
        return split(*arguments)

    split = cells.split
    monkeypatch.setattr(dialect, "encoding_of", decoded)
    monkeypatch.setattr(cells, "split", rows)
    monkeypatch.setattr(cells, "_BLOCK", 2**18)  # As if the file were large.
    x = rng.normal(size=(20_000, 20))
    np.savetxt(tmp_path / "t.csv", x, "%.3f", ",")
    table.read(tmp_path / "t.csv", TableOptions())  # So that every import is done.
    tracemalloc.start()
    table.read(tmp_path / "t.csv", TableOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "t.csv").stat().st_size + 2.5 * 4 * x.size


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_files_and_late_accents_are_not_misjudged(encoding, tmp_path, rng):
    words = ["größe", "émeu", "µm", "°C", "Ñandú", "€", "Ø", "São Paulo", "½", "cat"]
    for plain_rows in (*[0] * 20, 3000):
        name, *labels = rng.choice(words, 3, replace=False).tolist()
        rows = "1.5,a\n" * plain_rows + "".join(f"{i}.5,{labels[i % 2]}\n" for i in range(4))
        header = "v" if plain_rows else name
        data = load(tmp_path, f"{header},label\n{rows}".encode(encoding))
        assert {*data.labels} - {"a"} == {*text_labels(labels)} and data.columns == (header,)


def text_labels(labels):
    return [unicodedata.normalize("NFC", label) for label in labels]


@pytest.mark.parametrize(
    ("content", "options", "columns", "values"),
    [
        ("a:b\n1:2\n3:4\n", {"separator": ":"}, ("a", "b"), [1, 2, 3, 4]),
        ("a b\tc\n1\t2\n3\t4\n", {"separator": "tab"}, ("a b", "c"), [1, 2, 3, 4]),
        ('a,b\n"1,234",2\n"5,500",3\n', {"decimal": "."}, ("a", "b"), [1234, 2, 5500, 3]),
        ('a,b\n"1,250",2\n"5,500",3\n', {"decimal": ","}, ("a", "b"), [1.25, 2, 5.5, 3]),
        ("400,402\n1,2\n3,4\n", {"header": True}, ("400", "402"), [1, 2, 3, 4]),
        ("0,1,2\n3,4,5\n", {"header": "no"}, (), [0, 1, 2, 3, 4, 5]),
        ("x,y\n7,8\n1,2\n3,4\n", {"header": 2}, ("7", "8"), [1, 2, 3, 4]),
        ("id,b\n7,2\n9,4\n", {"keep": "id"}, ("id", "b"), [7, 2, 9, 4]),
        ("a,class\n7,2\n9,4\n", {"keep": ["class"]}, ("a", "class"), [7, 2, 9, 4]),
        (
            "é,b\n1,2\n3,4\n".encode("utf-16-le"),
            {"encoding": "utf-16-le"},
            ("é", "b"),
            [1, 2, 3, 4],
        ),
    ],
)
def test_an_option_overrules_each_guess(content, options, columns, values, tmp_path):
    data = load(tmp_path, content, **options)
    assert data.columns == columns
    assert data.x_train[np.argsort(data.rows[0])].ravel().tolist() == values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"separator": ",,"}, "--separator takes one character"),
        ({"decimal": ";"}, "--decimal must be one of"),
        ({"header": 0}, "--header takes"),
        ({"header": 99}, "nothing on line 99"),
        ({"encoding": "klingon"}, "another --encoding"),
        ({"encoding": "ascii"}, "another --encoding"),
        ({"keep": "weight", "ignore": "weight"}, "both name 'weight'"),
    ],
)
def test_a_bad_option_is_named(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, CLEAN, label="kind", **options)


def test_columns_are_chosen_once_printed_and_matched_by_name(tmp_path, capsys):
    rows = "".join(f"{i + 1},{i / 4},{-i},{'xy'[i % 2]}\n" for i in range(30))
    (tmp_path / "test.csv").write_text("b,label,a,passenger\n-5,x,6,31\n-7,y,8,32\n")
    data = load(
        tmp_path, "passenger,a,b,label\n" + rows, test_data=tmp_path / "test.csv", keep=("a", "b")
    )
    assert sorted(data.x_test.tolist()) == [[6, -5], [8, -7]]
    assert (data.schema.label, [*data.schema.left_out]) == ("label", ["passenger"])
    assert "leaving out 'passenger', which only counts the rows. --keep" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ("кошка", "собака")),
        ("cp1250", ("Kraków", "Łódź")),
        ("cp1252", ("Brasília", "São Paulo")),
        ("gbk", ("上海", "北京")),
        ("utf-8", ("犬", "猫")),
    ],
)
def test_a_few_words_among_many_numbers_tell_the_encoding(encoding, labels, tmp_path, rng):
    rows = (f"{','.join(map(str, rng.normal(size=30)))},{labels[i % 2]}\n" for i in range(60))
    assert load(tmp_path, "".join(rows).encode(encoding), label="31").labels == labels


def test_too_many_columns_are_refused_before_any_is_looked_at(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "find_layout", None)
    with pytest.raises(ValueError, match="300,000 values, and the limit is 262,144"):
        load(tmp_path, ("1," * 299_999 + "1\n") * 3)
