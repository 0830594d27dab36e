"""`lionet eval`."""

from typing import Any

import click

from lionet._cli.classifier_options import MODELS, classifier_options
from lionet._cli.parameters import COUNT, THREADS, label_option
from lionet._tools import evaluate as tool
from lionet._tools.classifier.opening import ModelFlags
from lionet._training import defaults

_HELP = f"Evaluate MODEL on DATA, which is as for `lionet train`. A model of Fashion-MNIST needs none.\n\n{MODELS}"


@click.command("eval", help=_HELP, context_settings={"show_default": True})
@click.argument("model")
@click.argument("data", required=False)
@click.option("--split", type=click.Choice(["test", "train"]), help="[default: test, or all of DATA that has none]")
@label_option
@click.option("--batch-size", type=COUNT, default=defaults.BATCH_SIZE, help="Images per batch.")
@click.option("--no-graph", is_flag=True, help="Run the model eagerly, without compiling it.")
@click.option("--loader-threads", type=THREADS, help="Threads that decode.")
@click.option("--skip-damaged", is_flag=True, help="Leave out images that cannot be read, and count them.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@classifier_options
def evaluate(model: ModelFlags, data: str | None, no_graph: bool, **flags: Any) -> None:
    tool.evaluate(model, data, graph=not no_graph, **flags)
