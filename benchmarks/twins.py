"""Our networks in PyTorch, with the same weights. Images have their channels first."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# As JAX does by default on a GPU.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True

Variables = dict[str, Any]


def tensor(array: np.ndarray) -> torch.Tensor:
    array = array.astype(np.int64) if array.dtype.kind == "i" else array
    return torch.tensor(array.transpose(0, 3, 1, 2) if array.ndim == 4 else array, device=DEVICE)


def array(values: torch.Tensor) -> np.ndarray:
    return (values.permute(0, 2, 3, 1) if values.ndim == 4 else values).detach().cpu().numpy()


def _filled(layer: nn.Module, **values: np.ndarray) -> nn.Module:
    layer.load_state_dict({k: torch.tensor(v) for k, v in values.items()}, strict=False)
    return layer


def dense(kernel: np.ndarray, **bias: np.ndarray) -> nn.Module:
    return _filled(nn.Linear(*kernel.shape, bias=bool(bias)), weight=kernel.T, **bias)


def _activation(variables: Variables, name: str, kind: type[nn.Module]) -> list[nn.Module]:
    if not (norm := variables["params"].get(f"{name}_norm")):
        return [nn.ReLU()]
    seen = variables["batch_stats"][f"{name}_norm"]
    values = {"running_mean": seen["mean"], "running_var": seen["var"], "bias": norm["bias"]}
    return [_filled(kind(len(norm["bias"])), weight=norm["scale"], **values), nn.ReLU()]


def _convolutions(variables: Variables) -> list[nn.Module]:
    layers = []
    for name in ("conv1", "conv2", "conv3"):
        kernel, bias = (variables["params"][name][part] for part in ("kernel", "bias"))
        layers.append(_convolution(kernel, 2, 1, bias=bias))
        layers += _activation(variables, name, nn.BatchNorm2d)
    return layers


class _Centre(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 4 * x - 2


def encoder(variables: Variables, centred: bool = False) -> nn.Sequential:
    params = variables["params"]
    kernel, channels = params["hidden"]["kernel"], len(params["conv3"]["bias"])
    by_channel = kernel.reshape(-1, channels, kernel.shape[1]).swapaxes(0, 1)
    return nn.Sequential(
        *([_Centre()] if centred else []),
        *_convolutions(variables),
        nn.Flatten(),
        dense(by_channel.reshape(kernel.shape), bias=params["hidden"]["bias"]),
        *_activation(variables, "hidden", nn.BatchNorm1d),
        dense(**params["code"]),
    )


def small() -> nn.Module:
    """For the digits, with the same random weights at every call."""
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 4)
    return nn.Sequential(*layers).to(DEVICE).eval()


def classifier(weights: Variables) -> nn.Module:
    """An MLP head on the encoder, if there is one. See `ours.classifier`."""
    if "user" in weights:
        own: Any = {"resnet": ResNet18, "vit": ViT}[weights["user"]](weights["variables"])
        return own.requires_grad_(False).to(DEVICE).eval()
    top = weights["head"]["params"]
    body = encoder(weights["encoder"], weights["centred"]) if "encoder" in weights else nn.Flatten()
    model = nn.Sequential(body, dense(**top["hidden"]), nn.ReLU(), dense(**top["logits"]))
    return model.requires_grad_(False).to(DEVICE).eval()


class _Embedding(nn.Module):
    def __init__(self, variables: Variables, name: str, average_first: bool) -> None:
        super().__init__()
        own = {kind: values[name] for kind, values in variables.items()}
        params, self.average_first = own["params"], average_first
        self.hidden = nn.Sequential(
            dense(**params["hidden"]), *_activation(own, "hidden", nn.BatchNorm1d)
        )
        self.out, self.shortcut = dense(**params["out"]), dense(**params["shortcut"])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From (n, locations, channels)."""
        hidden = self.hidden(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        if self.average_first:
            return self.out(hidden.mean(1)) + self.shortcut(x.mean(1))
        return (self.out(hidden) + self.shortcut(x)).mean(1)


class Critic(nn.Module):
    """`nets.DotCritic`. The paper embeds each location; `average_first` is our shortcut."""

    def __init__(self, variables: Variables, average_first: bool) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(*_convolutions(variables))
        self.input, self.code = (_Embedding(variables, n, average_first) for n in ("input", "code"))

    def forward(self, x: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        a, b = self.input(self.convolutions(x).flatten(2).transpose(1, 2)), self.code(z[:, None])
        return a @ b.T / a.shape[1] ** 0.5


def _convolution(kernel: np.ndarray, stride: int, padding: int, **bias: np.ndarray) -> nn.Module:
    layer = nn.Conv2d(*kernel.shape[2:], len(kernel), stride, padding, bias=bool(bias))
    return _filled(layer, weight=kernel.transpose(3, 2, 0, 1), **bias)


class ResNet18(nn.Module):
    """`users.ResNet18`."""

    def __init__(self, variables: Variables) -> None:
        super().__init__()
        params, numbers = variables["params"], itertools.count()

        def layer(stride: int = 1) -> nn.Module:
            i = next(numbers)
            kernel, norm = params[f"Conv_{i}"]["kernel"], params[f"BatchNorm_{i}"]
            seen = variables["batch_stats"][f"BatchNorm_{i}"]
            values = {
                "running_mean": seen["mean"],
                "running_var": seen["var"],
                "bias": norm["bias"],
            }
            scaled = _filled(nn.BatchNorm2d(kernel.shape[3]), weight=norm["scale"], **values)
            return nn.Sequential(_convolution(kernel, stride, len(kernel) // 2), scaled)

        self.stem, self.blocks, self.shortcuts = layer(), nn.ModuleList(), nn.ModuleList()
        for stride in (1, 1, 2, 1, 2, 1, 2, 1):
            self.blocks.append(nn.Sequential(layer(stride), nn.ReLU(inplace=True), layer()))
            self.shortcuts.append(layer(stride) if stride > 1 else nn.Identity())
        self.head = dense(**params["Dense_0"])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x).relu_()
        for block, shortcut in zip(self.blocks, self.shortcuts, strict=True):
            x = block(x).add_(shortcut(x)).relu_()
        return self.head(x.mean((2, 3)))


class ViT(nn.Module):
    """`users.ViT`, with PyTorch's fused attention."""

    def __init__(self, variables: Variables) -> None:
        super().__init__()
        params = variables["params"]
        attentions = [v for name, v in sorted(params.items()) if name.startswith("MultiHead")]
        width, self.heads, _ = attentions[0]["query"]["kernel"].shape
        self.patches = _convolution(stride=4, padding=0, **params["Conv_0"])
        self.places = nn.Parameter(torch.tensor(params["places"]))
        self.denses = nn.ModuleList(
            dense(**params[f"Dense_{i}"]) for i in range(2 * len(attentions) + 1)
        )
        self.norms, self.inputs, self.outputs = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for i in range(len(self.denses)):
            scale, bias = (params[f"LayerNorm_{i}"][name] for name in ("scale", "bias"))
            self.norms.append(_filled(nn.LayerNorm(width, 1e-6), weight=scale, bias=bias))
        for each in attentions:
            parts = [each[name] for name in ("query", "key", "value")]
            kernel = np.concatenate([part["kernel"].reshape(width, -1) for part in parts], axis=1)
            self.inputs.append(
                dense(kernel, bias=np.concatenate([p["bias"].ravel() for p in parts]))
            )
            self.outputs.append(
                dense(each["out"]["kernel"].reshape(-1, width), bias=each["out"]["bias"])
            )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2) + self.places
        for i, (inputs, outputs) in enumerate(zip(self.inputs, self.outputs, strict=True)):
            q, k, v = (
                inputs(self.norms[2 * i](x))
                .unflatten(2, (3, self.heads, -1))
                .permute(2, 0, 3, 1, 4)
            )
            x = x + outputs(
                nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            )
            hidden = self.denses[2 * i](self.norms[2 * i + 1](x))
            x = x + self.denses[2 * i + 1](nn.functional.gelu(hidden, approximate="tanh"))
        return self.denses[-1](self.norms[-1](x).mean(1))
