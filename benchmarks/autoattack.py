"""robust_accuracy beside AutoAttack on a run's weights: python -m benchmarks.autoattack RUN."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import tyro

import robust_jax as rj
from robust_jax._models.load import read_run
from robust_jax._store.files import read_arrays

from . import harness, ours, peers
from .cases import attack_judge, head_on_codes


@dataclasses.dataclass(frozen=True)
class Comparison:
    run_folder: tyro.conf.Positional[Path]
    """The --out of robust-jax train, on a named data set. For AutoAttack, with the cpu preset."""
    data_dir: Path | None = None
    """As in that command."""
    images: int = 1000
    """How many of the first test images to attack."""
    ball: tuple[str, float] | None = None
    """A norm and a radius, such as l2 1.5. By default the run's own."""
    seed: int = 0


def main(options: Comparison) -> None:
    run, model = read_run(options.run_folder), rj.load(options.run_folder)
    data = rj.load_dataset(run["settings"]["data"], options.data_dir)
    x, y = data.x_test[: options.images], data.y_test[: options.images]
    norm, radius = options.ball or (model.ball.norm, model.ball.radius)
    stored = read_arrays(options.run_folder / "robust.npz")
    head = stored["heads"]["mlp"]
    weights = {
        "encoder": stored["encoder"],
        "centred": run["model"]["sizes"].get("centred", False),
        "head": head_on_codes(head["variables"], **head["scaler"]),
    }
    rebuilt, loaded = (each(jnp.asarray(x)) for each in (ours.classifier(weights), model.logits))
    np.testing.assert_allclose(rebuilt, loaded, atol=1e-2)
    inputs = weights, x, y, norm, radius
    sides = (
        harness.Side("robust-jax", ours.accuracy),
        harness.Side("AutoAttack", peers.autoattack, 3),
    )
    title = f"{data.name}, {len(x):,} images, {norm} {radius:g}"
    case = harness.Case(title, (*inputs, options.seed), sides, attack_judge(*inputs), slow=True)
    found, missing = harness.measure(case, rounds=1)
    print(*harness.lines(case, found), *missing, sep="\n")


if __name__ == "__main__":
    main(tyro.cli(Comparison))
