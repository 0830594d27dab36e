"""`lionet train`."""

import itertools
import re
from pathlib import Path
from typing import Any

import click

from lionet import zoo
from lionet._cli.classifier_options import bgr_option, mean_option, scale_option, std_option
from lionet._cli.launching import exchange_option, launch_options
from lionet._cli.parameters import COUNT, NOT_NEGATIVE, POSITIVE, THREADS, device_option, label_option, take
from lionet._tools import sources
from lionet._tools import train as tool
from lionet._tools.launch import LaunchOptions, as_rank
from lionet._tools.train.augmentation import AugmentLevel
from lionet._tools.train.request import TrainRequest
from lionet._tools.train.splits import VAL_FRACTION
from lionet._training import defaults, trainer
from lionet._training.options import FitOptions
from lionet._training.step import PRECISIONS

_OPTIMIZERS = click.Choice(list(defaults.OPTIMIZERS), case_sensitive=False)
_SCHEDULES = click.Choice(defaults.SCHEDULES, case_sensitive=False)
_RECIPES = click.Choice(["singa"], case_sensitive=False)
_PRECISIONS = click.Choice(PRECISIONS, case_sensitive=False)
_FRACTION = click.FloatRange(0, 1, max_open=True)
_LOG_DEFAULT = f"[default: {trainer.LOG_EVERY} in epochs of over {trainer.LONG_EPOCH} steps]"

_SINGA_DATA = "imagenet_data"
# What a command line of SINGA's ImageNet trainer, which knows only AlexNet, means without saying it.
_SINGA_DEFAULTS = {"recipe": "singa", "singa_data": _SINGA_DATA, "out": "alexnet_run", "keep_every": 10}


class _Train(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The word after --augment is its value only if it is a level, since it may as well be MODEL or DATA."""
        spelled = [
            "--augment=flip" if word == "--augment" and following.upper() not in AugmentLevel.__members__ else word
            for word, following in itertools.pairwise([*args, ""])
        ]
        if self._is_singas(ctx, spelled):
            ctx.default_map = _SINGA_DEFAULTS
        return super().parse_args(ctx, spelled)

    def _is_singas(self, ctx: click.Context, args: list[str]) -> bool:
        """Whether no MODEL is named, and a flag has SINGA's spelling: one dash and a whole word."""
        spellings = {name for option in self.params for name in option.opts if re.fullmatch(r"-\w\w+", name)}
        given, _, _ = self.make_parser(ctx).parse_args(list(args))
        return not isinstance(given["model"], str) and any(word.partition("=")[0] in spellings for word in args)


@click.command(cls=_Train, epilog=f"Models: {', '.join(zoo.names())}", context_settings={"show_default": True})
@click.argument("model", required=False)
@click.argument("data", required=False)
@click.option("--epochs", "-epoch", type=COUNT, help=f"Passes over the training images.  [default: {defaults.EPOCHS}]")
@click.option("--batch-size", "-batchsize", type=COUNT, help=f"Images in a batch.  [default: {defaults.BATCH_SIZE}]")
@click.option("--lr", "-lr", type=POSITIVE, help="The peak learning rate.  [default: by model and optimiser]")
@click.option("--optimizer", type=_OPTIMIZERS, help="sgd has a momentum of 0.9.  [default: by model]")
@click.option("--schedule", type=_SCHEDULES, help=f"Of the learning rate.  [default: {defaults.SCHEDULE}]")
@click.option("--weight-decay", type=NOT_NEGATIVE, help="[default: by model and optimiser]")
@click.option("--accumulate", type=COUNT, default=1, metavar="N", help="Add up N batches' gradients for each step.")
@click.option("--ema", type=_FRACTION, metavar="DECAY", help="Score and save a moving average of the weights: 0.999.")
@click.option("--patience", type=COUNT, metavar="EPOCHS", help="Stop after so many epochs without a better score.")
@click.option("--recipe", type=_RECIPES, help="Train alexnet with SINGA's initialisation, multipliers and schedule.")
@click.option("--pretrained", is_flag=True, help="Start from the zoo's ImageNet weights, with a new last layer.")
@click.option("--weights", type=click.Path(path_type=Path), metavar="FILE", help="Fine-tune from a file or a run.")
@click.option("--freeze", is_flag=True, help="Train only the last layer.")
@click.option("--image-size", type=click.IntRange(1, 4096), help="Height and width of the model's input.")
@scale_option
@mean_option
@std_option
@bgr_option
@click.option(
    "--augment",
    type=click.Choice(AugmentLevel, case_sensitive=False),
    help="Alone it is flip, which crops and mirrors. strong adds RandAugment and erasing, and mix adds mixup and "
    "CutMix to that.  [default: shift; flip for CIFAR and ImageNet]",
)
@click.option("--balance", is_flag=True, help="Draw all classes equally often, so that rare ones are learnt.")
@click.option(
    "--val-fraction",
    type=_FRACTION,
    help=f"Hold out this share of the training images, and score it.  [default: {VAL_FRACTION} without a test split]",
)
@label_option
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For initialisation, shuffling, augmentation.")
@device_option
@click.option("--precision", type=_PRECISIONS, default="float32", help="Mixed precision; weights stay float32.")
@click.option("--no-graph", is_flag=True, help="Run each step eagerly, without compiling it.")
@click.option("--out", metavar="DIR", help="A folder for the model, checkpoints and metrics.")
@click.option("--resume", is_flag=True, help="Continue from the last checkpoint in --out, perhaps to more --epochs.")
@click.option("--overwrite", is_flag=True, help="Replace the run that is in --out.")
@click.option("--checkpoint-every", type=COUNT, metavar="STEPS", help="Save this often, besides after each epoch.")
@click.option("--keep-every", type=COUNT, metavar="EPOCHS", help="Keep the model this often, in snapshots/.")
@click.option("--log-every", "-pfreq", type=COUNT, metavar="STEPS", help=f"Report this often.  {_LOG_DEFAULT}")
@click.option("--max-train", "-ntrain", type=COUNT, help="Train on at most this many images.")
@click.option("--max-test", "-ntest", type=COUNT, help="Test on at most this many images.")
@click.option("--loader-threads", "-nthreads", type=THREADS, help="Threads that decode and augment.")
@click.option("--skip-damaged", is_flag=True, help="Leave out images that cannot be read, and count them.")
@launch_options
@exchange_option
@click.option("--split-linears", is_flag=True, help="Split the dense layers' output features over the ranks.")
@click.option("--sync-bn", is_flag=True, help="Take batch norm's statistics over the samples of all ranks.")
@click.option("-data", "singa_data", metavar="DATA", help="SINGA's way to give DATA.")
@click.option("-filesize", type=COUNT, expose_value=False, help="SINGA's; ignored, since shards know their size.")
def train(launch: LaunchOptions, data: str | None, singa_data: str | None, no_graph: bool, **flags: Any) -> None:
    """Train MODEL (cnn by default) on DATA.

    MODEL is one of the names below, or file.py:factory for a function or class that makes a layer or a PyTorch
    module. A Hugging Face classifier (a folder, or hf://OWNER/NAME) or an .onnx file is fine-tuned. --scale, --mean,
    --std and --bgr say how pixels are scaled for those two, as in `lionet predict`.

    DATA is a folder: packed by `lionet pack`, with a folder for each class, or in another known layout. It may also
    be fashion-mnist or mnist, which are downloaded once. The default is fashion-mnist-slice, which comes with Lionet.

    SINGA's flags, such as -epoch, with no MODEL mean what they do in SINGA: --recipe singa -data imagenet_data
    --out alexnet_run --keep-every 10.
    """
    if data is not None and singa_data is not None:
        raise click.UsageError("give either DATA or -data, not both")
    if singa_data == _SINGA_DATA and flags["model"] is None and not Path(_SINGA_DATA).exists():
        raise click.ClickException(
            f"SINGA's flags with no MODEL train alexnet on the folder {_SINGA_DATA!r}, which does not exist. "
            "Make it with `lionet pack`, give another with -data, or name a model, such as cnn."
        )
    source = next(given for given in (data, singa_data, sources.BUNDLED) if given is not None)
    flags |= {"source": source, "graph": not no_graph}
    request, options = take(TrainRequest, flags), take(FitOptions, flags)
    with as_rank(launch):
        tool.train(request, options)
