"""Pooling. Backward operators find the maxima again, since Lionet's argmax indices are not PyTorch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lionet._engine.core import Tensor, dtypes
from lionet._host.errors import UnsupportedError
from lionet._layers.resampling import along_axis
from lionet._torch.operators.gradients import pullback
from lionet._torch.operators.operands import Ints, batched, per_axis
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional


def _function(name: str, rank: int) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(functional, f"{name}{rank}d")
    return function


def _window(rank: int, kernel: Ints, stride: Ints, padding: Ints) -> dict[str, Ints]:
    named = {"kernel": kernel, "stride": stride or kernel, "padding": padding}
    return {name: per_axis(numbers, rank) for name, numbers in named.items()}


def _with_indices(pool: Callable[..., Any], x: Tensor, rank: int) -> Results:
    return batched(pool, x, rank), lambda: batched(lambda x: pool(x, return_indices=True)[1], x, rank)


def max_pool(rank: int, x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool) -> Results:
    window = _window(rank, kernel, stride, padding)
    pool = partial(_function("max_pool", rank), **window, dilation=per_axis(dilation, rank), ceil_mode=ceil)
    return _with_indices(pool, x, rank)


def adaptive_max_pool(rank: int, x: Tensor, size: Ints) -> Results:
    return _with_indices(partial(_function("adaptive_max_pool", rank), size=per_axis(size, rank)), x, rank)


def avg_pool(
    rank: int,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    if not dtypes.is_float(x.dtype):
        raise UnsupportedError("an average pool takes floating-point numbers")
    window = _window(rank, kernel, stride, padding)
    counts_padding = count_include_pad or divisor is not None
    y = batched(
        partial(_function("avg_pool", rank), **window, ceil_mode=ceil_mode, count_include_pad=counts_padding), x, rank
    )
    if divisor is None:
        return y
    for axis, size, step, margin in zip(range(x.ndim - rank, x.ndim), *window.values(), strict=True):
        starts = np.arange(y.shape[axis]) * step
        y = y * along_axis(np.minimum(size, x.shape[axis] + 2 * margin - starts), y, axis)
    return y / divisor


def adaptive_avg_pool(rank: int, x: Tensor, size: Ints) -> Tensor:
    return batched(partial(_function("adaptive_avg_pool", rank), size=per_axis(size, rank)), x, rank)


def _max_pool_backward(rank: int, dy: Tensor, x: Tensor, *others: Any) -> Tensor:
    *settings, _indices = others
    return pullback(lambda x: max_pool(rank, x, *settings)[0], dy, x)[0]  # type: ignore[arg-type, return-value]


def _adaptive_max_pool_backward(rank: int, dy: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    return pullback(lambda x: adaptive_max_pool(rank, x, dy.shape[-rank:])[0], dy, x)[0]  # type: ignore[arg-type, return-value]


def _avg_pool_backward(rank: int, dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
    return pullback(lambda x: avg_pool(rank, x, *settings), dy, x)[0]


def _adaptive_avg_pool_backward(rank: int, dy: Tensor, x: Tensor) -> Tensor:
    return pullback(lambda x: adaptive_avg_pool(rank, x, dy.shape[-rank:]), dy, x)[0]


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d_with_indices")(partial(max_pool, _rank))
    converts(f"avg_pool{_rank}d")(partial(avg_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d")(partial(adaptive_avg_pool, _rank))
for _rank in (2, 3):
    converts(f"_adaptive_avg_pool{_rank}d")(partial(adaptive_avg_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))
    converts(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    converts(f"adaptive_max_pool{_rank}d_backward")(partial(_adaptive_max_pool_backward, _rank))
    converts(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    converts(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))


@converts("max_pool1d")
def max_pool1d(x: Tensor, *settings: Any) -> Any:
    """PyTorch's own definition takes a kernel for inference that has no decomposition."""
    return max_pool(1, x, *settings)[0]
