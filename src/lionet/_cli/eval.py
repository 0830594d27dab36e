"""`lionet eval`."""

from pathlib import Path
from typing import Any

import click

from lionet._cli.classifier_options import MODELS, classifier_options
from lionet._cli.parameters import COUNT, THREADS, label_option, new_file
from lionet._inference.opening import ModelFlags
from lionet._tools import evaluate as tool
from lionet._training import defaults

_HELP = f"Evaluate MODEL on DATA, which is as for `lionet train`. A model of Fashion-MNIST needs none.\n\n{MODELS}"


def _page(text: str) -> Path:
    """The suffix is required, or `--report` before MODEL or DATA would overwrite that."""
    if Path(text).suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{text!r} does not end in .html")
    return new_file(text)


@click.command("eval", help=_HELP, context_settings={"show_default": True})
@click.argument("model")
@click.argument("data", required=False)
@click.option(
    "--split", type=click.Choice(["test", "train"]), help="[default: test, or the run's validation split, or all]"
)
@label_option
@click.option("--batch-size", type=COUNT, default=defaults.BATCH_SIZE, help="Images per batch.")
@click.option("--no-graph", is_flag=True, help="Run the model eagerly, without compiling it.")
@click.option("--loader-threads", type=THREADS, help="Threads that decode.")
@click.option("--skip-damaged", is_flag=True, help="Leave out images that cannot be read, and count them.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--report", type=_page, metavar="FILE.html", help="Also write a page, with the worst mistakes.")
@classifier_options
def evaluate(model: ModelFlags, data: str | None, no_graph: bool, **flags: Any) -> None:
    tool.evaluate(model, data, graph=not no_graph, **flags)
