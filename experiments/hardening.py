"""What matters when hardening a pretrained encoder: one change at a time, on validation images."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import robust_jax as rj
from robust_jax.experiments.common.training import TrainingOptions, heading

LEGEND = """\
Per cent. Each row changes one thing in the default. PGD has five steps, against a linear head that
is trained on the encoder's clean codes. The old head is that of the original encoder."""
_FITTED = 4000  # Examples for a head, and for the neighbours' bank.


class Variant(rj.Objective):
    """The default loss, with a radius that rises over so many steps, or other losses beside it."""

    def __init__(self, original: Any, bank: Array, updating: bool, **weights: float) -> None:
        self.original, self.bank, self.updating = original, bank, updating
        self.weights = {"rise": 1.0, "cosine": 0.0, "neighbour": 0.0} | weights

    def init(self, key: Array, x: np.ndarray, z: Array) -> tuple[Any, Any]:
        return {}, {"step": jnp.float32(1)}

    def loss(
        self, params: Any, state: Any, key: Array, batch: Any, *, encoder: Any, adversary: Any
    ) -> Any:
        x, centre = batch[0], self.bank.mean(axis=0, keepdims=True)
        wanted, share = self.original(x), jnp.minimum(state["step"] / self.weights["rise"], 1)

        def unit(z: Array) -> Array:
            return (z - centre) / jnp.linalg.norm(z - centre, axis=1, keepdims=True)

        def nearness(z: Array) -> Array:
            return jax.nn.log_softmax(unit(z) @ unit(self.bank).T / 0.1)

        def error(z: Array) -> Array:
            distance = jnp.sum((z - wanted) ** 2, axis=1) / self.bank.var(axis=0).sum()
            cosine = 1 - jnp.sum(unit(z) * unit(wanted), axis=1)
            neighbour = optax.losses.kl_divergence_with_log_targets(nearness(z), nearness(wanted))
            weights = self.weights
            return distance + weights["cosine"] * cosine + weights["neighbour"] * neighbour

        def shrunk(point: Array) -> Array:
            return x + share * (point - x)

        x_adv = shrunk(adversary(key, lambda point: error(encoder(shrunk(point))), x))
        z = encoder.by_batch(x_adv) if self.updating else encoder(x_adv)
        return error(z).mean(), ({"step": state["step"] + 1}, {})


def adam(peak: float, steps: int) -> optax.GradientTransformation:
    """Hardening's own optimiser, at another rate."""
    schedule = optax.warmup_cosine_decay_schedule(peak / 20, peak, steps // 20, steps)
    scaled = optax.scale_by_adam(b2=0.99), optax.scale_by_param_block_rms()
    return optax.chain(*scaled, optax.scale_by_learning_rate(schedule))


def changes(original: Any, bank: Array, steps: int) -> dict[str, dict[str, Any]]:
    """Options of `train_encoder`, and an `overshoot` of the radius."""
    updating = "batch_stats" in original.variables
    rate = 0.03 if updating else 0.01 * min(steps / 400, 1)

    def variant(**weights: float) -> dict[str, Any]:
        objective = Variant(original, bank, updating, **weights)
        return {"objective": objective, "optimizer": adam(rate, steps)}

    return {
        "default": {},
        "frozen": {"update_statistics": False, "optimizer": adam(0.01, steps)},
        "frozen-fast": {"update_statistics": False, "optimizer": adam(0.03, steps)},
        "slow": {"optimizer": adam(rate / 3, steps)},
        "fast": {"optimizer": adam(rate * 2, steps)},
        "rising": variant(rise=steps / 2),
        "cosine": variant(cosine=2.0),
        "neighbour": variant(neighbour=0.3),
        "one-step": {"attack_steps": 1, "step_fraction": 1.25},
        "four-steps": {"attack_steps": 4, "step_fraction": 0.5},
        "overshoot": {"overshoot": 1.5},
    }


def in_batches(function: Any, *arrays: np.ndarray) -> np.ndarray:
    starts = range(0, len(arrays[0]), 50)
    return np.concatenate([function(*(a[i : i + 50] for a in arrays)) for i in starts])


@dataclasses.dataclass(frozen=True)
class Hardening(TrainingOptions):
    """Harden a pretrained encoder briefly, and again with each part of the recipe changed."""

    CPU_BUDGET: ClassVar[dict[str, Any]] = {"steps": 200}

    validate: bool = dataclasses.field(default=True, init=False)
    model: str = "timm/resnet18.a1_in1k"
    """A name on the Hugging Face Hub, or a folder."""
    model_size: int = 64
    """The side that the model resizes images to."""
    changes: Sequence[str] = ("default", "frozen", "rising", "cosine", "neighbour", "one-step")
    """Also original, frozen-fast, slow, fast, four-steps and overshoot."""
    seed: int = 0
    """Seeds batches and attacks."""

    def run(self) -> None:
        original = rj.pretrained(self.model, size=self.model_size)
        settings = {"model": self.model, "model_size": self.model_size, "seed": self.seed}
        with self.start("hardening", **settings) as run:
            trial = Trial(run.recipe, original, jax.random.key(self.seed))
            table = [["change", "clean", "PGD", "old head, clean", "seconds"]]
            for change in self.changes:
                row = run.results[change] = run.once(change, functools.partial(trial.row, change))
                shares = (f"{100 * row[name]:.1f}" for name in ("clean", "pgd", "old"))
                table.append([change, *shares, f"{row['seconds']:.0f}"])
            print(heading(run))
            run.table(table, text_columns=1, name="hardening")
            print(f"\n{LEGEND}")


@dataclasses.dataclass
class Trial:
    recipe: rj.recipes.Recipe
    original: Any
    key: Array

    @functools.cached_property
    def bank(self) -> np.ndarray:
        return in_batches(self.original, self.recipe.data.x_train[:_FITTED])

    def head(self, codes: np.ndarray) -> Any:
        data = self.recipe.data
        linear, y = rj.nets.LinearHead(data.classes), data.y_train[:_FITTED]
        return rj.train_head(self.key, lambda z: z, codes, y, None, head=linear, steps=1000).logits

    def hardened(self, change: str) -> Any:
        if change == "original":
            return self.original
        settings = self.recipe.settings
        known = changes(self.original, jnp.asarray(self.bank), settings["steps"])
        if change not in known:
            raise rj.InputError(f"There is no change {change}. Choose from {', '.join(known)}.")
        options = {"steps": settings["steps"], "mirror": settings["mirror"], **known[change]}
        radius = settings["radius"] * options.pop("overshoot", 1)
        ball = rj.Ball(settings["norm"], radius, bounds=settings["bounds"])
        train, start = (
            functools.partial(rj.train_encoder, self.key, self.recipe.data.x_train, ball),
            self.original,
        )
        if getattr(options.get("objective"), "updating", False):
            # A step that moves nothing gives it the data's statistics, as the default begins with.
            start = train(
                encoder=start, steps=1, optimizer=optax.sgd(0), update_statistics=True
            ).encode
        return train(encoder=start, **options).encode

    def row(self, change: str) -> dict[str, float]:
        data, old_head = self.recipe.data, self.head(self.bank)
        started = time.perf_counter()
        encode = self.hardened(change)
        seconds = time.perf_counter() - started
        head = self.head(in_batches(encode, data.x_train[:_FITTED]))

        @jax.jit
        def attacked(encode: Any, x: Array, y: Array) -> Array:
            def loss(point: Array) -> Array:
                return optax.softmax_cross_entropy_with_integer_labels(head(encode(point)), y)

            return rj.pgd(self.key, loss, x, self.recipe.ball, steps=5)

        codes = in_batches(encode, data.x_test)
        clean, old = (np.asarray(each(codes)).argmax(1) == data.y_test for each in (head, old_head))
        x_adv = in_batches(functools.partial(attacked, encode), data.x_test, data.y_test)
        pgd = clean & (np.asarray(head(in_batches(encode, x_adv))).argmax(1) == data.y_test)
        return {"clean": clean.mean(), "pgd": pgd.mean(), "old": old.mean(), "seconds": seconds}


if __name__ == "__main__":
    rj.run_script(Hardening)
