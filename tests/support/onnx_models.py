"""Small ONNX models written as text, and onnxruntime as the oracle for them."""

import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from support.compare import assert_close

import lionet as ln

onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(4)  # its errors are raised too


def model_of(text, opset=18, **initializers):
    """A graph in ONNX's text form, perhaps followed by functions of the domain `local`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in initializers.items())
    return model


def node_model(kind, opset, inputs, constants=(), outputs=1, **attributes):
    """One node, on the graph's `inputs` and then on `constants`, of which None is left out."""
    helper = onnx.helper
    ports = [
        helper.make_tensor_value_info(f"x{place}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for place, x in enumerate(inputs)
    ]
    names = [port.name for port in ports] + ["" if x is None else f"c{place}" for place, x in enumerate(constants)]
    stored = [onnx.numpy_helper.from_array(np.asarray(x), f"c{n}") for n, x in enumerate(constants) if x is not None]
    node = helper.make_node(kind, names, [f"y{place}" for place in range(outputs)], **attributes)
    graph = helper.make_graph([node], kind, ports, [onnx.ValueInfoProto(name=name) for name in node.output], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


@functools.cache
def node_cases():
    """ONNX's own tests of single operators."""
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def runtime(model):
    """A function from a model's inputs to the list of what onnxruntime makes of them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def assert_agrees(got, expected, tolerance=1e-5):
    for own, theirs in zip(got if isinstance(got, tuple) else (got,), expected, strict=True):
        assert own.dtype == theirs.dtype
        assert_close(own, theirs, tolerance=tolerance)


def assert_runs_alike(model, *inputs, tolerance=1e-5):
    """Check a model against onnxruntime, eager and compiled, and give its layer."""
    layer, expected = ln.onnx.load(model), runtime(model)(*inputs)
    with ln.no_grad():
        assert_agrees(layer(*inputs), expected, tolerance)
        assert_agrees(ln.compile(layer)(*inputs), expected, tolerance)
    return layer


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
