"""Activations and softmax."""

from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._engine.core import DType, Tensor, dtypes
from lionet._engine.ops.arithmetic import ReluGrad
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.norms import LogSoftmax, Softmax
from lionet._engine.ops.views import filled
from lionet._layers import activations
from lionet._torch.operators.gradients import pullback
from lionet._torch.operators.operands import at_least_1d, axis_of, scaled
from lionet._torch.operators.registry import Converter, Results, converts
from lionet.nn import functional

for _name in ("relu", "gelu", "silu", "mish", "leaky_relu", "hardsigmoid", "hardswish"):
    converts(_name)(getattr(functional, _name))
converts("log_sigmoid")(functional.logsigmoid)
converts("_prelu_kernel")(activations.prelu)


@converts("log_sigmoid_forward")
def log_sigmoid_forward(x: Tensor) -> Results:
    return functional.logsigmoid(x), lambda: (-x.abs()).exp()


@converts("hardtanh")
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    if (low, high) == (0, 6) and dtypes.is_float(x.dtype):
        return functional.relu6(x)
    return where(x >= high, high, where(x <= low, min(low, high), x))


@converts("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    inner = x if input_scale == 1 else where(x > 0, x, x * input_scale)
    return activations.elu(inner, alpha=float(alpha), scale=float(scale))


@converts("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    smooth = functional.softplus(x, beta) if beta > 0 else -functional.softplus(-x, -beta)
    return where(scaled(x, beta) > threshold, x, smooth)


@converts("gelu_backward")
def gelu_backward(dy: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return pullback(lambda x: functional.gelu(x, approximate=approximate), dy, x)[0]


@converts("threshold_backward")
def threshold_backward(dy: Tensor, x: Tensor, threshold: float) -> Tensor:
    return ReluGrad()(dy, x) if threshold == 0 and x.dtype == dy.dtype else where(x <= threshold, 0, dy)


def _softmax(op: type[Softmax]) -> Converter:
    def convert(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
        x = widened(x) if half_to_float else x
        return op(axis_of(x, dim))(at_least_1d(x)).reshape(x.shape) if 0 not in x.shape else x.copy()

    return convert


def _softmax_backward(op: type[Softmax]) -> Converter:
    def convert(dy: Tensor, y: Tensor, dim: int, input_dtype: DType) -> Tensor:
        rows = at_least_1d(y)
        (dx,) = op(axis_of(y, dim)).grad(at_least_1d(cast(dy, y.dtype)), rows, rows)
        assert isinstance(dx, Tensor)
        return dx.reshape(y.shape)

    return convert


converts("_softmax")(_softmax(Softmax))
converts("_log_softmax")(_softmax(LogSoftmax))
converts("_softmax_backward_data")(_softmax_backward(Softmax))
converts("_log_softmax_backward_data")(_softmax_backward(LogSoftmax))


@converts("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    """Zeros for a row that is all -inf."""
    rows, axis = at_least_1d(x if dtype is None else cast(x, dtype)), axis_of(x, dim)
    if 0 in x.shape:
        return filled(0, x)
    fully_masked = rows.detach().max(axis, keepdims=True) == float("-inf")
    return where(fully_masked, 0, where(fully_masked, 0, rows).softmax(axis)).reshape(x.shape)
