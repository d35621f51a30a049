"""Models that are random on purpose, against closed forms."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom, norm

import robust_jax as rj
from robust_jax._cli import main

W = np.float32([1.0, -2.0, 0.5, 1.5])


def noisy(key, x):
    score = (x + 0.3 * jax.random.normal(key, x.shape)) @ W
    return jnp.stack([0 * score, score], axis=1)


@pytest.mark.parametrize(("name", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_model_under_noise_has_the_gaussian_accuracy(name, dual, key, rng):
    x = np.float32(rng.normal(0, 0.4, (128, 4)))
    y, ball = (x @ W > 0).astype(int), rj.Ball(name, 0.1, bounds=None)
    found = rj.robust_accuracy(key, rj.Stochastic(noisy), x, y, ball)
    assert not found.masked
    spread, lost = 0.3 * np.linalg.norm(W), 0.1 * np.linalg.norm(W, dual)
    expected = norm.cdf((np.abs(x @ W) - lost) / spread)
    assert found.clean == pytest.approx(norm.cdf(np.abs(x @ W) / spread).mean(), abs=0.008)
    assert found.robust == pytest.approx(expected.mean(), abs=0.008)
    np.testing.assert_allclose(found.survived, expected, atol=0.12)
    np.testing.assert_allclose((x - found.x_adv) @ W * (2 * y - 1), lost, rtol=0.02)
    assert found.interval[0] < expected.mean() < found.interval[1]


@pytest.mark.parametrize("wrapped", [False, True])
def test_pgd_follows_the_mean_gradient_where_one_draw_misleads(wrapped, key):
    def score(key, x):
        return (x * (W[None] + 2 * jax.random.normal(key, x.shape))).sum(axis=1)

    model, ball = rj.Stochastic(score, draws=256), rj.Ball("linf", 1.0, bounds=None)
    objective = jax.jit(lambda x: 2 * model(x)) if wrapped else model
    found = jax.jit(lambda key: rj.pgd(key, objective, jnp.zeros((8, 4)), ball))(key)
    np.testing.assert_allclose(found, np.tile(np.sign(W), (8, 1)), atol=0.06)


def test_a_procedure_that_draws_no_keys_says_so(key):
    x, y, ball = np.eye(4, dtype=np.float32), np.zeros(4, int), rj.Ball("l2", 1, bounds=None)
    with pytest.raises(rj.InputError, match="model is random"):
        rj.certified_accuracy(rj.Stochastic(noisy), x, y, ball)
    np.testing.assert_array_equal(rj.Stochastic(noisy)(key, x), noisy(key, x))


def test_pytorchs_dropout_has_the_binomial_accuracy(key):
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(4, 2))
    module[1].weight.data = torch.tensor([[0.0] * 4, [1.0] * 4])
    module[1].bias.data = torch.tensor([0.0, -3.5])
    with pytest.raises(rj.InputError, match="stochastic=True"):
        rj.from_torch(module)
    model, state = rj.from_torch(module, stochastic=True), torch.get_rng_state()
    x, ball = np.ones((16, 4), np.float32), rj.Ball("linf", 0.3, bounds=None)
    found = rj.robust_accuracy(key, model, x, np.ones(16, int), ball)
    # Each input that is kept adds 2, or 1.4 under attack, and the sum must pass 3.5.
    assert found.clean == pytest.approx(binom.sf(1, 4, 0.5), abs=0.025)
    assert found.robust == pytest.approx(binom.sf(2, 4, 0.5), abs=0.025)
    np.testing.assert_array_equal(model(key, x), model(key, x))
    assert torch.equal(torch.get_rng_state(), state)


def test_an_audit_scores_the_expected_accuracy(tmp_path, rng, capsys):
    x = np.float32(rng.normal(0, 0.4, (400, 4)))
    y = (x @ W > 0).astype(int)
    np.savez(tmp_path / "d.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:])
    (tmp_path / "noisy.py").write_text(
        "import jax, numpy as np, robust_jax as rj\n"
        f"W = np.float32([[0, w] for w in {W.tolist()}])\n"
        "load = lambda: rj.Stochastic(lambda k, x: (x + 0.3 * jax.random.normal(k, x.shape)) @ W)\n"
    )
    flags = f"--data {tmp_path}/d.npz --radius 0.1 --quick --out {tmp_path}/out".split()
    assert main(["audit", f"{tmp_path}/noisy.py:load", *flags]) == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    expected = norm.cdf((np.abs(x[300:] @ W) - 0.5) / (0.3 * np.linalg.norm(W))).mean()
    assert results["model"][-1]["robust"] == pytest.approx(expected, abs=0.01)
    assert results["probe"][-1]["robust"] == pytest.approx(expected, abs=0.03)
    assert "The model is random" in capsys.readouterr().out
