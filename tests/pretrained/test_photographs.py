"""From a photograph on disk to a code, beside the pipelines of Transformers and timm."""

import json

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

import robust_jax as rj
from robust_jax._cli.flags import DataFlags, data_flags
from robust_jax._commands.common import examples
from robust_jax._commands.common.subject import find

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
SMALL |= {"patch_size": 8, "intermediate_size": 24}
RESNET = {"embedding_size": 4, "hidden_sizes": [16], "depths": [1]}
# The class, its configuration and its processor's.
MODELS = {
    "vit": ("ViTModel", SMALL, {"image_processor_type": "ViTImageProcessor", "size": 32}),
    "resnet": (
        "ResNetModel",
        RESNET,
        {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32},
    ),
    "clip": (
        "CLIPVisionModel",
        SMALL,
        {"image_processor_type": "CLIPImageProcessor", "size": 37, "crop_size": 32},
    ),
}


def photographs(folder, sizes):
    folder.mkdir()
    for i, size in enumerate(sizes):
        image = Image.fromarray(load_sample_image(("china.jpg", "flower.jpg")[i % 2])[20 * i :])
        image.resize(size).save(folder / f"{i}.png")
    return folder


def published(name, folder):
    torch.manual_seed(0)
    if name == "timm":
        timm = pytest.importorskip("timm")
        sizes = {"layers": (1, 1, 1, 1), "channels": (4, 4, 4, 16)}
        model = timm.create_model(
            "resnet18.a1_in1k",
            pretrained_cfg_overlay={"input_size": (3, 32, 32), "crop_pct": 0.9},
            **sizes,
        )
        timm.models._hub.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
        return folder
    kind, config, processor = MODELS[name]
    kind = getattr(transformers, kind)
    kind(kind.config_class(**config)).save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    (folder / "preprocessor_config.json").write_text('{"image_mean": 9, "size": 9}')  # A leftover.
    return folder


def theirs(name, folder, paths):
    """Pixels and codes, by the library's usual loading."""
    images = [Image.open(path) for path in paths]
    if name == "timm":
        import timm

        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        x = torch.stack([*map(transform, images)])
        return x.movedim(1, -1).numpy(), model(x).detach().numpy()
    model = getattr(transformers, MODELS[name][0]).from_pretrained(folder).eval()
    x = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")[
        "pixel_values"
    ]
    return x.movedim(1, -1).numpy(), model(x).pooler_output.flatten(1).detach().numpy()


def assert_alike(ours, reference):
    """Random networks give all images much the same code, so the differences are compared."""
    ours, reference = (np.diff(each, axis=0).ravel() for each in (ours, reference))
    assert np.corrcoef(ours, reference)[0, 1] > 0.999


@pytest.mark.parametrize("name", [*MODELS, "timm"])
@pytest.mark.parametrize(
    ("sizes", "size"),
    [
        ([(90, 61), (50, 77), (33, 33)] * 2, None),
        ([(90, 61), (50, 77)] * 3, 16),
        ([(20, 15)] * 6, None),
    ],
    ids=["mixed", "at another size", "small"],
)
def test_a_command_gives_the_codes_of_the_librarys_own_pipeline(name, sizes, size, tmp_path):
    source, photos = published(name, tmp_path / "in"), photographs(tmp_path / "photos", sizes)
    flags = data_flags(DataFlags(str(photos), size=size))
    data, (subject,) = examples.load(flags, False, None, [find(str(source), size=size)])
    paths, model = [photos / f"{row}.png" for row in data.rows[0]], subject.encode
    model.save_pretrained(tmp_path / "out")
    pixels, codes = theirs(name, tmp_path / "out" if size else source, paths)
    assert_alike(jax.jit(model)(data.x_train), codes)
    mean, deviation = np.array(model.module.mean), np.array(model.module.deviation)
    np.testing.assert_allclose(model.prepare(paths), pixels * deviation + mean, atol=2.1 / 255)
    assert data.shape[:2] == ((15, 20) if len({*sizes}) == 1 else pixels.shape[1:3])


@pytest.mark.parametrize(("name", "size"), [("timm", None), ("timm", 24), ("vit", 24)])
def test_a_hardened_folder_says_how_it_was_trained(name, size, tmp_path, key):
    photos = sorted(photographs(tmp_path / "photos", [(16, 16)] * 6).iterdir())
    x = np.float32([np.asarray(Image.open(path)) for path in photos]) / 255
    model = rj.pretrained(published(name, tmp_path / "in"), size=size)
    hardened = model.trained_on(x.shape[1:])
    hardened.save_pretrained(tmp_path / "out")
    assert_alike(jax.jit(hardened)(x), theirs(name, tmp_path / "out", photos)[1])


@pytest.mark.parametrize(
    ("file", "entries", "message"),
    [
        ("processor_config.json", {"image_processor": {"do_flip_channel_order": True}}, "do_flip"),
        ("processor_config.json", {"image_processor": {"image_processor_type": "Mine"}}, "Mine"),
        ("config.json", {"architectures": ["ViTForSemanticSegmentation"]}, "Segmentation"),
        ("config.json", {"num_hidden_layers": 0}, "do not fit"),
    ],
)
def test_what_is_not_honoured_is_refused(file, entries, message, tmp_path, without_torch):
    path = published("vit", tmp_path) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
    with pytest.raises(rj.InputError, match=message):
        rj.pretrained(tmp_path)
