"""`lionet convert`."""

import re
from pathlib import Path
from typing import Any

import click

from lionet._cli.parameters import factory_option, new_file
from lionet._engine.core import Spec, dtypes
from lionet._tools import convert as tool


def _spec(text: str) -> Spec:
    lengths, _, kind = text.lower().partition(":")
    types = {str(dtype): dtype for dtype in dtypes.ALL} | {"": dtypes.float32}
    words = re.split(r" *[x,] *", lengths.strip("()[] "))
    if kind not in types or not all(re.fullmatch(r"[1-9][0-9]{0,9}", word) for word in words):
        raise click.BadParameter(f"{text!r} is not a shape like 1,3,224,224, or one with a type like 1,16:int64")
    return Spec(tuple(map(int, words)), types[kind])


@click.command()
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT", type=new_file)
@click.option("--weights", type=click.Path(path_type=Path), metavar="FILE", help="For a prototxt or a zoo name.")
@factory_option
@click.option("--output", "outputs", multiple=True, metavar="NAME", help="A value to cut at. May be repeated.")
@click.option("--shape", "shapes", multiple=True, type=_spec, metavar="N,C,H,W[:TYPE]", help="Once for each input.")
def convert(**flags: Any) -> None:
    """Write the model IN as OUT: an .onnx or a .safetensors file, or a SINGA snapshot (.bin, or .model for 1.0).

    IN is a run's folder, model or checkpoint; a zoo name, for its ImageNet weights; a Hugging Face classifier; an
    .onnx file; a Caffe .prototxt or .caffemodel, with the other beside it; a .pt, .pth or .bin file of PyTorch's
    weights; or one of SINGA's.
    """
    tool.convert(tool.ConvertRequest(**flags))
