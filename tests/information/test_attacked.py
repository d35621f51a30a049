import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import robust_jax as rj


def models(weights):
    return (lambda x: jnp.tanh(x @ weights[0])), (lambda x, z: x @ weights[1] @ z.T)


def attack(weights, x, radius=0.2):
    return rj.attacked_mi(
        jax.random.key(0), *models(weights), x, rj.Ball("linf", radius, bounds=None)
    )


def test_fools_a_frozen_critic_although_no_code_changes(key):
    def critic(x, z):
        return jnp.outer(x * (2 * abs(x) - 3), z)

    x = jnp.array([-2.0, 2.0])
    clean = rj.attacked_mi(key, jnp.sign, critic, x, rj.Ball("linf", 0, bounds=None))
    attacked = rj.attacked_mi(key, jnp.sign, critic, x, rj.Ball("linf", 1, bounds=None))
    assert clean.nats == pytest.approx(0.67499725, abs=1e-6)
    # The corner (-1, 1) that the gradient leads to. The other corners go down to -3.61.
    assert attacked.nats == pytest.approx(-1.43378083, abs=1e-5)
    np.testing.assert_array_equal(jnp.sign(attacked.x_adv), jnp.sign(x))


def test_matches_a_grid_search(key):
    x, grid = jnp.array([-1.0, 0.2, 1.0]), jnp.linspace(-0.3, 0.3, 21)
    offsets = jnp.stack(jnp.meshgrid(grid, grid, grid), -1).reshape(-1, 3)
    values = jax.vmap(lambda d: rj.donsker_varadhan(jnp.outer(x + d, jnp.tanh(x + d))))(offsets)
    found = rj.attacked_mi(key, jnp.tanh, jnp.outer, x, rj.Ball("linf", 0.3, bounds=None), steps=40)
    assert found.nats == pytest.approx(float(values.min()), abs=1e-3)


def test_gradient_holds_the_attack_fixed(rng):
    weights, x = jnp.asarray(rng.normal(size=(2, 3, 3))), jnp.asarray(rng.normal(size=(6, 3)))
    x_adv = attack(weights, x).x_adv

    def fixed(weights):
        encode, critic = models(weights)
        return rj.donsker_varadhan(critic(x_adv, encode(x_adv)))

    found = jax.grad(lambda weights: attack(weights, x).nats)(weights)
    assert np.all(abs(found).max(axis=(1, 2)) > 0.01)
    np.testing.assert_allclose(found, jax.grad(fixed)(weights), atol=1e-5)


def test_uses_the_given_negatives(key):
    x, mask = jnp.array([-1.0, 0.2, 1.0]), ~np.eye(3, dtype=bool)
    found = rj.attacked_mi(
        key, jnp.tanh, jnp.outer, x, rj.Ball("l2", 0.1, bounds=None), negatives=mask
    )
    scores = jnp.outer(found.x_adv, jnp.tanh(found.x_adv))
    np.testing.assert_allclose(found.nats, rj.donsker_varadhan(scores, negatives=mask), atol=1e-6)


def test_transforms(rng, check_transform):
    weights, x = jnp.asarray(rng.normal(size=(2, 2, 3, 3))), jnp.asarray(rng.normal(size=(2, 6, 3)))
    check_transform(attack, weights, x, jnp.array([0.1, 0.2]))


def test_a_sharded_batch_gives_the_one_device_answer(rng):
    weights, x = jnp.asarray(rng.normal(size=(2, 3, 3))), jnp.asarray(rng.normal(size=(6, 3)))
    sharded = jax.device_put(x, NamedSharding(Mesh(jax.devices(), "batch"), PartitionSpec("batch")))
    found = jax.device_get(jax.jit(attack)(weights, sharded))
    chex.assert_trees_all_close(found, attack(weights, x), atol=1e-5)


def test_a_critic_must_score_every_pair(key):
    with pytest.raises(ValueError, match="every pair"):
        rj.attacked_mi(key, jnp.tanh, jnp.multiply, jnp.ones(3), rj.Ball("l2", 1, bounds=None))
