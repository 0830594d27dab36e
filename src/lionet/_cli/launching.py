"""The options of the commands that can start ranks."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import click

from lionet._cli.parameters import FiniteRange
from lionet._distributed import exchange_names
from lionet._host import settings
from lionet._host.errors import ArgumentError
from lionet._tools.launch import LaunchOptions
from lionet._tools.launch.mpiexec import MAX_RANKS

_SECONDS = FiniteRange(1, settings.MAX_TIMEOUT_SECONDS)
_DEADLINE = f"[default: LIONET_TIMEOUT, or {settings.TIMEOUT_SECONDS:g}]"
_RANKS_HELP = "Start this many processes, over MPI; with auto, one for each NUMA node."


class _RankCount(click.IntRange):
    name = "integer or auto"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "auto" else super().convert(value, param, ctx)


def launch_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, which the command gets as one `launch`."""

    @click.option("-n", "--ranks", type=_RankCount(1, MAX_RANKS), metavar="N", help=_RANKS_HELP)
    @click.option("--hosts", metavar="LIST", help="Their hosts, like a,b or with ranks per host a:4,b:2.")
    @click.option("--timeout", type=_SECONDS, metavar="SECONDS", help=f"For waiting on another rank.  {_DEADLINE}")
    @functools.wraps(command)
    def with_launch(
        ranks: int | Literal["auto"] | None, hosts: str | None, timeout: float | None, **others: Any
    ) -> None:
        command(launch=LaunchOptions(ranks, hosts, timeout), **others)

    return with_launch


def _exchange(text: str) -> str:
    try:
        exchange_names.parse(text)
    except ArgumentError as error:
        raise click.BadParameter(error.message) from None
    return text


exchange_option = click.option(
    "--exchange",
    type=_exchange,
    metavar="NAME",
    help=f"How gradients are averaged: {', '.join(exchange_names.NAMES)}. A setting follows a colon, as in topk:0.05.",
)
