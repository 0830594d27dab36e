"""Running a batch through a model that was exported for one sample, as most older ones were."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from lionet._array.shapes import concat
from lionet._engine.core import Tensor
from lionet._host.errors import ShapeError
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode
from lionet._onnx.importer.interpreter import OnnxInterpreter
from lionet._onnx.importer.operators.elementwise import BROADCASTING, UNARY
from lionet._onnx.importer.values import OnnxValue, element_type, with_element_type

# These treat the first axis of their first input as a batch.
_PER_SAMPLE = {
    *UNARY,
    *("AveragePool", "BatchNormalization", "Cast", "Clip", "Conv", "ConvTranspose", "DepthToSpace", "Dropout", "Elu"),
    *("Gelu", "GlobalAveragePool", "GlobalMaxPool", "GroupNormalization", "HardSigmoid", "Identity", "LRN"),
    *("InstanceNormalization", "LeakyRelu", "MaxPool", "Selu", "SpaceToDepth"),
}
_ALONG_AXIS = {"ArgMax", "Concat", "Gather", "LayerNormalization", "LogSoftmax", "Softmax", "Split"}
_RESHAPING = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}


def run_batch(run: OnnxInterpreter, graph: OnnxGraph, given: Mapping[str, OnnxValue], count: int) -> list[OnnxValue]:
    """All samples at once if every node is known to treat them independently, and otherwise one after another."""
    if all(not node.bodies for node in graph.nodes):
        with contextlib.suppress(ShapeError):
            together = _BatchedInterpreter(run.device, run.training, run.retyped, count, set(graph.inputs))
            results = together.graph(graph, given)
            if together.batched.issuperset(graph.outputs):
                return results
    if run.training and any(node.kind == "BatchNormalization" for part in graph.with_bodies() for node in part.nodes):
        raise ShapeError(
            "it was exported for one sample, so its batch norms cannot train on a batch. "
            "Export it with a free batch size, or keep it in eval mode, in which its weights still learn."
        )

    def sample(place: int) -> dict[str, OnnxValue]:
        inputs = {name: run.tensor(given[name]) for name in graph.inputs if name in given}
        rows = {name: with_element_type(x[place : place + 1], element_type(x)) for name, x in inputs.items()}
        return {**given, **rows}

    joined: list[OnnxValue] = []
    interpreter = partial(_SingleSampleInterpreter, run.device, run.training, run.retyped)
    each = [interpreter().graph(graph, sample(place)) for place in range(count)]
    for name, *found in zip(graph.outputs, *each, strict=True):
        parts = [run.tensor(part) for part in found]
        if any(part.shape[:1] != (1,) for part in parts):
            raise ShapeError(f"it takes one sample at a time, since its output {name!r} has no batch axis")
        joined.append(with_element_type(concat(parts), element_type(parts[0])))
    return joined


class _SingleSampleInterpreter(OnnxInterpreter):
    """One of several samples, unless what looked like the batch may be time."""

    def node(self, node: OnnxNode, inputs: list[OnnxValue], scope: Mapping[str, OnnxValue]) -> Sequence[OnnxValue]:
        if node.kind in ("GRU", "LSTM", "RNN") and self.tensor(inputs[0]).shape[node.attributes.get("layout", 0)] == 1:
            raise ShapeError("it was exported for one step, so the first axis of each input must have length 1")
        return super().node(node, inputs, scope)


@dataclass
class _BatchedInterpreter(OnnxInterpreter):
    """Values in `batched` hold `count` samples where the file has one. All others are as they would be for one."""

    count: int = 1
    batched: set[str] = field(default_factory=set)

    def node(self, node: OnnxNode, inputs: list[OnnxValue], scope: Mapping[str, OnnxValue]) -> Sequence[OnnxValue]:
        alone = OnnxInterpreter(self.device, self.training, self.retyped)
        places = [place for place, name in enumerate(node.inputs) if name in self.batched]
        if not places:
            return alone.node(node, inputs, scope)
        x = self.tensor(inputs[places[0]])
        if places == [0] and node.kind in ("Shape", *_RESHAPING):
            (one,) = alone.node(node, [np.broadcast_to(np.False_, (1, *x.shape[1:])), *inputs[1:]], scope)
            if node.kind == "Shape":
                return [one]
            shape = np.shape(one)  # type: ignore[arg-type]
            _require(shape[:1] == (1,))
            results: Sequence[OnnxValue] = [with_element_type(x.reshape(self.count, *shape[1:]), element_type(x))]
        else:
            _require(_is_per_sample(node, inputs, places, x.ndim))
            if node.kind == "Resize" and len(inputs) == 4 and np.size(sizes := inputs[3]):  # type: ignore[arg-type]
                _require(isinstance(sizes, np.ndarray) and sizes[0] == 1)
                inputs = [*inputs[:3], np.array([self.count, *np.asarray(sizes)[1:]])]
            results = alone.node(node, inputs, scope)
            _require(all(isinstance(y, Tensor) and y.shape[:1] == (self.count,) for y in results[: len(node.outputs)]))
        self.batched.update(filter(None, node.outputs))
        return results


def _require(condition: bool) -> None:
    if not condition:
        raise ShapeError("it may mix the samples")


def _setting(node: OnnxNode, inputs: Sequence[OnnxValue], name: str, place: int) -> list[int]:
    """An attribute, or the input that took its place in later opsets. It is empty unless it is known."""
    given = node.attributes.get(name, inputs[place] if place < len(inputs) else None)
    return list(np.ravel(given)) if isinstance(given, list | np.ndarray) else []


def _is_per_sample(node: OnnxNode, inputs: Sequence[OnnxValue], places: list[int], ndim: int) -> bool:
    kind, attributes = node.kind, node.attributes
    shapes: list[tuple[int, ...]] = [getattr(x, "shape", ()) for x in inputs]
    if kind in BROADCASTING:
        others = [shape for place, shape in enumerate(shapes) if place not in places]
        same_rank = all(len(shapes[place]) == ndim for place in places)
        return same_rank and all(len(shape) < ndim or (len(shape) == ndim and shape[0] == 1) for shape in others)
    if kind in _ALONG_AXIS:
        return bool(attributes["axis"] % ndim) and places == list(range(len(inputs) if kind == "Concat" else 1))
    if places != [0]:
        return kind == "MatMul" and places == [0, 1] and len(shapes[1]) == ndim > 2
    if kind in ("Gemm", "MatMul"):
        return ndim > 1 and len(shapes[1]) == 2 and not attributes.get("transA")
    if kind == "Transpose":
        return bool(attributes.get("perm", [-1])[0] == 0)
    if kind.startswith("Reduce") or kind == "Slice":
        axes = _setting(node, inputs, "axes", 3 if kind == "Slice" else 1)
        return bool(axes) and all(axis % ndim for axis in axes)
    if kind == "Pad":
        return len(inputs) < 4 and _setting(node, inputs, "pads", 1)[::ndim] == [0, 0]
    if kind in ("Resize", "Upsample"):
        is_plain = "axes" not in attributes and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        scales = _setting(node, inputs, "scales", 2 if node.version > 10 else 1)
        return is_plain and not crops and (scales[:1] == [1] or (not scales and len(inputs) == 4))
    return kind in _PER_SAMPLE and (len(node.outputs) == 1 or kind == "Dropout")
