"""The peers' side of each case. Each imports only what it needs, which keeps its memory fair."""

import math
from typing import Any

import numpy as np

from .harness import Work

Weights = dict[str, Any]


def _in_torch(weights: Weights, x: np.ndarray, y: np.ndarray) -> tuple[Any, ...]:
    import torch

    from . import twins

    # On a CPU, PyTorch's convolutions are fastest with the channels last in memory.
    layout = {"memory_format": torch.channels_last}
    return twins.classifier(weights).to(**layout), twins.tensor(x).to(**layout), twins.tensor(y)


def torch_pgd(weights: Weights, x: np.ndarray, y: np.ndarray, radius: float, steps: int) -> Work:
    import torch

    from .twins import array

    model, images, labels = _in_torch(weights, x, y)

    def attack() -> np.ndarray:
        low, high = (images - radius).clamp(min=0), (images + radius).clamp(max=1)
        point = torch.clamp(images + torch.empty_like(images).uniform_(-radius, radius), low, high)
        for _ in range(steps):
            loss = torch.nn.functional.cross_entropy(model(point.requires_grad_()), labels)
            (slope,) = torch.autograd.grad(loss, point)
            point = torch.clamp(point.detach() + radius / 4 * slope.sign(), low, high)
        return array(point)

    return attack


def torchattacks_pgd(
    weights: Weights, x: np.ndarray, y: np.ndarray, radius: float, steps: int
) -> Work:
    import torchattacks

    from .twins import array

    model, images, labels = _in_torch(weights, x, y)
    attack = torchattacks.PGD(model, eps=radius, alpha=radius / 4, steps=steps)
    return lambda: array(attack(images, labels))


def foolbox_torch_pgd(
    weights: Weights, x: np.ndarray, y: np.ndarray, radius: float, steps: int
) -> Work:
    import foolbox

    from .twins import DEVICE, array

    model, images, labels = _in_torch(weights, x, y)
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=DEVICE)
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps)
    return lambda: array(attack.run(wrapped, images, labels, epsilon=radius))


def foolbox_jax_pgd(
    weights: Weights, x: np.ndarray, y: np.ndarray, radius: float, steps: int
) -> Work:
    import foolbox
    import jax

    from .ours import classifier

    wrapped = foolbox.JAXModel(jax.jit(classifier(weights)), bounds=(0, 1))
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps)
    images, labels = jax.device_put((x, y))
    return lambda: np.asarray(attack.run(wrapped, images, labels, epsilon=radius))


def autoattack(
    weights: Weights, x: np.ndarray, y: np.ndarray, norm: str, radius: float, seed: int = 0
) -> Work:
    from pyautoattack import AutoAttack

    from .twins import DEVICE, array

    model, images, labels = _in_torch(weights, x, y)
    attack = AutoAttack(model, norm=norm.capitalize(), eps=radius, device=DEVICE, seed=seed)
    size = 250 if DEVICE == "cpu" else len(x)
    return lambda: array(attack.run_standard_evaluation(images, labels, batch_size=size)[0])


def torch_step(weights: Weights, x: np.ndarray, radius: float, *, average_first: bool) -> Work:
    """Algorithm 1 in evaluation mode, then an Adam step on both networks with MINE's gradient."""
    import torch

    from . import twins

    encoder, critic = (
        twins.encoder(weights["encoder"]),
        twins.Critic(weights["critic"], average_first),
    )
    both = torch.nn.ModuleList([encoder, critic]).to(
        twins.DEVICE, memory_format=torch.channels_last
    )
    optimizer, clean = torch.optim.Adam(both.parameters(), 1e-4), twins.tensor(x)
    low, high = (clean - radius).clamp(min=0), (clean + radius).clamp(max=1)
    average = None

    def terms(point: Any) -> tuple[Any, Any]:
        scores = critic(point, encoder(point))
        return scores.diagonal().mean(), scores.flatten().logsumexp(0) - math.log(scores.numel())

    def step() -> float:
        nonlocal average
        both.eval()
        point = clean
        for _ in range(10):
            joint, marginal = terms(point := point.detach().requires_grad_())
            (slope,) = torch.autograd.grad(marginal - joint, point)
            point = torch.clamp(point.detach() + radius / 4 * slope.sign(), low, high)
        both.train()
        joint, marginal = terms(point)
        now = marginal.detach()
        past = now if average is None else average
        average = torch.logaddexp(past + math.log(0.99), now + math.log(0.01))
        optimizer.zero_grad()
        ((now - average).exp() * marginal - joint).backward()
        optimizer.step()
        return (joint - marginal).item()

    return step


def torch_branching(
    kernels: list[np.ndarray], x: np.ndarray, radius: float, sides: np.ndarray, steps: int
) -> Work:
    """Bounds on class 1's lead over class 0 (Wang et al. 2021), with no allowance for rounding."""
    import torch

    from .twins import array, tensor

    torch.backends.cuda.matmul.allow_tf32 = False  # A proof needs float32.
    *layers, last = map(tensor, kernels)
    centre, signs, ends = tensor(x), tensor(sides).float(), []
    low, high = centre - radius, centre + radius
    for kernel in layers:
        middle, half = (high + low) / 2 @ kernel, (high - low) / 2 @ kernel.abs()
        ends.append((middle - half, middle + half))
        low, high = (end.relu() for end in ends[-1])

    def bound(tuned: Any) -> Any:
        weights, total = (last[:, 1] - last[:, 0]).expand(len(signs), -1), 0
        parts = zip(layers, ends, *(a.chunk(len(layers), 1) for a in (tuned, signs)), strict=True)
        for kernel, (low, high), own, side in reversed([*parts]):
            share, bent = (high.relu() - low.relu()) / (high - low), (low < 0) & (high > 0)
            chord = (side == 0) & bent & (weights > 0)
            slope = torch.where(side == 0, torch.where(bent & ~chord, own, share), side.relu())
            total = total - (weights * chord * low * share).sum(1)
            weights = (weights * slope + side * own * 2 * weights.detach().abs().mean()) @ kernel.T
        return total + weights @ centre[0] + radius * weights.abs().sum(1)

    def solve() -> np.ndarray:
        tuned = (torch.cat([high > -low for low, high in ends], 1) & (signs == 0)).float()
        adam, best = torch.optim.Adam([tuned.requires_grad_()], 0.3), []
        for _ in range(steps):
            adam.zero_grad()
            (found := bound(tuned)).sum().backward()
            adam.step()
            best.append(found.detach())
            tuned.data = torch.where(signs == 0, tuned.data.clamp(0, 1), tuned.data.relu())
        return array(torch.stack([*best, bound(tuned.detach())]).amin(0))

    return solve


def torch_sinkhorn(costs: np.ndarray, epsilon: float, steps: int) -> Work:
    import torch

    from .twins import tensor

    matrix = tensor(costs)

    def solve() -> float:
        scores, mass = (matrix.amin(1, keepdim=True) - matrix) / epsilon, -math.log(len(matrix))
        f = torch.full_like(matrix[:, :1], mass)
        for _ in range(steps):
            g = mass - (scores + f).logsumexp(0)
            f = mass - (scores + g).logsumexp(1, keepdim=True)
        return ((scores + f + g).exp() * matrix).sum().item()

    return solve


def pot_emd(costs: np.ndarray) -> Work:
    import ot

    masses = [np.full(count, 1 / count) for count in costs.shape]
    return lambda: float(ot.emd(*masses, costs, numItermax=10**9, log=True)[1]["cost"])


def _projected(offsets: np.ndarray, norm: str, radius: float) -> np.ndarray:
    if norm == "linf":
        return offsets.clip(-radius, radius)
    if norm == "l2":
        return offsets * radius / np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=radius)
    sums = np.cumsum(-np.sort(-np.abs(offsets)), axis=1)
    level = ((sums - radius) / np.arange(1, sums.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.sign(offsets) * (np.abs(offsets) - level.clip(min=0)).clip(min=0)


def pot_alternating(x: np.ndarray, z: np.ndarray, norm: str, radius: float) -> Work:
    """Matches the moved classes, gives each pair its best moves, and repeats while that helps."""
    import ot

    masses = np.full(len(x), 1 / len(x))

    def solve() -> float:
        moved_x, moved_z, least = x, z.copy(), np.inf
        while True:
            plan = ot.emd(masses, masses, ot.dist(moved_x, moved_z), numItermax=10**9)
            partner = plan.argmax(axis=1)
            half = _projected((z[partner] - x) / 2, norm, radius)
            moved_x, moved_z[partner] = x + half, z[partner] - half
            cost = float(((moved_x - moved_z[partner]) ** 2).sum(axis=1).mean())
            if cost >= least * (1 - 1e-9):
                return min(cost, least)
            least = cost

    return solve
