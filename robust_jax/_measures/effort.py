"""How much work the measures get."""

import dataclasses
import math

from .._attacks.campaign import UNIT

ATTACK_STEPS = 10


@dataclasses.dataclass(frozen=True)
class Effort:
    """The budgets that have no flag, and the defaults of those that have.

    Attributes:
        train: The most training examples whose clean codes are computed.
        critic_train: The most of them that the paper's critics see, since each is attacked.
        critic_tests: The most test examples that those are scored on.
        sample: The most that a control is scored on, such as a head that the report is not about.
        contested: A critic's steps under attack, over its clean steps.
        head: Options of every probe's `train_head`.
        attack_budget: The most gradients for one classifier's robust accuracy, for each example.
        queries: The most test examples whose breaking radius is sought, or that are searched for.
        rounds: Of the search for that radius, or None for those of `breaking_radius`.
        unit: The examples that attacks decide by, and that a CPU attacks at once. Few waste little
            on padding, and a costly model fills it with them.
        values: The most numbers of each set of inputs that an estimator holds.
    """

    examples: int = 1000
    features: int = 16
    critic_steps: int = 400
    head_steps: int = 300
    batch_size: int = 256
    train: int | None = 10_000
    critic_train: int = 1280
    critic_tests: int | None = 512
    sample: int | None = None
    feature_examples: int = 640
    contested: float = 0.05
    head: dict[str, int] = dataclasses.field(default_factory=dict)
    attack_budget: float = math.inf
    queries: int = 500
    rounds: int | None = 1
    unit: int = 16
    values: int = 2**62

    def suiting(self, costly: bool) -> "Effort":
        """A start on clean codes helps with a large model's many features.

        A small model's probe would keep leaning on whichever of its few is fragile.
        """
        cold = {name: value for name, value in self.head.items() if name != "clean_steps"}
        return self if costly else dataclasses.replace(self, head=cold)


def share(part: float, steps: int) -> int:
    return max(int(part * steps), 1)


EFFORTS = {
    "quick": Effort(
        examples=500,
        features=0,
        critic_steps=200,
        head_steps=100,
        batch_size=100,
        train=3000,
        critic_train=400,
        critic_tests=200,
        head={"batch_size": 32, "attack_steps": 2, "clean_steps": 300},
        attack_budget=48,
        rounds=0,
    ),
    "standard": Effort(head={"batch_size": 48, "attack_steps": 2, "clean_steps": 500}),
    "thorough": Effort(
        features=64,
        train=None,
        critic_train=10_000,
        critic_tests=None,
        feature_examples=2000,
        contested=0.5,
        queries=2**62,
        rounds=None,
    ),
}
# For the small encoders that we train: as `robust_accuracy` and `vulnerability` do by default.
WHOLE = dataclasses.replace(EFFORTS["thorough"], unit=UNIT, values=2**27)
OF_TRAINING = dataclasses.replace(WHOLE, sample=1000, critic_tests=2048)
