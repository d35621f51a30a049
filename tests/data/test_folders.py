"""Folders and image files that are easy to misread."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import robust_jax as rj
from robust_jax._core import pixels
from robust_jax._core.pixels import Pixels


@pytest.fixture
def fill(tmp_path, rng):
    def fill(*folders, suffix="png", make=None, **options):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for i in range(5):
                image = make() if make else Image.fromarray(rng.integers(0, 256, (8, 12), np.uint8))
                image.save(tmp_path / folder / f"{i}.{suffix}", **options)
        return tmp_path

    return fill


@pytest.mark.parametrize(
    ("folders", "labels", "count", "said"),
    [
        ("bullet_train test_tube", "bullet_train test_tube", 10, ""),
        ("train test ship", "ship test train", 15, ""),
        ("NA null", "NA null", 10, ""),
        ("a b @eaDir/x a/@eaDir/0.png", "a b", 10, "skipping @eaDir"),
        ("train/a train/b test/a test/b val/a val/b", "a b", 20, "and not val"),
        ("train/a/images train/b/images test/images", "a b", 10, "images has no labels"),
        ("train/train/a train/train/b test/test/a test/test/b", "a b", 20, ""),
        ("TrainData/a TrainData/b testset/a testset/b", "a b", 20, ""),
        ("train/a train/b test/a", "a b", 15, ""),
        ("train test", "", 10, ""),
    ],
)
def test_no_class_or_image_is_lost_or_invented(folders, labels, count, said, fill, capsys):
    data = rj.load_dataset(fill(*folders.split()))
    assert data.labels == tuple(labels.split()) and len(data.x_train) + len(data.x_test) == count
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train1/a train1/b train2/a train2/b test/a test/b", "several training folders"),
        ("train/a train/b test/a test/c", "has the labels 'c'"),
    ],
)
def test_unclear_splits_are_refused(folders, message, fill):
    with pytest.raises(rj.InputError, match=message):
        rj.load_dataset(fill(*folders.split()))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_a_turned_image_is_read_upright_and_whole(suffix, fill, rng):
    turn, pixels = Image.Exif(), rng.integers(0, 256, (8, 16, 3), np.uint8)
    turn[274] = 6
    folder = fill(
        ".", suffix=suffix, make=lambda: Image.fromarray(pixels), exif=turn, lossless=True
    )
    np.testing.assert_allclose(rj.load_dataset(folder).x_train[0], np.rot90(pixels, -1) / 255, 1e-6)


def test_a_grey_palette_has_one_channel(fill):
    assert rj.load_dataset(fill("a", "b", suffix="gif")).shape == (8, 12, 1)


def test_sixteen_bits_beside_eight_are_all_kept(fill):
    fill("a", make=lambda: Image.fromarray(np.full((8, 8), 100, np.uint16)))
    fill("b", make=lambda: Image.fromarray(np.full((8, 8), 51, np.uint8)))
    found = np.unique(rj.load_dataset(fill()).x_train)
    np.testing.assert_allclose(found, [100 / 65535, 0.2], rtol=1e-6)


def test_what_pillow_would_read_in_part_is_refused(fill, tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    fill("pages", suffix="tif", save_all=True, append_images=[Image.new("L", (12, 8))])
    fill("wide", suffix="tif", make=lambda: Image.fromarray(np.full((8, 8), 70000, np.int32)))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    deep = (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(7)))
        + chunk(b"IEND", b"")
    )
    (fill("deep") / "deep/0.png").write_bytes(deep)
    for folder, message in (
        ("pages", "several pages"),
        ("wide", "16 bits cannot"),
        ("deep", "of which 8"),
    ):
        with pytest.raises(rj.InputError, match=message):
            rj.load_dataset(tmp_path / folder)


def test_a_huge_image_is_shrunk_or_the_limit_is_stated(fill, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 60)
    folder = fill("a", "b")
    assert rj.load_dataset(folder, size=4).shape == (4, 4, 1)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 40)
    with pytest.raises(rj.InputError, match="limit of 80 pixels"):
        rj.load_dataset(folder, size=4)


def test_a_mistyped_folder_is_never_another_copy_of_the_data(idx_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("robust_jax._data.named.official.cache_folder", lambda name: idx_folder[0])
    assert rj.load_dataset("mnist").shape == (9, 8, 1)
    with pytest.raises(rj.InputError, match="no folder"):
        rj.load_dataset("mnist", tmp_path / "mnsit")
    with pytest.raises(rj.InputError, match="Cannot find or download"):
        rj.load_dataset("mnist", tmp_path)


def test_many_images_stay_bytes_and_train_to_the_same_weights(tmp_path, rng, key, monkeypatch):
    np.savez(
        tmp_path / "a.npz", x=rng.integers(0, 256, (800, 2, 2, 3), np.uint8), y=np.arange(800) % 2
    )

    def trained():
        data, ball = (
            rj.load_dataset(tmp_path / "a.npz").for_validation(),
            rj.Ball("linf", 0.1, bounds=(0, 1)),
        )
        encode = rj.train_encoder(key, data.x_train, ball, steps=3, batch_size=8).encode
        head = rj.train_head(key, encode, data.x_train, data.y_train, None, steps=3)
        return data, head.history["loss"]

    floats, expected = trained()
    monkeypatch.setattr(pixels, "MOST_AS_FLOATS", 6000)
    kept, found = trained()
    assert isinstance(kept.x_train, Pixels) and kept.checksum() == floats.checksum()
    np.testing.assert_array_equal(kept.sample(most=9).x, floats.sample(most=9).x)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
