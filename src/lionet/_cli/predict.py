"""`lionet predict`."""

import sys

import click

from lionet._cli.classifier_options import MODELS, TOP, classifier_options
from lionet._cli.parameters import COUNT
from lionet._inference.opening import ModelFlags
from lionet._tools import predict as tool

_HELP = f"Print the likeliest classes of each IMAGE. A folder stands for all images in it, at any depth.\n\n{MODELS}"


@click.command(help=_HELP, context_settings={"show_default": True})
@click.argument("model")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("--top", type=COUNT, default=TOP, help="Classes for each image.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with an object for each image.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each image.")
@classifier_options
def predict(model: ModelFlags, images: tuple[str, ...], top: int, as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("give either --json or --csv, not both")
    if not tool.predict(model, images, top=top, form="json" if as_json else "csv" if as_csv else "text"):
        sys.exit(1)
