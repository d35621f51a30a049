"""Bounds on PyTorch modules, and what is done about a conversion that fails or is wrong."""

import os

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._pytorch import conversion

torch = pytest.importorskip("torch")
nn = torch.nn

BALL = rj.Ball("linf", 0.2, bounds=None)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_linear_module_has_the_exact_certificate_of_its_present_weights(rng):
    torch.manual_seed(0)
    module, x = nn.Linear(6, 2, bias=False).eval(), np.float32(rng.normal(size=(64, 6)))
    # With an array in it, the model's compiled program is used again.
    model = Partial(lambda f, gain, x: gain * f(x), rj.from_torch(module), np.float32(2))
    for _ in range(2):
        module.weight.data.normal_()
        gap = np.diff(module.weight.detach().numpy(), axis=0)[0]
        found = rj.certified_accuracy(model, x, (x @ gap > 0).astype(int), BALL)
        np.testing.assert_array_equal(found.proved, np.abs(x @ gap) > 0.2 * np.abs(gap).sum())


def test_a_cnns_bounds_hold_in_pytorch_and_are_narrow(rng):
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    module = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.SiLU(), nn.Linear(16, 3)).eval()
    module[1].running_mean.normal_()
    x, ball = rng.random((1, 6, 6, 1), np.float32), rj.Ball("linf", 0.01, bounds=None)
    found = rj.interval_bounds(rj.from_torch(module, channels_first=True), x, ball)
    corners = np.float32(x + 0.01 * rng.choice([-1, 1], (500, 6, 6, 1)))
    outputs = module(torch.tensor(corners).movedim(-1, 1)).detach().numpy()
    assert (np.asarray(found.low) <= outputs).all() and (outputs <= np.asarray(found.high)).all()
    assert (found.high - found.low < 10 * np.ptp(outputs, axis=0)[None]).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.sin, r"no bound for the operation aten.sin in the layer 1 \(Applying\)"),
        (torch.special.airy_ai, r"cannot run aten.special_airy_ai in the layer 1 \(Applying\)"),
        (lambda x: x if x.sum() > 0 else x * 1, "branches on the values"),
    ],
)
def test_a_refusal_is_in_pytorchs_words(function, message, rng):
    model = rj.from_torch(nn.Sequential(nn.Linear(3, 2), Applying(function)).eval())
    with pytest.raises(rj.InputError, match=message):
        rj.certified_accuracy(model, rng.random((4, 3), np.float32), np.zeros(4, int), BALL)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda z: z + 0.01, "outputs differ"),
        (lambda z: 2 * z - jax.lax.stop_gradient(z), "gradients differ"),
    ],
)
def test_a_wrong_conversion_proves_nothing(wrong, message, monkeypatch, rng):
    right = conversion.converted
    monkeypatch.setattr(conversion, "converted", lambda *given: wrong(right(*given)))
    model, x = rj.from_torch(nn.Linear(3, 2).eval()), rng.random((4, 3), np.float32)
    with pytest.raises(rj.InputError, match=message):
        rj.certified_accuracy(model, x, np.zeros(4, int), BALL)
    with pytest.raises(rj.InputError, match=message):
        rj.interval_bounds(model, x, BALL)
    assert np.isnan(jax.jit(lambda x: rj.interval_bounds(model, x, BALL).low)(x)).all()


def test_the_converter_leaves_pytorch_as_it_was():
    conversion._torchax()
    assert str(torch.accelerator.current_accelerator()) != "jax"
    assert torch.backends.mha.get_fastpath_enabled()
    assert "ENABLE_RUNTIME_UPTIME_TELEMETRY" not in os.environ
