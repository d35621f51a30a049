"""The robust-jax command."""

from collections.abc import Sequence

import tyro

from .audit import Audit
from .common import exit_code
from .hardness import Hardness
from .train import Train


def main(argv: Sequence[str] | None = None) -> int:
    command = tyro.extras.subcommand_cli_from_dict(
        {"train": Train, "audit": Audit, "hardness": Hardness},
        prog="robust-jax",
        description="Measure, train and bound adversarial robustness.",
        args=argv,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    return exit_code(command.run)
