"""Running a module in PyTorch, on tensors that are laid out as our arrays are."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core.messages import InputError, needs
from . import modules

Tensor = Any
Weights = dict[str, Any]  # Arrays or tensors, by the names of those that they stand for.
Shape = tuple[int, ...]

MOMENTUM = 0.1  # A batch's share in the statistics. A slower one would lag behind the weights.


@dataclasses.dataclass(frozen=True)
class Probe:
    """For one example: the output's shape, and the bytes that a pass keeps for its gradient."""

    shape: Shape
    kept: int


@dataclasses.dataclass(frozen=True)
class Pass:
    """`keep` is the gradient that will follow: None, "inputs" or "weights".

    With `by_batch`, batch normalisation uses and takes in the statistics of this batch.
    """

    keep: str | None = None
    for_logits: bool = False
    by_batch: bool = False


_PLAIN = Pass()


@dataclasses.dataclass(frozen=True)
class _Graph:
    ticket: int
    x: Tensor
    given: Any
    output: Any


def _same(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and first.equal(second)


def _plainly(module: Any, x: Any, for_logits: bool) -> Any:
    return module(x)


class Host:
    """A module, and how to call it. A gradient reuses the graph of the pass just before it.

    A pass that is given weights overwrites the module's own, so only a copy is ever given any.
    """

    def __init__(
        self,
        module: Any,
        channels_first: bool,
        call: Callable[[Any, Any, bool], Any] = _plainly,
        stochastic: bool = False,
    ) -> None:
        self.torch = needs("torch", "torch")
        self.module, self.channels_first = module, channels_first
        self.call, self.stochastic = call, stochastic
        self._probes: dict[tuple[Shape, bool], Probe] = {}
        self._graph: _Graph | None = None
        self._tickets = itertools.count()
        self._lock = threading.RLock()
        self.check_mode()

    def __repr__(self) -> str:
        """What a checkpoint compares: all that decides its output, apart from trained weights."""
        digest = hashlib.sha256(bytes([self.channels_first]))
        for name, tensor in modules.tensors_of(self.module).items():
            if name not in self.trained | self.statistics and "num_batches_tracked" not in name:
                digest.update(modules.as_array(tensor).tobytes())
        return f"{type(self.module).__name__} #{digest.hexdigest()[:16]}"

    @functools.cached_property
    def trained(self) -> dict[str, Any]:
        """The parameters that are not frozen. A module in service often has all of them frozen."""
        every = {n: p for n, p in self.module.named_parameters() if p.is_floating_point()}
        return {name: each for name, each in every.items() if each.requires_grad} or every

    @functools.cached_property
    def norms(self) -> dict[str, Any]:
        """The batch normalisations that keep statistics, and whose scale and bias are trained."""
        kind, trained = self.torch.nn.modules.batchnorm._BatchNorm, {*self.trained.values()}
        return {
            name: layer
            for name, layer in self.module.named_modules()
            if isinstance(layer, kind) and layer.track_running_stats
            if layer.running_mean is not None and {layer.weight, layer.bias} <= trained
        }

    @functools.cached_property
    def statistics(self) -> dict[str, Any]:
        """Their running means and variances."""
        own = {t for layer in self.norms.values() for t in (layer.running_mean, layer.running_var)}
        return {name: each for name, each in self.module.named_buffers() if each in own}

    def check_mode(self) -> None:
        with self._lock:
            modules.check_mode(self.module, self.stochastic)

    def copy(self, weights: Weights | None = None) -> "Host":
        with self._lock:
            twin = Host(modules.copied(self.module), self.channels_first, self.call)
        twin._fill(weights or {})
        return twin

    def output(self, module: Any, x: Any, for_logits: bool) -> Any:
        """Of the module or a copy of it, for a tensor that is laid out as our arrays are."""
        inputs = x.movedim(-1, 1) if self.channels_first else x
        # A copy, since it may work in place. With one channel, contiguous() would keep strides
        # that make every later layer's output channels-last, which view() refuses.
        inputs = inputs.clone(memory_format=self.torch.contiguous_format)
        output = self.call(module, inputs, for_logits)
        if not self.torch.is_tensor(output) or not output.is_floating_point():
            raise InputError(
                f"The module returns {type(output).__name__}, not one tensor of floats. Wrap "
                "it in a module that picks one, such as .pooler_output or .logits."
            )
        return output

    def probe(self, example: Shape, for_logits: bool = False) -> Probe:
        if (example, for_logits) not in self._probes:
            self._probes[example, for_logits] = self._probed(example, for_logits)
        return self._probes[example, for_logits]

    def _probed(self, example: Shape, for_logits: bool) -> Probe:
        kept: dict[int, int] = {}
        own = {t.untyped_storage().data_ptr() for t in modules.tensors_of(self.module).values()}

        def note(tensor: Any) -> Any:
            if tensor.layout == self.torch.strided:
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        x = self.torch.from_numpy(np.full((2, *example), 0.5, np.float32))
        watching = self.torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
        try:
            with self._running(np.zeros(2, np.uint32)), self._unchanged(), watching:
                shape = tuple(self._run(x, True, for_logits)[1].shape)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            if isinstance(error, InputError):
                raise
            given, hint = (2, *example), ""
            if self.channels_first:
                given = tuple(x.movedim(-1, 1).shape)
                hint = (
                    f" Your arrays have shape {(2, *example)}, and must have their channels last."
                )
                hint *= len(example) == 3 and example[0] < example[2]
            elif len(example) == 3:
                hint = (
                    " If it takes channels first, use rj.from_torch(module, channels_first=True)."
                )
            raise InputError(
                f"The module failed on a batch of shape {given}: {modules.first_line(error)}.{hint}"
            ) from error
        if shape[:1] != (2,):
            raise InputError(f"The module must return a row for each example, not {shape}.")
        return Probe(shape[1:], sum(size for at, size in kept.items() if at not in own) // 2)

    def forward(
        self, x: Tensor, weights: Weights, seed: Tensor | None, how: Pass = _PLAIN
    ) -> tuple[Tensor, Weights, int]:
        """The output, the statistics if it updated them, and a ticket for its graph."""
        with self._running(seed):
            self._graph, ticket = None, next(self._tickets) % 2**31
            self._fill(weights)
            with self._learning(weights, how.keep == "weights"), self._normalising(how.by_batch):
                given, output = self._run(x, how.keep is not None, how.for_logits)
            self._graph = _Graph(ticket, x, given, output) if how.keep else None
            updated = self.statistics if how.by_batch else {}
            statistics = {name: each.detach().float().clone() for name, each in updated.items()}
            return output.detach(), statistics, ticket

    def backward(
        self,
        x: Tensor,
        weights: Weights,
        seed: Tensor | None,
        ticket: int | None,
        cotangent: Tensor,
        how: Pass,
    ) -> tuple[Tensor, Weights]:
        """The gradient in x, and those in the trained weights if the pass keeps them."""
        with self._running(None), self._learning(weights, how.keep == "weights"):
            last = self._graph
            if not (last and ticket in (None, last.ticket) and _same(last.x, x)):
                self.forward(x, weights, seed, how)
            graph: Any = self._graph
            self._graph = None
            trained = self.trained if how.keep == "weights" else {}
            sources = [graph.given, *trained.values()]
            if graph.output.requires_grad:
                direction = cotangent.to(graph.output.device)
                grad = self.torch.autograd.grad
                found = grad(graph.output, sources, direction, materialize_grads=True)
            else:  # The attacks then report masked gradients.
                found = [*map(self.torch.zeros_like, sources)]
            slope, *rest = (each.to_dense().to(graph.given.dtype) for each in found)
            return slope, dict(zip(trained, rest, strict=True))

    def moments(self, x: np.ndarray, weights: Weights) -> dict[Any, tuple[np.ndarray, ...]]:
        """The mean and variance of what each batch normalisation reads."""
        found = {}

        def note(layer: Any, given: Any) -> None:
            values = given[0].float().transpose(0, 1).flatten(1)
            found[layer] = (*map(modules.as_array, (values.mean(1), values.var(1))),)

        with contextlib.ExitStack() as hooks:
            for layer in self.norms.values():
                hooks.enter_context(layer.register_forward_pre_hook(note))
            self.forward(self.torch.from_numpy(x), weights, None)
        return found

    def _run(self, x: Tensor, graph: bool, for_logits: bool) -> tuple[Any, Any]:
        stored = itertools.chain(self.module.parameters(), self.module.buffers())
        like = next((each for each in stored if each.is_floating_point()), x)
        # A copy, since one that was made in inference mode takes no gradient.
        given = x.detach().to(like.device, copy=True).requires_grad_(graph)
        with self.torch.set_grad_enabled(graph):
            return given, self.output(self.module, given.to(like.dtype), for_logits).to(given.dtype)

    def _fill(self, weights: Weights) -> None:
        own = self.trained | self.statistics if weights else {}
        with self.torch.no_grad():
            for name, value in weights.items():
                own[name].copy_(self.torch.as_tensor(value))

    @contextlib.contextmanager
    def _learning(self, weights: Weights, wanted: bool) -> Iterator[None]:
        """An attack's pass is cheaper if PyTorch prepares no gradient in the weights."""
        before = (
            {name: each.requires_grad for name, each in self.trained.items()} if weights else {}
        )
        try:
            for name in before:
                self.trained[name].requires_grad_(wanted)
            yield
        finally:
            for name, state in before.items():
                self.trained[name].requires_grad_(state)

    @contextlib.contextmanager
    def _normalising(self, by_batch: bool) -> Iterator[None]:
        """Only these layers leave evaluation mode, so dropout stays off."""
        layers = [*self.norms.values()] if by_batch else []
        before = [(layer.momentum, layer.num_batches_tracked) for layer in layers]
        try:
            for layer in layers:
                layer.training, layer.momentum, layer.num_batches_tracked = True, MOMENTUM, None
            yield
        finally:
            for layer, (momentum, count) in zip(layers, before, strict=True):
                layer.training, layer.momentum, layer.num_batches_tracked = False, momentum, count

    @contextlib.contextmanager
    def _running(self, seed: Tensor | None) -> Iterator[None]:
        torch = self.torch
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._lock)
            stack.enter_context(torch.inference_mode(False))  # Gradients would silently be 0.
            stack.enter_context(_true_float32(torch))
            if seed is not None:  # The user's own random numbers go on as they would have.
                stack.enter_context(_GENERATORS)
                stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
                high, low = seed.tolist()
                for generator in (torch.default_generator, *torch.cuda.default_generators):
                    generator.manual_seed(high << 32 | low)
            yield

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Puts back what a pass wrote, as one that was traced in training mode does."""
        before = {name: each.clone() for name, each in self.module.named_buffers()}
        try:
            yield
        finally:
            now = dict(self.module.named_buffers())
            alike = [name for name in before if before[name].shape == now[name].shape]
            changed = [n for n in alike if not self.torch.allclose(before[n], now[n], 0, 0, True)]
            for name in changed:
                now[name].detach().copy_(before[name])
        if changed:
            raise InputError(
                f"The module changes {changed[0]} as it runs, as in training mode. Call "
                "module.eval(), and do so before any tracing."
            )


_GENERATORS = threading.RLock()  # PyTorch's are shared by every module.


@contextlib.contextmanager
def _true_float32(torch: Any) -> Iterator[None]:
    """On a GPU PyTorch rounds a convolution's operands to 10 bits by default."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    try:
        name, exact, owners = "allow_tf32", False, [cudnn, matmul]
        before = [getattr(owner, name) for owner in owners]
    except RuntimeError:  # The user has set the newer flags, and the two kinds must not be mixed.
        name, exact, owners = "fp32_precision", "ieee", [cudnn.conv, cudnn.rnn, matmul]  # type: ignore[assignment]
        before = [getattr(owner, name) for owner in owners]
    changed = [(owner, old) for owner, old in zip(owners, before, strict=True) if old != exact]
    try:
        for owner, _ in changed:
            setattr(owner, name, exact)
        yield
    finally:
        for owner, old in changed:
            setattr(owner, name, old)
