"""The default optimisers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._backend.cpu import ROUNDED


@functools.lru_cache(maxsize=32)  # Equal settings give the same object, and so compile once.
def cosine_adamw(
    peak: float, steps: int, weight_decay: float = 1e-4
) -> optax.GradientTransformation:
    return optax.adamw(_cosine(peak, steps), weight_decay=weight_decay)


@functools.lru_cache(maxsize=32)
def clipped_adamw(peak: float, steps: int) -> optax.GradientTransformation:
    """For interval bounds, whose gradients spike as the radius rises."""
    return optax.chain(optax.clip_by_global_norm(10), cosine_adamw(peak, steps))


@functools.lru_cache(maxsize=32)
def cosine_muon(peak: float, steps: int, bfloat16: bool = False) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) for the encoder's kernels, and AdamW for everything else."""

    def matrices(params: Any) -> Any:
        def axes(path: tuple[Any, ...], value: Array) -> Any:
            if value.ndim < 2 or path[0] != jax.tree_util.DictKey("encoder"):
                return None
            return optax.contrib.MuonDimensionNumbers(tuple(range(value.ndim - 1)), value.ndim - 1)

        return jax.tree.map_with_path(axes, params)

    muon = optax.contrib.muon(
        _cosine(peak, steps),
        weight_decay=0.1,
        adam_weight_decay=0.1,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.2,
    )

    def update(*arguments: Any) -> Any:
        with jax.default_matmul_precision(ROUNDED.name):
            return muon.update(*arguments)

    return optax.GradientTransformation(muon.init, update) if bfloat16 else muon  # type: ignore[arg-type]


@functools.lru_cache(maxsize=32)
def relative_adam(peak: float, steps: int) -> optax.GradientTransformation:
    """Adam, with each array's steps in proportion to its size.

    A trained model's weights differ in scale by layer and by model, so no absolute rate suits all.
    """
    return optax.chain(
        optax.scale_by_adam(b2=0.99),
        optax.scale_by_param_block_rms(),
        optax.scale_by_learning_rate(_cosine(peak, steps)),
    )


def _cosine(peak: float, steps: int) -> optax.Schedule:
    rise = steps // 20
    return optax.warmup_cosine_decay_schedule(peak / 20, peak, rise, max(steps, rise + 1))


@functools.lru_cache(maxsize=32)
def constant_adam(rate: float) -> optax.GradientTransformation:
    return optax.adam(rate)


def stepped_sgd(steps: int) -> optax.GradientTransformation:
    """As Zhu et al. (2020, D.1) train their deep classifiers."""
    schedule = optax.exponential_decay(0.1, max(steps // 4, 1), 0.1, staircase=True)
    return optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(schedule, momentum=0.9))


def first_moves(optimizer: optax.GradientTransformation, params: Any) -> Array:
    """How far a few steps on a constant gradient go, which tells one optimiser from another."""

    def step(state: Any, _: None) -> tuple[Any, Array]:
        updates, state = optimizer.update(jax.tree.map(jnp.ones_like, params), state, params)
        return state, optax.tree.norm(updates)

    return jax.jit(lambda: lax.scan(step, optimizer.init(params), length=3)[1])()
