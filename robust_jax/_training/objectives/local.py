"""The loss in the code of Zhu et al. (2020): a bound for each location of the image."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._attacks.pgd import pgd
from ..._core.checks import check_switch
from ..._core.messages import InputError, flag
from ..._core.settings import setting
from ...nets import Encoder, LocalCritic, MLPHead
from ...nets._conv import is_image
from ...nets._standardised import Scaling, standardised
from .worst_case import WorstCase


def local_bound(scores: Array) -> Array:
    """The mean over locations of their bound, from scores of shape (locations, n, n).

    They set the diagonal to 0 and leave it in the sum, so the value has no cap of ln n.
    """
    n = scores.shape[-1]
    if scores.ndim != 3:
        raise InputError(
            "The 'local' objective needs a critic with a score for each location, of shape "
            f"(locations, n, n), such as nets.LocalCritic. This one gives {scores.shape}. "
            "Choose 'worst_case' for it."
        )
    own = jnp.eye(n, dtype=bool)[None]
    positives = jnp.where(own, scores, 0).sum(axis=(1, 2)) / n
    others = jax.nn.logsumexp(jnp.where(own, 0, scores), axis=(1, 2))
    return jnp.mean(positives - others) + jnp.log(n * (n - 1.0))


@dataclasses.dataclass(frozen=True)
class Local(WorstCase):
    """At beta 0 it is their Deep InfoMax baseline."""

    learning_rate: ClassVar[float] = 5e-3
    as_published: ClassVar[bool] = True
    tuning: ClassVar[dict[str, Any]] = {"width": 32, "steps": 4000, "head_steps": 2000}
    baseline: ClassVar[dict[str, Any]] = {"beta": 0.0}
    head_options: ClassVar[dict[str, Any]] = {"start": "clean"}

    negatives: None = dataclasses.field(default=None, init=False)
    clean_critic: bool = setting(
        False,
        "Let the local objective's critic read the clean image, and not the attacked one as in "
        "the authors' code. It gives a more robust encoder.",
        check_switch,
    )

    @classmethod
    def suits(cls, shape: tuple[int, ...]) -> bool:
        return is_image(shape)

    @classmethod
    def check(cls, shape: tuple[int, ...], options: dict[str, Any]) -> None:
        if not cls.suits(shape) and "critic" not in options:
            raise InputError(
                "The 'local' objective is for images of shape (height, width, channels), at least "
                f"8×8, and these examples have shape {shape}. Choose 'worst_case'."
            )
        if options.get("clean_critic") and options.get("beta") == 0:
            raise InputError(
                f"At {flag('beta', 0)} nothing is attacked. Leave {flag('clean_critic')} out."
            )

    @classmethod
    def adapted(cls, usual: Encoder, large: bool) -> Encoder:
        # The authors' code has 64 features. On a short budget, more gain the most for their cost.
        features = 256 if large else usual.features
        return usual.clone(batch_norm=True, centred=False, features=features)

    @classmethod
    def mlp_head(cls, classes: int) -> nn.Module:
        return MLPHead(classes, dropout=0.1, batch_norm=True)

    @classmethod
    def fitted(cls, preset: str, shape: tuple[int, ...], scaling: Scaling | None) -> dict[str, Any]:
        small = LocalCritic(width=16, features=64, scale=0.125)
        return {"critic": standardised(LocalCritic() if preset == "paper" else small, scaling)}

    @classmethod
    def remark(cls, settings: dict[str, Any]) -> str:
        unlike = ", with a clean critic, unlike the authors' code"
        return super().remark(settings) + (unlike if settings["clean_critic"] else "")

    @classmethod
    def remedy(cls, settings: dict[str, Any]) -> str | None:
        return None if settings["clean_critic"] else "--clean-critic"

    def shown(self, clean: Array, scored: Array) -> Array:
        # Shown the attacked image, a critic rewards a code for describing the perturbation.
        return clean if self.clean_critic else scored

    def bound(self, scores: Array, average: Array, mask: Array | None) -> tuple[Array, Array]:
        return local_bound(scores), average

    def inputs(self, term: str, key: Array, x: Array, **models: Any) -> Array:
        attack, critic = models["adversary"], models["critic"].folded()
        if term == "clean" or not attack.steps:
            return x

        def loss(point: Array) -> Array:
            shown = self.shown(x, lax.stop_gradient(point))
            return -local_bound(critic(shown, models["encoder"](point)))

        size = attack.ball.radius * attack.step_fraction
        return pgd(key, loss, x, attack.ball, steps=attack.steps, step_size=size, start="clean")
