"""Every format of table gives the data that the CSV file does."""

import uuid
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.sparse

import robust_jax as rj

X = np.random.default_rng(0).normal(size=(60, 2)).round(3)
TABLE = pa.table({"a": X[:, 0], "b": X[:, 1], "label": ["x"] * 30 + ["y"] * 30})
ROWS = [tuple(row.values()) for row in TABLE.to_pylist()]


def workbook(path, *more):
    book = openpyxl.Workbook()
    for row in (["Survey"], [], TABLE.column_names, *ROWS):
        book.active.append(row)
    for name in more:
        book.copy_worksheet(book.active).title = name
    book.create_sheet("Read me", 0).append(["A note"])
    book.save(path)


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path.with_name("t.csv"), "export/t.csv")
        archive.writestr("__MACOSX/._t.csv", "")


def spark(path):
    pyarrow.parquet.write_to_dataset(TABLE, path, ["label"])
    (path / "_SUCCESS").touch()


def with_columns(**columns):
    return lambda path: pyarrow.parquet.write_table(pa.table(TABLE.to_pydict() | columns), path)


def indexed(path):
    table = TABLE.append_column("site", pa.array([1, 2] * 30))
    table = table.replace_schema_metadata({"pandas": '{"index_columns": ["site"]}'})
    pyarrow.parquet.write_table(table, path)


WRITERS = {
    "t.xlsx": workbook,
    "t.csv.zip": zipped,
    "t.feather": lambda path: pyarrow.feather.write_feather(TABLE, path),
    "t.npy": lambda path: np.save(
        path, np.array(ROWS, [("a", "f8"), ("b", "f8"), ("label", "S1")])
    ),
    "spark.parquet": spark,
    "uuid.parquet": with_columns(
        key=pa.array([uuid.UUID(int=i).bytes for i in range(60)], pa.uuid())
    ),
    "binary.parquet": with_columns(blob=[b"\xff\x00", b"\xfe"] * 30),
    "index.parquet": indexed,
}


@pytest.mark.parametrize("name", WRITERS)
def test_it_gives_the_csv_files_data(name, tmp_path):
    pyarrow.csv.write_csv(TABLE, tmp_path / "t.csv")
    WRITERS[name](tmp_path / name)
    ours, theirs = rj.load_dataset(tmp_path / name), rj.load_dataset(tmp_path / "t.csv")
    assert (ours.checksum(), ours.columns, ours.labels) == (
        theirs.checksum(),
        ("a", "b"),
        ("x", "y"),
    )


def test_a_list_of_numbers_and_a_sparse_matrix_give_their_columns(tmp_path, rng):
    x = rng.normal(size=(60, 30)) * (rng.random((60, 30)) < 0.2)
    pyarrow.parquet.write_table(pa.table({"code": x.tolist()}), tmp_path / "list.parquet")
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csr_matrix(x))
    for name in ("list.parquet", "sparse.npz"):
        data = rj.load_dataset(tmp_path / name)
        np.testing.assert_array_equal(data.x_test, np.float32(x[data.rows[1]]))


def test_what_is_ambiguous_names_its_flag(tmp_path):
    workbook(tmp_path / "t.xlsx", "Copy")
    with pytest.raises(rj.InputError, match=r"--sheet one of .*: Sheet, Copy"):
        rj.load_dataset(tmp_path / "t.xlsx")
    assert rj.load_dataset(tmp_path / "t.xlsx", sheet="Sheet").columns == ("a", "b")
    with_columns(ragged=[[1.0], [1.0, 2.0]] * 30)(tmp_path / "t.parquet")
    with pytest.raises(rj.InputError, match=r"'ragged'.*--ignore"):
        rj.load_dataset(tmp_path / "t.parquet")
    assert rj.load_dataset(tmp_path / "t.parquet", ignore="ragged").columns == ("a", "b")
    (tmp_path / "splits").mkdir()
    for split in ("train", "test"):
        with_columns()(tmp_path / f"splits/{split}-00000.parquet")
    with pytest.raises(rj.InputError, match="--test-data"):
        rj.load_dataset(tmp_path / "splits")
