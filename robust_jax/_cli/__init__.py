"""The robust-jax command."""

from collections.abc import Sequence

import tyro

from .common import exit_code
from .train import Train


def main(argv: Sequence[str] | None = None) -> int:
    command = tyro.extras.subcommand_cli_from_dict(
        {"train": Train},
        prog="robust-jax",
        description="Measure and train the adversarial robustness of encoders without labels.",
        args=argv,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    return exit_code(command.run)
