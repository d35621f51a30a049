"""The 4×4, stride-2 convolution, lowered as each backend runs it fastest."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .._backend.cpu import ROUNDED
from .._core.checks import check_choice
from .._core.messages import InputError
from . import _winograd

# Copying windows side by side costs more than four products, unless they are thin or small.
_DEEP, _LARGE = 32, 50_000
# Winograd's mixing pays from this many channels in and out, on enough images to mix the kernel for.
_WIDE, _MANY = 64, 64
# JAX's other name for "highest". Under it we also keep to the plain sums that a proof covers.
AS_PROVED = "float32"


def _precision() -> str | None:
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def _native(x: Array, kernel: Array) -> Array:
    numbers = ("NHWC", "HWIO", "NHWC")
    sizes = (2, 2), ((1, 1), (1, 1))
    precision = "default" if _precision() == ROUNDED.name else None
    return lax.conv_general_dilated(
        x, kernel, *sizes, dimension_numbers=numbers, precision=precision
    )


def _matmul(x: Array, kernel: Array, exact: bool) -> Array:
    """Folding each 2×2 block into channels leaves four windows to multiply by the kernel."""
    n, height, width, channels = x.shape
    h, w, depth = height // 2, width // 2, 4 * channels
    x = jnp.pad(x, ((0, 0), (1, 1 - height % 2), (1, 1 - width % 2), (0, 0)))
    x = x.reshape(n, h + 1, 2, w + 1, 2, channels).swapaxes(2, 3).reshape(n, h + 1, w + 1, depth)
    kernel = kernel.reshape(2, 2, 2, 2, channels, -1).swapaxes(1, 2).reshape(4 * depth, -1)
    # It also magnifies rounding errors about tenfold, which neither bfloat16 nor a proof allows.
    exact = exact or x.dtype.itemsize < 4 or _precision() in (ROUNDED.name, AS_PROVED)
    if min(channels, kernel.shape[1]) >= _WIDE and n >= _MANY and not exact:
        return _winograd.convolve(x, kernel.reshape(2, 2, depth, -1))
    windows = [x[:, i : i + h, j : j + w] for i in (0, 1) for j in (0, 1)]
    if depth < _DEEP or windows[0].size < _LARGE:
        windows = [jnp.concatenate(windows, axis=-1)]
    # Two-dimensional operands keep the kernel's gradient on XLA's fast path too.
    pairs = zip(windows, jnp.split(kernel, len(windows)), strict=True)
    y = functools.reduce(jnp.add, (window.reshape(-1, len(part)) @ part for window, part in pairs))
    return y.reshape(n, h, w, kernel.shape[-1])


def robust_jax_halving(x: Array, kernel: Array, lowering: str | None, exact: bool = False) -> Array:
    """With `exact` it only multiplies inputs by weights and sums them, as interval bounds need."""
    matmul = functools.partial(_matmul, exact=exact)
    if lowering is None and any(jax.typeof(x).sharding.spec):
        return _native(x, kernel)  # Explicit mesh axes refuse the other form's reshapes.
    if jax.export.is_symbolic_dim(x.shape[0]):
        return _native(x, kernel)
    if lowering is None:
        return lax.platform_dependent(x, kernel, cpu=matmul, default=_native)
    check_choice("lowering", lowering, ("matmul", "conv"))
    return (matmul if lowering == "matmul" else _native)(x, kernel)


# A traced program then has it as one operation of this name.
HALVING, _halving = robust_jax_halving.__name__, jax.jit(robust_jax_halving, static_argnums=2)


class HalvingConv(nn.Module):
    """Has the parameters and results of `nn.Conv(features, (4, 4), strides=2, padding=1)`."""

    features: int
    lowering: str | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (4, 4, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        dtype = self.dtype or jnp.result_type(x, kernel)
        y = _halving(x.astype(dtype), kernel.astype(dtype), self.lowering)
        return y + bias.astype(dtype)[None, None, None]


def activate(x: Array, name: str, batch_norm: bool, train: bool) -> Array:
    """What stands between two layers. Call it inside a compact method."""
    if batch_norm:
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9, name=f"{name}_norm")(x)
    return nn.relu(x)


def check_images(x: Array) -> None:
    if not is_image(x.shape[1:]):
        raise InputError(
            f"Expected images of shape (n, height, width, channels), at least 8×8, not {x.shape}. "
            "Add the batch or channel axis, put channels last, or use MLPEncoder and MLPCritic."
        )


def conv_stack(
    x: Array, width: int, lowering: str | None, batch_norm: bool, train: bool, layers: int = 3
) -> Array:
    """The convolutions of Zhu et al.'s Table 2. Call it inside a compact method."""
    check_images(x)
    for i in range(layers):
        x = HalvingConv(width * 2**i, lowering, name=f"conv{i + 1}")(x)
        x = activate(x, f"conv{i + 1}", batch_norm, train)
    return x


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether one example of this shape suits the convolutional networks."""
    return len(shape) == 3 and min(shape[:2]) >= 8
