"""An ONNX classifier whose last layer is replaced by a dense layer, so that it can be fine-tuned for any classes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lionet import nn, onnx
from lionet._array.operands import cast
from lionet._engine.core import Array, Tensor, dtypes
from lionet._host.errors import UnsupportedError
from lionet._inference.imported import ImportedClassifier
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode
from lionet._onnx.importer.model import graph_of

_WEIGHTED = ("Gemm", "MatMul", "Conv")
# What may follow the last layer: nodes that a dense layer with a softmax stands in for, and others.
_EQUIVALENT = ("Add", "Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze", "GlobalAveragePool")
_SHAPED = ("Reshape", "Slice")  # whose other inputs may come from the shape of the image
_ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
_OTHERS = ("Relu", "AveragePool", "ReduceMean", "Mul", "Div", "Slice")


class _LastLayer(NamedTuple):
    node: OnnxNode
    biases: list[str]  # the constants that later nodes add
    is_dense: bool  # whether its weights mean the same in a dense layer


class OnnxWithHead(ImportedClassifier):
    """`net` is the file's graph up to its last layer, and `head` gives the logits."""

    def __init__(self, path: Path) -> None:
        """`head` is left for `add_head`, so that the file's classes can be looked at first."""
        super().__init__(path, None, None, is_prepared=True)
        self._last = _last_layer(path, graph_of(self.net))
        self.net = onnx.load(path, outputs=[self._last.node.inputs[0]])
        self.train()
        if self.fixed_batch is not None:
            self.net.eval()  # or its batch norms would take their statistics from a part of the batch
        if self.fixed_batch == 1:
            self.fixed_batch = None  # the importer runs such a graph on whole batches

    def add_head(self, num_classes: int) -> "OnnxWithHead":
        self.head = nn.Linear(num_classes)
        return self

    def old_head(self) -> dict[str, Array] | None:
        """The file's last layer as the state of a dense one, if it is equivalent to one."""
        node, biases, is_dense = self._last
        if not is_dense:
            return None
        weight, *own_bias = (self._constant(name) for name in node.inputs[1:] if name)
        if node.kind == "Conv" and (weight[0].size != weight.shape[1] or node.attributes.get("group", 1) != 1):
            return None
        if node.kind != "Conv" and not node.attributes.get("transB"):
            weight = weight.T
        terms = [*(node.attributes.get("beta", 1) * each for each in own_bias), *map(self._constant, biases)]
        bias = sum((each.reshape(-1) for each in terms), np.zeros(len(weight), np.float32))
        return {"weight": node.attributes.get("alpha", 1) * weight.reshape(len(weight), -1), "bias": bias}

    def _constant(self, name: str) -> Array:
        value: Array = onnx.load(self.file, outputs=[name])().numpy().astype(np.float32)
        return value

    def _run(self, x: Tensor) -> Any:
        features = cast(self.net(x), dtypes.float32)
        if self._last.node.kind == "Conv":
            features = features.reshape(*features.shape[:2], -1).mean(2)
        elif features.ndim > 2:
            features = features.reshape(features.shape[0], -1, features.shape[-1]).mean(1)
        return self.head(features)


def _last_layer(path: Path, graph: OnnxGraph) -> _LastLayer:
    producers = {name: node for node in graph.nodes for name in node.outputs}
    variable = set(graph.inputs)  # the values that depend on the image
    for each in graph.nodes:
        if variable.intersection(each.reads):
            variable.update(each.outputs)
    value, biases, is_dense = graph.outputs[0], list[str](), True
    while (node := producers.get(value)) is not None:
        operands = [name for name in node.inputs[: 1 if node.kind in _SHAPED else None] if name in variable]
        if len(operands) != 1:
            break
        if node.kind in _WEIGHTED and operands[0] == node.inputs[0] and not node.attributes.get("transA"):
            return _LastLayer(node, biases, is_dense)
        if node.kind not in (*_EQUIVALENT, *_ACTIVATIONS, *_OTHERS):
            break
        is_dense &= node.kind in _EQUIVALENT or (node.kind in _ACTIVATIONS and not biases)
        biases += [name for name in node.inputs if node.kind == "Add" and name not in variable]
        value = operands[0]
    raise UnsupportedError(
        f"cannot replace the last layer of {path}: its scores come from {node or 'its input'}, and not from a Gemm, "
        "MatMul or Conv. Cut it with lionet.onnx.load(path, outputs=...) in a function that adds a layer of your own, "
        "and train that as FILE.py:FACTORY."
    )
