import gzip

import numpy as np
import pytest

from robust_jax import load_dataset


def rewrite(folder, change):
    path = folder / "zip.train.gz"
    changed = change(gzip.decompress(path.read_bytes()).decode())
    path.unlink()
    (folder / "zip.train").write_bytes(changed if isinstance(changed, bytes) else changed.encode())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(" ", ";").replace(".", ","),
        lambda text: text.replace("\n1 ", "\n1.0000 ").rstrip(),
    ],
)
def test_files_as_people_save_them(change, usps_folder):
    folder, tables = usps_folder
    rewrite(folder, change)
    data = load_dataset("usps", folder)
    assert data.x_train.shape == (60, 16, 16, 1) and data.x_test.dtype == np.float32
    np.testing.assert_allclose(
        2 * data.x_train.reshape(60, -1) - 1, tables["zip.train"][:, 1:], atol=1e-6
    )
    np.testing.assert_array_equal(data.y_train, tables["zip.train"][:, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-100], r"zip.train, line 60, has \d+ values"),
        (
            lambda text: text.replace("\n2 ", "\ntwo "),
            "line 3, column '1', has 'two', which is not a number",
        ),
        (lambda text: text.replace("\n2 ", "\n12 "), "line 3, is not a digit"),
        (lambda text: text + "1" + " nan" * 256, "line 61, is not a digit and 256 grey values"),
        (lambda text: "", "is empty"),
    ],
)
def test_damage_is_named(change, message, usps_folder):
    rewrite(usps_folder[0], change)
    with pytest.raises(ValueError, match=message):
        load_dataset("usps", usps_folder[0])
