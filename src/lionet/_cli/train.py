"""`lionet train`."""

from typing import Any

import click

from lionet import zoo
from lionet._cli.parameters import COUNT, NOT_NEGATIVE, POSITIVE
from lionet._tools import train as tool
from lionet._training import recipe

_OPTIMIZERS = click.Choice(list(recipe.OPTIMIZERS), case_sensitive=False)
_SCHEDULES = click.Choice(list(recipe.SCHEDULES), case_sensitive=False)


@click.command(epilog=f"Models: {', '.join(zoo.names())}", context_settings={"show_default": True})
@click.argument("model", default="cnn")
@click.argument("data", required=False)
@click.option("--epochs", type=COUNT, default=recipe.EPOCHS, help="Passes over the training images.")
@click.option("--batch-size", type=COUNT, default=recipe.BATCH_SIZE, help="Images in a step.")
@click.option("--lr", type=POSITIVE, help="The highest learning rate.  [default: one that suits the optimiser]")
@click.option("--optimizer", type=_OPTIMIZERS, default=recipe.OPTIMIZER, help="sgd has a momentum of 0.9.")
@click.option("--schedule", type=_SCHEDULES, default=recipe.SCHEDULE, help="How the learning rate falls.")
@click.option("--weight-decay", type=NOT_NEGATIVE, help="[default: 0.01 for adamw, otherwise 0]")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For the first weights and the order of images.")
@click.option("--device", metavar="NAME", help="Where to compute.  [default: LIONET_DEVICE, or cpu]")
@click.option("--no-graph", is_flag=True, help="Run each step eagerly, without compiling it.")
def train(model: str, data: str | None, no_graph: bool, **settings: Any) -> None:
    """Train MODEL (cnn by default) on DATA.

    DATA is fashion-mnist or mnist, which are downloaded once, or a folder of IDX files. Without it, a slice of
    Fashion-MNIST that comes with Lionet is used.
    """
    tool.train(model, data, graph=not no_graph, **settings)
