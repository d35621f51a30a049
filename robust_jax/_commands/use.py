"""Using a trained model: its codes and labels for new data, and a file that runs without us."""

import contextlib
import hashlib
from pathlib import Path
from typing import IO, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export

from .._backend.batches import in_batches
from .._backend.devices import true_float32
from .._core.arrays import agree, check_data
from .._core.callables import as_traced
from .._core.messages import InputError
from .._data import new
from .._data.schema import TableOptions
from .._models import program
from .._models.description import PROGRAM, weights_path
from .._models.load import adopted_as_in, load, read_run
from .._models.save import digest
from .._reports.tables import as_csv
from .._store.files import as_json, read_arrays, write_arrays, write_bytes, write_with
from .common.frame import slug
from .common.subject import find

_FORMATS = ".csv", ".npz", ".npy"
_BLOCK = 2**18  # Cells that are turned into text at a time.


def _unused(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already. Delete it, or choose another --out.")


@true_float32()
def encode(
    run_folder: Path,
    data: str,
    data_dir: Path | None,
    out: Path | None,
    options: TableOptions,
    **which: Any,
) -> None:
    out = (out or Path(f"{slug(Path(data).resolve().name)}-codes.csv")).expanduser()
    if (suffix := out.suffix.lower()) not in _FORMATS:
        raise InputError(f"--out must end in {', '.join(_FORMATS)}, unlike {out.name}.")
    _unused(out)
    model, run = load(run_folder, **which), read_run(run_folder.expanduser())
    stored, inputs = run["model"], model._inputs
    resized = bool(run["source"].get("size") or stored.get("resized"))
    scale = bool(stored["pixels"]), stored.get("white")
    wanted = new.Wanted(inputs.shape, *scale, resized, inputs.schema, inputs.framing)
    parts, files = new.read(data, data_dir, options, wanted)

    def outputs(function: Any) -> np.ndarray:
        found = np.concatenate([in_batches(as_traced(function), x) for x in parts])
        return check_data("The model's output", found.astype(np.float32))

    found = {"file": np.array(files)} if files else {}
    if model.labels:
        logits = outputs(model.logits)
        found["label"] = np.array(model.labels)[logits.argmax(axis=1)]
    codes = outputs(model.encode)
    if suffix == ".csv":
        write_with(out, lambda file: _write_csv(file, found, codes))
    elif suffix == ".npz":
        arrays: Any = {f"{name}s": values for name, values in found.items()}
        arrays |= {"logits": logits} if model.labels else {}
        write_with(out, lambda file: np.savez(file, codes=codes, **arrays))
    else:
        write_with(out, lambda file: np.save(file, codes))
    labelled = " and labels" if model.labels and suffix != ".npy" else ""
    print(f"The codes{labelled} of {len(codes):,} example{'s' * (len(codes) > 1)} are in {out}")


def _write_csv(file: IO[bytes], found: dict[str, np.ndarray], codes: np.ndarray) -> None:
    flat = codes.reshape(len(codes), -1)
    rows = [[*found, *(f"code_{i}" for i in range(flat.shape[1]))]]
    size = max(_BLOCK // flat.shape[1], 1)
    for start in range(0, len(flat), size):
        parts = (each[start : start + size].astype(str) for each in (*found.values(), flat))
        rows += np.column_stack([*parts]).tolist()
        file.write(as_csv(rows).encode(errors="surrogateescape"))
        rows = []


def export_run(run_folder: Path, out: Path | None, **which: Any) -> None:
    model, stored = load(run_folder, **which), read_run(run_folder.expanduser())["model"]
    out = (out or run_folder / "model.jaxexport").expanduser()
    _unused(out, about := out.with_name(f"{out.name}.json"))

    def outputs(x: Array) -> dict[str, Array]:
        return {"codes": model.encode(x)} | ({"logits": model.logits(x)} if model.labels else {})

    x = jax.ShapeDtypeStruct((*export.symbolic_shape("n"), *stored["input_shape"]), jnp.float32)
    with program.exporting():
        exported = export.export(jax.jit(outputs), platforms=program.PLATFORMS)(x)
    write_bytes(out, bytes(exported.serialize()))
    known = "input_shape", "pixels", "columns", "schema"
    write_bytes(about, as_json({"labels": model.labels, **{n: stored.get(n) for n in known}}))
    print(
        f"The model is {out}, and {about.name} has its labels and inputs. With JAX alone:\n"
        f"  jax.export.deserialize(bytearray(open({str(out)!r}, 'rb').read())).call(x)"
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
