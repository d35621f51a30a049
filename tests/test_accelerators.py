"""What would leave an accelerator idle, found without one.

Under `for_any_device` the procedures take an accelerator's batches and forms, and run on the CPU.
"""

import collections
import importlib
import inspect
import pkgutil
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._attacks.campaign import Campaign
from robust_jax._backend import batches, sizes
from robust_jax._backend.cpu import for_any_device
from robust_jax._core.callables import as_traced
from robust_jax._transport import pairwise

BALL = rj.Ball("linf", 0.03, bounds=(0, 1))
RNG = np.random.default_rng(0)
X = RNG.uniform(size=(600, 8, 8, 1)).astype(np.float32)
WEIGHTS = [np.float32(RNG.normal(0, 0.3, s)) for s in ((3, 3, 1, 2), (72, 8), (8, 3))]


def network(weights, x):
    numbers = "NHWC", "HWIO", "NHWC"
    x = jax.lax.conv_general_dilated(x - 0.5, weights[0], (1, 1), "VALID", None, None, numbers)
    return jax.nn.relu(jax.nn.relu(x).reshape(x.shape[0], -1) @ weights[1]) @ weights[2]


MODEL = Partial(network, jax.tree.map(jnp.asarray, WEIGHTS))
Y = np.asarray(MODEL(X)).argmax(axis=1)


@pytest.fixture
def calls(monkeypatch):
    """Every call of a procedure's program, by name: its jitted function and its arguments."""
    for found in pkgutil.walk_packages(rj.__path__, "robust_jax."):
        if found.name.split(".")[1] in ("_attacks", "_certificates", "_estimators", "_training"):
            importlib.import_module(found.name)
    made, wrapper = collections.defaultdict(list), batches._apply.__code__

    def watched(program):
        jitted = inspect.getclosurevars(program).nonlocals["alone"]

        def call(*args, **kwargs):
            made[program.__name__].append((jitted, args, kwargs))
            return program(*args, **kwargs)

        return call

    for module in [each for name, each in sys.modules.items() if name.startswith("robust_jax.")]:
        for name, value in [*vars(module).items()]:
            if getattr(value, "__code__", None) is wrapper:
                monkeypatch.setattr(module, name, watched(value))
    with for_any_device():
        yield made


def lowered(jitted, *args, **kwargs):
    traced = jitted.trace(*args, **kwargs)
    return [traced.lower(lowering_platforms=(name,)).as_text() for name in ("cuda", "tpu")]


def assert_plain(name, texts):
    for text in texts:
        assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)", text), name
        assert not re.search(r"[<x]f64>", text), name
        assert "rewritten_for_a_cpu" not in text, name


def test_every_main_program_lowers_with_no_callback_or_float64(calls, key, monkeypatch):
    monkeypatch.setattr("robust_jax._certificates.branching.batch_size", lambda *_: 4)
    x, y = X[:24], Y[:24]
    rj.breaking_radius(key, MODEL, x[:4], y[:4], BALL)
    rj.certified_accuracy(MODEL, x, y, BALL, branches=16)
    rj.smoothed_accuracy(key, MODEL, x[:1], y[:1], sigma=0.1, draws=64)
    rj.vulnerability(key, MODEL, x, BALL, steps=2, attack_steps=1)
    names = "_apply entropy_pgd apgd random_search visit shrink _margins at_the_root bounded _noisy"
    assert {*names.split(), "dispatch", "score_pairs", "merged", "_shares"} <= calls.keys()
    for name, made in calls.items():
        kinds = {type(args[0]): (jitted, args, kwargs) for jitted, args, kwargs in made}
        for jitted, args, kwargs in kinds.values():
            assert_plain(name, lowered(jitted, *args, **kwargs))


@pytest.mark.parametrize("objective", ["neighbour", "local", "worst_case", "certified", "distil"])
def test_every_training_step_lowers_with_no_callback_or_float64(objective, key, monkeypatch):
    from robust_jax._training import loop

    def dispatch(*arguments):
        assert_plain(objective, lowered(jitted, *arguments))
        raise InterruptedError

    jitted = inspect.getclosurevars(loop.dispatch).nonlocals["alone"]
    monkeypatch.setattr(loop, "dispatch", dispatch)
    encoder = MODEL if objective == "distil" else None
    with for_any_device(), pytest.raises(InterruptedError):
        rj.train_encoder(key, X[:64], BALL, objective=objective, encoder=encoder)


def test_the_check_sees_a_callback_and_float64():
    with pytest.raises((AssertionError, ValueError)):  # JAX may refuse to lower it at all.
        assert_plain("", lowered(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)), X))
    with jax.enable_x64(True), pytest.raises(AssertionError):
        assert_plain("", lowered(jax.jit(jnp.sin), X.astype(np.float64)))


def test_sinkhorn_lowers_with_no_callback_or_float64():
    solve = jax.jit(jax.grad(lambda costs: rj.sinkhorn(costs, epsilon=0.1).cost))
    assert_plain("sinkhorn", lowered(solve, X[:8, 0, :, 0]))


def sent(made):
    """How many arrays go from the host to the device in these calls."""
    return sum(
        isinstance(leaf, np.ndarray) for _, *given in made for leaf in jax.tree.leaves(given)
    )


def test_dispatches_and_transfers_grow_with_the_batches_and_not_the_steps(calls, key, monkeypatch):
    counts = {}
    for steps, size in ((2, None), (9, None), (2, 100)):
        calls.clear()
        campaign = Campaign(key, as_traced(MODEL), X, Y, BALL, np.asarray(MODEL(X)), size)
        for attack in (campaign.pgd(1e-5, steps), campaign.apgd(steps, None, 1.0)):
            campaign.standing[:] = True
            campaign.on_all(attack)
        made = [call for each in calls.values() for call in each]
        counts[steps, size] = len(made), sent(made)
    assert counts[2, None] == counts[9, None] and counts[2, None][0] == 4
    assert counts[2, 100] == tuple(6 * count for count in counts[2, None])

    calls.clear()
    puts, put = [], jax.device_put
    monkeypatch.setattr("robust_jax._training.loop._DISPATCH_SECONDS", 1e6)
    monkeypatch.setattr(jax, "device_put", lambda x, *a, **k: puts.append(x) or put(x, *a, **k))
    rj.train_head(key, MODEL, X, Y, BALL, steps=200, attack_steps=5)
    assert len(calls["dispatch"]) == 1 + 200 // 50 and not sent(calls["dispatch"])
    assert sum(np.shape(each)[:1] == (50,) for each in puts) == 2 * 200 // 50


def test_batches_follow_the_memory(calls, monkeypatch):
    model, many = batches.remember(as_traced(MODEL)), RNG.uniform(size=(3000, 8, 8, 1)).astype("f")
    np.testing.assert_allclose(batches.in_batches(model, many), MODEL(many), atol=1e-5)
    assert len(calls["_apply"]) == 1
    found = []
    for memory in (2**10, 2**22, 2**24, 2**40):
        monkeypatch.setattr(sizes, "device_bytes", lambda memory=memory: memory)
        found.append(sizes.at_once(model, X, on_cpu=64))
    assert found[0] == 1 < found[1] == found[2] // 4 and found[3] == sizes.MOST


def test_distances_are_the_same_in_large_tiles():
    x, z = X[:150, 0, :, 0], X[150:450, 0, :, 0]
    with for_any_device():
        (tile,) = pairwise.tiles(lambda *both: pairwise.distances("l1", *both), x, z)
    np.testing.assert_array_equal(tile[2], pairwise.distance_matrix("l1", x, z))


@pytest.mark.parametrize("length", [lambda x: x.shape[0], len])
def test_a_stored_program_has_a_plain_form_for_accelerators(length, key, tmp_path):
    def model(weights, x):
        return network(weights, x).reshape(length(x), -1)

    trained = rj.train_encoder(key, X[:32], BALL, encoder=Partial(model, *MODEL.args), steps=1)
    rj.save(tmp_path / "run", trained, ball=BALL)
    encode = rj.load(tmp_path / "run").encode
    slope = jax.jit(jax.grad(lambda x: (encode(x) ** 2).sum()))
    for text in lowered(slope, X[:100]):
        assert "stablehlo.convolution" in text and "optimization_barrier" not in text
        assert ("stablehlo.while" in text) == (length is len)
    program, some = encode.unchecked, X[: 64 if length is len else 5]
    codes, pull_back = jax.vjp(trained.encode, jnp.asarray(some))
    np.testing.assert_allclose(program.forward[1].call(program.leaves, some), codes, atol=1e-5)
    found = program.backward[1].call(program.leaves, some, codes)
    np.testing.assert_allclose(found, pull_back(codes)[0], atol=1e-4)


def test_a_pytorch_module_gives_the_same_through_the_host():
    torch = pytest.importorskip("torch")
    model, x = rj.from_torch(torch.nn.Linear(8, 3).eval()), X[:5, 0, :, 0]
    both = jax.value_and_grad(lambda x: (model(x) ** 2).sum())
    with for_any_device():
        found = both(x)
    for here, there in zip(both(x), found, strict=True):
        np.testing.assert_array_equal(here, there)
