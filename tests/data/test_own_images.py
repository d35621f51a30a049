"""NumPy files, folders of images and tensorflow-datasets."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from robust_jax import load_dataset

X = np.random.default_rng(0).integers(0, 256, (30, 9, 12, 3), np.uint8)
Y = np.arange(30) % 3


def whole(path, **options):
    """All examples and their labels, in the file's order."""
    sample = load_dataset(str(path), **options).sample("all", None, 100, None)
    return sample.x, sample.y.tolist()


def npz(folder, **arrays):
    np.savez(folder / "a.npz", **arrays)
    return folder / "a.npz"


@pytest.mark.parametrize(
    "x",
    [X, X / 255, X.astype(np.float32), X.astype(int), X.transpose(0, 3, 1, 2), X * np.uint16(257)],
    ids=["uint8", "unit floats", "8-bit floats", "int64", "channels first", "uint16"],
)
def test_every_form_of_an_image_gives_the_same_pixels(x, tmp_path):
    np.testing.assert_allclose(whole(npz(tmp_path, x=x, y=Y))[0], X / 255, rtol=1e-6)


def test_grey_images_gain_a_channel_and_other_scales_are_kept(tmp_path):
    for x in (X[..., 0], X[:, None, :, :, 0]):
        np.testing.assert_allclose(whole(npz(tmp_path, x=x, y=Y))[0], X[..., :1] / 255, rtol=1e-6)
    path = npz(tmp_path, x=X / 64 - 2, y=Y)
    assert not load_dataset(str(path)).pixels
    np.testing.assert_array_equal(whole(path)[0], X / 64 - 2)
    rows = npz(tmp_path, x=X[:, 0, :, 0], y=Y)
    np.testing.assert_array_equal(whole(rows)[0], X[:, 0, :, 0])  # A table is never rescaled.


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (np.array([40, 5, 7])[Y], [40, 5, 7]),
        (Y[:, None] * 1.0, [0, 1, 2]),
        (Y - 1, [-1, 0, 1]),
        (np.eye(3)[Y], [0, 1, 2]),
        (np.array(["ox", "é", "3"])[Y], ["ox", "é", "3"]),
        (np.array([b"c", b"b", b"a"])[Y], ["c", "b", "a"]),
    ],
)
def test_labels_keep_their_meaning(y, labels, tmp_path):
    assert whole(npz(tmp_path, images=X, labels=y))[1] == labels * 10


def test_splits_label_files_and_no_labels(tmp_path):
    data = load_dataset(
        str(npz(tmp_path, X_train=X[:20], y_train=Y[:20], X_test=X[20:], y_test=Y[20:]))
    )
    np.testing.assert_allclose(data.x_test[np.argsort(data.rows[1])], X[20:] / 255, rtol=1e-6)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    assert whole(tmp_path / "x.npy", label=str(tmp_path / "y.npy"))[1] == Y.tolist()
    assert whole(npz(tmp_path, scans=X, ward=Y), label="ward")[1] == Y.tolist()
    alone = load_dataset(str(tmp_path / "x.npy"), size=8)
    assert (alone.labels, alone.x_train.shape, alone.x_test.shape) == (
        (),
        (24, 8, 8, 3),
        (6, 8, 8, 3),
    )


def test_a_file_sorted_by_class_is_shuffled_before_it_is_split(tmp_path):
    data = load_dataset(str(npz(tmp_path, x=np.arange(300.0), y=np.arange(300) // 100)))
    assert {*data.y_test} == {*data.for_validation().y_test} == {0, 1, 2}
    assert not {*data.x_train[:, 0]} & {*data.x_test[:, 0]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": np.where(np.arange(30)[:, None] == 17, np.nan, 1)},
            r"x in .*nan at index \[17, 0\]",
        ),
        (
            {"x": X, "y": Y[:-1]},
            r"x in .*a.npz has 30 examples along its first axis but labels of shape \(29,\)",
        ),
        ({"x": X, "y": np.where(Y == 2, np.nan, Y)}, "label at index 2 of a.npz is missing"),
        ({"x": X, "y": Y.astype(object)}, "y in .*Python objects"),
        ({"a": X, "b": Y}, "has the arrays a, b"),
        ({"x": X[..., None]}, "has shape"),
        ({"x": X.astype(str)}, "not real numbers"),
        ({"x": np.ones((2, 600, 600))}, "limit is 262,144.*--size"),
    ],
)
def test_a_bad_array_is_named(arrays, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_dataset(str(npz(tmp_path, **arrays)))


def test_truncated_and_huge_arrays(tmp_path):
    np.save(tmp_path / "a.npy", X)
    for path in (tmp_path / "a.npy", npz(tmp_path, x=X)):
        path.write_bytes(path.read_bytes()[:-500])
        with pytest.raises(ValueError, match=f"{path.name} is cut short"):
            load_dataset(str(path))
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 100)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="limit is 1,073,741,824"):
        load_dataset(str(tmp_path / "a.npy"))


def save_images(folder, images, suffix="png", classes=("a", "b b", "c"), **options):
    for i, image in enumerate(images):
        path = folder / classes[3 * i // len(images)] / f"{i:02}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)
    return folder


def test_a_folder_gives_its_pixels_whatever_the_format_and_clutter(tmp_path):
    images, turn = [Image.fromarray(x) for x in X], Image.Exif()
    turn[274] = 6
    sideways = [image.transpose(Image.Transpose.ROTATE_90) for image in images]
    for folder in (
        save_images(tmp_path / "1", images),
        save_images(tmp_path / "2/wrapper", images, "BMP").parent,
        save_images(tmp_path / "3", [image.convert("RGBA") for image in images]),
        save_images(tmp_path / "4", sideways, "webp", lossless=True, exif=turn),
    ):
        for clutter in (".DS_Store", "Thumbs.db", "README.txt", "._00.png"):
            (folder / clutter).write_text("not an image")
        x, y = whole(folder)
        np.testing.assert_allclose(x, X / 255, rtol=1e-6)
        assert y == ["a"] * 10 + ["b b"] * 10 + ["c"] * 10
    deep = [Image.fromarray(x[..., 0] * np.uint16(257)) for x in X]
    np.testing.assert_allclose(whole(save_images(tmp_path / "5", deep))[0], X[..., :1] / 255, 1e-6)


def test_a_folder_may_be_split_unlabelled_or_of_mixed_sizes(tmp_path):
    images = [Image.fromarray(x) for x in X]
    save_images(tmp_path / "split/train", images[:24])
    save_images(
        tmp_path / "split/val", [image.resize((30, 20)).convert("L") for image in images[24:]]
    )
    data = load_dataset(str(tmp_path / "split"), size=10)
    assert (data.x_train.shape, data.x_test.shape) == ((24, 10, 10, 3), (6, 10, 10, 3))
    assert load_dataset(str(tmp_path / "split")).shape[0] > 8
    assert load_dataset(str(tmp_path / "split/train/a")).labels == ()
    vehicles = save_images(tmp_path / "vehicles", images, classes=("car", "ship", "train"))
    assert load_dataset(str(vehicles)).labels == ("car", "ship", "train")


def test_other_split_names_are_never_taken_for_classes(tmp_path):
    images = [Image.fromarray(x) for x in X]
    for k, name in enumerate(("a/seg_train", "a/seg_test", "b/day1", "b/day2", "c/train", "c/dev")):
        save_images(tmp_path / name, images[k % 2 :: 2])
    for name in "ac":
        data = load_dataset(str(tmp_path / name))
        assert (data.labels, len(data.x_test)) == (("a", "b b", "c"), 15)
    with pytest.raises(ValueError, match="unclear which level"):
        load_dataset(str(tmp_path / "b"))


def test_twelve_bit_files_keep_their_values(tmp_path):
    deep = X[..., :1] * np.uint16(16)
    save_images(tmp_path, [Image.fromarray(x[..., 0]) for x in deep], "tif")
    np.testing.assert_array_equal(whole(tmp_path)[0], deep)


def test_a_truncated_image_is_named(tmp_path):
    path = save_images(tmp_path, [Image.fromarray(x) for x in X]) / "c/25.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"image .*25\.png"):
        load_dataset(str(tmp_path))


def test_real_digits_prepared_by_tfds_come_back_the_same(tmp_path):
    import tensorflow_datasets as tfds

    digits = load_dataset("digits")
    x, y = (digits.x_train[:400] * 240).astype(np.uint8), digits.y_train[:400]

    def png(image):
        Image.fromarray(image[..., 0]).save(file := io.BytesIO(), "PNG")
        return io.BytesIO(file.getvalue())

    class SmallDigits(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = tmp_path

        def _info(self):
            image, label = (
                tfds.features.Image(shape=(8, 8, 1)),
                tfds.features.ClassLabel(num_classes=10),
            )
            features = tfds.features.FeaturesDict({"picture": image, "digit": label})
            return tfds.core.DatasetInfo(
                builder=self, features=features, supervised_keys=("picture", "digit")
            )

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples(range(300)),
                "test": self._generate_examples(range(300, 400)),
            }

        def _generate_examples(self, rows):
            yield from ((i, {"picture": png(x[i]), "digit": y[i]}) for i in rows)

    with tfds.core.visibility.set_availables_tmp([tfds.core.visibility.DatasetType.TFDS_PUBLIC]):
        builder = tfds.builder("small_digits", data_dir=tmp_path, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    data = load_dataset("tfds:small_digits", tmp_path)

    def pairs(images, labels):
        return sorted((image.tobytes(), int(i)) for image, i in zip(images, labels, strict=True))

    found = (255 * data.x_test).round().astype(np.uint8)
    assert len(data.x_train) == 300 and pairs(found, data.y_test) == pairs(x[300:], y[300:])
    with pytest.raises(ValueError, match=r"no prepared other.*tfds.builder\('other'"):
        load_dataset("tfds:other", tmp_path)
    records = next(tmp_path.glob("small_digits/1.0.0/*train.array_record*"))
    records.write_bytes(records.read_bytes()[:1000])
    with pytest.raises(ValueError, match="small_digits"):
        load_dataset("tfds:small_digits", tmp_path)


def test_a_missing_record_reader_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name, *rest: None)
    with pytest.raises(ValueError, match="array-record package"):
        load_dataset("tfds:any", tmp_path)


def test_a_tiff_in_which_0_is_white_is_the_same_at_either_depth(tmp_path):
    grey = X[..., 0]
    for name, stored in (("8", 255 - grey), ("16", 65535 - grey * np.uint16(257))):
        save_images(tmp_path / name, [*map(Image.fromarray, stored)], "tif")
        for path in (tmp_path / name).rglob("*.tif"):  # The entry of tag 262, from 1 to 0.
            entry = b"\x06\x01\x03\x00\x01\x00\x00\x00"
            path.write_bytes(path.read_bytes().replace(entry + b"\x01", entry + b"\x00"))
        np.testing.assert_allclose(whole(tmp_path / name)[0][..., 0], grey / 255, atol=1e-6)


def test_avif_is_read_and_images_that_cannot_be_are_not_passed_over(tmp_path):
    flat = [Image.new("RGB", (8, 8), (8 * i, 100, 50)) for i in range(30)]
    save_images(tmp_path, flat, "avif", quality=100)
    np.testing.assert_allclose(whole(tmp_path)[0], np.array(flat) / 255, atol=0.02)
    (tmp_path / "a/phone.heic").write_bytes(b"")
    with pytest.raises(ValueError, match=r"not read, such as .*phone\.heic"):
        load_dataset(tmp_path)


def test_large_photographs_of_one_size_shrink_as_mixed_ones_do(tmp_path):
    images = [Image.fromarray(x).resize((640, 480)) for x in X[:6]]
    alike = whole(save_images(tmp_path / "alike", images, "bmp"))[0]
    mixed = whole(save_images(tmp_path / "mixed", [*images[:5], images[5].reduce(2)], "bmp"))[0]
    assert alike.shape == (6, 64, 64, 3) and (alike[:5] == mixed[:5]).all()


def test_text_that_would_fill_the_memory_is_refused_from_its_header(tmp_path):
    header = {"descr": "<U100000000", "fortran_order": False, "shape": (1000,)}
    path = npz(tmp_path, x=X)
    with zipfile.ZipFile(path, "a") as archive, archive.open("y.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="values of 400,000,000 bytes"):
        load_dataset(path)
