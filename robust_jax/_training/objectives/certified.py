"""A proved floor on the worst-case information, which needs no label and no attack."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.stats import entropy

from ..._backend.cpu import on_a_cpu
from ..._certificates.bounds import over
from ..._certificates.region import Region
from ..._core.threat import Ball, rows, scaled
from ...nets._interval import IntervalEncoder, suited
from ..descriptors import clusters_of, of_one_length
from ..loop import Batch, Data, Outcome
from ..modules import Variables
from .neighbour import ByNeighbours

_CLUSTERS, _EXAMPLES_PER_CLUSTER = (20, 100), 20
_SMOOTHINGS, _REFERENCE = 32, 32


@dataclasses.dataclass(frozen=True)
class Certified(ByNeighbours):
    """H(C) less a linear probe's greatest cross-entropy in the ball, by interval bounds.

    C is the cluster of a random one of the input's neighbours, or its label if labels are given.
    Fine clusters are purer, but alone they spend the network on telling near-twins apart. So there
    are coarse ones too. A batch has inputs, and values of C with shape (inputs, levels, choices).
    """

    learning_rate: ClassVar[float] = 1e-2
    warm_up: ClassVar[float] = 0.5
    muon: ClassVar[bool] = False
    uses_labels: ClassVar[bool] = True
    on_bounds: ClassVar[bool] = True
    tuning: ClassVar[dict[str, Any]] = {"steps": 14_000, "head_steps": 4000, "overshoot": 1.15}

    counts: Any = None
    radius: Any = None
    reference: Any = None

    @classmethod
    def network(cls, ball: Ball, pixels: bool) -> IntervalEncoder:
        return suited(ball, pixels)

    def prepare(self, x: np.ndarray, labels: np.ndarray | None, ball: Ball) -> tuple[Self, Data]:
        if labels is None:
            points, near = self.described(x, ball)
            # Averaging over neighbours draws the points together, so that clusters part at gaps.
            for _ in range(_SMOOTHINGS):
                points = sum(points[column] for column in near.T) / near.shape[1]
            points, most = of_one_length(points, None), max(len(x) // _EXAMPLES_PER_CLUSTER, 2)
            sizes = sorted({min(size, most) for size in _CLUSTERS})
            choices = np.stack([clusters_of(points, size)[near] for size in sizes], axis=1)
        else:
            choices = np.asarray(labels, np.int32)[:, None, None]
        known: dict[str, Any] = {
            "counts": tuple(tuple(np.bincount(c.ravel()).tolist()) for c in choices.swapaxes(0, 1)),
            "radius": np.float32(np.max(ball.radius) or 1),
            "reference": x[np.linspace(0, len(x) - 1, _REFERENCE).astype(int)],
        }
        return dataclasses.replace(self, teacher=None, **known), (x, choices)

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Variables, Variables]:
        shape = sum(map(len, self.counts)), rows(z).shape[1]
        kernel = jax.random.normal(key, shape, jnp.float32) / shape[1] ** 0.5
        return {"probe": {"kernel": kernel, "bias": jnp.zeros(shape[0], jnp.float32)}}, {}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        x, choices = batch
        pick = jax.random.randint(key, (len(x), 1, 1), 0, choices.shape[2])
        clusters = jnp.take_along_axis(choices, pick, 2)[..., 0]
        # Batch statistics of the same few examples each time cost little and add no noise.
        encoder.training(key, self.reference)
        exact = dataclasses.replace(encoder.bound.folded(), bfloat16=False)
        # Intervals drown an untrained code, which would then collapse. So the radius starts very
        # slowly, and while it rises their middles count for what it still lacks.
        share = jnp.max(adversary.ball.radius) / self.radius
        z = over(exact, Region.of(scaled(adversary.ball, share), x, careful=False))
        middle, half = rows(z.high + z.low) / 2, rows(z.high - z.low) / 2
        loss, first = jnp.zeros(()), 0
        for level, counts in enumerate(self.counts):
            kernel, bias = (params["probe"][n][first:][: len(counts)] for n in ("kernel", "bias"))
            plain, worst = _cross_entropies(kernel, bias, middle, half, clusters[:, level])
            loss += (share * worst + (1 - share) * plain) / 2**level
            first += len(counts)
        return loss, (state, {"nats": entropy(np.array(counts)) - worst})


def _cross_entropies(
    kernel: Array, bias: Array, middle: Array, half: Array, c: Array
) -> tuple[Array, Array]:
    """At the middles of the codes' intervals, and a bound over them."""
    logits = middle @ kernel.T + bias[None]
    logits -= jnp.take_along_axis(logits, c[:, None], 1)
    # One example at a time stays in a CPU's cache, which is five times as fast.
    spread = lax.map(
        jax.checkpoint(lambda own: jnp.abs(kernel - own[0][None]) @ own[1]),
        (kernel[c], half),
        batch_size=None if on_a_cpu() else len(c),
    )
    return jax.nn.logsumexp(logits, axis=1).mean(), jax.nn.logsumexp(logits + spread, axis=1).mean()
