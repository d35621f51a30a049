"""Plain InfoMax, which knows no attacker."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.checks import check_count
from ..._core.settings import argument
from ..._information.bounds import mine, sample_negatives
from ...nets import DotCritic, MLPCritic
from ...nets._conv import is_image
from ...nets._standardised import Scaling, standardised
from ..loop import Batch, Outcome
from ..modules import Variables, bind, check_module, initialise
from .base import BuiltIn


@dataclasses.dataclass(frozen=True)
class InfoMax(BuiltIn):
    """The Donsker-Varadhan bound with MINE's gradient, as weighted terms with a critic each."""

    # The critics have unbounded scores, and collapse on photographs at 4e-3.
    learning_rate: ClassVar[float] = 1e-3

    critic: nn.Module = argument(
        MLPCritic(),
        "A Linen module from (x, z) to the scores of all pairs. For the local objective it gives "
        "them at each location, as nets.LocalCritic does.",
        check_module,
    )
    negatives: int | None = argument(
        None, "How many each example gets in a critic's bound. By default all.", check_count
    )

    @classmethod
    def fitted(cls, preset: str, shape: tuple[int, ...], scaling: Scaling | None) -> dict[str, Any]:
        if scaling or not is_image(shape):
            return {"critic": standardised(MLPCritic(), scaling)}
        small = DotCritic(width=16, features=128, batch_norm=False)
        return {"critic": DotCritic() if preset == "paper" else small}

    @property
    def weights(self) -> dict[str, float]:
        return {"clean": 1.0}

    def inputs(self, term: str, key: Array, x: Array, **models: Any) -> Array:
        """The batch that a term is scored on."""
        return x

    def shown(self, clean: Array, scored: Array) -> Array:
        """The batch that the critic sets beside the codes of `scored`."""
        return scored

    def bound(self, scores: Array, average: Array, mask: Array | None) -> tuple[Array, Array]:
        """The nats, and the new moving average of the negatives' term."""
        found = mine(scores, average, negatives=mask)
        return found.nats, found.log_average

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Variables, Variables]:
        params, state = (dict.fromkeys(self.weights, v) for v in initialise(key, self.critic, x, z))
        averages = {name: jnp.full((), -jnp.inf, x.dtype) for name in self.weights}
        return params, {**state, "log_average": averages}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Batch, *, encoder: Any, adversary: Any
    ) -> Outcome:
        mask_key, _, attack_key, train_key = jax.random.split(key, 4)
        mask, size = None, len(batch[0])
        if self.negatives is not None:
            mask = sample_negatives(mask_key, size, min(self.negatives, size))
        after = {**state, "log_average": {}}
        loss = jnp.zeros(())
        for name, weight in self.weights.items():
            critic = bind(self.critic, params[name], state[name], encoder.bfloat16)
            models = {"encoder": encoder, "critic": critic, "adversary": adversary, "mask": mask}
            x = self.inputs(name, attack_key, batch[0], **models)
            z = encoder.training(train_key, x)
            # Each critic climbs its own bound. Only the encoder feels the weight, which may be
            # negative.
            z = lax.stop_gradient(z) + weight * (z - lax.stop_gradient(z))
            scores, after[name] = critic.training(train_key, self.shown(batch[0], x), z)
            nats, after["log_average"][name] = self.bound(scores, state["log_average"][name], mask)
            loss -= nats
        return loss, (after, {"nats": nats})
