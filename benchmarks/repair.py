"""What repaired derivatives find, and what they cost: python -m benchmarks.repair RUN.

It attacks a run's model twice, without the repair and with it. Seconds include compiling.
"""

import time

import jax
import tyro

import robust_jax as rj
from robust_jax._attacks.accuracy import evaluate, with_finite_logits
from robust_jax._attacks.campaign import PGD_STEPS, Campaign
from robust_jax._backend.batches import check_model, in_batches
from robust_jax._models.load import read_run

from .autoattack import Comparison


def main(options: Comparison) -> None:
    name, model = read_run(options.run_folder)["settings"]["data"], rj.load(options.run_folder)
    data = rj.load_dataset(name, options.data_dir).first_tests(options.images)
    ball = rj.Ball(*options.ball, bounds=(0, 1)) if options.ball else model.ball
    x, y = data.x_test, data.y_test
    certified = rj.certified_accuracy(model.logits, x, y, ball, branches=0).certified
    print(f"{name}, {len(x):,} images, {ball.norm} {ball.radius:g}: {certified:.1%} certified")
    for repair in (False, True):
        jax.clear_caches()
        started = time.perf_counter()
        logits = check_model("The model", with_finite_logits(model.logits), x)
        campaign = Campaign(jax.random.key(options.seed), logits, x, y, ball, in_batches(logits, x))
        found, sign = evaluate(campaign, PGD_STEPS, None, None, repair=repair)
        print(
            f"{'with' if repair else 'without':>7} repair: {found.robust:.1%} robust, "
            f"{campaign.spent:,.0f} gradients, {time.perf_counter() - started:.0f} s"
            + f". Its gradients {sign}."
            * bool(sign),
            flush=True,
        )


if __name__ == "__main__":
    main(tyro.cli(Comparison))
