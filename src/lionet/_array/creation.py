"""Making tensors, and converting them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lionet._array.operands import alias, as_exact_tensor, as_integer, as_number, as_shape, as_tensor, cast
from lionet._engine.core import Device, DeviceLike, DType, DTypeLike, Tensor, TensorLike, dtypes, get_device, tape
from lionet._engine.core.batch import batch_of, with_batch
from lionet._engine.core.constants import from_array
from lionet._engine.core.context import context
from lionet._engine.core.dispatch import apply, check_size
from lionet._engine.core.handles import set_source
from lionet._engine.core.symbolic import is_symbolic
from lionet._engine.ops.elementwise import Iota
from lionet._engine.ops.views import Broadcast
from lionet._host.errors import ArgumentError, CaptureError, DTypeError


def tensor(
    array: TensorLike, dtype: DTypeLike | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with a copy of `array` and no history. float64 data becomes float32 unless `dtype` is given."""
    result = asarray(array, dtype, device=device).detach()
    if requires_grad:
        if not dtypes.is_float(result.dtype):
            raise DTypeError(f"gradients need a floating-point tensor, not {result.dtype}")
        set_source(result, (tape.Entry(), 0))
    return result


def asarray(array: TensorLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """`array` as a tensor. One that is a tensor already keeps its history."""
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    x = as_tensor(array, device, wanted)
    x = astype(x, x.dtype if wanted is None else wanted)
    return x if device is None else _moved(x, get_device(device))


def from_dlpack(source: Any, *, device: DeviceLike = None) -> Tensor:
    """A copy, in the same type, of an array in the host's memory from any library that speaks DLPack."""
    try:
        array = np.from_dlpack(source)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise DTypeError(f"cannot take {type(source).__name__} through DLPack: {error}") from None
    return tensor(array, array.dtype if array.dtype in dtypes.ALL else None, device)


def astype(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """`x` in another type. Floats that are too large for an integer type saturate, and NaN gives 0."""
    wanted = dtypes.as_dtype(dtype)
    x = as_tensor(x, dtype=wanted) if dtypes.is_float(wanted) else as_exact_tensor(x)
    return alias(x) if x.dtype == wanted else cast(x, wanted)


def device_and_dtype(first: DeviceLike | DTypeLike, dtype: DTypeLike | None) -> tuple[Device | None, DType | None]:
    """What the arguments of `.to` name, of which the first is a device or a type."""
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if first is None:
        return None, wanted
    if isinstance(first, Device) or (isinstance(first, str) and first not in map(str, dtypes.ALL)):
        return get_device(first), wanted
    if wanted is not None:
        raise ArgumentError(f"to() takes a device and a type, not {first!r} and {wanted}")
    return None, dtypes.as_dtype(first)


def _moved(x: Tensor, device: Device) -> Tensor:
    origin = x.device
    if device is origin:
        return x
    if context.recorder is not None:
        raise CaptureError(f"a compiled function runs on one device, so it cannot move a tensor to {device}")
    result = with_batch(from_array(np.asarray(x.numpy()), device), batch_of(x))
    if x.requires_grad and context.taping:
        tape.record([x], [result], lambda _, dys: [dy if dy is None else _moved(dy, origin) for dy in dys])
    return result


def full(
    shape: int | Sequence[int],
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A tensor filled with a number, or with a tensor that broadcasts to `shape`. The type is by default its own."""
    return Broadcast(as_shape(shape))(asarray(fill_value, dtype, device=device))


def zeros(shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros, by default in float32."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of ones, by default in float32."""
    return full(shape, 1.0, dtype, device=device)


def full_like(x: TensorLike, fill_value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """`full` with the shape and device of `x`, and by default its type."""
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=x.device)


def zeros_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros with the shape and device of `x`, and by default its type."""
    return full_like(x, 0, dtype)


def ones_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Ones with the shape and device of `x`, and by default its type."""
    return full_like(x, 1, dtype)


def positions(shape: tuple[int, ...], device: DeviceLike) -> Tensor:
    """0, 1, 2, ... in the given shape, computed where they are used."""
    return apply(Iota(shape), device=get_device(device))[0]


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """Numbers from `start` up to, but without, `stop`. One argument is the stop."""
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (as_number(number, "a bound or step of arange") for number in (start, stop, step))
    if step == 0:
        raise ArgumentError("arange needs a step other than 0")
    if is_symbolic(start, stop, step):
        is_whole = all(isinstance(number, int) for number in (start, stop, step))
        places = positions((max(math.ceil((stop - start) / step), 0),), device)
        numbers = cast(places, dtypes.int64 if is_whole else dtypes.float64) * step + start
        return astype(numbers, (dtypes.int64 if is_whole else dtypes.float32) if dtype is None else dtype)
    count = (float(stop) - start) / step
    check_size("arange", (int(min(max(count, 0), 2**63)),), dtypes.float64.itemsize)
    if count < 0:  # NumPy refuses an empty range that is too long backwards
        stop = start
    return tensor(np.arange(start, stop, step), dtype, device)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    *,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """`num` evenly spaced numbers. For an integer type they are rounded down."""
    (num,) = as_shape([num])
    check_size("linspace", (num,), dtypes.float64.itemsize)
    start, stop = (float(as_number(bound, "a bound of linspace")) for bound in (start, stop))
    numbers = np.linspace(start, stop, num, endpoint)
    is_whole = dtype is not None and dtypes.as_dtype(dtype) in dtypes.INTEGERS
    return tensor(np.floor(numbers) if is_whole else numbers, dtype, device)


def eye(
    rows: int,
    columns: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A matrix with ones on the diagonal that lies `k` above the main one."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    diagonal = positions((rows, 1), device) + as_integer(k, "k") == positions((columns,), device)
    return astype(diagonal, dtypes.float32 if dtype is None else dtype)
