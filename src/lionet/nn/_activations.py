"""Activations and dropout as layers. `functional` gives their formulas."""

from collections.abc import Iterator

from lionet._array.creation import tensor
from lionet._array.operands import as_integer
from lionet._checks import as_choice, as_fraction, as_positive, as_real
from lionet._engine.core import DType, Tensor
from lionet._host.errors import ShapeError
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._lazy import LazyLayer, lazy
from lionet.nn._state import Parameter


class ReLU(Layer):
    """max(x, 0)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x)


class ReLU6(Layer):
    """`x` held between 0 and 6."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu6(x)


class LeakyReLU(Layer):
    """`x` where it is positive, and negative_slope * x elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = as_real(negative_slope, "negative_slope")

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.negative_slope)


class PReLU(LazyLayer):
    """`LeakyReLU` with a trained slope, `weight`, which starts as `init`. `per_channel` gives each channel its own."""

    weight: Parameter = lazy()

    @without_input_size("per_channel=True")
    def __init__(self, *, per_channel: bool = False, init: float = 0.25) -> None:
        self.per_channel = bool(per_channel)
        self.init = as_real(init, "init")

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        if self.per_channel and x.ndim < 2:
            raise ShapeError(f"a slope for each channel needs (batch, channels, ...), but got shape {x.shape}")
        yield "weight", Parameter(tensor([self.init] * (x.shape[1] if self.per_channel else 1), dtype, x.device))

    def forward(self, x: Tensor) -> Tensor:
        return functional.prelu(x, self.weight)


class ELU(Layer):
    """`x` where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = as_real(alpha, "alpha")

    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x, self.alpha)


class SELU(Layer):
    """The scaled `ELU` that keeps a mean of 0 and a variance of 1."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.selu(x)


class GELU(Layer):
    """`x` times the Gaussian distribution function of `x`, or with "tanh" the usual estimate of that."""

    def __init__(self, *, approximate: str = "none") -> None:
        self.approximate = as_choice(approximate, "approximate", ("none", "tanh"))

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, approximate=self.approximate)


class SiLU(Layer):
    """x * sigmoid(x)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x)


class Sigmoid(Layer):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.sigmoid(x)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.tanh(x)


class Softplus(Layer):
    """log(1 + exp(beta * x)) / beta."""

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = as_positive(beta, "beta")

    def forward(self, x: Tensor) -> Tensor:
        return functional.softplus(x, self.beta)


class LogSigmoid(Layer):
    """log(sigmoid(x)), without underflow."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.logsigmoid(x)


class Mish(Layer):
    """x * tanh(softplus(x))."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.mish(x)


class Hardsigmoid(Layer):
    """relu6(x + 3) / 6."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardsigmoid(x)


class Hardswish(Layer):
    """x * hardsigmoid(x)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardswish(x)


class Softmax(Layer):
    """Rescale `axis` to non-negative values that sum to one."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = as_integer(axis, "an axis")

    def forward(self, x: Tensor) -> Tensor:
        return functional.softmax(x, self.axis)


class LogSoftmax(Layer):
    """The logarithm of `Softmax`, without its underflow."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = as_integer(axis, "an axis")

    def forward(self, x: Tensor) -> Tensor:
        return functional.log_softmax(x, self.axis)


class Dropout(Layer):
    """While training, set each element to 0 with probability `p` and divide the others by 1 - p."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = as_fraction(p, "the probability p")

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.p, training=self.training)


class Dropout1d(Dropout):
    """`Dropout` of whole channels of (batch, channels, length)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout1d(x, self.p, training=self.training)


class Dropout2d(Dropout):
    """`Dropout` of whole channels of images."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout2d(x, self.p, training=self.training)


class Dropout3d(Dropout):
    """`Dropout` of whole channels of volumes."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout3d(x, self.p, training=self.training)


class StochasticDepth(Dropout):
    """`Dropout` of whole samples of a residual branch (drop path), or with the mode "batch" of all of them together."""

    def __init__(self, p: float, mode: str = "row") -> None:
        super().__init__(p)
        self.mode = as_choice(mode, "mode", ("row", "batch"))

    def forward(self, x: Tensor) -> Tensor:
        return functional.stochastic_depth(x, self.p, self.mode, training=self.training)
