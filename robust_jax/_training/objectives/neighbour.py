"""The worst-case information about a near neighbour of the input."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._certificates.bounds import over
from ..._certificates.region import Region
from ..._core.checks import check_count, check_number, check_positive, check_switch
from ..._core.settings import argument, setting
from ..._core.threat import Ball, rows
from ..._information.bounds import infonce
from ...nets import MLPHead
from ...nets._critics import all_dots
from ..descriptors import describe
from ..loop import Batch, Data, Outcome
from ..modules import Variables, bind, initialise
from ..neighbours import nearest_neighbours
from .base import BuiltIn

_EMBEDDING = MLPHead(64, 256)
_LEAST_ROWS = 4096
_BOUNDED = 32  # Examples of each batch.


@dataclasses.dataclass(frozen=True)
class ByNeighbours(BuiltIn):
    """For an objective that learns from which inputs are alike."""

    neighbours: int = setting(
        10, "How many of an input's nearest it may be paired with, 10 by default.", check_count
    )
    teacher: Any = argument(None, "An encoder whose codes say which inputs are alike.")
    steady: bool = setting(
        False,
        "Take colour photographs for neighbours whatever their crop, mirror and colours. It is "
        "ignored for other data, and with a teacher.",
        check_switch,
    )

    @classmethod
    def remedy(cls, settings: dict[str, Any]) -> str | None:
        return None if settings.get("teacher") else "a --teacher"

    def described(self, x: np.ndarray, ball: Ball) -> tuple[np.ndarray, np.ndarray]:
        """Each input's descriptor, and the rows of its neighbours."""
        points = describe(x, ball, self.teacher, self.steady)
        # In a small data set the tenth neighbour is no longer near.
        return points, nearest_neighbours(points, min(self.neighbours, max(len(x) // 20, 1)))


@dataclasses.dataclass(frozen=True)
class Neighbour(ByNeighbours):
    """InfoNCE between an attacked input's code and the descriptor of one of its neighbours.

    A batch has inputs, and for each the rows of `descriptors` that it may be paired with.
    """

    learning_rate: ClassVar[float] = 1.5e-2

    temperature: float = setting(
        0.2, "What divides the cosines in the neighbour objective's loss.", check_positive
    )
    narrowing: float = setting(
        0.0,
        "The weight of a penalty on the width of the neighbour objective's interval bounds, which "
        "lets branching prove the encoder. The digits and tables have one by default.",
        check_number,
    )
    descriptors: Any = None

    def prepare(self, x: np.ndarray, labels: np.ndarray | None, ball: Ball) -> tuple[Self, Data]:
        points, near = self.described(x, ball)
        temperature: Any = jnp.asarray(self.temperature)  # Traced, so that a sweep compiles once.
        # Small sets then share a compiled program, as a run's trial encoder does with its own.
        points = np.pad(points, ((0, max(_LEAST_ROWS - len(points), 0)), (0, 0)))
        ready = dataclasses.replace(
            self, temperature=temperature, descriptors=jnp.asarray(points), teacher=None
        )
        return ready, (x, near)

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Variables, Variables]:
        params, state = {}, {}
        for name, values in (("code", rows(z)), ("descriptor", self.descriptors[:2])):
            params[name], state[name] = initialise(key, _EMBEDDING, values)
        return params, state

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        pick_key, _, attack_key, train_key = jax.random.split(key, 4)
        x, near = batch

        def project(name: str, values: Array, bfloat16: bool = encoder.bfloat16) -> Array:
            return bind(_EMBEDDING, params[name], state[name], bfloat16)(rows(values))

        def embed(name: str, values: Array) -> Array:
            p = project(name, values)
            return p * lax.rsqrt(jnp.sum(p**2, axis=1, keepdims=True) + 1e-12)

        pick = jax.random.randint(pick_key, (len(x), 1), 0, near.shape[1])
        anchors = embed("descriptor", self.descriptors[jnp.take_along_axis(near, pick, 1)[:, 0]])

        def information(z: Array) -> Array:
            return infonce(all_dots(embed("code", z), anchors) / self.temperature)

        x_adv = adversary(attack_key, lambda x: -information(encoder(x)), x)
        z = encoder.training(train_key, x_adv)
        loss = -(nats := information(z))
        if self.narrowing:
            # Taken at the code, the ratio would fall as one robust feature drowned all the others.
            exact = dataclasses.replace(encoder.bound.folded(), bfloat16=False)
            region = Region.of(adversary.ball, x[:_BOUNDED], careful=False)
            found = over(lambda x: project("code", exact(x), False), region)
            ratio = _length(found.high - found.low) / 2 / _length(project("code", z[:_BOUNDED]))
            loss += self.narrowing * jnp.log1p(ratio.mean())
        return loss, (state, {"nats": nats})


def _length(vectors: Array) -> Array:
    return jnp.sqrt(jnp.sum(vectors**2, axis=1) + 1e-12)
