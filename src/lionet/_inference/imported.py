"""Adapts an ONNX or Caffe model to the zoo's interface: a batch of any size in NCHW, to (batch, outputs)."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lionet import nn
from lionet._array.creation import zeros
from lionet._array.elementwise import floor
from lionet._array.operands import cast
from lionet._array.shapes import concat
from lionet._autograd import no_grad
from lionet._checkpoint.card import Card, in_metadata
from lionet._compile.function import compile
from lionet._data.transforms.base import Compose
from lionet._engine.core import Tensor, dtypes
from lionet._host.errors import ArgumentError, DataError
from lionet._inference.outputs import Outputs
from lionet._inference.pixels import PixelFlags, Shape, for_any_image
from lionet._layers.ports import Port

SUFFIXES = (".onnx", ".prototxt", ".caffemodel")

_CHANNELS = (1, 3)
# Nodes of ONNX and layers of Caffe that pass values through unchanged.
_PASS_THROUGH_OPS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Dropout", "Concat")
_SUM_TOLERANCE = 0.01  # probabilities in float16 are that far off


class ImportedClassifier(nn.Layer):
    """`card` is that of the run that it was converted from, if any."""

    def __init__(self, path: Path, weights: Path | None, output: str | None, *, is_prepared: bool) -> None:
        """If flags have scaled the pixels, the input `is_prepared`, and Caffe's `transform_param` is left out."""
        self.card: Card | None = None
        self.net: Any
        producers: dict[Any, Any]
        if path.suffix.lower() == ".onnx":
            from lionet import onnx
            from lionet._onnx.importer.model import graph_of

            if weights is not None:
                raise ArgumentError(f"{path} holds its own weights, so it takes no --weights")
            self.net = onnx.load(path, outputs=None if output is None else [output])
            graph = graph_of(self.net)
            producers = {name: (node.kind, node.inputs) for node in graph.nodes for name in node.outputs}
            self.ends_in_sigmoid = _are_sigmoids(graph.outputs, producers)
            if output is None and in_metadata(self.net.metadata):
                self.card = Card.from_metadata(path, self.net.metadata)
                self.card.check_sizes(path)
        else:
            from lionet import caffe
            from lionet._caffe.files import find_pair
            from lionet._caffe.net import inference_subnet

            files = find_pair(path) if weights is None else (path, weights)
            self.net = caffe.load(*files, outputs=output, transform=not is_prepared)
            plan = inference_subnet(self.net)
            producers = {top: (step.layer.type, step.bottoms) for step in plan.steps for top in step.tops}
            self.ends_in_sigmoid = _are_sigmoids(plan.results, producers)
        self.file = str(path)
        if len(self.net.inputs) != 1:
            raise DataError(f"{path} is not an image classifier: it takes the inputs {_names(self.net.inputs)}")
        if len(self.net.outputs) != 1:
            raise ArgumentError(f"{path} has the outputs {_names(self.net.outputs)}; choose the classes' with --output")
        (port,) = self.net.inputs
        lengths = [length if isinstance(length, int) else None for length in port.shape or [None] * 4]
        self.fixed_batch, self.sample = lengths[0], tuple(lengths[1:])
        self.is_channels_last = len(lengths) == 4 and lengths[1] not in _CHANNELS and lengths[3] in _CHANNELS
        self.takes_integers = port.dtype is not None and not dtypes.is_float(np.dtype(port.dtype))

    def image_shape(self, size: tuple[int, int] | None) -> Shape:
        """The input's (channels, height, width). `size` overrides the last two."""
        declared = (1, *self.sample) if len(self.sample) == 2 else self.sample  # grey, without a channel axis
        if len(declared) == 3:
            channels, height, width = (declared[2], *declared[:2]) if self.is_channels_last else declared
            if channels in (*_CHANNELS, None):
                if size is not None:
                    return channels or 3, *size
                if height and width:
                    return channels or 3, height, width
                raise ArgumentError(f"{self.file} does not say how large its images are; give --image-size")
        raise DataError(f"{self.file} is not a classifier of grey or colour images: its samples have shape {declared}")

    def forward(self, x: Tensor) -> Tensor:
        if self.is_channels_last:
            x = x.transpose(0, 2, 3, 1)
        elif len(self.sample) == 2:
            x = x[:, 0]
        if self.takes_integers:
            x = cast(floor(x + 0.5), dtypes.int32)
        batch = self.fixed_batch or len(x)
        parts = [self._scores(x[start : start + batch], batch) for start in range(0, len(x), batch)]
        return concat(parts) if parts[1:] else parts[0]

    def _scores(self, x: Tensor, batch: int) -> Tensor:
        count = len(x)
        if count < batch:
            x = concat([x, zeros((batch - count, *x.shape[1:]), x.dtype, device=x.device)])
        output = self._run(x)
        shape = getattr(output, "shape", ())
        if shape[:1] != (batch,) or sum(length > 1 for length in shape[1:]) > 1:
            raise DataError(f"{self.file} is not a classifier: it gives shape {shape} for inputs of shape {x.shape}")
        return cast(output.reshape(batch, -1)[:count], dtypes.float32)

    def _run(self, x: Tensor) -> Any:
        return self.net(x)


def probe(model: nn.Layer, own: Compose | None, shape: Shape, flags: PixelFlags) -> tuple[int, Outputs]:
    """Run the model on three images, to find the number of outputs and whether they are probabilities."""
    steps = for_any_image(own, shape, dataclasses.replace(flags, ten_crop=False))
    noise = np.random.default_rng(0).integers(256, size=(*shape[1:], 3), dtype=np.uint8)
    samples = [steps(image).transpose(2, 0, 1) for image in (noise, noise // 8, noise | 224)]
    compiled = compile(model)  # these kernels are reused later, unlike eager ones
    with no_grad():
        scores = np.concatenate([compiled(sample[None]).numpy().reshape(1, -1) for sample in samples])
    count = int(scores.shape[1])
    if isinstance(model, ImportedClassifier) and model.ends_in_sigmoid:
        return count, Outputs("sigmoid", are_probabilities=True)
    sum_to_one = bool((scores >= 0).all() and (abs(scores.sum(1) - 1) < _SUM_TOLERANCE).all())
    return count, Outputs("softmax", are_probabilities=sum_to_one and count > 1)


def _are_sigmoids(values: Sequence[Any], producers: Mapping[Any, tuple[str, Sequence[Any]]]) -> bool:
    """`producers` has each value's node type and inputs. Outputs in [0, 1] prove nothing: logits can be too."""
    pending, seen = list(values), set()
    while pending:
        seen.add(value := pending.pop())
        kind, inputs = producers.get(value, ("", ()))
        if kind in _PASS_THROUGH_OPS:
            pending += set(inputs if kind == "Concat" else inputs[:1]) - seen
        elif kind != "Sigmoid":
            return False
    return True


def _names(ports: Sequence[Port]) -> str:
    return ", ".join(repr(port.name) for port in ports) or "none"
