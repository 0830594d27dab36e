"""`sonnx.to_onnx`: what it writes is checked by ONNX, run by onnxruntime, and imported again."""

import numpy as np
import pytest

import lionet as ln
from lionet.singa import autograd, layer, singa_wrap, tensor

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
sonnx = ln.singa.sonnx
pytestmark = pytest.mark.usefixtures("reference")

RNG = np.random.default_rng(0)
array = tensor.to_numpy


def made(given):
    """Numbers from 0.1 to 0.9 for a shape, or else the elements given."""
    return tensor.from_numpy(RNG.uniform(0.1, 0.9, given) if isinstance(given, tuple) else np.array(given))


def check(inputs, ys):
    model = sonnx.to_onnx(inputs, ys)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    arrays = list(map(array, inputs))
    theirs = session.run(None, dict(zip((port.name for port in session.get_inputs()), arrays, strict=True)))
    rep = sonnx.prepare(model)
    ours = rep.run(arrays)
    rep.is_graph = True
    for found in (theirs, ours, map(array, rep.run(inputs))):
        for result, y in zip(found, ys, strict=True):
            np.testing.assert_allclose(result, array(y), rtol=1e-4, atol=1e-5, strict=True)
    return model


M, IMAGES, SIGNED = (2, 3), (2, 4, 5, 6), [[-2.5, -0.5, 0.0], [0.49999997, 1.5, 3.2]]
WHOLE, BITS = [[3, -4, 0], [7, 1, 2]], [[1.0, 0, 2], [0, 0, 1]]
CASES = [
    *((name, [M], ()) for name in ("acos", "asin", "atanh", "exp", "log", "sqrt", "reciprocal", "tan", "identity")),
    *((name, [SIGNED], ()) for name in ("abs", "asinh", "atan", "ceil", "cos", "cosh", "erf", "floor", "negative")),
    *((name, [SIGNED], ()) for name in ("relu", "round", "rounde", "sigmoid", "sign", "sin", "sinh", "tanh", "selu")),
    *((name, [SIGNED], ()) for name in ("softplus", "softsign", "leakyrelu", "nonzero", "shape", "_not", "softmax")),
    *((name, [SIGNED, (3,)], ()) for name in ("add", "sub", "mul", "div", "less", "greater", "prelu", "add_bias")),
    *((name, [SIGNED, BITS], ()) for name in ("equal", "_and", "_or", "_xor")),
    *((name, [M, M, (3,)], ()) for name in ("sum", "mean", "max", "min")),
    *((name, [WHOLE, [2, 3, 1]], ()) for name in ("add", "div", "pow", "max", "less")),
    ("acosh", [[1.5, 3.0]], ()),
    ("pow", [M, SIGNED], ()),
    ("mul", [WHOLE, M], ()),
    ("prelu", [[-1.0, 2.0, -3.0], M], ()),
    ("elu", [SIGNED], (0.5,)),
    ("hardsigmoid", [SIGNED], (0.4, 0.3)),
    ("clip", [SIGNED], (-1, 1)),
    ("clip", [WHOLE], (None, 2)),
    ("where", [M, M], (BITS,)),
    ("cast", [SIGNED], (tensor.int32,)),
    ("cast", [SIGNED], (tensor.float32,)),
    ("softmax", [IMAGES], (2,)),
    ("softmax", [(3,)], ()),
    ("matmul", [(4, 2, 3), (3, 5)], ()),
    ("matmul", [(3,), (3,)], ()),
    ("add_bias", [M, (2,)], (1,)),
    ("gemm", [(3, 2), (4, 3), (1, 4)], (0.5, 2, 1, 1)),
    ("gemm", [M, (3, 4)], ()),
    ("reduce_sum", [IMAGES], ([1, -1],)),
    ("reduce_mean", [IMAGES], (None, 0)),
    ("globalaveragepool", [IMAGES], ()),
    ("globalaveragepool", [IMAGES], ("channels_last",)),
    ("dropout", [M], ()),
    ("reshape", [IMAGES], ((0, -1, 2),)),
    ("flatten", [IMAGES], (-1,)),
    ("transpose", [IMAGES], ((0, -1, 1, 2),)),
    ("squeeze", [(1, 3, 1)], ()),
    ("squeeze", [(1, 3, 1)], ([2],)),
    ("squeeze", [(1, 1)], ()),
    ("unsqueeze", [M], ([2, 0, -1],)),
    ("unsqueeze", [M], ([2, 4, 5],)),
    ("split", [IMAGES], (3, (2, 4))),
    ("split", [IMAGES], (1, None, 2)),
    ("slice", [IMAGES], ([1, 4], [1000, 0], [1, -1], [2, -1])),
    ("slice", [M], ([1], [2])),
    ("gather", [M], (1, [[0, -1], [2, 2]])),
    ("gather", [(3,)], (0, 1)),
    ("scatter_elements", [M], ([[2], [0]], [[5.0], [6.0]], 1)),
    ("embedding", [[[0.0, 1], [1, 1]], M], ()),
    ("tile", [M], (2,)),
    ("tile", [M], ([2, 1, 2],)),
    ("expand", [(3, 1)], ([2, 1, 4],)),
    ("pad", [M], ("constant", [0, 1, 2, 0], 7)),
    ("pad", [M], ("reflect", [1, 2, 0, 1])),
    ("upsample", [IMAGES], ("nearest", [1, 1, 2, 3])),
    ("depth_to_space", [(1, 8, 2, 3)], (2, "CRD")),
    ("space_to_depth", [(1, 3, 4, 6)], (2,)),
    ("space_to_depth", [(1, 3, 4, 6)], (2, "CRD")),
    ("constant_of_shape", [[2, 3]], (1.5,)),
]


@pytest.mark.parametrize(("name", "given", "settings"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_round_trips(name, given, settings):
    inputs = list(map(made, given))
    y = getattr(autograd, name)(*inputs, *settings)
    model = check(inputs, list(y) if isinstance(y, tuple) else [y])
    assert (model.ir_version, model.opset_import[0].version) == (6, 11)


def test_operators_with_other_signatures():
    a, b, indices = made(M), made((2, 1)), made([[0.0, -1], [5, 2]])
    check([a, b], [autograd.cat([a, b, a], -1)])
    check([indices], [autograd.onehot(1, indices, 4, np.array([1, 3], "f4"))])
    x, flat, scale, bias, mean, var = map(made, (IMAGES, (3, 16), *[(4,)] * 4))
    check([x, flat], [autograd.conv2d(singa_wrap.ConvHandle(x.data, [2, 2], [1, 1], [0, 0], 4, 3, False), x, flat)])
    y = autograd.batchnorm_2d(singa_wrap.BatchNormHandle(0.9, x.data), x, scale, bias, mean, var)
    check([x, scale, bias], [y])


@pytest.mark.parametrize(
    "make",
    [
        lambda: layer.Conv2d(3, (3, 2), stride=(2, 1), padding=(1, 0, 2, 1), activation="RELU"),
        lambda: layer.Conv2d(2, 2, pad_mode="SAME_LOWER", bias=False),
        lambda: layer.Conv2d(2, 2, dilation=2, group=2),
        lambda: layer.SeparableConv2d(2, 3, padding=(0, 1)),
        lambda: layer.MaxPool2d(2, 1, pad_mode="SAME_UPPER"),
        lambda: layer.AvgPool2d(3, 2, (1, 0)),
        lambda: layer.AvgPool2d(3, 1, 2),
        lambda: layer.MaxPool2d(3, 1, 2),
        layer.BatchNorm2d,
    ],
)
def test_a_layer_round_trips(make):
    x = made(IMAGES)
    check([x], [make()(x)])


def test_the_structure_is_singas():
    autograd.training, x, unused = True, made(IMAGES), made(M)
    y = layer.Linear(5)(autograd.flatten(layer.BatchNorm2d()(layer.Conv2d(4, 3)(x))))
    list(autograd.backward(autograd.reduce_sum(y)))
    inputs = [x, unused, 0.5]
    graph = sonnx.SingaFrontend.singa_to_onnx_model(inputs, [y], "mine").graph
    assert [node.op_type for node in graph.node] == ["Conv", "BatchNormalization", "Flatten", "MatMul", "Add"]
    assert [port.name for port in graph.input] == [x.name, *(stored.name for stored in graph.initializer)]
    assert (graph.name, graph.output[0].name, len(graph.initializer), len(inputs)) == ("mine", y.name, 8, 3)
    assert onnx.helper.get_node_attr_value(graph.node[1], "momentum") == pytest.approx(0.1)


def test_which_leaves_become_inputs(tmp_path):
    a, b = made(M), made((3,))
    y = autograd.sub(a, b)
    assert [port.name for port in sonnx.to_onnx([b, a], [y]).graph.input] == [a.name, b.name]
    wider = sonnx.to_onnx_model([made((7, 3)), made((3,))], [y]).graph
    assert [length.dim_value for length in wider.input[0].type.tensor_type.shape.dim] == [7, 3]
    sonnx.export([b], [y], tmp_path / "model.onnx")
    np.testing.assert_allclose(sonnx.prepare(sonnx.load(tmp_path / "model.onnx")).run([np.zeros(3)])[0], array(a))
    with pytest.raises(ValueError, match="cannot stand for"):
        sonnx.to_onnx([made((3,)), made(M)], [y])
    with pytest.raises(ValueError, match="depend on 2 tensors"):
        sonnx.to_onnx([made(M)], [y])
    with pytest.raises(ValueError, match="results of layers or of autograd"):
        sonnx.to_onnx([a], [a + b])


def test_a_long_chain_is_exported():
    y = x = made((1,))
    for _ in range(1500):
        y = autograd.negative(y)
    assert len(sonnx.to_onnx([x], [y]).graph.node) == 1500


def test_what_opset_11_has_no_node_for_goes_through_lionets_exporter():
    class Double(autograd.Operator):
        def forward(self, x):
            return singa_wrap.MultFloat(x, 2.0)

    steps, h0 = [made(M), made(M)], made((2, 4))
    _, h, _ = layer.LSTM(3, 4)(steps, (h0, h0))
    y = autograd.cossim(layer.BatchNorm2d()(Double()(h)[0]), layer.Linear(4)(steps[0]))
    rep = sonnx.prepare(check(steps, [y]))
    rep.is_graph = True
    check(steps, rep.run(steps))
