"""Normalising layers."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from lionet._array.creation import tensor
from lionet._array.operands import as_tensor
from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ShapeError
from lionet.nn import functional
from lionet.nn._checks import as_count, as_fraction, as_non_negative, as_real
from lionet.nn._layer import Layer
from lionet.nn._sized import SizedLayer, lazy, without_input_size
from lionet.nn._state import Parameter, State


class _BatchNorm(SizedLayer):
    weight: Parameter = lazy()
    bias: Parameter = lazy()
    running_mean: State = lazy()
    running_var: State = lazy()

    _layouts: ClassVar[dict[int, str]]  # by the number of axes

    @without_input_size("")
    def __init__(self, *, momentum: float = 0.1, eps: float = 1e-5) -> None:
        self.momentum = as_fraction(momentum, "momentum")
        self.eps = as_non_negative(eps, "eps")

    def _check(self, x: Tensor) -> None:
        if x.ndim not in self._layouts:
            raise ShapeError(f"expected {' or '.join(self._layouts.values())}, but got shape {x.shape}")

    def _first_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter | State]]:
        self._check(x)

        def per_channel(number: float) -> Tensor:
            return tensor(np.full(x.shape[1], number), dtypes.working(dtype), x.device)

        yield "weight", Parameter(per_channel(1))
        yield "bias", Parameter(per_channel(0))
        yield "running_mean", State(per_channel(0))
        yield "running_var", State(per_channel(1))

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        self._check(x)
        return functional.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training,
            momentum=self.momentum,
            eps=self.eps,
        )


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for (batch, channels) or (batch, channels, length)."""

    _layouts: ClassVar = {2: "(batch, channels)", 3: "(batch, channels, length)"}


class BatchNorm2d(_BatchNorm):
    """Normalise each channel of images, then scale it by `weight` and shift it by `bias`.

    Training uses each batch's statistics, and moves `running_mean` and `running_var` by `momentum` of the way
    towards them. Evaluation uses the running ones.
    """

    _layouts: ClassVar = {4: "images (batch, channels, height, width)"}


class LRN(Layer):
    """Local response normalisation across `size` channels. See `functional.local_response_norm`."""

    def __init__(self, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size = as_count(size, "size")
        self.alpha = as_non_negative(alpha, "alpha")
        self.beta = as_real(beta, "beta")
        self.k = as_non_negative(k, "k")

    def forward(self, x: Tensor) -> Tensor:
        return functional.local_response_norm(x, self.size, alpha=self.alpha, beta=self.beta, k=self.k)
