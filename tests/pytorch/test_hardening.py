"""Hardening a PyTorch module, and getting it back."""

import json
import runpy

import chex
import jax
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._cli import main
from robust_jax._training.adopted import adopt
from robust_jax._training.modules import Bound
from robust_jax._training.statistics import rebased

torch = pytest.importorskip("torch")
load_file = pytest.importorskip("safetensors.torch").load_file
nn = torch.nn

BALL = rj.Ball("linf", 0.3, bounds=None)


class Awkward(nn.Module):
    """It has tied, frozen, unused and computed weights, and a hook that closes over it."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = (nn.Linear(3, 3) for _ in range(3))
        self.second.weight = self.first.weight
        self.last = nn.utils.spectral_norm(nn.Linear(3, 2))
        self.first.bias.requires_grad_(False)
        self.second.register_forward_hook(lambda _, given, found: self.kept.update(z=found))
        self.kept = {}

    def forward(self, x):
        self.second(self.first(x).tanh())
        return self.last(self.kept.pop("z"))


@pytest.fixture
def x(rng):
    return np.float32(rng.normal(size=(64, 3)))


@pytest.fixture
def module():
    torch.manual_seed(0)
    return Awkward().eval()


def test_gradients_in_the_weights_are_pytorchs(module, x):
    bound = adopt(rj.from_torch(module), x)

    def loss(variables):  # Of two passes, so that one's graph is gone when it is needed.
        return sum((bound.module.apply(variables, each) ** 2).sum() for each in (x, 2 * x))

    found = jax.jit(jax.grad(loss))(bound.variables)["params"]
    sum((module(torch.tensor(each)) ** 2).sum() for each in (x, 2 * x)).backward()
    own = {name: each for name, each in module.named_parameters() if each.requires_grad}
    expected = {n: (0 * p if p.grad is None else p.grad).detach().numpy() for n, p in own.items()}
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-4)


def test_it_trains_as_the_same_function_in_jax_does(key, x):
    module = nn.Linear(3, 2, bias=False).eval().requires_grad_(False)
    twin = Partial(lambda w, x: x @ w.T, module.weight.numpy().copy())
    ours, theirs = (
        rj.train_encoder(key, x, BALL, encoder=model, steps=20, optimizer=optax.sgd(0.02))
        for model in (rj.from_torch(module), twin)
    )
    np.testing.assert_allclose(ours.to_torch().weight, theirs.encode.args[0], atol=1e-4)
    assert np.abs(theirs.encode.args[0] - twin.args[0]).max() > 0.01


def test_a_pass_by_the_batch_is_pytorchs_training_mode_without_dropout(x):
    torch.manual_seed(0)
    frozen = nn.BatchNorm1d(3).requires_grad_(False)
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(), frozen).eval()
    bound = adopt(rj.from_torch(module), x)

    def loss(params):
        z, state = Bound(bound.module, bound.variables | {"params": params}).by_batch(x)
        return (z**3).sum(), state["batch_stats"]

    slopes, statistics = jax.jit(jax.grad(loss, has_aux=True))(bound.variables["params"])
    assert not any(layer.training for layer in bound.module.host.module.modules())
    moved = rebased(bound, x)
    for found in (moved(x), moved.by_batch(x)[0]):
        np.testing.assert_allclose(found, bound(x), atol=0.02)
    module[1].train()
    (module(torch.tensor(x)) ** 3).sum().backward()
    expected = {n: p.grad.numpy() for n, p in module.named_parameters() if p.requires_grad}
    chex.assert_trees_all_close(slopes, expected, atol=1e-3, rtol=1e-3)
    expected = {n: module.get_buffer(n).numpy() for n in ("1.running_mean", "1.running_var")}
    chex.assert_trees_all_close(statistics, expected, atol=1e-6)


def test_the_module_stays_and_a_resumed_copy_comes_back_with_its_ties(module, key, x, tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    def harden(**options):
        return rj.train_encoder(key, x, BALL, encoder=rj.from_torch(module), steps=60, **options)

    before = {name: each.clone() for name, each in module.state_dict().items()}
    with pytest.raises(KeyboardInterrupt):
        harden(progress=stop, checkpoint=tmp_path / "kept.npz")
    hardened, whole = harden(checkpoint=tmp_path / "kept.npz").encode, harden().to_torch()
    back = hardened.to_torch()
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    torch.testing.assert_close(back.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert type(back) is Awkward and not back.training and back.second.weight is back.first.weight
    moved = {name for name, each in back.state_dict().items() if not each.equal(before[name])}
    assert moved == {
        "first.weight",
        "second.weight",
        "second.bias",
        "last.weight_orig",
        "last.bias",
    }
    hardened.save_weights(tmp_path / "new.safetensors")
    module.load_state_dict(load_file(tmp_path / "new.safetensors"))
    np.testing.assert_allclose(module(torch.tensor(x)).detach(), hardened(x), atol=1e-6)
    with pytest.raises(rj.InputError, match="another training"):
        harden(checkpoint=tmp_path / "kept.npz")


def test_grey_images_can_be_viewed_flat_and_mistakes_are_named(key):
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    model, x = rj.from_torch(Viewing(1, 2, 3), channels_first=True), np.ones((2, 4, 4, 1), "f")
    assert model(x).shape == (2, 8)
    with pytest.raises(rj.InputError, match=r"\(2, 4, 1, 4\).*channels last"):
        model(np.moveaxis(x, -1, 1))
    with pytest.raises(rj.InputError, match="Wrap a PyTorch module"):
        rj.robust_accuracy(key, Viewing(1, 2, 3), x, np.zeros(2, int), BALL)


def test_gradients_outlast_inference_mode(x):
    model = rj.from_torch(module := nn.Linear(3, 1).eval())
    with torch.inference_mode():
        found = jax.grad(lambda x: model(x).sum())(x)
    np.testing.assert_allclose(found[0], module.weight[0].detach(), atol=1e-6)


def test_a_module_that_cannot_be_converted_is_saved_and_opens_with_like(key, x, tmp_path):
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.isfinite().all() else x.nan_to_num())

    module = Branching(3, 2).eval()
    trained = rj.train_encoder(key, x, BALL, encoder=rj.from_torch(module), steps=4)
    rj.save(tmp_path, trained, ball=BALL)
    with pytest.raises(rj.InputError, match=r"branches.*like="):
        rj.load(tmp_path)
    assert rj.load(tmp_path, like=module).encode.to_torch().weight.equal(trained.to_torch().weight)


TEAM = """
import torch
from sklearn.datasets import load_digits
from torch import nn

def load():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 12)
    module, (x, y) = nn.Sequential(*layers).eval(), map(torch.tensor, load_digits(return_X_y=True))
    codes = module[:4](x.float().view(-1, 1, 8, 8) / 16).detach()
    means = torch.stack([codes[y == k].mean(0) for k in range(10)])
    module[4].weight.data[:10], module[4].bias.data[:10] = means, -(means**2).sum(1) / 2
    return module
"""


def test_the_command_gives_a_file_for_load_state_dict_and_a_run_that_needs_no_code(tmp_path):
    (team := tmp_path / "team.py").write_text(TEAM)
    run, short = tmp_path / "run", "--steps 200 --head-steps 10 --critic-steps 10 --examples 32"
    assert main(f"train --from {team}:load --out {run} --radius 0.05 {short}".split()) == 0
    module, x = runpy.run_path(team)["load"](), rj.load_dataset("digits").x_test[:32]
    before = module(torch.tensor(x).movedim(-1, 1)).detach().numpy()
    alike = rj.load(run, like=module).encode
    module.load_state_dict(load_file(run / "hardened.safetensors"))
    assert module[1].running_mean.abs().min() > 0
    after = module(torch.tensor(x).movedim(-1, 1)).detach().numpy()
    for encode, codes in ((rj.load(run).encode, after), (alike, after)):
        np.testing.assert_allclose(encode(x), codes, atol=1e-5)
    np.testing.assert_allclose(rj.load(run, encoder="original").encode(x), before, atol=1e-5)
    drift = np.mean((after - before) ** 2) / np.var(before, axis=0).mean()
    results, y = json.loads((run / "results.json").read_text()), rj.load_dataset("digits").y_test
    assert 0 < results["drift"] == pytest.approx(drift, 0.01)
    for name, logits in (("original", before), ("robust", after)):
        assert results["accuracy"][name]["model"]["clean"] == np.mean(logits.argmax(1) == y[:32])
    assert main(["refresh", str(run), f"{team}:load"]) == 0
    np.testing.assert_allclose(rj.load(run).encode(x), after, atol=1e-5)
