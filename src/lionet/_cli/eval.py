"""`lionet eval`."""

from pathlib import Path
from typing import Any

import click

from lionet._cli.parameters import COUNT, THREADS
from lionet._tools import evaluate as tool
from lionet._training import recipe


@click.command("eval", context_settings={"show_default": True})
@click.argument("saved", type=click.Path(path_type=Path))
@click.argument("data", required=False)
@click.option("--model", metavar="FILE.py:FACTORY", help="What makes the model, if it is not from the zoo.")
@click.option("--split", type=click.Choice(["test", "train"]), default="test", help="The part of DATA to score on.")
@click.option("--batch-size", type=COUNT, default=recipe.BATCH_SIZE, help="Images at a time.")
@click.option("--device", metavar="NAME", help="Where to compute.  [default: LIONET_DEVICE, or cpu]")
@click.option("--no-graph", is_flag=True, help="Run the model eagerly, without compiling it.")
@click.option("--loader-threads", type=THREADS, help="Threads that decode.")
@click.option("--skip-damaged", is_flag=True, help="Leave out images that cannot be read, and count them.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
def evaluate(saved: Path, data: str | None, no_graph: bool, **flags: Any) -> None:
    """Score a SAVED model on DATA.

    SAVED is the folder that `lionet train --out` wrote, or its model.safetensors, or a checkpoint. DATA is as for
    `lionet train`.
    """
    tool.evaluate(saved, data, graph=not no_graph, **flags)
