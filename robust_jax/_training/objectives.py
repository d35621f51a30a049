"""What an encoder is trained to maximise. Each objective is a task for `loop.fit`.

Parameters and state are dictionaries with an entry for each module.
Attacks call modules in evaluation mode, so they never touch batch statistics.
"""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .._attacks.pgd import last_iterate
from .._callables import STATIC
from .._information.attacked import attacked_mi
from .._information.bounds import infonce, mine, sample_negatives
from .._threat import Ball, rows, scaled
from ..nets._critics import all_dots
from .loop import Batch, Metrics
from .modules import Bound, Variables, bind, initialise

Outcome = tuple[Array, tuple[Variables, Metrics]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adversary:
    """The attack that a model trains against. Its radius rises over the share `warm_up`."""

    ball: Ball
    step_fraction: float
    warm_up: float
    steps: int = dataclasses.field(metadata=STATIC)

    def strength(self, elapsed: Array) -> Array:
        return jnp.where(elapsed < self.warm_up, elapsed / jnp.maximum(self.warm_up, 1e-9), 1.0)

    def attack(self, key: Array, objective: Any, x: Array, elapsed: Array) -> Array:
        if self.steps == 0:
            return x
        ball = scaled(self.ball, self.strength(elapsed))
        return last_iterate(key, objective, x, ball, self.steps, self.step_fraction)


@dataclasses.dataclass(frozen=True)
class Objective:
    METRICS: ClassVar[tuple[str, ...]] = ("nats",)

    adversary: Adversary
    encoder: nn.Module = dataclasses.field(metadata=STATIC)
    # Trained beside the encoder, then discarded.
    partner: nn.Module = dataclasses.field(metadata=STATIC)
    mirror: bool = dataclasses.field(metadata=STATIC)
    bfloat16: bool = dataclasses.field(metadata=STATIC)

    def view(self, key: Array, x: Array) -> Array:
        if not self.mirror:
            return x
        return jnp.where(jax.random.bernoulli(key, shape=(len(x), 1, 1, 1)), x[:, :, ::-1], x)

    def init(self, key: Array, x: np.ndarray) -> tuple[Variables, Variables]:
        encoder_key, partner_key = jax.random.split(key)
        x = x[:2]
        params, state = {}, {}
        params["encoder"], state["encoder"] = initialise(encoder_key, self.encoder, x)
        z = jnp.zeros(jax.eval_shape(self.bound("encoder", params, state), x).shape)
        for name, inputs in self.partner_inputs(x, z).items():
            params[name], state[name] = initialise(partner_key, self.partner, *inputs)
        return params, state

    def partner_inputs(self, x: np.ndarray, z: Array) -> dict[str, tuple[Any, ...]]:
        """Names each copy of the partner, with arguments to initialise it on."""
        return {"partner": (rows(z),)}

    def bound(self, name: str, params: Variables, state: Variables) -> Bound:
        module = self.encoder if name == "encoder" else self.partner
        return bind(module, params[name], state[name], self.bfloat16)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Neighbour(Objective):
    """InfoNCE between an attacked input's code and the descriptor of one of its neighbours.

    A batch has inputs, and for each the rows of `descriptors` that it may be paired with.
    """

    descriptors: Array
    temperature: float

    def partner_inputs(self, x: np.ndarray, z: Array) -> dict[str, tuple[Any, ...]]:
        return {"code": (rows(z),), "descriptor": (self.descriptors[:2],)}

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        pick_key, view_key, attack_key, train_key = jax.random.split(key, 4)
        (x, near), encoder = batch, self.bound("encoder", params, state)

        def embed(name: str, values: Array) -> Array:
            p = self.bound(name, params, state)(rows(values))
            return p * lax.rsqrt(jnp.sum(p**2, axis=1, keepdims=True) + 1e-12)

        pick = jax.random.randint(pick_key, (len(x), 1), 0, near.shape[1])
        anchors = embed("descriptor", self.descriptors[jnp.take_along_axis(near, pick, 1)[:, 0]])

        def information(z: Array) -> Array:
            return infonce(all_dots(embed("code", z), anchors) / self.temperature)

        x, fixed = self.view(view_key, x), encoder.folded()
        x_adv = self.adversary.attack(attack_key, lambda x: -information(fixed(x)), x, elapsed)
        z, after = encoder.training(train_key, x_adv)
        nats = information(z)
        return -nats, ({**state, "encoder": after}, {"nats": nats})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WorstCase(Objective):
    """Zhu et al.'s (5.2): I - beta RV = (1 - beta) I + beta I_worst. Beta = 0 is InfoMax."""

    beta: float = dataclasses.field(metadata=STATIC)
    negatives: int | None = dataclasses.field(metadata=STATIC)

    @property
    def weights(self) -> dict[str, float]:
        terms = {"clean": 1 - self.beta, "attacked": self.beta}
        return {name: weight for name, weight in terms.items() if weight}

    def partner_inputs(self, x: np.ndarray, z: Array) -> dict[str, tuple[Any, ...]]:
        return dict.fromkeys(self.weights, (x, z))

    def init(self, key: Array, x: np.ndarray) -> tuple[Variables, Variables]:
        params, state = super().init(key, x)
        averages = {name: jnp.full((), -jnp.inf, x.dtype) for name in self.weights}
        return params, {**state, "log_average": averages}

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        mask_key, view_key, attack_key, train_key = jax.random.split(key, 4)
        mask, size = None, len(batch[0])
        if self.negatives is not None:
            mask = sample_negatives(mask_key, size, min(self.negatives, size))
        after = {**state, "log_average": {}}
        loss = jnp.zeros(())
        for name, weight in self.weights.items():
            x = self.view(view_key, batch[0])
            if name == "attacked":
                ball = scaled(self.adversary.ball, self.adversary.strength(elapsed))
                x = attacked_mi(
                    attack_key,
                    self.bound("encoder", params, state).folded(),
                    self.bound(name, params, state).folded(),
                    x,
                    ball,
                    steps=self.adversary.steps,
                    step_size=ball.radius * self.adversary.step_fraction,
                    negatives=mask,
                ).x_adv
            z, after["encoder"] = self.bound("encoder", params, after).training(train_key, x)
            # Each critic climbs its own bound. Only the encoder feels the weight, which is
            # negative for the clean term once beta passes 1.
            z = lax.stop_gradient(z) + weight * (z - lax.stop_gradient(z))
            scores, after[name] = self.bound(name, params, state).training(train_key, x, z)
            bound = mine(scores, state["log_average"][name], negatives=mask)
            after["log_average"][name] = bound.log_average
            loss -= bound.nats
        return loss, (after, {"nats": bound.nats})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Supervised(Objective):
    """Cross-entropy under attack (Madry et al. 2018). H(Y) less that bounds I(Y; Z) from below."""

    label_entropy: float

    def loss(
        self, params: Variables, state: Variables, key: Array, batch: Batch, elapsed: Array
    ) -> Outcome:
        view_key, attack_key, train_key = jax.random.split(key, 3)
        encoder, head = (self.bound(name, params, state) for name in ("encoder", "partner"))

        def entropy(z: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(head(rows(z)), batch[1])

        x, fixed = self.view(view_key, batch[0]), encoder.folded()
        x = self.adversary.attack(attack_key, lambda x: entropy(fixed(x)), x, elapsed)
        z, after = encoder.training(train_key, x)
        loss = entropy(z).mean()
        return loss, ({**state, "encoder": after}, {"nats": self.label_entropy - loss})
