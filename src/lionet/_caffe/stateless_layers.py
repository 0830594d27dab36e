"""The layers that are functions of their bottoms alone."""

import functools
import math
import operator
from dataclasses import replace
from typing import Any

from lionet import losses
from lionet._array import elementwise, shapes, statistics
from lionet._array.operands import alias, as_axis, as_float, cast
from lionet._caffe import windows
from lionet._caffe.registry import MANY, stateless
from lionet._caffe.schema import choice
from lionet._checks import as_count, as_positive
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._host.errors import ArgumentError, ShapeError, UnsupportedError
from lionet._layers.windows import image_size
from lionet.nn import functional

# Element-wise

stateless("AbsVal")(lambda _, x: x.abs())
stateless("BNLL")(lambda _, x: functional.softplus(x))
stateless("Clip")(lambda layer, x: x.clip(layer.clip_param.min, layer.clip_param.max))
stateless("ELU")(lambda layer, x: functional.elu(x, layer.elu_param.alpha))
stateless("ReLU6")(lambda _, x: functional.relu6(x))
stateless("Sigmoid")(lambda _, x: x.sigmoid())
stateless("Swish")(lambda layer, x: x * (x * layer.swish_param.beta).sigmoid())
stateless("TanH")(lambda _, x: x.tanh())
stateless("Threshold")(lambda layer, x: cast(x > layer.threshold_param.threshold, as_float(x).dtype))


@stateless("ReLU")
def _relu(layer: Any, x: Tensor) -> Tensor:
    slope = layer.relu_param.negative_slope
    return functional.leaky_relu(x, slope) if slope else x.relu()


def _affine(settings: Any, x: Tensor) -> Tensor:
    scaled = alias(x) if settings.scale == 1 else x * settings.scale
    return scaled + settings.shift if settings.shift else scaled


@stateless("Power")
def _power(layer: Any, x: Tensor) -> Tensor:
    settings = layer.power_param
    return _affine(settings, x) if settings.power == 1 else _affine(settings, x) ** float(settings.power)


def _log_of_base(settings: Any) -> float:
    if settings.base == 1:
        raise ArgumentError("its base cannot be 1")
    return 1.0 if settings.base == -1 else math.log(as_positive(settings.base, "base"))


stateless("Exp")(lambda layer, x: (_affine(layer.exp_param, x) * _log_of_base(layer.exp_param)).exp())
stateless("Log")(lambda layer, x: _affine(layer.log_param, x).log() / _log_of_base(layer.log_param))


@stateless("Eltwise", bottoms=(2, MANY))
def _eltwise(layer: Any, *xs: Tensor) -> Tensor:
    operation, factors = choice(layer.eltwise_param, "operation"), list(layer.eltwise_param.coeff)
    if len({x.shape for x in xs}) > 1:
        raise ShapeError(f"its bottoms must have one shape, but have {' and '.join(str(x.shape) for x in xs)}")
    if factors and (operation != "SUM" or len(factors) != len(xs)):
        raise ArgumentError("coeff is only for the operation SUM, and there must be one for each bottom")
    terms = [x if factor == 1 else x * factor for x, factor in zip(xs, factors or [1] * len(xs), strict=True)]
    combine: Any = {"SUM": operator.add, "PROD": operator.mul, "MAX": elementwise.maximum}[operation]
    return functools.reduce(combine, terms)


# Pooling, normalisation and reductions


@stateless("Pooling")
def _pooling(layer: Any, x: Tensor) -> Tensor:
    settings, x = layer.pooling_param, as_float(x)
    method, image = choice(settings, "pool"), image_size(x)
    if method == "STOCHASTIC":
        raise UnsupportedError("stochastic pooling is not supported")
    if settings.global_pooling:
        return x.max((2, 3), keepdims=True) if method == "MAX" else x.mean((2, 3), keepdims=True)
    window = windows.pooling(settings, image)
    # Where strides are longer than the window, Caffe's last window can lie wholly outside of the image.
    outside = [window.after[axis] >= window.size[axis] for axis in (0, 1)]
    window = replace(window, after=(0 if outside[0] else window.after[0], 0 if outside[1] else window.after[1]))
    y = MaxPool(window)(x) if method == "MAX" else AvgPool(window, (window.before, window.before))(x)
    if not any(outside):
        return y
    empty = -dtypes.greatest_finite(y.dtype) if method == "MAX" else 0
    return shapes.pad(y, [(0, 0), (0, 0), *((0, int(each)) for each in outside)], constant_values=empty)


@stateless("LRN")
def _lrn(layer: Any, x: Tensor) -> Tensor:
    settings = layer.lrn_param
    size = settings.local_size
    if size % 2 == 0 or size > 2 * windows.MAX_PADDING:
        raise ArgumentError(f"local_size must be odd and less than {2 * windows.MAX_PADDING}, not {size}")
    if choice(settings, "norm_region") == "ACROSS_CHANNELS":
        return functional.local_response_norm(x, size, alpha=settings.alpha, beta=settings.beta, k=settings.k)
    squares = functional.avg_pool2d(x.square(), size, stride=1, padding=size // 2)
    return x * (1 + float(settings.alpha) * squares) ** -float(settings.beta)  # Caffe ignores k here


@stateless("MVN")
def _mvn(layer: Any, x: Tensor) -> Tensor:
    settings = layer.mvn_param
    axes = tuple(range(1 if settings.across_channels else 2, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    deviation = statistics.std(x, axes, keepdims=True)
    return centred / (deviation + float(settings.eps)) if settings.normalize_variance else centred


stateless("Softmax")(lambda layer, x: x.softmax(layer.softmax_param.axis))


@stateless("Reduction")
def _reduction(layer: Any, x: Tensor) -> Tensor:
    settings = layer.reduction_param
    operation, rows = choice(settings, "operation"), x.flatten(settings.axis)
    terms = rows.abs() if operation == "ASUM" else rows.square() if operation == "SUMSQ" else rows
    return (terms.mean(-1) if operation == "MEAN" else terms.sum(-1)) * float(settings.coeff)


@stateless("ArgMax")
def _argmax(layer: Any, x: Tensor) -> Tensor:
    settings, x = layer.argmax_param, as_float(x)
    rows, axis = (x, settings.axis) if settings.HasField("axis") else (x.flatten(1)[:, None], 2)
    values, places = statistics.topk(shapes.flip(rows, axis), settings.top_k, axis)  # in a tie the last one wins
    places = cast(rows.shape[axis] - 1 - places, x.dtype)
    if settings.HasField("axis"):
        return values if settings.out_max_val else places
    result = shapes.concat([places, values], 1) if settings.out_max_val else places
    return result.reshape(result.shape + (1,) * (x.ndim - 3))


# Shapes

stateless("Flatten")(lambda layer, x: x.flatten(layer.flatten_param.axis, layer.flatten_param.end_axis))
stateless("Split", tops=(1, MANY))(lambda layer, x: [alias(x) for _ in layer.top])


@stateless("Concat", bottoms=(1, MANY))
def _concat(layer: Any, *xs: Tensor) -> Tensor:
    settings = layer.concat_param
    return shapes.concat(xs, settings.concat_dim if settings.HasField("concat_dim") else settings.axis)


@stateless("Slice", tops=(1, MANY))
def _slice(layer: Any, x: Tensor) -> list[Tensor]:
    settings, points = layer.slice_param, list(layer.slice_param.slice_point)
    axis = as_axis(settings.slice_dim if settings.HasField("slice_dim") else settings.axis, x.ndim)
    bounds = [0, *points, x.shape[axis]]
    if points and (len(points) != len(layer.top) - 1 or bounds != sorted(set(bounds))):
        raise ShapeError(f"the slice points {points} do not cut axis {axis} of {x.shape} into {len(layer.top)} tops")
    return shapes.split(x, points or len(layer.top), axis)


@stateless("Reshape")
def _reshape(layer: Any, x: Tensor) -> Tensor:
    settings = layer.reshape_param
    start = settings.axis if settings.axis >= 0 else x.ndim + settings.axis + 1
    end = x.ndim if settings.num_axes == -1 else start + settings.num_axes
    if not 0 <= start <= end <= x.ndim or 0 in settings.shape.dim[x.ndim - start :]:
        raise ShapeError(f"its axis, num_axes or zeros name axes that shape {x.shape} does not have")
    lengths = [length or x.shape[axis] for axis, length in enumerate(settings.shape.dim, start)]
    return x.reshape([*x.shape[:start], *lengths, *x.shape[end:]])


@stateless("Permute")
def _permute(layer: Any, x: Tensor) -> Tensor:
    order = list(layer.permute_param.order)
    return x.transpose(order + [axis for axis in range(x.ndim) if axis not in order])


@stateless("Tile")
def _tile(layer: Any, x: Tensor) -> Tensor:
    axis, count = as_axis(layer.tile_param.axis, x.ndim), as_count(layer.tile_param.tiles, "tiles")
    return shapes.tile(x, [count if each == axis else 1 for each in range(x.ndim)])


@stateless("Crop", bottoms=(2, 2))
def _crop(layer: Any, x: Tensor, like: Tensor) -> Tensor:
    axis, offsets = as_axis(layer.crop_param.axis, x.ndim), list(layer.crop_param.offset) or [0]
    lengths = like.shape[axis:]
    offsets *= len(lengths) if len(offsets) == 1 else 1
    y = x[(..., *(slice(start, start + length) for start, length in zip(offsets, lengths, strict=False)))]
    if like.ndim != x.ndim or len(offsets) != len(lengths) or y.shape[axis:] != lengths:
        raise ShapeError(f"it cannot crop {x.shape} to {like.shape} from axis {axis} on, at offsets {offsets}")
    return y


# Losses


def _normalised(layer: Any, terms: Tensor, labels: Tensor, batch: int, mode: str) -> Tensor:
    settings = layer.loss_param
    if settings.HasField("normalization"):
        mode = choice(settings, "normalization")
    elif settings.HasField("normalize"):
        mode = "VALID" if settings.normalize else "BATCH_SIZE"
    divisors: dict[str, Any] = {"FULL": labels.size, "VALID": labels.size, "BATCH_SIZE": batch, "NONE": 1}
    if settings.HasField("ignore_label"):
        counted = labels != settings.ignore_label
        terms, divisors["VALID"] = elementwise.where(counted, terms, 0), elementwise.maximum(counted.sum(), 1)
    total: Tensor = terms.sum() / divisors[mode]
    return total


@stateless("SoftmaxWithLoss", bottoms=(2, 2), tops=(0, 1))
def _softmax_loss(layer: Any, scores: Tensor, labels: Tensor) -> Tensor:
    axis = as_axis(layer.softmax_param.axis, scores.ndim)
    scores = scores.reshape(math.prod(scores.shape[:axis]), scores.shape[axis], -1)
    labels = cast(labels, dtypes.int64).reshape(len(scores), scores.shape[2])
    ignored = layer.loss_param.ignore_label if layer.loss_param.HasField("ignore_label") else None
    terms = losses.cross_entropy(scores, labels, ignore_index=ignored, reduction="none")
    return _normalised(layer, terms, labels, len(scores), "VALID")


@stateless("SigmoidCrossEntropyLoss", bottoms=(2, 2), tops=(0, 1))
def _sigmoid_loss(layer: Any, scores: Tensor, target: Tensor) -> Tensor:
    target = target.reshape(scores.shape)
    ignores = layer.loss_param.HasField("ignore_label")
    known = elementwise.where(target == layer.loss_param.ignore_label, 0, target) if ignores else target
    terms = losses.binary_cross_entropy_with_logits(scores, known, reduction="none")
    return _normalised(layer, terms, target, len(scores), "BATCH_SIZE")


@stateless("EuclideanLoss", bottoms=(2, 2), tops=(0, 1))
def _euclidean_loss(_: Any, x: Tensor, target: Tensor) -> Tensor:
    return losses.mse(x, target.reshape(x.shape), reduction="sum") / (2 * len(x))
