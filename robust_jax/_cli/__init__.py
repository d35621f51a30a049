"""The robust-jax command."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import tyro

from .audit import Audit
from .hardness import Hardness
from .script import CONFIG, exit_code, leave
from .train import Train
from .use import Encode, Export, Refresh


def main(argv: Sequence[str] | None = None) -> int:
    command = tyro.extras.subcommand_cli_from_dict(
        {
            "train": Train,
            "audit": Audit,
            "hardness": Hardness,
            "encode": Encode,
            "export": Export,
            "refresh": Refresh,
        },
        prog="robust-jax",
        description="Measure, train and bound adversarial robustness.",
        args=argv,
        config=CONFIG,
    )
    return exit_code(command.run)


def program() -> NoReturn:
    # XLA takes new scratch space at every call, and with small pages a large model spends a quarter
    # of its time faulting that in. glibc reads this only as a process starts.
    if sys.platform == "linux" and sys.executable and "GLIBC_TUNABLES" not in os.environ:
        os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    leave(main)
