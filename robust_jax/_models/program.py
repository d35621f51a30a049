"""A network that is not in the catalog, stored as the programs that JAX traced from it."""

import dataclasses
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export

from .._callables import STATIC, in_chunks
from .._cpu import fast_on_a_cpu
from .._foreign import differentiable
from .._messages import InputError
from .._store.files import read_arrays
from .._training.modules import Bound

FILE = "program.npz"

PLATFORMS = "cpu", "cuda", "rocm", "tpu"
_CHUNK = 16  # Not every model can be traced for a batch of unknown size.


def traced(model: Bound, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The content of the file. The parameters stay arguments, and the other variables go in."""
    leaves, structure = jax.tree.flatten(model.variables["params"])

    def forward(leaves: list[Array], x: Array) -> Array:
        variables = {**model.variables, "params": jax.tree.unflatten(structure, leaves)}
        return dataclasses.replace(model, variables=variables)(x)

    def backward(leaves: list[Array], x: Array, cotangent: Array) -> Array:
        return jax.vjp(lambda point: forward(leaves, point), x)[1](cotangent)[0]

    def serialised(function: Any, *arguments: Any) -> np.ndarray:
        program = export.export(jax.jit(fast_on_a_cpu(function, exact=True)), platforms=PLATFORMS)
        return np.frombuffer(program(leaves, *arguments).serialize(), np.uint8)

    x = jax.ShapeDtypeStruct((_CHUNK, *shape), jnp.float32)
    try:
        with jax.default_matmul_precision("highest"):
            z = jax.eval_shape(forward, leaves, x)
            return {"forward": serialised(forward, x), "backward": serialised(backward, x, z)}
    except (NotImplementedError, ValueError) as error:
        raise InputError(
            f"jax.export cannot store this model ({str(error).strip().splitlines()[0]}). Harden it "
            "with rj.train_encoder, and save the result's weights yourself."
        ) from None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # Hashable, as jax.jit requires.
class Program:
    """It has input gradients only, so it can be attacked and not trained."""

    trainable: ClassVar[bool] = False

    leaves: list[Array] = dataclasses.field(repr=False)
    forward: Any = dataclasses.field(repr=False, metadata=STATIC)
    backward: Any = dataclasses.field(repr=False, metadata=STATIC)

    def __call__(self, x: Array) -> Array:
        leaves, kind = jax.lax.stop_gradient(self.leaves), self.forward.out_avals[0].dtype

        def forward(x: Array) -> Array:
            return in_chunks(lambda some: self.forward.call(leaves, some), _CHUNK, x)

        def backward(x: Array, cotangent: Array) -> Array:
            return in_chunks(
                lambda *some: self.backward.call(leaves, *some), _CHUNK, x, cotangent.astype(kind)
            )

        return differentiable(forward, backward)(x.astype(jnp.float32))


def read(folder: Path, params: Any) -> Program:
    if not (folder / FILE).is_file():
        raise InputError(
            f"{folder / FILE} is missing. Restore it, or give rj.load the model as like=."
        )
    stored = read_arrays(folder / FILE)
    try:
        both = [export.deserialize(bytearray(stored[name])) for name in ("forward", "backward")]
    except Exception as error:  # The format is JAX's, and it promises to read it for six months.
        raise InputError(
            f"This JAX cannot read {folder / FILE} ({error}). Give rj.load the model as like=."
        ) from None
    return Program(jax.tree.leaves(params), *both)
