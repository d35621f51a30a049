"""Using a trained model: its codes and labels for new data, and a file that runs without us."""

import io
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export

from .._callables import as_traced, in_batches
from .._checks import check_data
from .._data import new
from .._data.schema import Schema, TableOptions
from .._messages import InputError
from .._models.load import load, read_run
from .._models.program import PLATFORMS
from .._precision import true_float32
from .._reports.tables import as_csv
from .._store.files import as_json, write_bytes
from .frame import slug

_FORMATS = ".csv", ".npz", ".npy"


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
    stored, resized = run["model"], bool((run.get("source") or {}).get("size"))
    shape, pixels = tuple(stored["input_shape"]), stored.get("pixels", True)
    wanted = new.Wanted(shape, bool(pixels), stored.get("white"), resized, Schema.of_model(stored))
    parts, files = new.read(data, data_dir, options, wanted)

    def outputs(function: Any) -> np.ndarray:
        found = np.concatenate([in_batches(as_traced(function), x) for x in parts])
        return check_data("The model's output", found.astype(np.float32))

    found = {"file": np.array(files)} if files else {}
    if model.labels:
        logits = outputs(model.logits)
        found["label"] = np.array(model.labels)[logits.argmax(axis=1)]
    codes, buffer = outputs(model.encode), io.BytesIO()
    if suffix == ".csv":
        flat = codes.reshape(len(codes), -1)
        header = [*found, *(f"code_{i}" for i in range(flat.shape[1]))]
        rows = np.column_stack([*(each.astype(str) for each in found.values()), flat.astype(str)])
        buffer.write(as_csv([header, *rows.tolist()]).encode(errors="surrogateescape"))
    elif suffix == ".npz":
        arrays: Any = {f"{name}s": values for name, values in found.items()}
        arrays |= {"logits": logits} if model.labels else {}
        np.savez(buffer, codes=codes, **arrays)
    else:
        np.save(buffer, codes)
    write_bytes(out, buffer.getvalue())
    labelled = " and labels" * (bool(model.labels) and suffix != ".npy")
    print(f"The codes{labelled} of {len(codes):,} example{'s' * (len(codes) > 1)} are in {out}")


def export_run(run_folder: Path, out: Path | None, **which: Any) -> None:
    model, stored = load(run_folder, **which), read_run(run_folder.expanduser())["model"]
    out = (out or run_folder / "model.jaxexport").expanduser()
    _unused(out, about := out.with_name(f"{out.name}.json"))

    def outputs(x: Array) -> dict[str, Array]:
        return {"codes": model.encode(x)} | ({"logits": model.logits(x)} if model.labels else {})

    x = jax.ShapeDtypeStruct((*export.symbolic_shape("n"), *stored["input_shape"]), jnp.float32)
    with jax.default_matmul_precision("highest"):
        program = export.export(jax.jit(outputs), platforms=PLATFORMS)(x)
    write_bytes(out, bytes(program.serialize()))
    known = "input_shape", "pixels", "columns", "schema"
    write_bytes(about, as_json({"labels": model.labels, **{n: stored.get(n) for n in known}}))
    print(
        f"The model is {out}, and {about.name} has its labels and inputs. With JAX alone:\n"
        f"  jax.export.deserialize(bytearray(open({str(out)!r}, 'rb').read())).call(x)"
    )
