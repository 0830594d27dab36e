"""The `lionet` command."""

import sys
from typing import Any

import click

from lionet._cli.bench import bench
from lionet._cli.eval import evaluate
from lionet._cli.pack import pack
from lionet._cli.train import train
from lionet._host.errors import LionetError

INTERRUPTED = 130  # the status that shells give to Ctrl-C


class _Commands(click.Group):
    """Ends with one short message, and no traceback, for whatever is not a fault in Lionet."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LionetError as error:
            raise click.ClickException(f"in {error.layer}: {error.message}" if error.layer else error.message) from None
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}") from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(INTERRUPTED)


@click.group(
    cls=_Commands, commands=[train, evaluate, pack, bench], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="lionet", prog_name="lionet")
def main() -> None:
    """Deep learning in pure Python, compiled for the processor that it runs on."""
