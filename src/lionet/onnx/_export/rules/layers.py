"""Dense layers, convolutions, pools, normalisations and resampling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lionet._engine.core import dtypes
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._engine.ops.matmul import Linear
from lionet._engine.ops.norms import LocalResponseNorm, LogSoftmax, Normalize, Softmax
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.row_norms import GroupNorm, LayerNorm
from lionet._engine.ops.window import Pair, Window
from lionet.nn._windows import rounded_up, window_over
from lionet.nn.functional import _resizing
from lionet.onnx._export.builder import Builder
from lionet.onnx._export.overlay import Form, Operand, SizeBound, Step, by_recording
from lionet.onnx._export.rules.table import Result, function_of, rule, settings


@rule(Linear)
def _linear(b: Builder, step: Step, x: Operand, weight: Operand, *bias: Operand) -> Result:
    if x.ndim == 2:
        return b.add("Gemm", x, weight, *bias, transB=1)
    y = b.add("MatMul", x, b.add("Transpose", weight, perm=(1, 0)))
    return b.add("Add", y, *bias) if bias else y


# Windows


def _images(x: Operand, count: int) -> list[Pair]:
    return [(height, width) for height, width in by_recording(*x.shape[2:], count=count)]


def _is_line(x: Operand, window: Window) -> bool:
    """Whether this is one of the 1-D layers, which work on images that are one pixel high."""
    return x.source.shape != x.shape and x.shape[2] == window.size[0] == 1 and window.before[0] == window.after[0] == 0


def _slid(b: Builder, step: Step, operator: str, window: Window, *inputs: Operand, **attributes: Any) -> Result:
    shape = step.outputs[0].shape
    attributes = {"kernel_shape": window.size, "strides": window.stride, **attributes}
    if window.dilation != (1, 1):
        attributes["dilations"] = window.dilation
    if _is_line(inputs[0], window) and shape[2] == 1:
        shape = shape[:2] + shape[3:]
        names = [b.name(x, x.shape[:2] + x.shape[3:] if x.ndim == 4 else None) for x in inputs]
        attributes = {key: value[1::2] if isinstance(value, tuple) else value for key, value in attributes.items()}
        return [Form(b.add(operator, *names, **attributes), shape)]
    return b.add(operator, *inputs, **attributes)


def _padding(windows: Sequence[Window], x: Operand, *, may_round_up: bool = False) -> dict[str, Any]:
    """The attributes that give each recording its padding."""
    window, images = windows[0], _images(x, len(windows))
    if len(set(windows)) == 1:
        return {"pads": window.before + window.after}
    same = [window_over(image, window.size, window.stride, "same") for image in images]
    if list(windows) == same and all(size >= stride for size, stride in zip(window.size, window.stride, strict=True)):
        return {"auto_pad": "SAME_UPPER"}
    even = replace(window, after=window.before)
    # Otherwise a last window could start in the padding, about which runtimes disagree.
    starts_inside = all(even.size[axis] - even.before[axis] >= even.stride[axis] for axis in (0, 1))
    if may_round_up and starts_inside and list(windows) == [rounded_up(even, image) for image in images]:
        return {"pads": even.before + even.after, "ceil_mode": 1}
    raise SizeBound("its window or its padding changes")


@rule(Conv, BiasedConv, is_sized=True)
def _conv(b: Builder, step: Step, x: Operand, *weights: Operand) -> Result:
    ops = [op.conv if isinstance(op, BiasedConv) else op for op in step.ops]
    if len({op.groups for op in ops}) > 1:
        raise SizeBound("its groups change")
    return _slid(
        b, step, "Conv", ops[0].window, x, *weights, group=ops[0].groups, **_padding([op.window for op in ops], x)
    )


@rule(ConvInputGrad, is_sized=True)
def _conv_transpose(b: Builder, step: Step, x: Operand, weight: Operand, *bias: Operand) -> Result:
    def geometry(op: ConvInputGrad, image: Pair) -> tuple[Any, ...]:
        window = op.window
        spanned = ((image[axis] - 1) * window.stride[axis] + window.reach(axis) for axis in (0, 1))
        spare = (full - window.before[axis] - op.size[axis] for axis, full in enumerate(spanned))
        return window.before, tuple(spare), window.size, window.stride, window.dilation, op.groups

    (before, spare, *_), *others = set(map(geometry, step.ops, _images(x, len(step.ops))))
    if others:
        raise SizeBound("its window or its padding changes")
    pads, extra = before + tuple(max(each, 0) for each in spare), tuple(max(-each, 0) for each in spare)
    attributes = {"pads": pads, "output_padding": extra, "group": step.op.groups}
    return _slid(b, step, "ConvTranspose", step.op.window, x, weight, *bias, **attributes)


def biased_conv_transpose(b: Builder, y: Operand, bias: Operand) -> Result | None:
    """The sum as one node, if it is a transposed convolution and a layer's bias."""
    step = y.made_by(ConvInputGrad)
    if step is None or y.shape != y.source.shape or not bias.source.name or bias.shape != (y.shape[1], 1, 1):
        return None
    x, weight = step.inputs
    return _conv_transpose(b, step, x, weight, Operand(bias.source, bias.shape[:1]))


def _padded(b: Builder, x: Operand, before: Pair, after: Pair, number: float) -> str:
    return b.add("Pad", x, b.constant([0, 0, *before, 0, 0, *after]), b.constant(number, x.dtype))


def _is_pad_too_wide(window: Window) -> bool:
    return any(max(window.before[axis], window.after[axis]) >= window.size[axis] for axis in (0, 1))


@rule(MaxPool, is_sized=True)
def _max_pool(b: Builder, step: Step, x: Operand) -> Result:
    windows = [op.window for op in step.ops]
    if windows == [Window(image, image) for image in _images(x, len(windows))] and len(set(windows)) > 1:
        return b.add("GlobalMaxPool", x)
    window, padding = windows[0], _padding(windows, x, may_round_up=True)
    if _is_pad_too_wide(window):
        padded = _padded(b, x, window.before, window.after, float("-inf"))
        return b.add("MaxPool", padded, kernel_shape=window.size, strides=window.stride, dilations=window.dilation)
    return _slid(b, step, "MaxPool", window, x, **padding)


@rule(AvgPool, when=lambda op, x: not _is_pad_too_wide(op.window), is_sized=True)
def _avg_pool(b: Builder, step: Step, x: Operand) -> Result:
    window, windows = step.op.window, [op.window for op in step.ops]
    if all(op.counted == ((0, 0), (0, 0)) for op in step.ops):
        return _slid(b, step, "AveragePool", window, x, **_padding(windows, x, may_round_up=True))
    if all(op.counted == (op.window.before, op.window.after) for op in step.ops):
        return _slid(b, step, "AveragePool", window, x, count_include_pad=1, **_padding(windows, x))
    if len(set(step.ops)) > 1:
        raise SizeBound("its padding changes")
    before, after = step.op.counted  # these pixels become part of the image, and the others count for nothing
    pads = [whole - part for whole, part in zip(window.before + window.after, before + after, strict=True)]
    attributes = {"kernel_shape": window.size, "strides": window.stride, "dilations": window.dilation, "pads": pads}
    return b.add("AveragePool", _padded(b, x, before, after, 0), **attributes)


# Normalisations


@rule(Softmax, LogSoftmax)
def _softmax(b: Builder, step: Step, x: Operand) -> Result:
    return b.add(step.op.name, x, axis=step.op.axis)


def _normalised(b: Builder, step: Step, operator: str, *inputs: Operand, **attributes: Any) -> Result:
    """Half-precision activations may come with float32 vectors, but runtimes want one type."""
    wide = dtypes.promote(inputs[0].dtype, inputs[1].dtype)
    y = b.add(operator, *(b.cast(x, wide) for x in inputs), epsilon=float(step.op.eps), **attributes)
    return y if wide == inputs[0].dtype else b.cast(y, inputs[0].dtype)


@rule(Normalize)
def _batch_norm(b: Builder, step: Step, *inputs: Operand) -> Result:
    return _normalised(b, step, "BatchNormalization", *inputs)


@rule(LayerNorm)
def _layer_norm(b: Builder, step: Step, *inputs: Operand) -> Result:
    return _normalised(b, step, "LayerNormalization", *inputs)


@rule(GroupNorm, when=lambda op, x, *vectors: x.ndim > 2 and x.dtype != dtypes.float64)
def _group_norm(b: Builder, step: Step, x: Operand, *vectors: Operand) -> Result:
    if step.op.groups == x.shape[1]:
        return _normalised(b, step, "InstanceNormalization", x, *vectors)
    return _normalised(b, step, "GroupNormalization", x, *vectors, num_groups=step.op.groups)


@rule(
    LocalResponseNorm,  # the others are what onnxruntime refuses
    when=lambda op, x: x.ndim == 4 and op.size % 2 == 1 and min(op.alpha, op.beta) > 0 and x.dtype != dtypes.float64,
)
def _local_response_norm(b: Builder, step: Step, x: Operand) -> Result:
    op = step.op
    return b.add("LRN", x, size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.k))


# Resampling


def _resizes_alike(op: Any, x: Any) -> bool:
    """Whether Resize is sure to take the same pixels. Elsewhere they are gathered by their places."""
    found = settings(op)
    pairs = list(zip(x.shape[2:], found["sizes"], found["steps"], strict=True))
    if x.dtype not in (dtypes.float32, *dtypes.HALVES):
        return False
    if found["mode"].startswith("nearest"):
        return all(new % old == 0 and step == old / new for old, new, step in pairs)
    return all(step == old / new for old, new, step in pairs)


@rule(function_of(_resizing.resampled), when=_resizes_alike, is_sized=True)
def _resize(b: Builder, step: Step, x: Operand) -> Result:
    (mode, align_corners), *others = {(settings(op)["mode"], settings(op)["align_corners"]) for op in step.ops}
    if others:
        raise SizeBound("its mode changes")
    attributes = {"mode": next(word for word in ("nearest", "cubic", "linear") if word in mode)}
    attributes["coordinate_transformation_mode"] = "align_corners" if align_corners else "half_pixel"
    if "nearest" in mode and len({settings(op)["steps"] for op in step.ops}) > 1:
        raise SizeBound("the pixels that it takes change")
    return b.add("Resize", x, "", "", b.vector(step.outputs[0].shape), **attributes)
