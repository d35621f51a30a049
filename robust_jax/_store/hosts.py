"""Several hosts in one command. All work alike on a shared folder, and the first writes."""

import functools
import os
import time
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from .._core.messages import Bar, InputError, note

_ADDRESS, _COUNT, _INDEX = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"
_PATIENCE = 70.0  # NFS keeps a folder's attributes for up to a minute.


def join() -> None:
    """Waits for the other hosts, if the environment names a coordinator."""
    address, count, index = (os.environ.get(name, "") for name in (_ADDRESS, _COUNT, _INDEX))
    if not (address or count or index) or jax.distributed.is_initialized():
        return
    numbered = count.isdecimal() and index.isdecimal() and int(index) < int(count)
    if not address.rpartition(":")[2].isdecimal() or ((count or index) and not numbered):
        raise InputError(
            f"To join several hosts, set {_ADDRESS} to the first one's HOST:PORT, {_COUNT} to "
            f"their number and {_INDEX} to this one's, counted from 0. They are {address!r}, "
            f"{count!r} and {index!r}. For one host, unset all three."
        )
    note(f"Waiting for the other hosts at {address}, since {_ADDRESS} is set.")
    # Otherwise JAX takes SIGTERM for a notice, and the process lives on.
    if "JAX_ENABLE_PREEMPTION_SERVICE" not in os.environ:
        jax.config.update("jax_enable_preemption_service", False)
    # JAX's own default is every interface, with no password.
    bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or address
    initialize = functools.partial(
        jax.distributed.initialize, address, coordinator_bind_address=bind
    )
    if numbered:
        initialize(int(count), int(index), cluster_detection_method="deactivate")
    else:
        initialize()  # JAX asks Slurm, Open MPI or the TPU pod.
    note(
        f"Joined {jax.process_count()} processes with {jax.device_count()} devices in all. This "
        f"one has {jax.local_device_count()}."
    )


def is_first() -> bool:
    return jax.process_index() == 0


def on_any(condition: bool) -> bool:
    """Whether it holds on some host. Each waits here for the others."""
    if jax.process_count() == 1:
        return condition
    return bool(multihost_utils.process_allgather(np.array(condition)).any())


def on_first(change: Callable[[], object], seen: Callable[[], bool] = lambda: True) -> None:
    """Changes the folder while no host reads it, so that all see the same files."""
    on_any(False)
    try:
        if is_first():
            change()
    except Exception:
        on_any(True)
        raise
    if on_any(False):
        raise OSError("The first host could not write the run folder. Its message says why.")
    if on_any(not (is_first() or comes_true(seen))):
        raise OSError("A host does not see what the first one wrote. Check their file system.")


def comes_true(seen: Callable[[], bool]) -> bool:
    """Whether this host soon sees what the first did. NFS may remember an older state a while."""
    deadline = time.monotonic() + _PATIENCE
    while not seen():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def bar(label: str) -> Bar:
    """A progress bar that only the first host draws."""
    return Bar(label, quiet=not is_first())
