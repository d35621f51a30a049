"""A wrapped PyTorch module beside the same work in plain PyTorch: python -m benchmarks.modules."""

import copy
import functools
from typing import Any

import numpy as np
import tyro

from . import harness
from .harness import Case, Side, Work

NAMES = "resnet18", "convnext_nano", "mobilenetv3_large_100", "vit_small_patch16_224"
RADIUS, RATE, ATTACK_STEPS, STEPS = 4 / 255, 1e-5, 10, 3


def _module(name: str, x: np.ndarray) -> Any:
    """With random weights, and with statistics that fit them."""
    import timm
    import torch

    torch.manual_seed(0)
    sized = {"img_size": x.shape[1]} if "vit" in name else {}
    module = timm.create_model(name, num_classes=0, **sized)
    torch.optim.swa_utils.update_bn([_tensor(x)], module)
    return module.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def _tensor(x: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(x).movedim(-1, 1).contiguous()


def our_attack(name: str, x: np.ndarray, converted: bool = False) -> Work:
    import jax

    import robust_jax as rj
    from robust_jax._backend.converted import IN_PLAIN_JAX
    from robust_jax._training.adopted import adopt

    model = rj.from_torch(_module(name, x), channels_first=True)
    wanted, ball = model(x), rj.Ball("linf", RADIUS, bounds=(0, 1))

    @jax.jit
    def attack(model: Any, x: Any) -> Any:
        def distance(point: Any) -> Any:
            with IN_PLAIN_JAX(converted):
                return ((model(point) - wanted) ** 2).sum(axis=1)

        return rj.pgd(
            jax.random.key(0), distance, x, ball, steps=ATTACK_STEPS, step_size=RADIUS / 4
        )

    attacked = adopt(model, x) if converted else model
    return lambda: np.asarray(attack(attacked, x))


def our_steps(name: str, x: np.ndarray) -> Work:
    """Steps of the loop that `train_encoder` runs."""
    import jax

    import robust_jax as rj
    from robust_jax._training import loop, task
    from robust_jax._training.adopted import adopt
    from robust_jax._training.objectives.distil import Distil
    from robust_jax._training.optimizers import relative_adam
    from robust_jax._training.presets import get_preset

    model = adopt(rj.from_torch(_module(name, x), channels_first=True), x)
    ball, key = rj.Ball("linf", RADIUS, bounds=(0, 1)), jax.random.key(0)
    distil = Distil(update_statistics="batch_stats" in model.variables, original=model)
    distil = distil.prepare(x, None, ball)[0]
    job = task.EncoderTask.of(distil, get_preset("cpu", 1, True).adversary(ball), model.module)
    params, state = task.start(key, distil, model.module, x, model.variables)
    optimizer = relative_adam(RATE, 1000)
    now = loop.Snapshot(params, state, optimizer.init(params))

    def work() -> float:
        nonlocal now
        batches = (np.stack([x] * STEPS),)
        now, logs, _ = loop.dispatch(job, now, key, batches, 0, STEPS, 1000, optimizer)
        return float(logs["loss"][0])

    return work


def _plain_pgd(
    module: Any, x: Any, wanted: Any, steps: int, fraction: float, keep_best: bool = False
) -> Any:
    """With `keep_best` it is the attack of `rj.pgd`, which also scores x and the last point."""
    import torch

    def distance(point: Any) -> Any:
        return ((module(point) - wanted) ** 2).sum(1)

    def better(point: Any, value: Any) -> tuple[Any, Any]:
        return torch.where((value >= most)[:, None, None, None], point, best), most.maximum(value)

    low, high = (x - RADIUS).clamp(min=0), (x + RADIUS).clamp(max=1)
    point = torch.clamp(x + RADIUS * (2 * torch.rand_like(x) - 1), low, high)
    with torch.no_grad():
        best = x
        most: Any = distance(x) if keep_best else None
    for _ in range(steps):
        value = distance(point.requires_grad_())
        (slope,) = torch.autograd.grad(value.sum(), point)
        if keep_best:
            best, most = better(point.detach(), value.detach())
        point = torch.clamp(point.detach() + fraction * RADIUS * slope.sign(), low, high)
    with torch.no_grad():
        return better(point, distance(point))[0] if keep_best else point


def plain_attack(name: str, x: np.ndarray, keep_best: bool = True) -> Work:
    module = _module(name, x)
    images = _tensor(x).to(next(module.parameters()).device)
    arguments = module, images, module(images).detach(), ATTACK_STEPS, 0.25, keep_best
    return lambda: _plain_pgd(*arguments).movedim(1, -1).cpu().numpy()


def plain_steps(name: str, x: np.ndarray) -> Work:
    import torch

    module = _module(name, x)
    original = copy.deepcopy(module).requires_grad_(False)
    images = _tensor(x).to(next(module.parameters()).device)
    variance = original(images).var(0, correction=0).sum()
    optimizer = torch.optim.Adam(module.parameters(), RATE, fused=True)

    def step() -> float:
        wanted = original(images)
        attacked = _plain_pgd(module.eval(), images, wanted, 2, 0.75)
        loss = ((module.train()(attacked) - wanted) ** 2).sum(1).mean() / variance
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return lambda: np.array([step() for _ in range(STEPS)])[0]


def _moved(name: str, x: np.ndarray, x_adv: np.ndarray) -> str:
    module = _module(name, x).cpu().requires_grad_(False)
    clean, attacked = (module(_tensor(np.array(each))) for each in (x, x_adv))
    return f"codes moved by {((attacked - clean) ** 2).sum(1).mean():.3g}"


def main(
    names: tuple[str, ...] = NAMES,
    side: int = 64,
    batch_size: int = 32,
    rounds: int = 5,
    converted: bool = False,
) -> None:
    """Time PGD and hardening on timm's models. Run it on an idle machine.

    Args:
        names: The models.
        side: Of the images, which are noise.
        batch_size: Images at once.
        rounds: Timed runs of each side, after one that compiles.
        converted: Also time PGD through the module's conversion to JAX.
    """
    x = np.random.default_rng(0).random((batch_size, side, side, 3), np.float32)
    attackers = [Side("robust-jax", our_attack), Side("plain PyTorch", plain_attack, 0.9)]
    attackers.append(Side("the last point alone", functools.partial(plain_attack, keep_best=False)))
    if converted:
        attackers.append(Side("through torchax", functools.partial(our_attack, converted=True)))
    trainers = Side("robust-jax", our_steps), Side("plain PyTorch", plain_steps, 0.7)
    for name in names:
        judge = functools.partial(_moved, name, x)
        for case in (
            Case(f"PGD-{ATTACK_STEPS}, {name}", (name, x), tuple(attackers), judge),
            Case(f"{STEPS} steps, {name}", (name, x), trainers, "first loss {:.3g}".format),
        ):
            found, _ = harness.measure(case, rounds)
            print(*harness.lines(case, found), "", sep="\n", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
