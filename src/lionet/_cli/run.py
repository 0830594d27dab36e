"""`lionet run`."""

from collections.abc import Sequence

import click

from lionet._cli.launching import launch_options
from lionet._tools.launch import LaunchOptions, as_rank
from lionet._tools.run import run_program


@click.command(context_settings={"allow_interspersed_args": False})
@launch_options
@click.option("--all-print", is_flag=True, help="Show what every rank prints, and not only rank 0.")
@click.option("--cuda-as", metavar="DEVICE", help="Run what a SINGA script puts on a GPU on this device, such as cpu.")
@click.option("-m", "--module", "is_module", is_flag=True, help="SCRIPT is the name of a module, as for python -m.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    launch: LaunchOptions, all_print: bool, cuda_as: str | None, is_module: bool, script: str, arguments: Sequence[str]
) -> None:
    """Run a Python SCRIPT, as one process or as the ranks of a job. In it, `import singa` gives Lionet's.

    What follows SCRIPT is the script's own.
    """
    if not is_module:
        click.Path(exists=True, dir_okay=False).convert(script, None, None)
    with as_rank(launch, all_print=all_print):
        run_program(script, arguments, is_module=is_module, cuda_as=cuda_as)
