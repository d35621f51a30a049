"""The work to time: the data and weights that every side gets, and how results are judged."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
from sklearn.metrics.pairwise import euclidean_distances

import robust_jax as rj
from robust_jax._training.descriptors import describe_inputs
from robust_jax._training.heads import Classifier
from robust_jax._training.modules import initialise

from . import ours, peers, users
from .harness import Case, Side
from .ours import Weights

RADIUS = 0.1
_BALLS = {"linf": 0.3, "l2": 3.0, "l1": 40.0}  # Each closes much of the gap between two classes.
_OURS = "robust-jax"


def head_on_codes(variables: dict[str, Any], mean: np.ndarray, gain: np.ndarray) -> dict[str, Any]:
    """An MLP head with the standardisation of its codes merged into its first layer."""
    hidden = variables["params"]["hidden"]
    kernel = hidden["kernel"] * gain.reshape(-1, 1)
    merged = {"kernel": kernel, "bias": hidden["bias"] - mean.ravel() @ kernel}
    return {"params": {**variables["params"], "hidden": merged}}


def _head(model: Classifier) -> dict[str, Any]:
    return head_on_codes(*jax.device_get((model.head.variables, *vars(model.scaler).values())))


def _products(params: dict[str, Any], side: int) -> int:
    """Floating-point operations of one image's pass through these layers."""
    total = 0
    for name, layer in params.items():
        places = (side // 2 ** int(name[4])) ** 2 if name.startswith("conv") else 1
        total += 2 * places * layer["kernel"].size if "kernel" in layer else 0
    return total


def attack_judge(
    weights: Weights, x: np.ndarray, y: np.ndarray, norm: str, radius: float
) -> Callable[[np.ndarray], str]:
    """One model scores every side's points."""
    model, order = jax.jit(ours.classifier(weights)), {"linf": np.inf, "l2": 2, "l1": 1}[norm]

    def judge(x_adv: np.ndarray) -> str:
        lengths = np.linalg.norm((x_adv - x).reshape(len(x), -1), order, axis=1)
        if lengths.max() > radius * 1.001 or np.abs(x_adv - 0.5).max() > 0.5001:
            return "OUTSIDE THE BALL"
        logits = np.asarray(model(x_adv))
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
        return f"accuracy {np.mean(logits.argmax(axis=1) == y):.1%}, loss {loss:.3f}"

    return judge


@dataclasses.dataclass
class Cases:
    """Each method yields cases at `scale` times the usual size. `quick` shrinks the slowest."""

    data: rj.Dataset
    quick: bool

    def _trained(self, encoder: rj.nets.Encoder, steps: int, radius: float) -> Weights:
        key, x, y = jax.random.key(0), self.data.x_train, self.data.y_train
        ball = rj.Ball("linf", radius, bounds=(0, 1))
        found = rj.train_encoder(
            key, x, ball, encoder=encoder, steps=steps, objective="supervised", labels=y
        )
        head = rj.train_head(key, found.encode, x[:2000], y[:2000], ball, steps=steps).logits
        variables = jax.device_get(found.variables)
        return {"encoder": variables, "centred": encoder.centred, "head": _head(head)}

    @functools.cached_property
    def _robust(self) -> Weights:
        return self._trained(rj.nets.Encoder(16, 256, batch_norm=False, centred=True), 500, RADIUS)

    @functools.cached_property
    def _paper(self) -> Weights:
        return self._trained(rj.nets.Encoder(), 30, 0.0)

    @functools.cached_property
    def _mlp(self) -> Weights:
        x, y, head = self.data.x_train, self.data.y_train, rj.nets.MLPHead(self.data.classes, 64)
        found = rj.train_head(jax.random.key(0), lambda x: x, x, y, None, head=head, steps=300)
        return {"head": _head(found.logits)}

    def _tests(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        index = np.arange(count) % len(self.data.x_test)
        return self.data.x_test[index], self.data.y_test[index]

    def _classes(self, count: int) -> list[np.ndarray]:
        """T-shirts and shirts, or the first and second half of the images if those are too few."""
        x, y = self.data.x_train, self.data.y_train
        parts = [x[y == 0], x[y == 6]]
        parts = parts if min(map(len, parts)) >= count else np.array_split(x, 2)
        return [part[:count].reshape(count, -1).astype(np.float64) for part in parts]

    def _pgd(self, title: str, weights: Weights, count: int, steps: int, *others: Side) -> Case:
        x, y = self._tests(count)
        parts = (weights[name]["params"] for name in ("encoder", "head") if name in weights)
        return Case(
            f"PGD-{steps}, {title}, batch {count:,}",
            (weights, x, y, RADIUS, steps),
            (Side(_OURS, ours.pgd), *others),
            attack_judge(weights, x, y, "linf", RADIUS),
            flops=2 * steps * count * sum(_products(part, x.shape[1]) for part in parts),
            alike=True,
        )

    def pgd(self, scale: int) -> Iterator[Case]:
        others = (
            Side("torchattacks", peers.torchattacks_pgd, 1.3),
            Side("Foolbox on PyTorch", peers.foolbox_torch_pgd, 1.3),
        )
        yield self._pgd("the paper's encoder and head", self._paper, 128 * scale, 10, *others)

    def pgd_in_torch(self, scale: float) -> Iterator[Case]:
        for count in (int(128 * scale), int(1024 * scale)):
            peer = Side("PyTorch", peers.torch_pgd, 1)
            yield self._pgd("the paper's encoder and head", self._paper, count, 10, peer)

    def mlp(self, scale: int) -> Iterator[Case]:
        others = (
            Side("Foolbox on JAX", peers.foolbox_jax_pgd, 15),
            Side("torchattacks", peers.torchattacks_pgd, 2),
        )
        yield self._pgd("a 784-64-10 MLP", self._mlp, 256 * scale, 40, *others)

    def _users(self, name: str, title: str, scale: int, target: float) -> Iterator[Case]:
        """With random weights, on images padded to 32×32 in colour and labelled by the model."""
        x = np.pad(self._tests(64 * scale)[0], ((0, 0), (2, 2), (2, 2), (0, 0))).repeat(3, axis=3)
        variables = jax.device_get(jax.jit(users.MODELS[name].init)(jax.random.key(0), x[:1]))
        weights = {"user": name, "variables": variables}
        y = np.asarray(jax.jit(ours.classifier(weights))(x)).argmax(axis=1)
        sides = Side(_OURS, ours.pgd), Side("torchattacks", peers.torchattacks_pgd, target)
        judge = attack_judge(weights, x, y, "linf", 2 / 255)
        yield Case(f"PGD-10, {title}, batch {len(x):,}", (weights, x, y, 2 / 255, 10), sides, judge)

    def resnet(self, scale: int) -> Iterator[Case]:
        return self._users("resnet", "a user's ResNet-18", scale, 1)

    def vit(self, scale: int) -> Iterator[Case]:
        return self._users("vit", "a user's ViT", scale, 1.2)

    def accuracy(self, scale: float) -> Iterator[Case]:
        x, y = self._tests(int((100 if self.quick else 1000) * scale))
        inputs = self._robust, x, y, "linf", RADIUS
        sides = Side(_OURS, ours.accuracy), Side("AutoAttack", peers.autoattack, 5)
        title = f"robust_accuracy, {len(x):,} images"
        yield Case(title, inputs, sides, attack_judge(*inputs), slow=True)

    def counted_accuracy(self, scale: float) -> Iterator[Case]:
        """With the arithmetic of our side, whose gradients depend on what it finds."""
        (case,), spent = self.accuracy(scale), []
        (weights, x, y, *_), ball = case.inputs, rj.Ball("linf", RADIUS, bounds=(0, 1))
        examples = jax.random.key(0), ours.classifier(weights), x, y, ball
        rj.robust_accuracy(*examples, progress=lambda done, _: spent.append(done))
        each = sum(_products(weights[part]["params"], x.shape[1]) for part in ("encoder", "head"))
        yield dataclasses.replace(case, flops=2 * each * spent[-1], exact=True)

    def branching(self, scale: float) -> Iterator[Case]:
        """Each sub-problem has split four units of the first layer."""
        rng, count, steps, radius = np.random.default_rng(0), int(1024 * scale), 6, 0.02
        shapes = (784, 256), (256, 256), (256, 10)
        kernels = [np.float32(rng.normal(0, (2 / rows) ** 0.5, (rows, n))) for rows, n in shapes]
        x, sides = self.data.x_test[:1].reshape(1, -1), np.zeros((count, 512), np.int8)
        bent = np.flatnonzero(np.abs(x @ kernels[0]) < radius * np.abs(kernels[0]).sum(axis=0))
        for row in sides:
            row[rng.choice(bent, 4, replace=False)] = rng.choice([-1, 1], 4)
        yield Case(
            f"Branching: {count:,} sub-problems of a 784-256-256-10 network, {steps} steps each",
            (kernels, x, radius, sides, steps),
            (Side(_OURS, ours.branching), Side("PyTorch", peers.torch_branching, 1)),
            lambda uppers: f"mean bound {uppers.mean():.2f}",
            flops=2 * (2 * steps + 1) * count * sum(each.size for each in kernels[:-1]),
            exact=True,
            alike=True,
        )

    def sinkhorn(self, scale: float) -> Iterator[Case]:
        count, steps = int(4096 * scale), 100
        costs = np.float32(euclidean_distances(*self._classes(count), squared=True))
        yield Case(
            f"sinkhorn, n = {count:,}, {steps} steps",
            (costs, 0.5, steps),
            (Side(_OURS, ours.sinkhorn), Side("PyTorch", peers.torch_sinkhorn, 1)),
            "cost {:.2f}".format,
            reads=2 * steps * costs.nbytes,
            alike=True,
        )

    def step(self, scale: float) -> Iterator[Case]:
        x, key = self._tests(int(128 * scale))[0], jax.random.key(0)
        weights = {}
        for name, module, inputs in (
            ("encoder", rj.nets.Encoder(), (x[:2],)),
            ("critic", rj.nets.DotCritic(), (x[:2], np.zeros((2, 64), np.float32))),
        ):
            params, state = jax.device_get(initialise(key, module, *inputs))
            weights[name] = {"params": params, **state}
        sides = [
            Side(_OURS, ours.step),
            Side("PyTorch", functools.partial(peers.torch_step, average_first=False), 2),
            Side(
                "PyTorch, averaging first", functools.partial(peers.torch_step, average_first=True)
            ),
        ]
        if jax.default_backend() != "cpu":
            sides.append(Side(f"{_OURS}, bfloat16", functools.partial(ours.step, bfloat16=True)))
        critic, side = weights["critic"]["params"], x.shape[1]
        flops = sum(
            _products(part, side)
            for part in (weights["encoder"]["params"], critic, critic["input"], critic["code"])
        )
        flops += 2 * ((side // 8) ** 2 - 1) * critic["input"]["hidden"]["kernel"].size
        yield Case(
            f"One worst-case-MI training step, the paper's networks, batch {len(x):,}",
            (weights, x, RADIUS),
            tuple(sides),
            lambda nats: f"first step {nats:.3f} nats",
            flops=(2 * 10 + 3) * len(x) * flops,
            alike=True,
        )

    def bfloat16(self, scale: int) -> Iterator[Case]:
        sides = (
            Side(f"{_OURS}, bfloat16", functools.partial(ours.training, bfloat16=True)),
            Side("float32", functools.partial(ours.training, bfloat16=False), 1.5),
        )
        title = f"{100 * scale:,} training steps of the cpu preset's networks, worst_case"
        inputs = self.data.x_train[:2000], RADIUS, 100 * scale
        yield Case(title, inputs, sides, "ends at {:.2f} nats".format, slow=True)

    def features(self, scale: int) -> Iterator[Case]:
        x = self.data.x_train[: 640 * scale]
        sides = (
            Side(_OURS, functools.partial(ours.features, each=False)),
            Side("one after another", functools.partial(ours.features, each=True)),
        )
        yield Case(
            f"Vulnerability of the MLP's 64 hidden features, {len(x):,} images, 20 critic steps",
            (self._mlp["head"]["params"]["hidden"], x, RADIUS, 20),
            sides,
            lambda drops: f"mean drop {drops.mean():.3f} nats",
            slow=True,
        )

    def transport(self, scale: int) -> Iterator[Case]:
        for count in (1000, 5000) if scale == 1 and not self.quick else (1000 * scale,):
            costs = euclidean_distances(*self._classes(count), squared=True)
            sides = Side(_OURS, ours.transport), Side("POT emd", peers.pot_emd, 1)
            title = f"exact_transport, n = {count:,}"
            yield Case(title, (costs,), sides, "cost {:.5f}".format, slow=count > 1000)

    def monge(self, scale: int) -> Iterator[Case]:
        x, z = self._classes(1000 * scale)
        for norm, radius in list(_BALLS.items())[: 1 if scale > 1 else None]:
            peer = Side("alternating on POT", peers.pot_alternating, 1 if norm == "l1" else None)
            sides = Side(_OURS, ours.monge), peer
            title = f"monge_adversary, n = {len(x):,}, {norm} {radius:g}"
            yield Case(title, (x, z, norm, radius), sides, "W2² {:.4f}".format, slow=True)

    def neighbours(self, scale: int) -> Iterator[Case]:
        """Larger sets add copies that are shifted by a pixel or mirrored."""
        x = self.data.x_train
        shifts = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)]
        views = [(flip, shift) for shift in shifts for flip in (1, -1)][:scale]
        images = np.concatenate([np.roll(x[:, :, ::flip], shift, (1, 2)) for flip, shift in views])
        points = describe_inputs(images.reshape(len(images), -1))

        def recall(found: np.ndarray) -> str:
            rows = np.arange(0, len(points), len(points) // 200)
            exact = np.argpartition(euclidean_distances(points[rows], points), 11)[:, :11]
            hits = (exact[:, :, None] == found[rows, None]).any(axis=2).sum(axis=1) - 1
            return f"{hits.mean() / 10:.1%} of the true neighbours"

        title = f"The 10 nearest neighbours of {len(points):,} images"
        yield Case(title, (points, 10), (Side(_OURS, ours.neighbours),), recall, slow=True)
