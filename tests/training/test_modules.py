import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._backend.cpu import fast_on_a_cpu
from robust_jax._training.modules import Bound

NETWORKS = {"encoder": rj.nets.Encoder(4, 8, 3), "critic": rj.nets.DotCritic(4, 8)}


@pytest.fixture(params=NETWORKS)
def network(request, key, rng):
    """With every weight and statistic away from its start, and inputs for it."""
    module, x = NETWORKS[request.param], rng.uniform(size=(5, 9, 8, 2)).astype(np.float32)
    inputs = (x,) if request.param == "encoder" else (x, x[:, 0, :, 0])
    shapes = jax.eval_shape(module.init, key, *inputs)
    variables = jax.tree.map(lambda s: rng.uniform(0.1, 1, s.shape).astype(np.float32), shapes)
    variables["params"] = jax.tree.map(lambda a: a - 0.5, variables["params"])
    return Bound(module, variables), inputs


@pytest.mark.usefixtures("full_precision")
def test_folding_removes_batch_normalisation_and_keeps_the_function(network):
    bound, inputs = network
    assert "rsqrt" not in str(jax.make_jaxpr(bound.folded())(*inputs))
    np.testing.assert_allclose(jax.jit(bound.folded())(*inputs), jax.jit(bound)(*inputs), atol=1e-5)


def test_on_a_cpu_bfloat16_rounds_only_the_operands_of_wide_products(key, rng):
    x, module = rng.normal(size=(32, 32)).astype(np.float32), nn.Dense(32, use_bias=False)
    for rows, kind in ((32, jnp.bfloat16), (8, jnp.float32)):
        half = Bound(module, {"params": {"kernel": x}}, bfloat16=True)
        rounded = x.astype(kind).astype(np.float64)
        found = jax.jit(fast_on_a_cpu(half))(x[:rows])
        np.testing.assert_allclose(found, rounded[:rows] @ rounded, atol=1e-5)


def test_elsewhere_bfloat16_reaches_the_layers_and_not_the_scores(network, monkeypatch):
    monkeypatch.setattr("robust_jax._training.modules.on_a_cpu", lambda: False)
    bound, inputs = network
    half = Bound(bound.module, bound.variables, bfloat16=True)
    steps = jax.make_jaxpr(half)(*inputs).eqns
    types = [s.invars[0].aval.dtype.name for s in steps if s.primitive.name == "dot_general"]
    assert (
        types == ["bfloat16"] * 2 if len(inputs) == 1 else types == ["bfloat16"] * 6 + ["float32"]
    )
    found = jax.jit(half)(*inputs)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, jax.jit(bound)(*inputs), atol=0.02)
