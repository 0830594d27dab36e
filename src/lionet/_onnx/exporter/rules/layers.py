"""Dense layers, convolutions, pools, normalisations and resampling."""

import math
from dataclasses import astuple, replace
from typing import Any

from lionet._engine.core import dtypes
from lionet._engine.core.symbolic import is_symbolic, size_oblivious
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._engine.ops.matmul import Linear
from lionet._engine.ops.norms import BatchNormInference, LocalResponseNorm, LogSoftmax, Softmax
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.row_norms import GroupNorm, LayerNorm
from lionet._engine.ops.window import Pair, Window, WindowAxis
from lionet._host.errors import UnsupportedError
from lionet._layers.grid_sampling import grid_sampled
from lionet._layers.nd_windows import max_pool_indices
from lionet._layers.resampling import ANTIALIASED_CUBIC, resampled
from lionet._onnx.exporter.builder import GraphBuilder
from lionet._onnx.exporter.guards import SpecializationRequired
from lionet._onnx.exporter.ir import ExportNode, Operand, ShapedName
from lionet._onnx.exporter.rules.table import Result, function_of, rule, settings
from lionet._onnx.importer.operators.windows import with_ceil_mode


@rule(Linear)
def _linear(b: GraphBuilder, step: ExportNode, x: Operand, weight: Operand, *bias: Operand) -> Result:
    if x.ndim == 2:
        return b.add("Gemm", x, weight, *bias, transB=1)
    y = b.add("MatMul", x, b.add("Transpose", weight, perm=(1, 0)))
    return b.add("Add", y, *bias) if bias else y


# Windows


def _is_1d(x: Operand, window: Window) -> bool:
    """Whether this is one of the 1-D layers, which work on images that are one pixel high."""
    return x.source.shape != x.shape and x.shape[2] == window.size[0] == 1 and window.before[0] == window.after[0] == 0


def _window_node(
    b: GraphBuilder, step: ExportNode, operator: str, window: Window, *inputs: Operand, **attributes: Any
) -> Result:
    shape = step.outputs[0].shape
    attributes = {"kernel_shape": window.size, "strides": window.stride, **attributes}
    if window.dilation != (1, 1):
        attributes["dilations"] = window.dilation
    if _is_1d(inputs[0], window) and shape[2] == 1:
        shape = shape[:2] + shape[3:]
        names = [b.name(x, x.shape[:2] + x.shape[3:] if x.ndim == 4 else None) for x in inputs]
        attributes = {key: value[1::2] if isinstance(value, tuple) else value for key, value in attributes.items()}
        return [ShapedName(b.add(operator, *names, **attributes), shape)]
    return b.add(operator, *inputs, **attributes)


def _padding(window: Window, x: Operand, *, may_round_up: bool = False) -> dict[str, Any]:
    """The attributes that give a window its padding, at any size of the images."""
    pads, image = window.before + window.after, (x.shape[2], x.shape[3])
    if not is_symbolic(*pads):
        return {"pads": pads}
    same = map(WindowAxis.with_same_padding, window.axes, image)
    is_dense = all(size >= stride for size, stride in zip(window.size, window.stride, strict=True))
    if is_dense and window.dilation == (1, 1) and window.axes == tuple(same):
        return {"auto_pad": "SAME_UPPER"}
    if may_round_up and not is_symbolic(*window.before):
        even = replace(window, after=window.before)
        # Otherwise a last window could start in the padding, about which runtimes disagree.
        starts_inside = all(even.size[axis] - even.before[axis] >= even.stride[axis] for axis in (0, 1))
        rules = WindowAxis.with_ceil_mode, with_ceil_mode  # that of Lionet's layers, and that of imported models
        if starts_inside and any(window.axes == tuple(map(rounded, even.axes, image)) for rounded in rules):
            return {"pads": even.before + even.after, "ceil_mode": 1}
    raise SpecializationRequired("its padding changes with that size", pads)


@rule(Conv, BiasedConv)
def _conv(b: GraphBuilder, step: ExportNode, x: Operand, *weights: Operand) -> Result:
    op = step.op.conv if isinstance(step.op, BiasedConv) else step.op
    return _window_node(b, step, "Conv", op.window, x, *weights, group=int(op.groups), **_padding(op.window, x))


@rule(ConvInputGrad)
def _conv_transpose(b: GraphBuilder, step: ExportNode, x: Operand, weight: Operand, *bias: Operand) -> Result:
    op, window = step.op, step.op.window
    spare = [int(axis.span(x.shape[2 + i]) - axis.before - op.size[i]) for i, axis in enumerate(window.axes)]
    pads, extra = window.before + tuple(max(each, 0) for each in spare), tuple(max(-each, 0) for each in spare)
    attributes = {"pads": pads, "output_padding": extra, "group": int(op.groups)}
    return _window_node(b, step, "ConvTranspose", window, x, weight, *bias, **attributes)


def biased_conv_transpose(b: GraphBuilder, y: Operand, bias: Operand) -> Result | None:
    """The sum as one node, if it is a transposed convolution and a layer's bias."""
    step = y.producer(ConvInputGrad)
    if step is None or y.shape != y.source.shape or not bias.source.name or bias.shape != (y.shape[1], 1, 1):
        return None
    x, weight = step.inputs
    return _conv_transpose(b, step, x, weight, Operand(bias.source, bias.shape[:1]))


def _padded(b: GraphBuilder, x: Operand, before: Pair, after: Pair, number: float) -> str:
    return b.add("Pad", x, b.constant([0, 0, *before, 0, 0, *after]), b.constant(number, x.dtype))


def _is_pad_too_wide(window: Window) -> bool:
    """Of symbolic paddings, only those are written that are narrower than the window."""
    sides = zip(window.before + window.after, window.size * 2, strict=True)
    return any(not is_symbolic(pad) and pad >= size for pad, size in sides)


@rule(MaxPool)
def _max_pool(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    window = step.op.window
    if is_symbolic(*window.size) and window.size == x.shape[2:] and not any(window.before + window.after):
        return b.add("GlobalMaxPool", x)
    if _is_pad_too_wide(window):
        padded = _padded(b, x, window.before, window.after, float("-inf"))
        return b.add("MaxPool", padded, kernel_shape=window.size, strides=window.stride, dilations=window.dilation)
    return _window_node(b, step, "MaxPool", window, x, **_padding(window, x, may_round_up=True))


@rule(function_of(max_pool_indices))
def _max_pool_indices(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    sizes, strides, before, after, dilations = zip(*map(astuple, settings(step.op)["windows"]), strict=True)
    if is_symbolic(*before, *after):
        raise SpecializationRequired("its padding changes with that size", before + after)
    if any(pad >= size for pad, size in zip(before + after, sizes * 2, strict=True)):
        raise UnsupportedError(f"{step}: runtimes give no indices for a pool whose padding is as wide as its kernel")
    attributes = {"kernel_shape": sizes, "strides": strides, "pads": before + after, "dilations": dilations}
    in_batch = b.add_with(2, "MaxPool", x, **attributes)[1]
    return b.add("Mod", in_batch, b.vector([math.prod(x.shape[2:])]))


@rule(AvgPool, when=lambda op, x: not _is_pad_too_wide(op.window))
def _avg_pool(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    window = step.op.window
    if step.op.counted == ((0, 0), (0, 0)):
        return _window_node(b, step, "AveragePool", window, x, **_padding(window, x, may_round_up=True))
    if step.op.counted == (window.before, window.after):
        return _window_node(b, step, "AveragePool", window, x, count_include_pad=1, **_padding(window, x))
    before, after = step.op.counted  # these pixels become part of the image, and the others count for nothing
    pads = [whole - part for whole, part in zip(window.before + window.after, before + after, strict=True)]
    attributes = {"kernel_shape": window.size, "strides": window.stride, "dilations": window.dilation, "pads": pads}
    return b.add("AveragePool", _padded(b, x, before, after, 0), **attributes)


# Normalisations


@rule(Softmax, LogSoftmax)
def _softmax(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    return b.add(step.op.name, x, axis=step.op.axis)


def _normalised(b: GraphBuilder, step: ExportNode, operator: str, *inputs: Operand, **attributes: Any) -> Result:
    """Half-precision activations may come with float32 vectors, but runtimes want one type."""
    wide = dtypes.promote(inputs[0].dtype, inputs[1].dtype)
    y = b.add(operator, *(b.cast(x, wide) for x in inputs), epsilon=float(step.op.eps), **attributes)
    return y if wide == inputs[0].dtype else b.cast(y, inputs[0].dtype)


rule(BatchNormInference)(lambda b, step, *inputs: _normalised(b, step, "BatchNormalization", *inputs))
rule(LayerNorm)(lambda b, step, *inputs: _normalised(b, step, "LayerNormalization", *inputs))


@rule(GroupNorm, when=lambda op, x, *vectors: x.ndim > 2 and x.dtype != dtypes.float64)
def _group_norm(b: GraphBuilder, step: ExportNode, x: Operand, *vectors: Operand) -> Result:
    if step.op.groups == x.shape[1]:
        return _normalised(b, step, "InstanceNormalization", x, *vectors)
    return _normalised(b, step, "GroupNormalization", x, *vectors, num_groups=step.op.groups)


@rule(
    LocalResponseNorm,  # the others are what onnxruntime refuses
    when=lambda op, x: x.ndim == 4 and op.size % 2 == 1 and min(op.alpha, op.beta) > 0 and x.dtype != dtypes.float64,
)
def _local_response_norm(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    op = step.op
    return b.add("LRN", x, size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.k))


# Resampling


@size_oblivious
def _resizes_alike(op: Any, x: Any) -> bool:
    """Whether Resize is sure to take the same pixels. Elsewhere they are gathered by their places."""
    found = settings(op)
    pairs = list(zip(x.shape[2:], found["sizes"], found["steps"], strict=True))
    if x.dtype not in (dtypes.float32, *dtypes.HALVES):
        return False
    if found["antialias"] and (found["align_corners"] or x.dtype != dtypes.float32):
        return False
    if found["mode"].startswith("nearest"):
        return all(new % old == 0 and step == old / new for old, new, step in pairs)
    return all(step == old / new for old, new, step in pairs)


@rule(resampled, when=_resizes_alike)
def _resize(b: GraphBuilder, step: ExportNode, x: Operand) -> Result:
    mode, align_corners = settings(step.op)["mode"], settings(step.op)["align_corners"]
    attributes: dict[str, Any] = {"mode": next(word for word in ("nearest", "cubic", "linear") if word in mode)}
    attributes["coordinate_transformation_mode"] = "align_corners" if align_corners else "half_pixel"
    if settings(step.op)["antialias"]:
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": ANTIALIASED_CUBIC}
    return b.add("Resize", x, "", "", b.vector(step.outputs[0].shape), **attributes)


@rule(
    grid_sampled,  # for the others, onnxruntime has no kernel or clamps other places
    when=lambda op, x, grid: x.dtype == grid.dtype == dtypes.float32 and settings(op)["mode"] != "cubic",
)
def _grid_sample(b: GraphBuilder, step: ExportNode, x: Operand, grid: Operand) -> Result:
    found = settings(step.op)
    return b.add("GridSample", x, grid, **found | {"align_corners": int(found["align_corners"])})
