"""The search for each example's smallest attack: which runs it makes, and on which examples."""

import dataclasses
import functools
import math

import jax
import numpy as np
from jax import Array

from .._core.arrays import are_probabilities
from .._core.messages import Progress
from .accuracy import REPAIRED, WIDENING, evaluate, wrong_classes
from .campaign import PGD_STEPS, Campaign
from .repair import Sites, StandIn
from .shrinking import ORDERS, Aim, Pace, shrink

_STRIDES = {"linf": 2.0, "l2": 2.0, "l1": 0.8}
_SMOOTHING = (1.2, 0.6), (2.0, 0.3)  # The widths of a round's stand-ins.
_SMOOTH_WIDENING = {"linf": 1.0, "l2": 1.0, "l1": 8.0}
_RIVALS, _FEW_CLASSES = 3, 10
_LEAST_ROUNDS, _ROUNDS = 2, 9
_GAIN = 0.003  # A round must take this share off an example's radius to earn it another.
_CLOSE, _BISECTIONS = 0.97, 12  # A doubtful radius stands once all attacks fail at this share.
_SEARCHED = 0.1  # A search that fells more than this share shows masked gradients.


def gradients(rounds: int | None) -> int:
    """A guess at what `Smallest.run` takes for one example."""
    return 21 if rounds == 0 else 50 + 115 * (rounds or 3)


class Smallest:
    """`clean` is a campaign that has not run.

    Attributes:
        share: Each example's smallest attack so far, over the ball's radius.
        x_adv: That attack's point.
        sign: Any sign of masking.
        spent: Its gradients, without those of challenges.
    """

    def __init__(self, clean: Campaign, progress: Progress | None = None) -> None:
        self.clean, self.key, self.progress = clean, clean.key, progress
        self.share, self.x_adv = np.where(clean.standing, np.inf, 0), clean.x.copy()
        self.sign: str | None = None
        self.spent, self._expected = 0.0, gradients(0)
        self._classes = wrong_classes(clean)
        self._taken_for = self._classes[0].copy()
        own = np.take_along_axis(clean.logits, clean.y[:, None], 1)[:, 0]
        # A point on the very boundary would be right again in another batch or on another device.
        self._slack = (5e-4 * clean.lead + 1e-6 * np.abs(own)).astype(clean.x.dtype)
        self._stride = _STRIDES[clean.ball.norm]

    @property
    def radius(self) -> np.ndarray:
        """In the ball's units. Of a radius that differs by feature, the largest entry counts."""
        radius = self.share.copy()
        radius[np.isfinite(radius)] *= np.max(self.clean.ball.radius)
        return radius

    @property
    def masked(self) -> bool:
        return bool(self.sign)

    def first_look(self) -> None:
        """Enough for a rough curve of an ordinary model."""
        rows = np.flatnonzero(self.clean.standing)
        self._shrink(rows, None, Pace(9, self._stride))
        self._shrink(rows, self._taken_for, Pace(10, self._stride / 3), warm=True)

    def run(self, rounds: int | None = None) -> None:
        """With a number of `rounds` it stops after those, and challenges no example."""
        rows, self._expected = np.flatnonzero(self.clean.standing), gradients(rounds)
        if not len(rows) or not np.any(self.clean.ball.radius):
            return
        self.first_look()
        if self._sites.suspect.any():
            before = self.share.copy()
            for stand_in in self._sites.stand_ins()[:2]:
                self._shrink(rows, None, Pace(5, self._stride), stand_in)
            if (self.share < before / 2).sum() > max(_SEARCHED * len(rows), 2):
                self.sign = REPAIRED
        if rounds == 0:
            return
        rivals = self._ranked(rows)
        for number in range(rounds or _ROUNDS):
            before = self.share.copy()
            self._round(rows, number, rivals[number % len(rivals)])
            if number + 1 >= _LEAST_ROUNDS:
                rows = rows[self.share[rows] < (1 - _GAIN) * before[rows]]
        if rounds is None:
            self._bisect(self.clean.standing & (np.isinf(self.share) | self._doubtful()))

    def challenge(
        self, shares: np.ndarray, among: np.ndarray | bool = True, budget: float = math.inf
    ) -> Campaign:
        """Those that stand at these shares of the radius meet the attacks of `robust_accuracy`."""
        campaign = self.clean.again(self._next_key(), shares, among & (self.share > shares))
        tried, campaign.budget = campaign.standing.copy(), budget
        if tried.any():
            self.sign = evaluate(campaign, PGD_STEPS, None, self._tell)[1] or self.sign
        fell = np.flatnonzero(tried & ~campaign.standing)
        self._keep(fell, campaign.x_adv[fell], campaign.logits[fell])
        self.share[fell] = np.minimum(self.share[fell], shares[fell])  # Rounding may pass it.
        return campaign

    def _tell(self, done: int, total: int) -> None:
        """It never says that all is done, since more may follow."""
        if self.progress:
            self.progress(done, max(total, int(1.1 * done) + 1))

    @functools.cached_property
    def _sites(self) -> Sites:
        return self.clean.sites()

    def _ranked(self, rows: np.ndarray) -> np.ndarray:
        """The wrong classes that look nearest. That of the highest logit often is not."""
        guesses = np.zeros(self._classes.shape)
        pace = Pace(2 if len(guesses) <= _FEW_CLASSES else 0, self._stride)
        for k, target in enumerate(self._classes if len(guesses) > 1 else ()):
            guesses[k, rows] = self._shrink(rows, target, pace, from_clean=True)
        order = np.argsort(guesses, axis=0, kind="stable")
        return np.take_along_axis(self._classes, order, 0)[:_RIVALS]

    def _round(self, rows: np.ndarray, number: int, rival: np.ndarray) -> None:
        """A robust model is flat near its inputs. A wide ball or a smooth stand-in sees further."""
        norm = self.clean.ball.norm
        self._shrink(rows, rival, Pace(20, self._stride, widening=1.5 * WIDENING[norm]))
        widths = _SMOOTHING[number % len(_SMOOTHING)] if len(self._sites.sizes) else ()
        for width, target in zip(widths, (None, self._taken_for), strict=False):
            smooth = self._sites.stand_in(width, width, fading=True)
            self._shrink(
                rows, target, Pace(20, self._stride, widening=_SMOOTH_WIDENING[norm]), smooth
            )
        self._polish(rows)

    def _polish(self, rows: np.ndarray) -> None:
        """Goes on from each point that works, towards the class that it is taken for."""
        rows = rows[np.isfinite(self.share[rows])]
        self._shrink(rows, self._taken_for, Pace(30, self._stride / 3, 0.7), warm=True)

    def _doubtful(self) -> bool:
        """Whether the model's operations, or a search, say that gradients may have misled."""
        if are_probabilities(self.clean.logits) or self._sites.suspect.any():
            return True
        broken = np.isfinite(self.share)
        trial = self.clean.again(self._next_key(), np.where(broken, _CLOSE * self.share, 0), broken)
        some = np.flatnonzero(trial.standing)[: trial.unit]
        return trial.on_all(trial.search(100), some) > _SEARCHED * len(some)

    def _bisect(self, among: np.ndarray) -> None:
        """Between each radius that worked and one at which every attack failed."""
        safe, bold = np.zeros(len(self.share)), np.full(len(self.share), _CLOSE)
        for _ in range(_BISECTIONS):
            highest = np.minimum(_CLOSE * self.share, 1)
            if not (pending := among & (safe < highest)).any():
                break
            between = np.sqrt(safe * np.minimum(self.share, 1))
            tried = np.minimum(np.maximum(bold * self.share, between), highest)
            standing = self.challenge(tried, pending).standing
            safe[standing] = tried[standing]
            self._polish(np.flatnonzero(pending & ~standing))
            bold[pending & ~standing] **= 3

    def _next_key(self) -> Array:
        self.key, key = jax.random.split(self.key)
        return key

    def _shrink(
        self,
        rows: np.ndarray,
        target: np.ndarray | None,
        pace: Pace,
        stand_in: StandIn | None = None,
        warm: bool = False,
        from_clean: bool = False,
    ) -> np.ndarray:
        """Returns its guess at the share that each row's target needs."""
        clean, guesses = self.clean, np.zeros(len(self.share))
        targets = np.full(len(clean.y), -1) if target is None else target
        cost = (pace.steps + 1) * (1.5 if stand_in else 1)

        def batch(index: np.ndarray, i: np.ndarray, keys: Array) -> None:
            model, x, y, ball = clean.batch(i)
            known = np.ones(len(i)) if from_clean else np.minimum(self.share[i], 1)
            start = self.x_adv[i] - x if warm else np.zeros_like(x)
            parts = targets[i].astype(np.int32), start, known.astype(x.dtype), self._slack[i]
            smooth = stand_in and dataclasses.replace(stand_in, model=model)
            options = Aim(*parts), pace, clean.temperature, smooth  # type: ignore[arg-type]
            offset, guess = shrink(keys, model, x, y, ball, *options)
            points, logits, _ = clean.judge(index, i, offset)
            wrong = (logits.argmax(axis=1) != clean.y[index]) & np.isfinite(logits).all(axis=1)
            self._keep(index[wrong], points[wrong], logits[wrong])
            guesses[index] = np.asarray(guess)[: len(index)]
            self.spent += cost * len(index)
            self._tell(int(self.spent), self._expected * int(clean.standing.sum()))

        clean.in_batches(self._next_key(), rows, batch)
        self.spent += cost * (-len(rows) % clean.unit)
        return guesses[rows]

    def _keep(self, rows: np.ndarray, points: np.ndarray, logits: np.ndarray) -> None:
        """Takes those of these misclassified points that are the nearest yet."""
        ball, x = self.clean.ball, self.clean.x
        offsets = (points.astype(np.float64) - x[rows]) / np.where(ball.radius, ball.radius, 1)
        shares = np.linalg.norm(offsets.reshape(len(rows), x[0].size), ORDERS[ball.norm], axis=1)
        nearer = shares < self.share[rows]
        self.share[rows[nearer]] = np.minimum(shares[nearer], 1)  # Rounding may pass it.
        self.x_adv[rows[nearer]] = points[nearer]
        self._taken_for[rows[nearer]] = logits[nearer].argmax(axis=1)
