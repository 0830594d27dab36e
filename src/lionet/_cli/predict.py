"""`lionet predict`."""

import sys

import click

from lionet._cli.classifier_options import MODELS, TOP, classifier_options
from lionet._cli.parameters import COUNT
from lionet._tools import predict as tool
from lionet._tools.classifier.opening import ModelFlags


@click.command(help=f"Print the likeliest classes of each IMAGE.\n\n{MODELS}", context_settings={"show_default": True})
@click.argument("model")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("--top", type=COUNT, default=TOP, help="Classes for each image.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with an object for each image.")
@classifier_options
def predict(model: ModelFlags, images: tuple[str, ...], top: int, as_json: bool) -> None:
    if not tool.predict(model, images, top=top, as_json=as_json):
        sys.exit(1)
