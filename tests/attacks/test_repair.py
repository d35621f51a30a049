"""Models whose gradients mislead, and whose robust accuracy is that of a linear model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import robust_jax as rj
from robust_jax._attacks import campaign
from robust_jax._attacks.repair import Sites
from robust_jax._core.callables import as_traced

W, V = np.float32(np.random.default_rng(0).normal(size=(2, 784)))
Y = np.arange(16) % 2
X = np.float32(0.5 + 0.08 * np.outer(2 * Y - 1, np.sign(W)))


@jax.custom_vjp
def silent(u):
    return u


silent.defvjp(lambda u: (u, None), lambda _, slope: (0 * slope,))

# Each has the sign of u, and no useful slope at these inputs.
SQUASHES = {
    "tanh": jnp.tanh,
    "sigmoid": lambda u: 2 * jax.nn.sigmoid(u) - 1,
    "by hand": lambda u: 2 / (1 + jnp.exp(-u)) - 1,
    "erf": jax.lax.erf,
    "clip": lambda u: jnp.clip(u, -1, 1),
    "hard tanh": jax.nn.hard_tanh,
    "ReLUs": lambda u: jax.nn.relu(u + 1) - jax.nn.relu(u - 1) - 1,
    "sign": jnp.sign,
    "where": lambda u: jnp.where(u > 0, 1.0, -1.0),
    "cast": lambda u: 2 * (u > 0).astype(float) - 1,
    "round": jnp.round,
    "bytes": lambda u: u.astype(jnp.int32).astype(float),
    "stopped": jax.lax.stop_gradient,
    "own derivative": silent,
    "loop": lambda u: jax.lax.scan(lambda c, _: (jax.checkpoint(jnp.tanh)(c), None), u, None, 2)[0],
}


def decoyed(squash):
    def logits(x):
        margin = squash((x - 0.5) @ W) + 0.001 * (x - 0.5) @ V
        return jnp.stack([0 * margin, margin], axis=1)

    return logits


@pytest.mark.parametrize("name", SQUASHES)
def test_a_stand_in_has_the_models_values_and_the_hidden_slope(name):
    model = as_traced(decoyed(SQUASHES[name]))
    sites = Sites.of(model, X)
    stand_in, guide = sites.stand_in(1), sites.stand_in(1, smooth=name == "by hand")
    logits, slope = jax.jit(lambda x: (stand_in(x), jax.grad(lambda x: guide(x)[:, 1].sum())(x)))(X)
    assert sites.suspect.any()
    np.testing.assert_allclose(logits, model(X), rtol=1e-5)
    assert all(np.corrcoef(each, W)[0, 1] > 0.99 for each in np.asarray(slope[:2]))


def test_a_decoy_beside_a_saturated_unit_saves_nothing(key):
    model = decoyed(jnp.tanh)
    with pytest.warns(RuntimeWarning, match="repaired derivatives find"):
        found = rj.robust_accuracy(key, model, X, Y, rj.Ball("linf", 0.1, bounds=(0, 1)))
    assert (found.clean, found.robust, found.masked) == (1, 0, True)
    assert (model(found.x_adv).argmax(axis=1) != Y).all()


@pytest.mark.parametrize(
    "top",
    [
        lambda z: jnp.log(jax.nn.softmax(z) + 1e-12),
        lambda z: jax.nn.one_hot(z.argmax(axis=1), 4),
    ],
    ids=["log of a softmax", "one-hot"],
)
def test_a_sharpened_linear_model_gets_its_exact_figure(top, key, rng):
    x, w = np.float32(rng.uniform(-1, 1, (64, 100))), np.float32(rng.normal(size=(100, 4)))
    y = (x @ w).argmax(axis=1)
    gaps = w.T[y][:, None] - w.T[None]
    exact = (np.einsum("nkd,nd->nk", gaps, x) >= 0.03 * np.abs(gaps).sum(axis=2)).all(axis=1)
    with pytest.warns(RuntimeWarning, match="look masked"):
        found = rj.robust_accuracy(
            key, lambda x: top(100 * x @ w), x, y, rj.Ball("linf", 0.03, bounds=None)
        )
    assert 0.3 < exact.mean() < 0.7
    np.testing.assert_array_equal(found.survived, exact)


@pytest.mark.parametrize("activation", [jax.nn.relu, jax.nn.gelu, jax.nn.silu, jax.nn.elu])
def test_an_ordinary_network_is_not_suspected(activation, rng):
    def network(w, x):
        return jax.nn.log_softmax(activation(x @ w) @ w.T)

    x, w = np.float32(rng.normal(size=(32, 8))), np.float32(rng.normal(size=(8, 64)))
    assert not Sites.of(as_traced(Partial(network, w)), x).suspect.any()


def test_a_needless_trial_costs_under_a_tenth(key, rng, monkeypatch):
    def counted(self, attack, rows, *rest, **more):
        before = self.spent
        fell = run(self, attack, rows, *rest, **more)
        spent.append(self.spent - before)
        return fell

    run, totals = campaign.Campaign._run, []
    x, w = np.float32(rng.normal(size=(64, 8))), np.float32(rng.normal(size=(8, 2)))
    monkeypatch.setattr(campaign.Campaign, "_run", counted)
    model = Partial(lambda w, x: jnp.clip(x, -1, 1) @ w, w)
    for found in (Sites.of, lambda model, x: Sites(model, np.zeros(0), np.zeros(0, bool))):
        monkeypatch.setattr(Sites, "of", found)
        spent = []
        rj.robust_accuracy(
            key, model, x, model(x).argmax(axis=1), rj.Ball("linf", 0.1, bounds=None)
        )
        totals.append(sum(spent))
    assert totals[1] < totals[0] < 1.1 * totals[1]


def test_an_l2_attack_finds_a_unit_that_is_off_at_every_input(key, rng):
    """Its neighbour is on, so nothing looks masked, and its gradient leads elsewhere."""
    w = np.linalg.qr(rng.normal(size=(400, 2)))[0].astype(np.float32)

    def logits(x):
        score = jax.nn.relu(x @ w + jnp.array([[-0.8, 1]])) @ jnp.array([[20], [0.1]])
        return jnp.concatenate([jnp.ones_like(score), score], axis=1)

    x, y = np.float32(rng.normal(0, 0.01, (16, 400))), np.zeros(16, int)
    with pytest.warns(RuntimeWarning, match="repaired"):
        found = rj.robust_accuracy(key, logits, x, y, rj.Ball("l2", 1, bounds=None))
    assert (found.clean, found.robust) == (1, 0)
