"""`lionet pack`."""

from pathlib import Path
from typing import Any, get_args

import click

from lionet._cli.parameters import THREADS, label_option
from lionet._data.datasets import Split
from lionet._tools.pack import images as tool
from lionet._tools.pack import sources

_PATH = click.Path(path_type=Path, readable=False)
_NATURAL = click.IntRange(min=0)
_DEFAULTS = tool.PackOptions()


@click.command(context_settings={"show_default": True})
@click.argument("source", type=_PATH, required=False)
@click.option("--train-list", "-trainlist", type=_PATH, help="A file with an image's path and its label on each line.")
@click.option("--train-folder", "-trainfolder", type=_PATH, help="Where those paths start; or a folder of classes.")
@click.option("--test-list", "-testlist", type=_PATH, help="The same for the test split.")
@click.option("--test-folder", "-testfolder", type=_PATH, help="The same for the test split.")
@label_option
@click.option("--out", "-outdata", type=_PATH, default="imagenet_data", help="The folder to write.")
@click.option("--shard-size", "-filesize", type=_NATURAL, default=_DEFAULTS.shard_size, help="Images each; 0 for all.")
@click.option("--image-size", type=click.IntRange(1, tool.MAX_SIZE), default=_DEFAULTS.image_size, help="In pixels.")
@click.option("--crop", is_flag=True, help="Keep the central square of each image, and do not squash it.")
@click.option("--quality", type=click.IntRange(1, 100), default=_DEFAULTS.quality, help="Of the JPEG images.")
@click.option("--seed", type=_NATURAL, default=_DEFAULTS.seed, help="For the order of training images.")
@click.option("--threads", type=THREADS, help="[default: LIONET_THREADS, or all processors]")
@click.option("--skip-damaged", is_flag=True, help="Name damaged images and leave them out, instead of stopping.")
@click.option("--overwrite", is_flag=True, help="Replace a pack that is in the folder, once the new one is complete.")
def pack(source: Path | None, label: str | None, out: Path, **options: Any) -> None:
    """Pack photos into shuffled shards of resized JPEG records, which Lionet and SINGA train on.

    SOURCE is a folder for each class, perhaps under train/ and val/, or any other set of images that data.open
    reads. Lists and folders can be given by the options instead.
    """
    parts = {split: (options.pop(f"{split}_list"), options.pop(f"{split}_folder")) for split in get_args(Split)}
    if (source is not None) == any(parts["train"]):
        raise click.UsageError("give either SOURCE, or --train-list or --train-folder")
    if source is None:
        splits = sources.from_parts(parts, label)
    elif any(parts["test"]):
        raise click.UsageError("--test-list and --test-folder go with --train-list or --train-folder, not with SOURCE")
    else:
        splits = sources.from_layout(source, label)
    tool.pack(splits, out.expanduser(), tool.PackOptions(**options))
