"""The ONNX nodes of each of SINGA's operators, in opset 11. A rule takes the builder, the operator and its inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper

from lionet.singa._onnx.builder import OnnxValue, SonnxBuilder
from lionet.singa._operators.network import reduction_axes, stride_and_padding
from lionet.singa._operators.registry import REGISTRY, integers, on_host
from lionet.singa._operators.shapes import new_axes
from lionet.singa._tensor import raw_of

Rule = Callable[..., OnnxValue | list[OnnxValue]]

_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Div", "Erf", "Exp"),
    *("Floor", "Identity", "Log", "Max", "Mean", "Min", "Mul", "Pow", "Reciprocal", "Sigmoid", "Sign", "Sin", "Sinh"),
    *("Sqrt", "Sub", "Sum", "Tan", "Tanh"),
)
_RENAMED = {"Negative": "Neg", "ReLU": "Relu", "Rounde": "Round", "SoftPlus": "Softplus", "SoftSign": "Softsign"}


def _single_node(kind: str, **settings: tuple[type, str]) -> Rule:
    """One node, whose attributes are the operator's settings of these types and names."""

    def rule(out: SonnxBuilder, op: Any, *xs: OnnxValue) -> OnnxValue:
        return out.arithmetic(kind, *xs, **{key: to(getattr(op, name)) for key, (to, name) in settings.items()})

    return rule


def _comparison(kind: str) -> Rule:
    return lambda out, op, *xs: out.node(kind, *out.operands(kind, *xs), dtype=bool)


def _logic(kind: str) -> Rule:
    return lambda out, op, *xs: out.node(kind, *(out.cast(x, bool) for x in xs))


def _at_least_1d(out: SonnxBuilder, y: OnnxValue) -> OnnxValue:
    """SINGA gives shape (1,) where ONNX may give no axis."""
    return out.reshape(y, [-1]) if out.results[0].shape == (1,) else y


def _reduction(kind: str) -> Rule:
    def rule(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
        y = out.arithmetic(kind, x, axes=reduction_axes(op.axes), keepdims=int(bool(op.keepdims)))
        return y if op.keepdims else _at_least_1d(out, y)

    return rule


def _window(op: Any) -> dict[str, Any]:
    strides, ((top, bottom), (left, right)) = stride_and_padding(op.handle, op.odd_padding).values()
    kernel = op.handle.kernel_h, op.handle.kernel_w
    return {"kernel_shape": kernel, "strides": strides, "pads": (top, left, bottom, right)}


def _conv(out: SonnxBuilder, op: Any, *xs: OnnxValue) -> OnnxValue:
    (x, weight, *bias), window = out.operands("Conv", *xs), _window(op)
    if len(weight.shape) != 4:
        weight = out.reshape(weight, [op.handle.num_filters, -1, *window["kernel_shape"]])
    dilations = None if op.handle._dilation == (1, 1) else op.handle._dilation
    return out.node("Conv", x, weight, *bias, group=op.handle.group, dilations=dilations, **window)


def _batch_norm(out: SonnxBuilder, op: Any, *xs: OnnxValue) -> OnnxValue:
    raws = raw_of(op.running_mean), raw_of(op.running_var)
    running = map(out.constant, ("mean", "var"), (raw._read().numpy() for raw in raws), [out.results[0].dtype] * 2)
    return out.arithmetic("BatchNormalization", *xs, *running, epsilon=1e-5, momentum=1.0 - op.handle.factor)


def _add_bias(out: SonnxBuilder, op: Any, x: OnnxValue, b: OnnxValue) -> OnnxValue:
    fits = op.axis == 0 and len(b.shape) == 1
    return out.arithmetic("Add", x, b if fits else out.reshape(b, [-1, 1] if op.axis else [-1]))


def _global_average(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    if op.data_format == "channels_first":
        return out.arithmetic("GlobalAveragePool", x)
    return out.arithmetic("ReduceMean", x, axes=range(1, len(x.shape) - 1))


def _prelu(out: SonnxBuilder, op: Any, x: OnnxValue, slope: OnnxValue) -> OnnxValue:
    shape = out.results[0].shape  # ONNX broadcasts only the slope
    return out.arithmetic(
        "PRelu", x if x.shape == shape else out.node("Expand", x, out.constant("shape", shape)), slope
    )


def _clip(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    bounds = [None if bound is None else on_host(bound) for bound in (op.min, op.max)]
    for kind, bound in zip(("Max", "Min"), bounds, strict=True):
        if bound is not None and bound.size > 1:  # Clip takes only scalars
            x = out.arithmetic(kind, x, out.constant("bound", bound, np.float32))
    (x,) = out.operands("Clip", x)
    singles = [None if bound is None or bound.size > 1 else bound.item() for bound in bounds]
    return out.node("Clip", x, *(None if bound is None else out.constant("bound", bound, x.dtype) for bound in singles))


def _round(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    x = out.cast(x, np.float32)
    nearly_half = out.constant("half", np.nextafter(np.float32(0.5), 0), np.float32)  # so that the sum rounds right
    return out.node("Mul", out.node("Sign", x), out.node("Floor", out.node("Add", out.node("Abs", x), nearly_half)))


def _where(out: SonnxBuilder, op: Any, *xs: OnnxValue) -> OnnxValue:
    condition = out.constant("condition", on_host(op.condition), bool)
    return out.node("Where", condition, *out.operands("Identity", *xs), dtype=out.results[0].dtype)


def _squeeze(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    axes = (op.axis is not None and integers(op.axis)) or [axis for axis, length in enumerate(x.shape) if length == 1]
    return out.node("Identity", x) if x.shape == out.results[0].shape else out.node("Squeeze", x, axes=axes)


def _unsqueeze(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    return out.node("Unsqueeze", x, axes=new_axes(len(x.shape), op.axis))


def _split(out: SonnxBuilder, op: Any, x: OnnxValue) -> list[OnnxValue]:
    lengths = None if op.parts is None else integers(op.parts)
    return out.multi_output_node(len(out.results), "Split", x, axis=int(op.axis), split=lengths)


def _slice(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    count = len(integers(op.starts))
    axes, steps = range(count) if op.axes is None else op.axes, [1] * count if op.steps is None else op.steps
    settings = {"starts": op.starts, "ends": op.ends, "axes": axes, "steps": steps}
    return out.node("Slice", x, *(out.constant(role, integers(numbers)) for role, numbers in settings.items()))


def _gather(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    return _at_least_1d(out, out.node("Gather", x, out.constant("indices", on_host(op.indices)), axis=int(op.axis)))


def _scatter(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    indices = out.constant("indices", on_host(op.indices))
    updates = out.constant("updates", on_host(op.updates), x.dtype)
    return out.node("ScatterElements", x, indices, updates, axis=int(op.axis))


def _tile(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    repeats, rank = integers(op.repeats), len(out.results[0].shape)
    x = x if len(x.shape) == rank else out.node("Unsqueeze", x, axes=range(rank - len(x.shape)))
    return out.node("Tile", x, out.constant("repeats", repeats + [1] * (rank - len(repeats))))


def _pad(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    filling = out.constant("value", on_host(op.constant).item(), x.dtype)
    return out.node("Pad", x, out.constant("pads", integers(op.pads)), filling, mode=op.mode)


def _upsample(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    """Opset 11 has Resize in the place of Upsample."""
    region, scales = out.constant("roi", [], np.float32), out.constant("scales", integers(op.scales), np.float32)
    return out.node("Resize", x, region, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _space_to_depth(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    y = out.node("SpaceToDepth", x, blocksize=int(op.blocksize))
    order = np.arange(out.results[0].shape[1]).reshape(-1, x.shape[1]).T.ravel()
    return y if op.mode == "DCR" else out.node("Gather", y, out.constant("order", order), axis=1)


def _constant_of_shape(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    value = numpy_helper.from_array(on_host(op.value).astype(np.float32).reshape(1))
    return out.node("ConstantOfShape", out.cast(x, np.int64), dtype=np.float32, value=value)


def _one_hot(out: SonnxBuilder, op: Any, x: OnnxValue) -> OnnxValue:
    depth, values = out.constant("depth", integers(op.depth)[0]), on_host(op.values).ravel()
    wrapped = out.node("Mod", out.cast(x, np.int64), depth)
    return out.node(
        "OneHot", wrapped, depth, out.constant("values", values, np.float32), dtype=np.float32, axis=op.axis
    )


_RULES: dict[str, Rule] = {
    **{name: _single_node(_RENAMED.get(name, name)) for name in (*_SAME_NAME, *_RENAMED)},
    **{name: _comparison(name) for name in ("Equal", "Greater", "Less")},
    **{name: _logic(name) for name in ("And", "Not", "Or", "Xor")},
    **{name: _reduction(name) for name in ("ReduceMean", "ReduceSum")},
    "AddBias": _add_bias,
    "Cast": lambda out, op, x: out.node("Identity", x) if x.dtype == out.results[0].dtype else x,
    "Clip": _clip,
    "Concat": _single_node("Concat", axis=(int, "axis")),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _single_node("DepthToSpace", blocksize=(int, "blocksize"), mode=(str, "mode")),
    "Dropout": _single_node("Dropout", ratio=(float, "ratio")),
    "Elu": _single_node("Elu", alpha=(float, "alpha")),
    "Embedding": lambda out, op, x, w: out.node("Gather", w, out.cast(x, np.int64)),
    "Expand": lambda out, op, x: out.node("Expand", x, out.constant("shape", integers(op.shape))),
    "Flatten": _single_node("Flatten", axis=(int, "axis")),
    "Gather": _gather,
    "Gemm": _single_node(
        "Gemm", alpha=(float, "alpha"), beta=(float, "beta"), transA=(int, "transA"), transB=(int, "transB")
    ),
    "GlobalAveragePool": _global_average,
    "HardSigmoid": _single_node("HardSigmoid", alpha=(float, "alpha"), beta=(float, "gamma")),
    "LeakyRelu": _single_node("LeakyRelu", alpha=(float, "a")),
    "Matmul": lambda out, op, *xs: _at_least_1d(out, out.arithmetic("MatMul", *xs)),
    "NonZero": lambda out, op, x: out.node("NonZero", x, dtype=np.int64),
    "OneHot": _one_hot,
    "Pad": _pad,
    "PRelu": _prelu,
    "Reshape": lambda out, op, x: out.reshape(x, integers(op.shape) or [1]),
    "Round": _round,
    "ScatterElements": _scatter,
    "SeLU": _single_node("Selu", alpha=(float, "alpha"), gamma=(float, "gamma")),
    "Shape": lambda out, op, x: out.node("Shape", x, dtype=np.int64),
    "Slice": _slice,
    "SoftMax": lambda out, op, x: out.arithmetic("Softmax", x, axis=int(op.axis) if len(x.shape) > 1 else 0),
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda out, op, x: out.node("Transpose", x, perm=None if op.shape is None else _order(op.shape)),
    "Unsqueeze": _unsqueeze,
    "UpSample": _upsample,
    "Where": _where,
    "_BatchNorm2d": _batch_norm,
    "_Conv2d": _conv,
    "_Pooling2d": lambda out, op, x: out.arithmetic(
        "MaxPool" if op.handle.is_max_pooling else "AveragePool", x, **_window(op)
    ),
}


def _order(axes: Any) -> list[int]:
    return [axis % len(integers(axes)) for axis in integers(axes)]


def rule_for(op: object) -> Rule | None:
    """A subclass has none, since it may compute something else."""
    name = type(op).__name__
    return _RULES.get(name) if REGISTRY.get(name) is type(op) else None
