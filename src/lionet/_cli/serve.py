"""`lionet serve`."""

import click

from lionet._cli.classifier_options import MODELS, TOP, classifier_options
from lionet._cli.parameters import COUNT, byte_size
from lionet._http.server import LOOPBACK, MAX_UPLOAD_BYTES
from lionet._inference.opening import ModelFlags
from lionet._tools import serve as tool

_HELP = """Classify images over HTTP.

\b
GET  /         a page to drop a photo on
POST /predict  answers in JSON: curl -F image=@photo.jpg URL/predict
POST /api      answers as Apache SINGA's servers do
GET  /health"""


@click.command(help=f"{_HELP}\n\n{MODELS}", context_settings={"show_default": True})
@click.argument("model")
@click.option("--host", default=LOOPBACK, help="The address to listen on. 0.0.0.0 lets other machines in.")
@click.option("--port", "-p", type=click.IntRange(0, 65535), default=tool.PORT, help="0 picks a free port.")
@click.option("--top", type=COUNT, default=TOP, help="Classes in an answer, unless its URL has ?top=N.")
@click.option(
    "--max-upload",
    type=byte_size,
    default=f"{MAX_UPLOAD_BYTES // 10**6}MB",
    metavar="SIZE",
    help="The size limit of a request.",
)
@classifier_options
def serve(model: ModelFlags, host: str, port: int, top: int, max_upload: int) -> None:
    tool.serve(model, host=host, port=port, top=top, max_upload=max_upload)
