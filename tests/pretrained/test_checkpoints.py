"""Published checkpoints, without PyTorch."""

import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import robust_jax as rj


@pytest.fixture
def folder(tiny_resnet, tmp_path):
    return shutil.copytree(tiny_resnet, tmp_path / "model")


def configure(folder, **entries):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | entries))


def test_resizing_and_normalising_happen_inside(folder, rng):
    x = rng.random((2, 8, 8, 3), np.float32)
    found = jax.jit(rj.pretrained(folder, size=16))(x)
    pixels = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    configure(folder, pretrained_cfg=pixels | {"mean": [0] * 3, "std": [255] * 3})
    mean, deviation = (np.float32(pixels[name])[None, None, None] for name in ("mean", "std"))
    outside = jax.image.resize(255 * (x - mean) / deviation, (2, 16, 16, 3), "bilinear")
    np.testing.assert_allclose(found, jax.jit(rj.pretrained(folder))(outside), atol=1e-4)


def test_a_saved_checkpoint_has_the_same_tensors_and_overwrites_nothing(folder, tmp_path):
    model = rj.pretrained(f"hf:{folder}")
    model.save_pretrained(tmp_path / "copy")
    before, after = (load_file(each / "model.safetensors") for each in (folder, tmp_path / "copy"))
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name], after[name]) for name in before)
    assert rj.pretrained(tmp_path / "copy").module == model.module
    with pytest.raises(rj.InputError, match="exists already"):
        model.save_pretrained(folder)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 3, 8, 8), np.float32), "channels last"),
        (np.zeros((2, 8, 8, 3), np.uint8), "divide bytes by 255"),
        (np.full((2, 8, 8, 3), 200.0), r"pixels in \[0, 1\]"),
    ],
)
def test_images_that_it_would_misread_are_refused(images, message, tiny_resnet):
    with pytest.raises(rj.InputError, match=message):
        rj.pretrained(tiny_resnet)(images)


def without(name):
    def damage(folder):
        tensors = load_file(folder / "model.safetensors")
        del tensors[name]
        save_file(tensors, folder / "model.safetensors")

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: configure(f, architecture="convnext_tiny"), "'convnext_tiny'.*rj.from_torch"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "never opened"),
        (lambda f: (f / "model.safetensors").write_bytes(b"half"), "damaged"),
        (lambda f: (f / "config.json").unlink(), "Cannot read"),
        (without("layer1.0.bn2.running_var"), "do not fit"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_says_why(damage, message, folder):
    damage(folder)
    with pytest.raises(rj.InputError, match=message):
        rj.pretrained(folder)
