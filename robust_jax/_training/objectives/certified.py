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
from ..._threat import Ball, rows, scaled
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

    learning_rate: ClassVar[float] = 1e-2
    _mirror_stream: ClassVar[int] = 1
    _warm_up: ClassVar[float] = 0.5

    neighbours: int = 10
    teacher: Any = None
    steady: bool = False
    counts: Any = None
    radius: Any = None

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
        known: dict[str, Any] = {
            "counts": tuple(counts.tolist()),
            "radius": np.float32(np.max(ball.radius) or 1),
        }
        return dataclasses.replace(self, teacher=None, **known), (x, choices)

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Variables, Variables]:
        shape = len(self.counts), rows(z).shape[1]
        kernel = jax.random.normal(key, shape, jnp.float32) / shape[1] ** 0.5
        return {"probe": {"kernel": kernel, "bias": jnp.zeros(shape[0], jnp.float32)}}, {}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        (x, choices), kernel, bias = batch, params["probe"]["kernel"], params["probe"]["bias"]
        pick = jax.random.randint(key, (len(x), 1), 0, choices.shape[1])
        c = jnp.take_along_axis(choices, pick, 1)[:, 0]
        encoder.training(key, x)  # For any batch statistics. Otherwise the compiler drops it.
        exact = dataclasses.replace(encoder.evaluating, bfloat16=False)
        # Intervals drown an untrained code, which would then collapse. So the radius starts very
        # slowly, and while it rises their middles count for what it still lacks.
        share = jnp.max(adversary.ball.radius) / self.radius
        z = over(exact, Region.of(scaled(adversary.ball, share), x, careful=False))
        middle, half = rows(z.high + z.low) / 2, rows(z.high - z.low) / 2
        logits = middle @ kernel.T + bias[None]
        logits -= jnp.take_along_axis(logits, c[:, None], 1)
        spread = jnp.sum(jnp.abs(kernel[None] - kernel[c][:, None]) * half[:, None], axis=2)
        plain, worst = (jax.nn.logsumexp(each, axis=1).mean() for each in (logits, logits + spread))
        nats = entropy(np.array(self.counts)) - worst
        return share * worst + (1 - share) * plain, (state, {"nats": nats})
