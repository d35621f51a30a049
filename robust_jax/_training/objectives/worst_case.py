"""The training principle of Zhu et al. (2020)."""

import dataclasses
from typing import Any

from jax import Array

from ..._checks import check_number
from ..._information.attacked import attacked_mi
from .infomax import InfoMax


@dataclasses.dataclass(frozen=True)
class WorstCase(InfoMax):
    """Their (5.2): I - beta RV = (1 - beta) I + beta I_worst."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "beta", check_number("beta", self.beta))

    @property
    def weights(self) -> dict[str, float]:
        terms = {"clean": 1 - self.beta, "attacked": self.beta}
        return {name: weight for name, weight in terms.items() if weight}

    def inputs(self, term: str, key: Array, x: Array, **models: Any) -> Array:
        if term == "clean":
            return x
        attack = models["adversary"]
        return attacked_mi(
            key,
            models["encoder"].evaluating,
            models["critic"].folded(),
            x,
            attack.ball,
            steps=attack.steps,
            step_size=attack.ball.radius * attack.step_fraction,
            negatives=models["mask"],
        ).x_adv
