"""A proved floor on the worst-case information, which needs no label and no attack."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._certificates.bounds import over
from ..._certificates.region import Region
from ..._checks import check_count
from ..._information.entropy import entropy
from ..._threat import Ball, rows
from ..descriptors import clusters_of, describe
from ..loop import Batch, Data, Outcome
from ..modules import Variables
from ..neighbours import nearest_neighbours
from .base import Objective

_CLUSTERS, _EXAMPLES_PER_CLUSTER, _SMOOTHINGS = 100, 20, 4


@dataclasses.dataclass(frozen=True)
class Certified(Objective):
    """H(C) less a linear probe's greatest cross-entropy in the ball, by interval bounds.

    C is the cluster of a random one of the input's neighbours, or its label if labels are given.
    A batch has inputs, and for each the values of C to draw from.
    """

    learning_rate: ClassVar[float] = 3e-3
    _mirror_stream: ClassVar[int] = 1

    neighbours: int = 10
    teacher: Any = None
    steady: bool = False
    counts: Any = None

    def prepare(self, x: np.ndarray, labels: np.ndarray | None, ball: Ball) -> tuple[Self, Data]:
        check_count("neighbours", self.neighbours)
        if labels is None:
            points = describe(x, ball, self.teacher, self.steady)
            near = nearest_neighbours(points, min(self.neighbours, max(len(x) // 20, 1)))
            # Averaging over neighbours draws the points together, so that clusters part at gaps.
            for _ in range(_SMOOTHINGS):
                points = sum(points[column] for column in near.T) / near.shape[1]
            count = min(max(len(x) // _EXAMPLES_PER_CLUSTER, 2), _CLUSTERS)
            choices = clusters_of(points, count)[near]
        else:
            choices = np.asarray(labels, np.int32)[:, None]
        counts = np.bincount(choices.ravel())
        return dataclasses.replace(self, teacher=None, counts=tuple(counts.tolist())), (x, choices)

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Variables, Variables]:
        shape = len(self.counts), rows(z).shape[1]
        kernel = jax.random.normal(key, shape, jnp.float32) / shape[1]
        return {"probe": {"kernel": kernel, "bias": jnp.zeros(shape[0], jnp.float32)}}, {}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        (x, choices), kernel, bias = batch, params["probe"]["kernel"], params["probe"]["bias"]
        pick = jax.random.randint(key, (len(x), 1), 0, choices.shape[1])
        c = jnp.take_along_axis(choices, pick, 1)[:, 0]
        encoder.training(key, x)  # For any batch statistics. Otherwise the compiler drops it.
        exact = dataclasses.replace(encoder.evaluating, bfloat16=False)
        z = over(exact, Region.of(adversary.ball, x, careful=False))
        middle, half = rows(z.high + z.low) / 2, rows(z.high - z.low) / 2
        logits = middle @ kernel.T + bias[None]
        spread = jnp.sum(jnp.abs(kernel[None] - kernel[c][:, None]) * half[:, None], axis=2)
        worst = logits - jnp.take_along_axis(logits, c[:, None], 1) + spread
        loss = jax.nn.logsumexp(worst, axis=1).mean()
        return loss, (state, {"nats": entropy(np.array(self.counts)) - loss})
