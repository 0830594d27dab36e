"""The layers as functions of their inputs and weights. Images are (batch, channels, height, width).

Types combine as in arithmetic: integers take the weights' type, and of two float types the wider one wins.
"""

import math

from lionet import random
from lionet._array.elementwise import relu, sigmoid, tanh
from lionet._array.operands import alias, as_float, as_tensor, cast, promoted
from lionet._array.statistics import log_softmax, softmax
from lionet._engine.core import dtypes
from lionet._engine.core.dispatch import apply
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._engine.ops.matmul import Linear
from lionet._engine.ops.norms import BatchNorm, LocalResponseNorm, Normalize
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.views import filled
from lionet._engine.ops.window import Pair
from lionet._host.errors import ArgumentError, DTypeError, ShapeError
from lionet._host.interrupts import uninterrupted
from lionet.nn import _formulas
from lionet.nn._checks import as_choice, as_count, as_fraction, as_non_negative, as_positive, as_real
from lionet.nn._windows import Padding, PairLike, image_size, pooling_window, rounded_up, transposed_window, window_over

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv_transpose2d",
    "dropout",
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

# Products with weights


def _operands(*given: TensorLike | None) -> list[Tensor]:
    return promoted(*(operand for operand in given if operand is not None), floating=True)


def _kernel_size(weight: Tensor) -> Pair:
    if weight.ndim != 4:
        raise ShapeError(f"a convolution's weight has four axes, not shape {weight.shape}")
    return weight.shape[2], weight.shape[3]


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """(..., in) to (..., out), with a weight (out, in) and a bias (out,)."""
    return Linear()(*_operands(x, weight, bias))


def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, channels / groups, height, width) over images.

    `padding` is a number, (height, width), ((top, bottom), (left, right)), "valid" for none, or "same" for a
    result of the image's size divided by the stride and rounded up.
    """
    x, weight, *biases = _operands(x, weight, bias)
    conv = Conv(window_over(image_size(x), _kernel_size(weight), stride, padding, dilation), as_count(groups, "groups"))
    return BiasedConv(conv)(x, weight, *biases) if biases else conv(x, weight)


def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    output_padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (channels, out / groups, height, width).

    A length n becomes (n - 1) * stride + the kernel's span - the padding + output_padding; with "same", n * stride.
    """
    x, weight, *biases = _operands(x, weight, bias)
    window, size = transposed_window(image_size(x), _kernel_size(weight), stride, padding, dilation, output_padding)
    if x.shape[1] != len(weight):
        raise ShapeError(f"a weight {weight.shape} needs images with {len(weight)} channels, but got shape {x.shape}")
    if min(size) < 1:
        raise ShapeError(f"the padding {padding!r} leaves no pixel of the result for images of shape {x.shape}")
    y = ConvInputGrad(window, as_count(groups, "groups"), size)(x, weight)
    if biases and biases[0].shape != y.shape[1:2]:
        raise ShapeError(f"{y.shape[1]} output channels need a bias for each, but got shape {biases[0].shape}")
    return y + biases[0].reshape(-1, 1, 1) if biases else y


# Pooling


def max_pool2d(
    x: TensorLike, kernel: PairLike, *, stride: PairLike | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """The greatest element of each window. The stride is `kernel` unless given; `ceil_mode` keeps partial windows."""
    x = as_float(x)
    window = pooling_window(image_size(x), kernel, stride, padding)
    return MaxPool(rounded_up(window, image_size(x)) if ceil_mode else window)(x)


def avg_pool2d(
    x: TensorLike,
    kernel: PairLike,
    *,
    stride: PairLike | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window, to which padding adds zeros unless `count_include_pad` is False."""
    x = as_float(x)
    window = pooling_window(image_size(x), kernel, stride, padding)
    counted = (window.before, window.after) if count_include_pad else ((0, 0), (0, 0))
    return AvgPool(rounded_up(window, image_size(x)) if ceil_mode else window, counted)(x)


# Normalisation


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (batch, channels, ...) by the running statistics, then scale and shift it.

    In `training`, use the batch's own statistics instead, and move the running ones, if there are any, towards them.
    """
    x, eps = as_float(x), as_non_negative(eps, "eps")
    if x.ndim < 2:
        raise ShapeError(f"batch_norm needs (batch, channels, ...), but got shape {x.shape}")
    weight = filled(1, x, x.shape[1:2]) if weight is None else weight
    bias = filled(0, x, x.shape[1:2]) if bias is None else bias
    running = [statistic for statistic in (running_mean, running_var) if statistic is not None]
    if len(running) != 2 and (running or not training):
        raise ArgumentError("batch_norm needs both running_mean and running_var; only in training can both be None")
    vectors = promoted(weight, bias, *([] if training else running), at_least=x.dtype, device=x.device)
    if vectors[0].dtype == dtypes.float64:
        x = cast(x, dtypes.float64)
    if not training:
        return Normalize(eps)(x, *vectors)

    count = math.prod((len(x), *x.shape[2:]))
    if count < 2:
        raise ShapeError(
            f"batch_norm needs more than one value in each channel while training, but got shape {x.shape}; "
            "call .eval() first, or leave out a last batch of one"
        )
    y, mean, variance = apply(BatchNorm(eps), x, *vectors)
    if running:
        _follow(running, mean, variance, as_fraction(momentum, "momentum"), count)
    return y


def _follow(given: list[TensorLike], mean: Tensor, variance: Tensor, momentum: float, count: int) -> None:
    running = [statistic for statistic in given if isinstance(statistic, Tensor) and dtypes.is_float(statistic.dtype)]
    if len(running) != len(given):
        raise DTypeError("in training the running statistics are written to, so they must be floating-point tensors")
    if any(statistic.shape != mean.shape for statistic in running):
        shapes = " and ".join(str(statistic.shape) for statistic in running)
        raise ShapeError(f"{len(mean)} channels need running statistics of shape {mean.shape}, but got {shapes}")
    op = Fused(_running_statistics, (("momentum", momentum), ("correction", count / (count - 1))))
    moved = apply(op, *(statistic.detach() for statistic in running), mean, variance)
    with uninterrupted():
        for statistic, value in zip(running, moved, strict=True):
            statistic._rebind(value)


def _running_statistics(
    old_mean: Tensor, old_variance: Tensor, mean: Tensor, variance: Tensor, *, momentum: float, correction: float
) -> list[Tensor]:
    moves = ((old_mean, momentum * mean), (old_variance, momentum * correction * variance))
    return [cast((1 - momentum) * _formulas.widened(old) + share, old.dtype) for old, share in moves]


def local_response_norm(x: TensorLike, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide (batch, channels, ...) by (k + alpha * the mean square of `size` neighbouring channels) ** beta."""
    settings = as_count(size, "size"), as_non_negative(alpha, "alpha"), as_real(beta, "beta"), as_non_negative(k, "k")
    return LocalResponseNorm(*settings)(as_float(x))


def dropout(x: TensorLike, p: float = 0.5, *, training: bool = True) -> Tensor:
    """In `training`, set each element to 0 with probability `p` and divide the others by 1 - p."""
    x, p = as_tensor(x), as_fraction(p, "the probability p")
    if not training or p == 0:
        return alias(x)
    kept = random.bernoulli(x.shape, 1 - p, device=x.device)
    return _formulas.dropout(as_float(x), kept, scale=1 / (1 - p) if p < 1 else 0.0)


# Activations


def relu6(x: TensorLike) -> Tensor:
    """`x` held between 0 and 6."""
    return _formulas.relu6(as_float(x))


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    return _formulas.leaky_relu(as_float(x), slope=as_real(negative_slope, "negative_slope"))


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return _formulas.elu(as_float(x), alpha=as_real(alpha, "alpha"), scale=1.0)


def selu(x: TensorLike) -> Tensor:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    return _formulas.elu(as_float(x), alpha=1.6732632423543772, scale=1.0507009873554805)


def gelu(x: TensorLike, *, approximate: str = "none") -> Tensor:
    """`x` times the Gaussian distribution function of `x`, or with "tanh" the usual estimate of that."""
    exact = as_choice(approximate, "approximate", ("none", "tanh")) == "none"
    return (_formulas.gelu if exact else _formulas.tanh_gelu)(as_float(x))


def silu(x: TensorLike) -> Tensor:
    """x * sigmoid(x)."""
    return _formulas.silu(as_float(x))


def softplus(x: TensorLike, beta: float = 1.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, without overflow."""
    return _formulas.softplus(as_float(x), beta=as_positive(beta, "beta"))


def hardsigmoid(x: TensorLike) -> Tensor:
    """relu6(x + 3) / 6."""
    return _formulas.hardsigmoid(as_float(x))


def hardswish(x: TensorLike) -> Tensor:
    """x * hardsigmoid(x)."""
    return _formulas.hardswish(as_float(x))
