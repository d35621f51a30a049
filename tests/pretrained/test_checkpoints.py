"""Published checkpoints, without PyTorch."""

import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import robust_jax as rj
from robust_jax._backend.batches import check_model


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


def holding(name, tensor):
    path = "model.safetensors"
    return lambda folder: save_file(load_file(folder / path) | {name: tensor}, folder / path)


def without(name):
    def damage(folder):
        tensors = load_file(folder / "model.safetensors")
        del tensors[name]
        save_file(tensors, folder / "model.safetensors")

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: configure(f, architecture="convnext_tiny"), "'convnext_tiny'.*hf-torch"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "never opened"),
        (lambda f: (f / "model.safetensors").write_bytes(b"half"), "damaged"),
        (lambda f: (f / "config.json").unlink(), "Cannot read"),
        (without("layer1.0.bn2.running_var"), "do not fit"),
        (shutil.rmtree, "not a folder"),
        (lambda f: configure(f, quantization_config={"bits": 8}), "quantization_config"),
        (lambda f: configure(f, auto_map={"AutoModel": "mine.Net"}), "auto_map"),
        (lambda f: configure(f, model_args={"output_stride": 8}), "hf-torch"),
        (lambda f: configure(f, pretrained_cfg={}), "mean=..., deviation=..."),
        (
            lambda f: configure(f, pretrained_cfg={"mean": 0, "std": 1, "crop_mode": "border"}),
            "border",
        ),
        (lambda f: (f / "adapter_config.json").write_text("{}"), "merge_and_unload"),
        (holding("conv1.weight", np.ones((4, 3, 7, 7), np.int8)), "quantised"),
        (holding("layer1.0.se.fc1.weight", np.ones(1, np.float32)), "no place for"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_says_why(damage, message, folder, without_torch):
    damage(folder)
    with pytest.raises(rj.InputError, match=message):
        rj.pretrained(folder)


def test_a_leftover_index_is_passed_over_and_a_normalisation_can_be_given(folder, tmp_path):
    index = {"weight_map": {"fc.bias": "model-00001-of-00002.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    configure(folder, pretrained_cfg={})
    rj.pretrained(folder, mean=0.5, deviation=[1, 2, 3]).save_pretrained(tmp_path / "copy")
    module = rj.pretrained(tmp_path / "copy").module
    assert (module.mean, module.deviation) == ((0.5,) * 3, (1, 2, 3))


@pytest.mark.parametrize(("gain", "shift"), [(255, 0), (2, -1), (1.5, 0), (1 / 255, 0)])
def test_a_procedure_refuses_any_other_range_through_any_wrapper(
    gain, shift, tiny_resnet, key, rng
):
    model, ball = rj.pretrained(tiny_resnet), rj.Ball("linf", 0.01, bounds=None)
    x, y = gain * rng.random((8, 4, 4, 3), np.float32) + shift, np.arange(8)
    for call in (
        lambda: rj.robust_accuracy(key, model.logits, x, y, ball),
        lambda: rj.train_encoder(key, x, ball, encoder=model),
        *[lambda: rj.saliency(key, jax.jit(lambda x: model.logits(x)), x, y)] * (gain == 255),
    ):
        with pytest.raises(rj.InputError, match=r"pixels in \[0, 1\]"):
            call()


def test_a_wrapper_that_rescales_is_not_refused(tiny_resnet, rng):
    model, x = rj.pretrained(tiny_resnet), 255 * rng.random((8, 4, 4, 3), np.float32)
    assert check_model("encode", lambda x: model(x / 255), x)(x).shape == (8, 512)
