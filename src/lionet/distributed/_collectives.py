"""Collectives, such as all-reduce, and point-to-point messages. They work eagerly and in compiled functions."""

import itertools
from collections.abc import Sequence

import numpy as np

from lionet._array.creation import asarray
from lionet._array.operands import as_integer, as_shape, cast
from lionet._checks import as_choice
from lionet._distributed.host_ops import NOTHING, described, differentiable, on_host
from lionet._distributed.job import process_group
from lionet._engine.core import Array, DeviceLike, DTypeLike, Spec, Tensor, TensorLike, dtypes, get_device
from lionet._engine.core.context import context
from lionet._engine.core.handles import tensor_of, value_of
from lionet._host.errors import ArgumentError, CaptureError, DistributedError, DTypeError

_next_number = itertools.count().__next__  # by which a gradient finds the tensor that was sent


def all_reduce(x: TensorLike, op: str = "sum") -> Tensor:
    """The `sum`, `mean`, `max` or `min` of the ranks' tensors, element by element.

    All ranks call it, with one shape and type. A sum of bool or uint8 is int64. As with the other collectives, a
    gradient is that of the sum of all ranks' losses. `max` and `min` have none.
    """
    x, op = _as_tensor(x), as_choice(op, "op", ("sum", "mean", "max", "min"))
    if op == "mean" and x.dtype in dtypes.HALVES:  # whose sum might overflow
        return cast(all_reduce(cast(x, dtypes.float32), "mean"), x.dtype)
    if op == "mean":
        return all_reduce(x) / process_group().size
    narrow = x.dtype in (dtypes.bool_, dtypes.uint8)
    wide = dtypes.int64 if narrow else dtypes.working(x.dtype)
    what = f"calls all_reduce\nthe {op} of {described('a tensor', x)}"

    def reduce(array: Array) -> Array:
        total, group = np.array(array, wide, order="C"), process_group()

        def work() -> None:
            if op == "sum":
                group.all_reduce(total)
            else:  # MPI's own would lose a NaN or not, by the order of the ranks
                total[...] = getattr(np, op)(group.all_to_all([total.copy()] * group.size), axis=0)

        group.run(what, work)
        return total

    y = on_host(reduce, [x], Spec(x.shape, wide if narrow and op == "sum" else x.dtype))
    return differentiable(y, x, all_reduce) if op == "sum" else y


def broadcast(x: TensorLike, root: int = 0) -> Tensor:
    """The tensor of rank `root`. All ranks call it, and the others give one of the same shape and type."""
    x, root = _as_tensor(x), _as_rank(root, "root")
    what = f"calls broadcast\n{described('a tensor', x)} from rank {root}"

    def run(array: Array) -> Array:
        copy = np.array(array, order="C")
        process_group().run(what, lambda: process_group().broadcast_array(copy, root))
        return copy

    y = on_host(run, [x], value_of(x))
    return differentiable(y, x, lambda dy: all_reduce(dy) * float(process_group().rank == root))


def all_gather(x: TensorLike) -> Tensor:
    """The ranks' tensors, which have one shape and type, stacked in their order: (ranks, ...)."""
    x, group = _as_tensor(x), process_group()
    what = f"calls all_gather\n{described('a tensor', x)}"
    y = on_host(lambda array: np.stack(group.all_gather(what, array)), [x], Spec((group.size, *x.shape), x.dtype))
    return differentiable(y, x, lambda dy: all_reduce(dy)[group.rank])


def barrier() -> None:
    """Wait until every rank has reached this call. A compiled function cannot call it."""
    if context.recorder is not None:
        raise CaptureError("barrier() orders what Python does, so call it outside the compiled function")
    process_group().run("calls barrier", lambda: None)


def send(x: TensorLike, to: int) -> Tensor:
    """Send a tensor to the rank that will `receive` it, without waiting for that.

    The result is a zero that stands for the receiver's loss: minimise it, or add it to a loss of this rank's, and
    the gradient comes back from there.
    """
    x, to = _as_tensor(x), _as_rank(to, "to")
    number, spec, device = 0, Spec(x.shape, x.dtype), x.device

    def post(array: Array) -> None:
        nonlocal number
        number = _next_number()
        process_group().post(f"sends to rank {to}", to, "tensor", (number, array.copy()))

    def backward(dy: Tensor) -> Tensor:
        doing = f"waits for a gradient from rank {to}"
        gradient = on_host(lambda: process_group().fetch(doing, to, ("gradient", number)), [], spec, device)
        return gradient * cast(dy, spec.dtype)

    zero = on_host(post, [x], Spec((), dtypes.float32))
    return differentiable(zero, x, backward, always=True) if dtypes.is_float(x.dtype) else zero


def receive(
    source: int, *, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """The next tensor that rank `source` has sent to this one. A gradient that reaches it goes back there.

    A compiled function must give the `shape`, and the `dtype` unless that is float32.
    """
    source, device = _as_rank(source, "source"), get_device(device)
    number = 0

    def fetch() -> Array:
        nonlocal number
        number, array = process_group().fetch(f"waits to receive from rank {source}", source, "tensor")
        wanted = array.shape if shape is None else as_shape(shape), dtypes.as_dtype(dtype or array.dtype)
        if wanted != (array.shape, array.dtype):
            raise DistributedError(
                f"rank {source} sent {described('a tensor', array)}, "
                f"but rank {process_group().rank} expects shape {wanted[0]} in {wanted[1]}"
            )
        return np.asarray(array)

    def post_gradient(array: Array) -> None:
        process_group().post(f"sends a gradient to rank {source}", source, ("gradient", number), array.copy())

    if context.recorder is None:
        y = tensor_of(device.upload(fetch()))
    elif shape is None:
        raise CaptureError("in a compiled function, receive needs the shape of what will come")
    else:
        dtype = dtypes.as_dtype(dtype or dtypes.float32)
        y = on_host(fetch, [], Spec(as_shape(shape), dtype), device)
    return differentiable(y, None, lambda dy: on_host(post_gradient, [dy], NOTHING), always=True)


def _as_rank(given: object, name: str) -> int:
    rank = as_integer(given, name)
    if not 0 <= rank < process_group().size:
        raise ArgumentError(f"{name} must be a rank, from 0 to {process_group().size - 1}, not {rank}")
    return rank


def _as_tensor(x: TensorLike) -> Tensor:
    """Python's numbers and NumPy's float64 keep their digits, since they are mostly sums and counts."""
    if isinstance(x, str | bytes | dict):
        raise DTypeError(f"collectives take tensors, arrays and numbers, not {type(x).__name__}")
    is_double = isinstance(x, float) or (isinstance(x, np.ndarray) and x.dtype == np.float64)
    return asarray(x, dtypes.float64 if is_double else None)
