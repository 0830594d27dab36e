"""What ONNX's node tests leave out, against onnxruntime: old opsets, constants as inputs, and rarer attributes."""

import inspect
import itertools

import numpy as np
import pytest
from support.compare import assert_gradients
from support.onnx_models import assert_runs_alike, floats, model_of, node_model

import lionet as ln
from lionet._onnx.importer import registry
from lionet._onnx.importer.schemas import schema_of

pytestmark = pytest.mark.usefixtures("reference")

IMAGES, LINES, VOLUMES = floats(2, 4, 7, 6), floats(2, 4, 9), floats(2, 4, 5, 6, 4)
WHOLE = np.arange(-12, 12).reshape(2, 3, 4)
FAR = 2**63 - 1


def f32(*numbers):
    return np.array(numbers, np.float32)


def case(kind, opset, x, *constants, **attributes):
    name = "-".join([kind, str(opset), *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(kind, opset, x, constants, attributes, id=name)


def recurrent(kind, *, directions=1, lengths=None, peepholes=False, **attributes):
    rows = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    weights = [floats(directions, rows, 4), floats(directions, rows, 3), floats(directions, 2 * rows)]
    states = [floats(directions, 2, 3, seed=seed) for seed in range(1 + (kind == "LSTM"))]
    extras = [None if lengths is None else np.int32(lengths), *states, *[floats(directions, 9)] * peepholes]
    attributes = {"direction": "bidirectional" if directions == 2 else "forward", **attributes}
    return case(kind, 14, floats(5, 2, 4), *weights, *extras, hidden_size=3, outputs=1 + len(states), **attributes)


OLD_OPSETS = [
    *(case(kind, 11, IMAGES, axis=axis) for kind in ("Softmax", "LogSoftmax", "Hardmax") for axis in (1, -2, 3)),
    case("Softmax", 7, IMAGES),
    case("Softmax", 13, IMAGES),
    *(case("Pad", 7, IMAGES, pads=[0, 0, 1, 2, 0, 0, 3, 1], mode=mode) for mode in ("reflect", "edge")),
    case("Pad", 10, IMAGES, pads=[0, 1, -1, 2, 0, 0, 3, -2], value=1.5),
    case("Slice", 9, IMAGES, starts=[1, -4], ends=[1000, -1], axes=[3, 2]),
    case("Slice", 9, IMAGES, starts=[1], ends=[2]),
    case("Clip", 7, IMAGES, min=-0.5),
    case("Clip", 10, IMAGES * 5, min=0.0, max=6.0),
    *(case("Upsample", 7, IMAGES, scales=[1, 1, 2, 1.5], mode=mode) for mode in ("nearest", "linear")),
    *(case("Upsample", 9, IMAGES, f32(1, 1, 1.7, 3), mode=mode) for mode in ("nearest", "linear")),
    *(case("Resize", 10, IMAGES, f32(1, 1, 0.6, 2.5), mode=mode) for mode in ("nearest", "linear")),
    case("Split", 7, IMAGES, split=[1, 6], axis=2, outputs=2),
    case("Split", 11, IMAGES, axis=-1, outputs=3),
    case("Squeeze", 11, IMAGES[:1, :1], axes=[1]),
    case("Squeeze", 7, IMAGES[:1, :1]),
    case("Unsqueeze", 11, IMAGES, axes=[-1, 0]),
    case("TopK", 9, IMAGES, k=2, axis=1, outputs=2),
    *(
        case(f"Reduce{name}", 11, IMAGES, axes=[-1, 1], keepdims=0)
        for name in ("Sum", "Mean", "Max", "L2", "LogSumExp")
    ),
    case("ReduceMean", 7, IMAGES),
    case("Dropout", 7, IMAGES, ratio=0.3),
    case("BatchNormalization", 7, LINES, *[floats(4, 9)] * 3, abs(floats(4, 9)), spatial=0),
    case("BatchNormalization", 9, LINES, *[floats(4)] * 3, abs(floats(4)), epsilon=0.1),
    case("Gemm", 7, floats(3, 2), floats(3, 5), floats(1, 5), transA=1, alpha=0.5, beta=2.0),
    case("PRelu", 7, IMAGES, floats(4, 1, 1)),
    case("Scatter", 9, floats(3, 4), np.array([[1, 0], [2, 3]]), floats(2, 2), axis=1),
    case("DepthToSpace", 7, IMAGES, blocksize=2),
    case("GridSample", 16, IMAGES, floats(2, 3, 5, 2), mode="bilinear", padding_mode="reflection"),
    case("RoiAlign", 10, IMAGES, f32([0, 1, 4, 9], [2, 2, 2.5, 3]), [1, 0], output_height=2, output_width=3),
    case("DFT", 17, floats(2, 6, 1), np.array(9), onesided=1),
]
WINDOWS = [
    case("Conv", 11, LINES, floats(6, 2, 3), floats(6), group=2, dilations=[2], pads=[3, 0], strides=[2]),
    case("Conv", 11, IMAGES, floats(3, 4, 2, 3), auto_pad="SAME_LOWER", strides=[1, 2]),
    case("Conv", 7, VOLUMES, floats(6, 2, 2, 3, 1), floats(6), group=2, pads=[1, 0, 0, 2, 1, 0], dilations=[2, 1, 1]),
    case("ConvTranspose", 11, LINES, floats(4, 3, 4), floats(6), group=2, strides=[3], pads=[1, 2], output_padding=[2]),
    case("ConvTranspose", 11, IMAGES, floats(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", 7, IMAGES, floats(4, 2, 3, 4), strides=[2, 2], output_shape=[14, 11]),
    case("ConvTranspose", 11, IMAGES, floats(4, 2, 2, 2), strides=[2, 3], output_padding=[1, 2], dilations=[2, 1]),
    case("ConvTranspose", 11, VOLUMES, floats(4, 3, 3, 2, 2), group=2, strides=[2, 1, 2], pads=[1, 0, 0, 3, 1, 0]),
    case("MaxPool", 12, IMAGES, kernel_shape=[3, 2], strides=[2, 3], pads=[2, 1, 0, 1], ceil_mode=1, outputs=2),
    case("MaxPool", 12, VOLUMES, kernel_shape=[2, 2, 2], dilations=[2, 1, 1], storage_order=1, outputs=2),
    case("MaxPool", 8, LINES, kernel_shape=[2], strides=[2], auto_pad="SAME_UPPER"),
    *(
        case(
            "AveragePool",
            19,
            x,
            kernel_shape=[3] * n,
            strides=[2] * n,
            pads=[1] * 2 * n,
            ceil_mode=1,
            count_include_pad=pad,
        )
        for (n, x), pad in itertools.product(enumerate((LINES, IMAGES, VOLUMES), 1), (0, 1))
    ),
]
RESIZING = [
    case(
        "Resize", 13, IMAGES, None, *target, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor"
    )
    for target in ([f32(1, 1, 0.6, 1.7)], [None, [2, 4, 10, 1]])
    for mode in ("nearest", "linear", "cubic")
    for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
]
RECURRENT = [
    *(recurrent(kind, directions=2, lengths=[5, 2]) for kind in ("RNN", "GRU", "LSTM")),
    recurrent("GRU", direction="reverse", lengths=[3, 4], linear_before_reset=1),
    recurrent("GRU", clip=0.7, linear_before_reset=1),
    recurrent("RNN", directions=2, activations=["Relu", "Softsign"]),
    recurrent("LSTM", directions=2, peepholes=True, lengths=[1, 4], clip=0.9),
    recurrent("LSTM", input_forget=1),
    recurrent("LSTM", activations=["HardSigmoid", "Tanh", "Tanh"], activation_alpha=[0.3], activation_beta=[0.4]),
]
OTHERS = [
    case("Slice", 13, IMAGES, [-1, -100], [-FAR, -FAR], [2, 3], [-2, -1]),
    case("Slice", 13, IMAGES, [5], [2], [2]),
    case("Gather", 13, IMAGES, np.array(-2), axis=2),
    case("Div", 14, WHOLE, np.array([5, -5, 1, -7])),
    case("Mod", 13, WHOLE, np.array([5, -5, 1, -7]), fmod=1),
    case("Pow", 15, IMAGES, np.array(3)),
    case("Pow", 15, abs(IMAGES), f32([[[[0.5]]]])),
    case("ReduceMean", 13, WHOLE.astype(np.int32), axes=[2]),
    case("Cast", 13, IMAGES * 20, to=6),
    case("ScatterND", 18, floats(3, 4), np.array([[1], [1], [-1]]), floats(3, 4, seed=1), reduction="max"),
    case("LayerNormalization", 17, IMAGES, floats(6), axis=2),
    case("InstanceNormalization", 7, VOLUMES, floats(4), floats(4, seed=1)),
    *(case("LRN", 13, IMAGES, size=size, alpha=0.5) for size in (3, 21)),
    case("GridSample", 20, IMAGES, floats(2, 3, 5, 2), mode="nearest", padding_mode="border", align_corners=1),
    case("STFT", 17, floats(2, 20, 1), np.array(3), floats(8)),
    case("Attention", 23, floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6), floats(3, 5)),
]


@pytest.mark.parametrize(
    ("kind", "opset", "x", "constants", "attributes"), OLD_OPSETS + WINDOWS + RESIZING + RECURRENT + OTHERS
)
def test_an_operator_agrees_with_onnxruntime(kind, opset, x, constants, attributes):
    assert_runs_alike(node_model(kind, opset, [x], constants, **attributes), x)


@pytest.mark.parametrize(
    ("kind", "opset", "x", "constants", "attributes"), WINDOWS + RECURRENT + OLD_OPSETS[-3:] + RESIZING[4:6]
)
def test_gradients_agree_with_finite_differences(kind, opset, x, constants, attributes):
    layer = ln.onnx.load(node_model(kind, opset, [x], constants, **attributes), outputs="y0").to(ln.float64)
    if not layer.parameters():
        wide = [each.astype(np.float64) if getattr(each, "dtype", 0) == np.float32 else each for each in constants]
        layer = ln.onnx.load(node_model(kind, opset, [x.astype(np.float64)], wide, **attributes), outputs="y0")
    names = list(layer.parameters())

    def loss(x):
        return ln.sin(layer(x)).sum()

    def loss_with(x, *weights):
        layer.load_state_dict(dict(zip(names, weights, strict=True)))
        return loss(ln.tensor(x, ln.float64)).item()

    tensors = [ln.tensor(x, ln.float64, requires_grad=True), *layer.parameters().values()]
    gradients = ln.grad(loss(tensors[0]), tensors)
    assert_gradients(loss_with, [each.numpy() for each in tensors], gradients, np.random.default_rng(0), directions=1)


def test_an_even_window_of_lrn_reaches_further_ahead():
    y = ln.onnx.load(node_model("LRN", 13, [IMAGES], size=2, alpha=1.0, beta=1.0))(IMAGES)
    squares = np.pad(IMAGES**2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    np.testing.assert_allclose(y, IMAGES / (1 + (squares[:, :-1] + squares[:, 1:]) / 2), rtol=1e-5)


def test_narrow_integers_wrap_around():
    x = np.int8([100, -100, 5])
    np.testing.assert_array_equal(ln.onnx.load(node_model("Add", 14, [x], [x]))(x), x + x)


def test_every_part_of_a_split_keeps_its_narrow_type():
    x = np.int8([1, 2, 100, -100])
    model = model_of("g (int8[4] x) => (int8[2] y) {a, b = Split<num_outputs = 2>(x) y = Add(b, b)}")
    np.testing.assert_array_equal(ln.onnx.load(model)(x), x[2:] + x[2:])


def test_parts_of_a_split_that_have_no_name_count_too():
    model = model_of("g (float[4] x) => (float[2] y) {y = Split(x)}", opset=13)
    model.graph.node[0].output.append("")
    np.testing.assert_array_equal(ln.onnx.load(model)(f32(1, 2, 3, 4)), [1, 2])


def test_each_version_of_each_operator_has_its_attributes_taken():
    for kind, opset in itertools.product(list(registry.TABLE), range(registry.OLDEST_OPSET, registry.NEWEST_OPSET + 1)):
        schema = schema_of(kind, opset)
        if schema and schema.operator:
            refused = {"sparse_value", "value_string", "value_strings"} if kind == "Constant" else set()
            assert schema.attribute_types.keys() - schema.operator.by_name.keys() <= refused, (kind, opset)
            given = dict.fromkeys([*schema.defaults, *schema.required_attributes, "outputs", "version", "run"])
            options = {name: None for name in given if name in schema.operator.by_name}
            inspect.signature(schema.operator.function).bind(*[None] * schema.definition.min_input, **options)
