"""Exporting a layer, and running the file in onnxruntime."""

import numpy as np
import onnx
import pytest
from support.compare import assert_close

import lionet as ln
from lionet._compile import trees

onnxruntime = pytest.importorskip("onnxruntime")


def drawn(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def tokens(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 11, shape)


def leaves(tree):
    found = []
    trees.flatten(tree, found)
    return [np.asarray(each) for each in found]


class Exported:
    def __init__(self, path):
        self.path = path
        self.model = onnx.load(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.operators = [node.op_type for node in self.model.graph.node]
        self.inputs = {port.name: port.shape for port in self.session.get_inputs()}
        self.outputs = {port.name: port.shape for port in self.session.get_outputs()}

    def __call__(self, *inputs):
        return self.session.run(None, dict(zip(self.inputs, leaves(inputs), strict=True)))

    def check(self, layer, *inputs, tolerance=1e-5, imported=True):
        """onnxruntime, and the file imported again, give what the layer gives."""
        with ln.no_grad():
            expected = leaves(layer(*inputs))
            results = [self(*inputs)] + ([leaves(ln.onnx.load(self.path)(*leaves(inputs)))] if imported else [])
        for result in results:
            for got, wanted in zip(result, expected, strict=True):
                assert got.dtype == wanted.dtype
                assert_close(got, wanted, tolerance=tolerance)
