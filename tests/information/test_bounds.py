import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import robust_jax as rj

SCORES = np.array([[2.0, 0.0, -1.0], [0.5, 1.0, 0.0], [-1.0, 1.0, 3.0]])
BOUNDS = [rj.donsker_varadhan, rj.infonce, lambda scores: rj.mine(scores).nats]


@pytest.mark.parametrize("shift", [0, 1e4, -1e4])
def test_known_values(shift):
    scores = SCORES + shift
    assert rj.donsker_varadhan(scores) == pytest.approx(0.57834823, abs=1e-6)
    assert rj.infonce(scores) == pytest.approx(0.76759652, abs=1e-6)
    off_diagonal = ~np.eye(3, dtype=bool)
    assert rj.donsker_varadhan(scores, negatives=off_diagonal) == pytest.approx(1.8312757, abs=1e-6)


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize("constant", [0, 1000])
def test_a_constant_critic_finds_nothing(bound, constant):
    assert bound(np.full((7, 7), constant)) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("scale", [0.1, 3, 1e4])
def test_match_scipy_and_are_ordered(scale, rng):
    scores = (scale * (rng.uniform(-1, 1, (9, 9)) + np.eye(9))).astype(np.float32)
    exact = scores.astype(np.float64)
    dv, nce = rj.donsker_varadhan(scores), rj.infonce(scores)
    assert dv == pytest.approx(np.trace(exact) / 9 - logsumexp(exact, b=1 / 81), rel=1e-5)
    assert nce == pytest.approx(np.mean(np.diag(exact) - logsumexp(exact, 1, 1 / 9)), rel=1e-5)
    assert dv <= nce <= np.log(9)
    for bound in BOUNDS:
        assert np.isfinite(jax.grad(bound)(scores)).all()


def test_a_huge_score_outside_the_mask_does_no_harm():
    def bound(scores):
        return rj.donsker_varadhan(scores, negatives=~np.eye(3, dtype=bool))

    value, gradient = jax.value_and_grad(bound)(1e4 * jnp.eye(3))
    assert value == 1e4
    assert np.isfinite(gradient).all()


def test_negatives_are_uniform_subsets_drawn_for_each_row(key):
    masks = np.asarray(
        jax.vmap(lambda k: rj.sample_negatives(k, 6, 2))(jax.random.split(key, 3000))
    )
    assert np.all(masks.sum(axis=2) == 2)
    np.testing.assert_allclose(masks.mean(axis=0), 1 / 3, atol=0.04)
    np.testing.assert_allclose((masks[:, 0] & masks[:, 1]).mean(axis=0), 1 / 9, atol=0.03)


@pytest.mark.parametrize("shift", [0, 1e4, -1e4])
def test_mine_divides_its_gradient_by_the_moving_average(shift):
    average = 0.9 * 5.0 + 0.1 * np.exp(SCORES).mean()

    def bound(scores):
        result = rj.mine(scores, np.log(5.0) + shift, decay=0.9)
        return result.nats, result.log_average

    (value, log_average), gradient = jax.value_and_grad(bound, has_aux=True)(SCORES + shift)
    assert value == pytest.approx(0.57834823, abs=1e-6)
    assert log_average - shift == pytest.approx(np.log(average), abs=2e-3 if shift else 1e-6)
    expected = np.eye(3) / 3 - np.exp(SCORES) / 9 / average
    np.testing.assert_allclose(gradient, expected, atol=1e-3 if shift else 1e-6)


def test_mine_starts_uncorrected_and_survives_a_jump_in_scores():
    def gradient(past):
        return jax.grad(lambda scores: rj.mine(scores, past).nats)(SCORES)

    np.testing.assert_allclose(gradient(-np.inf), jax.grad(rj.donsker_varadhan)(SCORES), atol=1e-6)
    assert np.isfinite([gradient(-1e4), gradient(1e4)]).all()


def test_transforms(rng, check_transform):
    def everything(seed, scores):
        mask = rj.sample_negatives(jax.random.key(seed), 5, 3)
        dv = rj.donsker_varadhan(scores, negatives=mask)
        return dv, rj.infonce(scores), rj.mine(scores, 0.3, negatives=mask)

    check_transform(everything, jnp.arange(2), jnp.asarray(rng.normal(size=(2, 5, 5))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.infonce(np.ones((2, 3))), "square"),
        (lambda: rj.donsker_varadhan(SCORES, negatives=np.eye(3)), "boolean"),
        (lambda: rj.donsker_varadhan(SCORES, negatives=SCORES > 9), "no pair"),
        (lambda: rj.mine(SCORES, decay=1), "decay"),
        (lambda: rj.sample_negatives(jax.random.key(0), 3, 4), "at most"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
