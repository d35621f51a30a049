"""Against PyTorch and Transformers, with tiny random weights."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
F = torch.nn.functional

pytestmark = pytest.mark.usefixtures("full_precision")

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16}
SMALL |= {"patch_size": 4, "intermediate_size": 24}
RESNET = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [2, 1]}
CLIP = {"vision_config": SMALL, "text_config": {**SMALL, "vocab_size": 9}, "projection_dim": 6}
# The class, its configuration, the images' shape, and how to get codes from it.
MODELS = {
    "resnet": ("ResNetForImageClassification", RESNET, (19, 24), lambda m, x: m.resnet(x)[1]),
    "vit": ("ViTForImageClassification", SMALL, (16, 16), lambda m, x: m.vit(x)[0][:, 0]),
    "dinov2": ("Dinov2Model", SMALL | {"use_swiglu_ffn": True}, (14, 26), lambda m, x: m(x)[1]),
    "clip": ("CLIPModel", CLIP, (16, 16), lambda m, x: m.visual_projection(m.vision_model(x)[1])),
    "clip classifier": (
        "CLIPForImageClassification",
        CLIP,
        (16, 16),
        lambda m, x: m.vision_model(x)[1],
    ),
}
MEAN, DEVIATION = [0.5, 0.0, 0.3], [0.2, 1.0, 0.4]


def with_gradient(function, x):
    """Its output for channels-last pixels, and the gradient of the sum of that output's sines."""
    given = torch.tensor(x, requires_grad=True)
    pixels = (given - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
    output = function(pixels.movedim(-1, 1)).flatten(1)
    return output.detach().numpy(), torch.autograd.grad(output.sin().sum(), given)[0].numpy()


@jax.jit
def ours(model, x):
    return model(x), jax.grad(lambda x: jnp.sin(model(x)).sum())(x)


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())


@pytest.mark.parametrize("name", MODELS)
def test_codes_gradients_and_saved_weights_match_transformers(name, tmp_path, rng):
    kind, config, sides, codes = MODELS[name]
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    theirs = kind(kind.config_class(**config)).eval()
    for tensor in theirs.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.2 * torch.randn_like(tensor)
    theirs.save_pretrained(tmp_path / "in")
    pixels = {"image_mean": MEAN, "image_std": DEVIATION}
    (tmp_path / "in/preprocessor_config.json").write_text(json.dumps(pixels))
    model, x = rj.pretrained(tmp_path / "in"), rng.random((3, *sides, 3), np.float32)
    assert_close(ours(model, x), with_gradient(lambda x: codes(theirs, x), x))
    assert (model.logits is not None) == hasattr(theirs, "classifier")
    if model.logits:
        assert_close([jax.jit(model.logits)(x)], with_gradient(lambda x: theirs(x).logits, x)[:1])

    other = jax.tree.map(lambda v: v * np.float32(rng.uniform(0.8, 1.2)), model.variables)
    changed = dataclasses.replace(model, variables=other)
    changed.save_pretrained(tmp_path / "out")
    back = kind.from_pretrained(tmp_path / "out").eval()
    assert_close(ours(changed, x), with_gradient(lambda x: codes(back, x), x))


def test_a_timm_resnet_is_that_of_he_et_al(tiny_resnet, rng):
    from safetensors.torch import load_file

    w = load_file(tiny_resnet / "model.safetensors")

    def layer(x, conv, norm, stride):
        kernel, parts = w[f"{conv}.weight"], ("running_mean", "running_var", "weight", "bias")
        x = F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    def logits(x):
        x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for name, stride in (("layer1.0", 1), ("layer2.0", 2)):
            y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
            y = layer(y, f"{name}.conv2", f"{name}.bn2", 1)
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride > 1 else x
            x = (x + y).relu()
        return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])

    model, x = rj.pretrained(tiny_resnet), rng.random((2, 21, 16, 3), np.float32)
    plain = model.module.clone(mean=tuple(MEAN), deviation=tuple(DEVIATION))
    assert_close(ours(dataclasses.replace(model, module=plain).logits, x), with_gradient(logits, x))


def test_a_wrapped_linear_model_has_the_closed_form_accuracy(key, rng):
    module = torch.nn.Linear(6, 2, bias=False).eval()
    weights = rng.normal(size=(6, 2)).astype(np.float32)
    module.weight = torch.nn.Parameter(torch.from_numpy(weights).T)  # A transposed view.
    x, gap = rng.normal(size=(64, 6)).astype(np.float32), weights[:, 1] - weights[:, 0]
    y, ball = (x @ gap > 0).astype(int), rj.Ball("linf", 0.2, bounds=None)
    found = rj.robust_accuracy(key, rj.from_torch(module), x, y, ball)
    np.testing.assert_array_equal(found.survived, np.abs(x @ gap) > 0.2 * np.abs(gap).sum())
    assert module.weight.grad is None


def test_a_wrapped_module_works_under_every_transform(check_transform, rng):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.ReLU(inplace=True)).eval()
    model = rj.from_torch(module, channels_first=True)
    x = rng.random((2, 4, 5, 6, 3), np.float32)
    check_transform(lambda x: jax.grad(lambda x: (model(x) ** 2).sum())(x), x)
    np.testing.assert_allclose(
        model(x[0]), module(torch.tensor(x[0]).movedim(-1, 1)).detach(), atol=1e-6
    )


def test_a_module_that_cannot_be_used_says_why(key):
    with pytest.raises(rj.InputError, match=r"module\.eval\(\)"):
        rj.from_torch(torch.nn.Dropout())
    with pytest.raises(rj.InputError, match="channels_first=True"):
        rj.from_torch(torch.nn.Conv2d(3, 2, 3))(jnp.ones((2, 8, 8, 3)))
    with pytest.raises(rj.InputError, match="no weights that JAX can see"):
        model, ball = rj.from_torch(torch.nn.Tanh()), rj.Ball("l2", 1, bounds=None)
        rj.train_encoder(key, np.eye(2), ball, encoder=model)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("way", ["script", "trace"])
def test_a_compiled_module_in_training_mode_is_refused_and_unchanged(way):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(2))
    module = (
        torch.jit.script(module)
        if way == "script"
        else torch.jit.trace(module, torch.randn(4, 2), check_trace=False).eval()
    )
    before = {name: each.clone() for name, each in module.state_dict().items()}
    with pytest.raises(rj.InputError, match="training mode"):
        rj.from_torch(module)(jnp.ones((4, 2)))
    assert all(torch.equal(each, before[name]) for name, each in module.state_dict().items())


def test_a_wrapped_module_does_not_round_to_tf32():
    module, seen = torch.nn.Linear(2, 2).eval(), []
    module.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    rj.from_torch(module)(jnp.ones((4, 2))).block_until_ready()
    assert seen and not any(seen) and torch.backends.cudnn.allow_tf32
