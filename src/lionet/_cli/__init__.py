"""The `lionet` command."""

import importlib
import io
import sys
import warnings
from typing import Any

import click

from lionet._host.errors import LionetError

# Each is in the module of its name, which is imported only when it is needed.
COMMANDS = ("train", "eval", "predict", "serve", "pack", "convert", "bench", "run", "doctor")
INTERRUPTED = 130  # the status that shells give to Ctrl-C


class _Commands(click.Group):
    """Reports any error that is not a bug in Lionet as one short message, without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(importlib.import_module(f"{__name__}.{cmd_name}")).values()
        return next(item for item in members if isinstance(item, click.Command))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LionetError as error:
            raise click.ClickException(error.summary()) from None
        except OSError as error:
            if error.filename is None:  # such as a closed pipe, which click deals with
                raise
            raise click.ClickException(f"cannot use {error.filename}: {error.strerror}") from None
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}") from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lionet", prog_name="lionet")
@click.pass_context
def main(context: click.Context) -> None:
    """Deep learning in pure Python, compiled for the processor that it runs on."""
    if context.invoked_subcommand != "run":  # whose output and warnings are the user's own
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # Windows redirects output in a narrow code page
        original, warnings.formatwarning = warnings.formatwarning, _plain_warning
        context.call_on_close(lambda: setattr(warnings, "formatwarning", original))


def _plain_warning(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"Warning: {message}\n"
