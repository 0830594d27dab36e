"""Activations and dropout."""

from lionet import random
from lionet._array.operands import alias, as_float, as_tensor, mixed
from lionet._checks import as_choice, as_fraction, as_positive, as_real
from lionet._engine.core import Tensor, TensorLike
from lionet._host.errors import ShapeError
from lionet._layers import activations
from lionet._layers.windows import image_size, line_length, volume_size


def dropout(x: TensorLike, p: float = 0.5, *, training: bool = True) -> Tensor:
    """In `training`, set each element to 0 with probability `p` and divide the others by 1 - p."""
    x = as_tensor(x)
    return _dropped(x, x.ndim, p, training)


def _dropped(x: Tensor, axes: int, p: float, training: bool) -> Tensor:
    """Dropout with one draw for each index of the first `axes`."""
    p = as_fraction(p, "the probability p")
    if not training or p == 0:
        return alias(x)
    kept = random.bernoulli(x.shape[:axes] + (1,) * (x.ndim - axes), p=1 - p, device=x.device)
    return activations.dropout(as_float(x), kept, scale=1 / (1 - p) if p < 1 else 0.0)


def dropout1d(x: TensorLike, p: float = 0.5, *, training: bool = True) -> Tensor:
    """`dropout` of whole channels of (batch, channels, length)."""
    line_length(x := as_tensor(x))
    return _dropped(x, 2, p, training)


def dropout2d(x: TensorLike, p: float = 0.5, *, training: bool = True) -> Tensor:
    """`dropout` of whole channels of images."""
    image_size(x := as_tensor(x))
    return _dropped(x, 2, p, training)


def dropout3d(x: TensorLike, p: float = 0.5, *, training: bool = True) -> Tensor:
    """`dropout` of whole channels of volumes."""
    volume_size(x := as_tensor(x))
    return _dropped(x, 2, p, training)


def stochastic_depth(x: TensorLike, p: float, mode: str = "row", *, training: bool = True) -> Tensor:
    """`dropout` of whole samples of a residual branch, or with the mode "batch" of all of them together."""
    x, by_sample = as_tensor(x), as_choice(mode, "mode", ("row", "batch")) == "row"
    return _dropped(x, 1 if by_sample and x.ndim else 0, p, training)


def relu6(x: TensorLike) -> Tensor:
    """`x` held between 0 and 6."""
    return activations.relu6(as_float(x))


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and negative_slope * x elsewhere."""
    return activations.leaky_relu(as_float(x), slope=as_real(negative_slope, "negative_slope"))


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return activations.elu(as_float(x), alpha=as_real(alpha, "alpha"), scale=1.0)


def selu(x: TensorLike) -> Tensor:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    return activations.elu(as_float(x), alpha=1.6732632423543772, scale=1.0507009873554805)


def gelu(x: TensorLike, *, approximate: str = "none") -> Tensor:
    """`x` times the Gaussian distribution function of `x`, or with "tanh" the usual estimate of that."""
    exact = as_choice(approximate, "approximate", ("none", "tanh")) == "none"
    return (activations.Gelu() if exact else activations.tanh_gelu)(as_float(x))


def silu(x: TensorLike) -> Tensor:
    """x * sigmoid(x)."""
    return activations.silu(as_float(x))


def softplus(x: TensorLike, beta: float = 1.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, without overflow."""
    return activations.softplus(as_float(x), beta=as_positive(beta, "beta"))


def logsigmoid(x: TensorLike) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return activations.logsigmoid(as_float(x))


def mish(x: TensorLike) -> Tensor:
    """x * tanh(softplus(x))."""
    return activations.mish(as_float(x))


def hardsigmoid(x: TensorLike) -> Tensor:
    """relu6(x + 3) / 6."""
    return activations.hardsigmoid(as_float(x))


def hardswish(x: TensorLike) -> Tensor:
    """x * hardsigmoid(x)."""
    return activations.hardswish(as_float(x))


def prelu(x: TensorLike, weight: TensorLike) -> Tensor:
    """`x` where it is positive, and weight * x elsewhere. The weight has one slope, or one for each channel."""
    x, weight = mixed(x, weight, floating=True)
    if weight.size == 1 and weight.ndim <= 1:
        return activations.prelu(x, weight.reshape(()))
    if x.ndim < 2 or weight.shape != x.shape[1:2]:
        raise ShapeError(f"prelu needs one slope, or one for each channel of shape {x.shape}, but got {weight.shape}")
    return activations.prelu(x, weight.reshape(weight.shape + (1,) * (x.ndim - 2)))
