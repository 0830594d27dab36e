"""The settings of a convolution, a pooling or a batch normalisation. They serve inputs of any size."""

from collections.abc import Sequence

from lionet._array.operands import as_integers
from lionet._checks import as_count, as_fraction
from lionet._engine.core.state import Guarded
from lionet._host.errors import ArgumentError
from lionet._layers.windows import PairLike, as_pair
from lionet.singa._raw import Raw


class WindowHandle(Guarded):
    def __init__(self, kernel: PairLike, stride: PairLike, pad: PairLike) -> None:
        self.kernel_h, self.kernel_w = as_pair(kernel, "kernel size")
        self.stride_h, self.stride_w = as_pair(stride, "stride")
        self.pad_h, self.pad_w = as_pair(pad, "padding")


class ConvHandle(WindowHandle):
    _dilation = (1, 1)  # which only `layer.Conv2d` changes

    def __init__(
        self,
        x: Raw | None,
        kernel: PairLike,
        stride: PairLike,
        pad: PairLike,
        in_ch: int,
        out_ch: int,
        bias: bool,
        groups: int = 1,
    ) -> None:
        super().__init__(kernel, stride, pad)
        self.channels, self.num_filters, self.bias_term = in_ch, out_ch, bool(bias)
        self.group = as_count(groups, "groups")


class PoolingHandle(WindowHandle):
    def __init__(self, x: Raw | None, kernel: PairLike, stride: PairLike, pad: PairLike, is_max: bool = True) -> None:
        super().__init__(kernel, stride, pad)
        self.is_max_pooling = bool(is_max)


class BatchNormHandle(Guarded):
    """`momentum` is the weight of the new batch in the running statistics."""

    def __init__(self, momentum: float, x: Raw | None) -> None:
        self.factor = as_fraction(momentum, "momentum")


def as_sides(odd_padding: Sequence[int]) -> tuple[int, ...]:
    if len(sides := as_integers(odd_padding, "a padding")) != 4:
        raise ArgumentError(f"odd_padding is (top, bottom, left, right), not {odd_padding!r}")
    return sides
