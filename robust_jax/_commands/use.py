"""A trained model's programs: one that runs without us, and the stored one traced anew."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, export

from .._core.arrays import agree
from .._core.messages import InputError
from .._models import program
from .._models.description import PROGRAM, weights_path
from .._models.load import adopted_as_in, load, read_run
from .._models.save import digest
from .._store.files import as_json, read_arrays, write_arrays, write_bytes
from .common.subject import find


def refuse_used(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already. Delete it, or choose another --out.")


def export_run(run_folder: Path, out: Path | None, **which: Any) -> None:
    model, stored = load(run_folder, **which), read_run(run_folder.expanduser())["model"]
    out = (out or run_folder / "model.jaxexport").expanduser()
    refuse_used(out, about := out.with_name(f"{out.name}.json"))

    def outputs(x: Array) -> dict[str, Array]:
        return {"codes": model.encode(x)} | ({"logits": model.logits(x)} if model.labels else {})

    def smoothed(x: Array, seed: Array) -> dict[str, Array]:
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        return model.smoothed.outputs(key, x)  # type: ignore[union-attr]

    x = jax.ShapeDtypeStruct((*export.symbolic_shape("n"), *stored["input_shape"]), jnp.float32)
    arguments = (x, jax.ShapeDtypeStruct((2,), jnp.uint32)) if model.smoothed else (x,)
    with program.exporting():
        function = jax.jit(smoothed if model.smoothed else outputs)
        exported = export.export(function, platforms=program.PLATFORMS)(*arguments)
    write_bytes(out, bytes(exported.serialize()))
    known = "input_shape", "pixels", "columns", "schema"
    which.pop("draws")
    if model.smoothed:
        which |= {"noise": model.smoothed.sigma, "draws": model.smoothed.draws}
    write_bytes(
        about, as_json({"labels": model.labels, **which, **{n: stored.get(n) for n in known}})
    )
    print(
        f"The model is {out}, and {about.name} has its labels and inputs. With JAX alone:\n"
        f"  jax.export.deserialize(bytearray(open({str(out)!r}, 'rb').read())).call(x"
        f"{', seed' * bool(model.smoothed)})"
    )
    if model.smoothed:
        print(
            "It is the smoothed model, whose class is -1 where it abstains. Its proof needs a new, "
            "secret seed at each call:\n  seed = np.frombuffer(os.urandom(8), np.uint32)"
        )


def refresh(run_folder: Path, model: str) -> None:
    """Traces the stored program again. The weights stay, and the old program is kept."""
    folder = run_folder.expanduser()
    run = read_run(folder)
    if run["model"]["network"] != PROGRAM or "unconverted" in run["model"]:
        raise InputError(f"{folder} has no stored program, so there is nothing to refresh.")
    source = find(model, size=run["source"].get("size") if "torch" in run["model"] else None).encode
    hardened = "from" in run["settings"]
    load(folder, like=source)  # It refuses weights of other shapes.
    own = adopted_as_in(run["model"], source)
    if hardened and digest(own.variables["params"]) != run["settings"]["weights_sha256"]:
        raise InputError(f"{model} has other weights than those that {folder} started from.")
    stored = read_arrays(weights_path(folder, "original" if hardened else "robust"))["encoder"]
    fresh = program.traced(own, stored, tuple(run["model"]["input_shape"]))
    path = folder / program.FILE
    before = fresh["outputs"]
    with contextlib.suppress(InputError, OSError):  # It may be damaged or missing.
        before = read_arrays(path).get("outputs", before)
    if not agree(before, fresh["outputs"], 1e-3):
        raise InputError(
            f"{model} gives other outputs than the model of {folder} did. Restore its source."
        )
    if path.is_file():
        kept = path.read_bytes()
        write_bytes(folder / f"program-{hashlib.sha256(kept).hexdigest()[:8]}.npz", kept)
    write_arrays(path, fresh)
    print(f"{path} is now for JAX {jax.__version__}.")
