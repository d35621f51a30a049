"""The training principle of Zhu et al. (2020)."""

import dataclasses
from typing import Any

from jax import Array

from ..._core.checks import check_number
from ..._core.settings import setting
from ..._information.attacked import attacked_mi
from .infomax import InfoMax


@dataclasses.dataclass(frozen=True)
class WorstCase(InfoMax):
    """Their (5.2): I - beta RV = (1 - beta) I + beta I_worst."""

    beta: float = setting(
        1.0,
        "The weight of vulnerability in I - beta RV, 1 by default. At 0 nothing is attacked.",
        check_number,
    )

    @classmethod
    def remark(cls, settings: dict[str, Any]) -> str:
        return "" if settings["beta"] == 1 else f" at β = {settings['beta']:g}"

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
