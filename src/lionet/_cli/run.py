"""`lionet run`."""

from pathlib import Path

import click

from lionet._cli.launching import launch_options
from lionet._tools.launch import LaunchOptions, as_rank
from lionet._tools.run import run_script


@click.command(context_settings={"allow_interspersed_args": False})
@launch_options
@click.option("--all-print", is_flag=True, help="Show what every rank prints, and not only rank 0.")
@click.option("--cuda-as", metavar="DEVICE", help="Run what a SINGA script puts on a GPU on this device, such as cpu.")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(launch: LaunchOptions, all_print: bool, cuda_as: str | None, script: Path, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT, as one process or as the ranks of a job. In it, `import singa` gives Lionet's.

    What follows SCRIPT is the script's own.
    """
    with as_rank(launch, all_print=all_print):
        run_script(script, arguments, cuda_as)
