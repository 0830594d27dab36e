"""Normalising layers."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from lionet._array.creation import ones, tensor
from lionet._array.operands import as_axis, as_integer, as_tensor
from lionet._checks import as_count, as_fraction, as_non_negative, as_real
from lionet._engine.core import DType, Shape, Tensor, dtypes
from lionet._host.errors import ShapeError
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._lazy import LazyLayer, lazy
from lionet.nn._state import Parameter, State


class _ChannelNorm(LazyLayer):
    weight: Parameter | None = lazy()
    bias: Parameter | None = lazy()
    running_mean: State | None = lazy()
    running_var: State | None = lazy()

    _layouts: ClassVar[dict[int, str]]  # by the number of axes

    def __init__(self, momentum: float, eps: float, affine: bool, track_running_stats: bool) -> None:
        self.momentum = as_fraction(momentum, "momentum")
        self.eps = as_non_negative(eps, "eps")
        self.affine = bool(affine)
        self.track_running_stats = bool(track_running_stats)
        if not affine:
            self.weight = self.bias = None
        if not track_running_stats:
            self.running_mean = self.running_var = None

    def _check(self, x: Tensor) -> None:
        if x.ndim not in self._layouts:
            raise ShapeError(f"expected {' or '.join(self._layouts.values())}, but got shape {x.shape}")

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter | State]]:
        self._check(x)

        def per_channel(number: float) -> Tensor:
            return tensor(np.full(x.shape[1], number), dtypes.working(dtype), x.device)

        yield "weight", Parameter(per_channel(1))
        yield "bias", Parameter(per_channel(0))
        yield "running_mean", State(per_channel(0))
        yield "running_var", State(per_channel(1))

    def _operands(self, x: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
        x = as_tensor(x)
        self._check(x)
        return x, self.running_mean, self.running_var, self.weight, self.bias

    @property
    def _uses_input_stats(self) -> bool:
        return self.training or self.running_mean is None


class _BatchNorm(_ChannelNorm):
    _is_batch_norm = True

    @without_input_size("")
    def __init__(
        self, *, momentum: float = 0.1, eps: float = 1e-5, affine: bool = True, track_running_stats: bool = True
    ) -> None:
        super().__init__(momentum, eps, affine, track_running_stats)

    def forward(self, x: Tensor) -> Tensor:
        operands = self._operands(x)
        return functional.batch_norm(*operands, training=self._uses_input_stats, momentum=self.momentum, eps=self.eps)


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for (batch, channels) or (batch, channels, length)."""

    _layouts: ClassVar = {2: "(batch, channels)", 3: "(batch, channels, length)"}


class BatchNorm2d(_BatchNorm):
    """Normalise each channel of images, then scale it by `weight` and shift it by `bias`.

    Training uses each batch's statistics, and moves `running_mean` and `running_var` by `momentum` of the way
    towards them. Evaluation uses the running ones. Without `track_running_stats` there are none, and it uses the
    batch's too. Without `affine` there is no weight or bias.
    """

    _layouts: ClassVar = {4: "images (batch, channels, height, width)"}


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for volumes."""

    _layouts: ClassVar = {5: "volumes (batch, channels, depth, height, width)"}


class _InstanceNorm(_ChannelNorm):
    @without_input_size("")
    def __init__(
        self, *, momentum: float = 0.1, eps: float = 1e-5, affine: bool = False, track_running_stats: bool = False
    ) -> None:
        super().__init__(momentum, eps, affine, track_running_stats)

    def forward(self, x: Tensor) -> Tensor:
        return functional.instance_norm(
            *self._operands(x), use_input_stats=self._uses_input_stats, momentum=self.momentum, eps=self.eps
        )


class InstanceNorm1d(_InstanceNorm):
    """`InstanceNorm2d` for (batch, channels, length)."""

    _layouts: ClassVar = {3: "(batch, channels, length)"}


class InstanceNorm2d(_InstanceNorm):
    """Normalise each channel of each image by itself. `affine` and `track_running_stats` are as in `BatchNorm2d`."""

    _layouts: ClassVar = BatchNorm2d._layouts


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm2d` for volumes."""

    _layouts: ClassVar = BatchNorm3d._layouts


class LRN(Layer):
    """Local response normalisation across `size` channels. See `functional.local_response_norm`."""

    def __init__(self, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size = as_count(size, "size")
        self.alpha = as_non_negative(alpha, "alpha")
        self.beta = as_real(beta, "beta")
        self.k = as_non_negative(k, "k")

    def forward(self, x: Tensor) -> Tensor:
        return functional.local_response_norm(x, self.size, alpha=self.alpha, beta=self.beta, k=self.k)


class _RowNorm(LazyLayer):
    weight: Parameter | None = lazy()
    bias: Parameter | None = lazy()

    def __init__(self, eps: float, affine: bool, bias: bool) -> None:
        self.eps = as_non_negative(eps, "eps")
        if not affine:
            self.weight = None
        if not (affine and bias):
            self.bias = None

    def _weight_shape(self, x: Tensor) -> Shape:
        raise NotImplementedError

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        for name, number in (("weight", 1), ("bias", 0)):
            yield name, Parameter(tensor(np.full(self._weight_shape(x), number), dtypes.working(dtype), x.device))


class LayerNorm(_RowNorm):
    """Normalise the last axis, or all from `start` on together, then scale by `weight` and shift by `bias`."""

    @without_input_size("")
    def __init__(
        self, *, start: int = -1, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__(eps, elementwise_affine, bias)
        self.start = as_integer(start, "start")
        self.elementwise_affine = bool(elementwise_affine)

    def _weight_shape(self, x: Tensor) -> Shape:
        return x.shape[as_axis(self.start, x.ndim) :]

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight, self.bias, start=self.start, eps=self.eps)


class GroupNorm(_RowNorm):
    """Normalise `groups` runs of channels in each sample of (batch, channels, ...), then scale and shift channels."""

    @without_input_size("groups")
    def __init__(self, groups: int, *, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(eps, affine, bias=True)
        self.groups = as_count(groups, "groups")
        self.affine = bool(affine)

    def _weight_shape(self, x: Tensor) -> Shape:
        if x.ndim < 2 or x.shape[1] % self.groups:
            raise ShapeError(f"expected (batch, channels, ...) in {self.groups} equal groups, but got shape {x.shape}")
        return x.shape[1:2]

    def forward(self, x: Tensor) -> Tensor:
        return functional.group_norm(x, self.groups, self.weight, self.bias, eps=self.eps)


class RMSNorm(LazyLayer):
    """Divide the last axis, or all from `start` on together, by its root mean square, then scale by `weight`."""

    weight: Parameter | None = lazy()

    @without_input_size("")
    def __init__(self, *, start: int = -1, eps: float | None = None, elementwise_affine: bool = True) -> None:
        self.start = as_integer(start, "start")
        self.eps = None if eps is None else as_non_negative(eps, "eps")
        self.elementwise_affine = bool(elementwise_affine)
        if not elementwise_affine:
            self.weight = None

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        shape = x.shape[as_axis(self.start, x.ndim) :]
        yield "weight", Parameter(ones(shape, dtypes.working(dtype), device=x.device))

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.weight, start=self.start, eps=self.eps)
