import gzip

import numpy as np
import pytest

from robust_jax import load_dataset

IMAGES = "train-images-idx3-ubyte"


def test_digits_and_their_validation_split():
    data = load_dataset("digits")
    assert (data.x_train.shape, data.x_test.shape) == ((1437, 8, 8, 1), (360, 8, 8, 1))
    assert (data.x_train.min(), data.x_train.max(), data.classes) == (0, 1, 10)
    split = data.for_validation()
    np.testing.assert_array_equal(np.concatenate([split.x_train, split.x_test]), data.x_train)


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [
        (f"{IMAGES}.gz", bytes),
        (IMAGES, gzip.decompress),
        ("train-images.idx3-ubyte", gzip.decompress),
        (f"{IMAGES}.gz", gzip.decompress),
        (f"{IMAGES}.gz", gzip.compress),
        (IMAGES, bytes),
    ],
)
def test_reads_idx_files_as_download_tools_leave_them(name, rewrite, idx_folder):
    folder, arrays = idx_folder
    original = folder / f"{IMAGES}.gz"
    content = rewrite(original.read_bytes())
    original.unlink()
    (folder / name).write_bytes(content)
    data = load_dataset("mnist", folder)
    np.testing.assert_allclose(data.x_train[..., 0], arrays[IMAGES] / 255, rtol=1e-6)
    np.testing.assert_array_equal(data.y_test, arrays["t10k-labels-idx1-ubyte"])


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda data: data[:-20], "cut short"),
        (lambda data: gzip.decompress(data)[:-1], "should hold"),
        (lambda data: b"<html>Not found</html>", "not an IDX file"),
        (lambda data: b"", "not an IDX file"),
    ],
)
def test_a_damaged_file_is_named(rewrite, message, idx_folder):
    path = idx_folder[0] / f"{IMAGES}.gz"
    path.write_bytes(rewrite(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{IMAGES}.*{message}"):
        load_dataset("mnist", idx_folder[0])


def test_mismatched_and_missing_files(idx_folder):
    folder = idx_folder[0]
    (folder / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(ValueError, match=r"t10k-labels.*--data-dir"):
        load_dataset("mnist", folder)
    (folder / "t10k-labels-idx1-ubyte").write_bytes(
        (folder / "train-labels-idx1-ubyte.gz").read_bytes()
    )
    with pytest.raises(ValueError, match=r"40 images.*60 labels"):
        load_dataset("mnist", folder)
