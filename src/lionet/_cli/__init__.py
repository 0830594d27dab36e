"""The `lionet` command."""

import importlib
import pkgutil
import sys
from typing import Any

import click

from lionet._host.errors import LionetError

INTERRUPTED = 130  # the status that shells give to Ctrl-C


class _Commands(click.Group):
    """Ends with one short message, and no traceback, for whatever is not a fault in Lionet."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if self._command_in(module.name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        exists = cmd_name in (module.name for module in pkgutil.iter_modules(__path__))
        return self._command_in(cmd_name) if exists else None

    @staticmethod
    def _command_in(name: str) -> click.Command | None:
        """Each command is in the module of its name, which is imported only when it is needed."""
        members = vars(importlib.import_module(f"{__name__}.{name}")).values()
        return next((item for item in members if isinstance(item, click.Command) and item.name == name), None)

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


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lionet", prog_name="lionet")
def main() -> None:
    """Deep learning in pure Python, compiled for the processor that it runs on."""
