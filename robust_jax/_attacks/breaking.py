"""Each example's smallest attack."""

import dataclasses
import warnings
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._backend import procedures
from .._backend.batches import check_model, in_batches
from .._core.arrays import are_probabilities, check_data, check_labels, check_logits
from .._core.callables import Encode, as_traced
from .._core.checks import check_count
from .._core.messages import Doubt, Progress, Stages
from .._core.threat import Ball, check_dataset
from .accuracy import MASKED, WIDENING, evaluate, with_finite_logits, wrong_classes
from .campaign import PGD_STEPS, Campaign, visit
from .shrinking import ORDERS, shrink

_RIVALS = 3
_CLOSE = 0.97  # A radius stands once every attack has failed at this share of it.
_ROUNDS = 12
_SEARCHED = 0.05  # A search that fells more than this share shows masked gradients.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BreakingRadius:
    """The accuracy at any radius r up to the ball's is `(radius > r).mean()`.

    Attributes:
        radius: For each example, the size of the smallest attack found, so the true one may be
            smaller. It is 0 if the model errs unattacked, and infinite if no attack worked.
        x_adv: That attack's point, at which the model errs, or else the example itself.
        masked: Whether the gradients look masked, in which case `radius` is less sure.
    """

    radius: np.ndarray = dataclasses.field(repr=False)
    x_adv: np.ndarray = dataclasses.field(repr=False)
    masked: bool


@procedures.scores
def breaking_radius(
    key: Array,
    logits_fn: Encode,
    x: ArrayLike,
    y: ArrayLike,
    ball: Ball,
    *,
    batch_size: int | None = None,
    progress: Progress | None = None,
) -> BreakingRadius:
    """Each example's smallest attack, and so the whole curve of accuracy against radius.

    An attack that adjusts its own radius finds it. Auto-PGD then tries 97% of that radius, and an
    example that falls goes round again. Unbroken examples meet every attack of `robust_accuracy`,
    and so do all the others if the gradients may be masked.

    Args:
        key: Seeds the attacks.
        logits_fn: Maps a batch to logits of shape (n, classes).
        x, y: Inputs of shape (n, ...), and class indices of shape (n,).
        ball: The norm, the bounds and the largest radius to try. A radius that differs by feature
            is scaled as a whole, and the result is then its largest entry.
        batch_size: As for `robust_accuracy`.
        progress: Called now and then with the work done and a guess at the total.

    Examples:
        >>> x, y = jnp.array([[1.0, 0.0], [0.6, 0.5], [0.0, 1.0]]), jnp.array([0, 0, 0])
        >>> ball = rj.Ball("linf", 0.25, bounds=(0, 1))
        >>> print(rj.breaking_radius(jax.random.key(0), lambda x: x, x, y, ball).radius.round(2))
        [ inf 0.05 0.  ]
    """
    inputs = check_dataset(x, ball, least=1)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    labels = check_labels(y, len(inputs), least_classes=1)
    model = check_model("logits_fn", as_traced(with_finite_logits(logits_fn)), inputs)
    logits = check_data("The output of logits_fn", in_batches(model, inputs))
    check_logits(logits, labels, "logits_fn")
    search = _Search(Campaign(key, model, inputs, labels, ball, logits, batch_size))
    report = Stages(progress, [1, 2, 1])
    if np.any(ball.radius):
        search.run(report)
    report[2](1, 1)
    if sign := search.sign:
        warnings.warn(MASKED.format(sign), Doubt, stacklevel=procedures.CALLER)
    radius = search.share.copy()
    radius[np.isfinite(radius)] *= np.max(ball.radius)
    return BreakingRadius(radius, search.x_adv, bool(sign))


class _Search:
    """`share` is each example's smallest attack so far, over the ball's radius."""

    def __init__(self, clean: Campaign) -> None:
        self.clean, self.key = clean, clean.key
        self.share, self.x_adv = np.where(clean.standing, np.inf, 0), clean.x.copy()
        self.sign: str | None = None  # Of masking.
        self.taken_for = clean.logits.argmax(axis=1)
        own = np.take_along_axis(clean.logits, clean.y[:, None], 1)[:, 0]
        # A point on the very boundary would be right again in another batch or on another device.
        self.slack = (5e-4 * clean.lead + 1e-6 * np.abs(own)).astype(clean.x.dtype)

    def run(self, report: Stages) -> None:
        rows, classes = np.flatnonzero(self.share), wrong_classes(self.clean)
        if not len(rows):
            return
        guesses = np.zeros(classes.shape)
        for k, target in enumerate(classes):
            guesses[k, rows] = self._shrink(rows, target, 4 if len(classes) < 10 else 2, 2.0)
            report[0](k + 1, len(classes) + _RIVALS)
        rivals = np.take_along_axis(classes, np.argsort(guesses, axis=0, kind="stable"), 0)
        for target in rivals[:_RIVALS]:
            self._shrink(rows, target, 30, 1.0)
        self._polish(rows)
        self._bisect(self._briefly, np.isfinite(self.share) & self.clean.standing, report[1])
        doubtful = self._doubtful()
        self._bisect(
            self._wholly, self.clean.standing & (doubtful | np.isinf(self.share)), report[2]
        )

    def _briefly(self, campaign: Campaign) -> None:
        for target in (None, self.taken_for):
            campaign.on_all(campaign.apgd(30, target, WIDENING[campaign.ball.norm]))

    def _wholly(self, campaign: Campaign) -> None:
        self.sign = evaluate(campaign, PGD_STEPS, None, None)[1] or self.sign

    def _bisect(
        self, attack: Callable[[Campaign], None], among: np.ndarray, progress: Progress
    ) -> None:
        """Between each radius that worked and one at which the attack failed."""
        safe, bold = np.zeros(len(self.share)), np.full(len(self.share), _CLOSE)
        for number in range(_ROUNDS):
            highest = np.minimum(_CLOSE * self.share, 1)
            if not (pending := among & (safe < highest)).any():
                break
            between = np.sqrt(safe * np.minimum(self.share, 1))
            tried = np.minimum(np.maximum(bold * self.share, between), highest)
            attack(campaign := self.clean.again(self._next_key(), tried, pending))
            safe[campaign.standing] = tried[campaign.standing]
            fell = np.flatnonzero(pending & ~campaign.standing)
            self._keep(fell, campaign.x_adv[fell], campaign.logits[fell])
            self._polish(fell)
            bold[fell] **= 3
            progress(number + 1, _ROUNDS)

    def _doubtful(self) -> bool:
        """Whether the model's operations, or a search, say that gradients may have misled."""
        if are_probabilities(self.clean.logits) or self.clean.sites().suspect.any():
            return True
        broken = np.isfinite(self.share)
        trial = self.clean.again(self._next_key(), np.where(broken, _CLOSE * self.share, 0), broken)
        some = np.flatnonzero(trial.standing)[: trial.size]
        return trial.on_all(trial.search(100), some) > _SEARCHED * len(some)

    def _polish(self, rows: np.ndarray) -> None:
        """Goes on from each point that works, towards the class that it is taken for."""
        if len(rows := rows[np.isfinite(self.share[rows])]):
            self._shrink(rows, self.taken_for, 80, 0.3, self.x_adv - self.clean.x)

    def _next_key(self) -> Array:
        self.key, key = jax.random.split(self.key)
        return key

    def _shrink(
        self,
        rows: np.ndarray,
        target: np.ndarray,
        steps: int,
        stride: float,
        start: np.ndarray | None = None,
    ) -> np.ndarray:
        """Returns its guess at the share that each row's target needs."""
        clean, guesses = self.clean, []

        def batch(size: int) -> np.ndarray:
            i = np.resize(rows[:size], size)
            examples = clean.batch(i)
            first = np.zeros_like(clean.x[i]) if start is None else start[i]
            aim = target[i].astype(np.int32), first, self.slack[i]
            offset, guess = shrink(self._next_key(), *examples, *aim, steps, stride)
            points, logits, _ = (np.asarray(each)[: len(rows)] for each in visit(*examples, offset))
            i = i[: len(rows)]
            wrong = (logits.argmax(axis=1) != clean.y[i]) & np.isfinite(logits).all(axis=1)
            self._keep(i[wrong], points[wrong], logits[wrong])
            return np.asarray(guess)[: len(rows)]

        while len(rows):
            guess, clean.size = procedures.fitting(batch, clean.size)
            guesses.append(guess)
            rows = rows[len(guess) :]
        return np.concatenate(guesses)

    def _keep(self, rows: np.ndarray, points: np.ndarray, logits: np.ndarray) -> None:
        """Takes those of these misclassified points that are the nearest yet."""
        ball, x = self.clean.ball, self.clean.x
        offsets = (points.astype(np.float64) - x[rows]) / np.where(ball.radius, ball.radius, 1)
        shares = np.linalg.norm(offsets.reshape(len(rows), x[0].size), ORDERS[ball.norm], axis=1)
        nearer = shares < self.share[rows]
        self.share[rows[nearer]] = np.minimum(shares[nearer], 1)  # Rounding may pass it.
        self.x_adv[rows[nearer]] = points[nearer]
        self.taken_for[rows[nearer]] = logits[nearer].argmax(axis=1)
