"""The robust-jax command."""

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
    leave(main)
