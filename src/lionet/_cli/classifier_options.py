"""The options with which `predict`, `serve` and `eval` open a model."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from lionet._checkpoint.card import Activation
from lionet._cli.parameters import device_option, factor, factory_option, image_size, numbers, positive_numbers, take
from lionet._data.transforms.crops import MAX_SIDE
from lionet._inference.opening import ModelFlags
from lionet._inference.pixels import PixelFlags

TOP = 5
MODELS = """MODEL is a run's folder or model.safetensors; a zoo name such as resnet18, for its ImageNet weights; a
Hugging Face classifier, as a folder or as hf://OWNER/NAME; file.py:factory, which makes a PyTorch module or a layer;
an .onnx file; or a Caffe .prototxt or .caffemodel, with the other beside it.

Runs, zoo and Hugging Face models know how their images are prepared. Others get (pixel * SCALE - MEAN) / STD, from
pixels of 0 to 255. MEAN and STD are one number, or one for each channel in the model's order."""

scale_option = click.option(
    "--scale", type=factor, metavar="X", help="Like 1/255.  [default: 1, or 1/255 for a mean below 1]"
)
mean_option = click.option("--mean", type=numbers, metavar="A[,B,C]", help="Subtracted from the scaled pixels.")
std_option = click.option("--std", type=positive_numbers, metavar="A[,B,C]", help="What the result is divided by.")
bgr_option = click.option(
    "--bgr", is_flag=True, help="Give the channels as blue, green, red, as most Caffe models need."
)

_FILE = click.Path(path_type=Path)
_SIDE = click.IntRange(1, MAX_SIDE)
_ACTIVATIONS = click.Choice(get_args(Activation), case_sensitive=False)
_OPTIONS = (
    factory_option,
    click.option("--weights", type=_FILE, metavar="FILE", help="For a zoo name, a factory or a prototxt."),
    click.option("--output", metavar="NAME", help="The value of an ONNX or Caffe model that scores the classes."),
    click.option("--labels", metavar="FILE", help="The classes' names, one a line or as JSON; or the word imagenet."),
    click.option("--activation", type=_ACTIVATIONS, help="From outputs to probabilities.  [default: the model's]"),
    click.option("--image-size", type=image_size, metavar="N|HxW", help="Of the input.  [default: the model's]"),
    click.option("--resize", type=_SIDE, metavar="N", help="Resize the shorter side to N, then centre-crop."),
    click.option("--ten-crop", is_flag=True, help="Average over four corner crops, the centre, and their flips."),
    scale_option,
    mean_option,
    click.option("--mean-file", type=_FILE, metavar="FILE", help="A binaryproto or .npy, subtracted before scaling."),
    std_option,
    bgr_option,
    device_option,
)


def classifier_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options. The command gets them, together with its argument MODEL, as one `model`."""

    @functools.wraps(command)
    def with_model(**flags: Any) -> None:
        flags["pixels"] = take(PixelFlags, flags)
        command(model=take(ModelFlags, flags), **flags)

    for option in reversed(_OPTIONS):
        option(with_model)
    return with_model
