"""The families that run in PyTorch, with tiny random weights, beside their own libraries."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import robust_jax as rj

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
SMALL |= {"patch_size": 8, "intermediate_size": 24}
SQUARE, SHORT = {"height": 32, "width": 32}, {"shortest_edge": 36}
CROPPED = {"size": SHORT, "crop_size": SQUARE}
# The class, its configuration, its processor and that one's settings, and where its codes are.
TRANSFORMERS = {
    "convnext": (
        "ConvNextForImageClassification",
        {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2},
        ("ConvNext", {"size": {"shortest_edge": 32}}),
        lambda m, x: m.convnext(x).pooler_output,
    ),
    "efficientnet": (
        "EfficientNetForImageClassification",
        {"width_coefficient": 0.1, "depth_coefficient": 0.2, "hidden_dim": 128},
        ("EfficientNet", {"size": SQUARE, "resample": 3}),
        lambda m, x: m.efficientnet(x).pooler_output,
    ),
    "swin": (
        "SwinModel",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 2},
        ("ViT", {"size": SQUARE}),
        lambda m, x: m(x).pooler_output,
    ),
    "siglip": (
        "SiglipModel",
        {"vision_config": SMALL, "text_config": {**SMALL, "vocab_size": 9}},
        ("Siglip", {"size": SQUARE}),
        lambda m, x: m.vision_model(x).pooler_output,
    ),
    "mobilenet": (
        "MobileNetV2ForImageClassification",
        {"depth_multiplier": 0.1, "finegrained_output": False},
        ("MobileNetV2", CROPPED),
        lambda m, x: m.mobilenet_v2(x).pooler_output,
    ),
    "mobilevit": (
        "MobileViTModel",
        {"hidden_sizes": [4, 4, 4], "neck_hidden_sizes": [4] * 7, "num_attention_heads": 1},
        ("MobileViT", CROPPED),
        lambda m, x: m(x).pooler_output,
    ),
    "beit": ("BeitModel", SMALL, ("Beit", {"size": SQUARE}), lambda m, x: m(x).pooler_output),
}
TIMM = {
    "test_convnext": {},
    "test_efficientnet": {},
    "test_vit": {"img_size": 32, "depth": 1},
    "test_nfnet": {},
}


def published(name, folder):
    torch.manual_seed(0)
    if name in TIMM:
        size = {"input_size": (3, 32, 32), "crop_pct": 0.9}
        model = timm.create_model(name, pretrained_cfg_overlay=size, num_classes=5, **TIMM[name])
    else:
        kind, config, (processor, settings), _ = TRANSFORMERS[name]
        model = getattr(transformers, kind)(getattr(transformers, kind).config_class(**config))
        getattr(transformers, f"{processor}ImageProcessor")(**settings).save_pretrained(folder)
    # As they start, these networks hardly look at their input.
    for each in model.parameters():
        each.data += 0.2 * torch.randn_like(each)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data, layer.momentum = torch.ones_like(layer.weight), 1.0
    if name != "siglip":
        model(torch.randn(32, 3, 32, 32))
    if name in TIMM:
        timm.models._hub.save_for_hf(model, folder, model_args=TIMM[name], safe_serialization=True)
    else:
        model.save_pretrained(folder)
    return folder


def theirs(name, folder, paths):
    """The pixels that the library's usual loading makes, and its functions for codes and logits."""
    images = [Image.open(path) for path in paths]
    if name in TIMM:
        model, bare = (
            timm.create_model(f"local-dir:{folder}", pretrained=True, **more).eval()
            for more in ({}, {"num_classes": 0})
        )
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return torch.stack([*map(transform, images)]), bare, model
    model = getattr(transformers, TRANSFORMERS[name][0]).from_pretrained(folder).eval()
    x = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    logits = (lambda x: model(x).logits) if hasattr(model, "classifier") else None
    return x["pixel_values"], lambda x: TRANSFORMERS[name][3](model, x).flatten(1), logits


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for i, size in enumerate([(90, 61), (50, 77), (33, 33)]):
        image = Image.fromarray(load_sample_image(("china.jpg", "flower.jpg")[i % 2])[20 * i :])
        image.resize(size).save(folder / f"{i}.png")
    return sorted(folder.iterdir())


def assert_same(model, name, folder, paths):
    pixels, codes, logits = theirs(name, folder, paths)
    mean, deviation = np.float32(model.module.mean), np.float32(model.module.deviation)
    order = slice(None, None, -1 if name == "mobilevit" else 1)
    x = np.clip(pixels.movedim(1, -1).numpy()[..., order] * deviation + mean, 0, 1)
    assert np.abs(model.prepare(paths) - x).mean() < 0.2 / 255  # Pillow beside torchvision.

    @jax.jit
    def ours(model, x):
        z, pull_back = jax.vjp(model, x)
        return z, pull_back(z)[0], model.logits and model.logits(x)

    z = codes(pixels.requires_grad_())
    slope = torch.autograd.grad(z, pixels, z)[0].movedim(1, -1).numpy()[..., order] / deviation
    expected = z.detach().numpy(), slope, logits and logits(pixels).detach().numpy()
    assert (model.logits is None) == (logits is None) and np.ptp(expected[0], axis=0).max() > 1e-3
    for a, b in zip(*map(jax.tree.leaves, (ours(model, x), expected)), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3 * np.abs(b).max())


@pytest.mark.parametrize("name", [*TRANSFORMERS, *TIMM])
def test_a_family_matches_its_library_and_is_written_back(name, paths, tmp_path, rng):
    model = rj.pretrained(published(name, tmp_path / "in"))
    assert_same(model, name, tmp_path / "in", paths)
    other = jax.tree.map(lambda v: np.asarray(v) * np.float32(rng.uniform(0.9, 1)), model.variables)
    changed = dataclasses.replace(model, variables=other)
    changed.save_pretrained(tmp_path / "out")
    assert_same(changed, name, tmp_path / "out", paths)


@pytest.mark.parametrize("name", ["test_vit", "mobilevit"])
def test_another_size_is_written_back_too(name, paths, tmp_path):
    model = rj.pretrained(published(name, tmp_path / "in"), size=64)
    model.save_pretrained(tmp_path / "out")
    assert_same(model, name, tmp_path / "out", paths)


def test_what_cannot_be_trusted_or_run_is_refused(tmp_path, monkeypatch):
    folder = published("beit", tmp_path)
    settings = json.loads((folder / "config.json").read_text())
    for entries, message in (
        ({"num_hidden_layers": 2}, "is missing"),
        ({"auto_map": {"AutoModel": "mine.Net"}}, "auto_map"),
        ({"architectures": ["BeitForSemanticSegmentation"]}, "no image encoder"),
    ):
        (folder / "config.json").write_text(json.dumps(settings | entries))
        with pytest.raises(rj.InputError, match=message):
            rj.pretrained(folder)
    (folder / "config.json").write_text(json.dumps(settings | {"attn_implementation": "some/one"}))
    assert rj.pretrained(folder).module.host.module.config._attn_implementation == "sdpa"
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(rj.InputError, match="never opened"):
        rj.pretrained(folder)
    monkeypatch.setattr("robust_jax._pretrained.model.find_spec", lambda name: None)
    with pytest.raises(rj.InputError, match=r"BeitModel.*hf-torch"):
        rj.pretrained(folder)
