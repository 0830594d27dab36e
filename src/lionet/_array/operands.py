"""Turning what users pass into tensors, axes and shapes."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lionet._array.torch_tensors import is_torch_tensor, torch_array, torch_tensor_types
from lionet._engine.core import Array, Device, DeviceLike, DType, Shape, dtypes, get_device
from lionet._engine.core.batch import BatchArray, batch_of, with_batch
from lionet._engine.core.constants import from_array, scalar
from lionet._engine.core.context import context
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.handles import source_of, value_of
from lionet._engine.core.symbolic import SYMBOLIC, Symbolic, SymInt
from lionet._engine.core.tape import watched
from lionet._engine.core.tensor import Axes, Tensor, TensorLike
from lionet._engine.ops.elementwise import Cast
from lionet._engine.ops.precision import are_eligible
from lionet._engine.ops.views import Concat, Reshape
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

_PLAIN_INTEGER = frozenset({int})


def host_array(data: object, dtype: DType | None = None) -> Array:
    """`data` as an array of a supported type, copied only if it must be."""
    if isinstance(data, range):
        check_size("this range", (max((data.stop - data.start) // data.step, 0),), dtypes.int64.itemsize)
    elements = torch_array(data) if is_torch_tensor(data) else data
    try:
        array = np.asarray(elements)
    except ValueError as error:
        raise ShapeError(f"cannot make a tensor of rows that differ in length: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype != dtypes.bfloat16:
        raise DTypeError(
            f"a tensor holds booleans, integers or real numbers; got {type(data).__name__} of {array.dtype}"
        )
    wanted = dtypes.default_for(array.dtype) if dtype is None else dtype
    check_size("this array", array.shape, wanted.itemsize)
    if array.dtype == wanted:
        return array
    if wanted in dtypes.INTEGERS and array.size and not np.can_cast(array.dtype, wanted):
        low, high = dtypes.limits(wanted)
        for extreme in (array.min().item(), array.max().item()):
            if not low - 1 < extreme < high + 1:
                raise DTypeError(f"{extreme} does not fit in {wanted}")
    with np.errstate(over="ignore"):
        return array.astype(wanted)


def as_tensor(data: TensorLike, device: DeviceLike = None, dtype: DType | None = None) -> Tensor:
    """`data` itself if it is a tensor; otherwise a new tensor, on `device` and of `dtype`."""
    if isinstance(data, Tensor):
        return data
    if type(data) in SYMBOLIC:
        return scalar(data, dtype or dtypes.promote_with_scalar(dtypes.bool_, data), get_device(device))  # type: ignore[arg-type]
    if isinstance(data, list | tuple) and _holds_tensor(data):
        if dtype is None:
            parts = promoted(*data)
        else:  # each part goes straight to that type, so that none loses digits on the way
            home = next((part.device for part in data if isinstance(part, Tensor)), device)
            parts = [cast(as_tensor(part, home, dtype), dtype) for part in data]
        return Concat(0)(*(Reshape((1, *part.shape))(part) for part in parts))
    if context.recorder is not None and isinstance(data, np.ndarray):
        if hasattr(data, "__lionet_tensor__"):  # of a symbolic shape, under export
            return data.__lionet_tensor__(device, dtype)  # type: ignore[no-any-return]
        context.recorder.uploaded.append(data)
    x = from_array(host_array(data, dtype), get_device(device))
    return with_batch(x, batch_of(data)) if type(data) is BatchArray else x


def _holds_tensor(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, (Tensor, Symbolic, *torch_tensor_types())) for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(_holds_tensor(item) for item in items if type(item) in (list, tuple))


def as_exact_tensor(data: TensorLike, device: DeviceLike = None) -> Tensor:
    """`as_tensor`, but Python floats and float64 arrays become float64."""
    data = torch_array(data) if is_torch_tensor(data) else data
    x = as_tensor(data, device)
    is_rounded = x.dtype == dtypes.float32 and getattr(data, "dtype", dtypes.float64) == dtypes.float64
    return as_tensor(data, device, dtypes.float64) if is_rounded else x


def holds_float64(items: Iterable[object]) -> bool:
    """Whether a float64 tensor is among the items, or in lists among them."""
    return any(
        item.dtype == dtypes.float64
        if isinstance(item, Tensor)
        else isinstance(item, list | tuple) and _holds_tensor(item) and holds_float64(item)
        for item in items
    )


def beside(data: TensorLike, *others: object) -> Tensor:
    """`data` as an operand to combine with `others`: on their device, and in full precision if one is float64."""
    if isinstance(data, Tensor):
        return data
    device = next((other.device for other in others if isinstance(other, Tensor)), None)
    return as_exact_tensor(data, device) if holds_float64(others) else as_tensor(data, device)


def alias(x: Tensor) -> Tensor:
    """Another handle on `x`. Functions return this rather than their argument, which a write would rebind."""
    return watched(x) if source_of(x) and context.taping else x.detach()


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if value_of(x).dtype == dtype else Cast(dtype)(x)


def as_float(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return x if dtypes.is_float(x.dtype) else cast(x, dtypes.float32)


def promoted(
    *operands: TensorLike,
    at_least: DType = dtypes.bool_,
    floating: bool = False,
    device: Device | None = None,
) -> list[Tensor]:
    """The operands as tensors of one type. With `floating`, integers become float32."""
    if at_least is dtypes.bool_ and _are_floats_of_one_type(operands):
        return list(operands)  # type: ignore[arg-type]
    items: list[Any] = []
    dtype = at_least
    for operand in operands:
        if isinstance(operand, Tensor):
            dtype = dtypes.promote(dtype, value_of(operand).dtype)
            device = device or value_of(operand).device
        items.append(operand.item() if isinstance(operand, np.generic) else operand)
    device = device or get_device()

    arrays = [index for index, item in enumerate(items) if not isinstance(item, Tensor | int | float)]
    keeps_digits = bool(arrays) and (dtype == dtypes.float64 or holds_float64(items))
    for index in arrays:
        items[index] = as_tensor(items[index], device, dtypes.float64 if keeps_digits else None)
        dtype = dtypes.promote(dtype, items[index].dtype)
    for item in items:
        if not isinstance(item, Tensor):
            dtype = dtypes.promote_with_scalar(dtype, item)
    if floating and not dtypes.is_float(dtype):
        dtype = dtypes.float32
    return [cast(item, dtype) if isinstance(item, Tensor) else scalar(item, dtype, device) for item in items]


def _are_floats_of_one_type(operands: Sequence[TensorLike]) -> bool:
    kinds = [value_of(x).dtype for x in operands if isinstance(x, Tensor)]
    return bool(kinds) and kinds.count(kinds[0]) == len(operands) and dtypes.is_float(kinds[0])


def mixed(*operands: TensorLike, floating: bool = False) -> list[Tensor]:
    """`promoted`, for an op that takes mixed types under autocast, where widening an operand would be wasted."""
    if context.autocast is not None:
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if len(tensors) == len(operands) and are_eligible(tensors):
            return tensors
    return promoted(*operands, floating=floating)


def promoted_pair(a: TensorLike, b: TensorLike, *, floating: bool = False) -> Sequence[Tensor]:
    """`promoted`, with a fast path for the most common operands."""
    if isinstance(a, Tensor) and dtypes.is_float(dtype := value_of(a).dtype):
        if isinstance(b, Tensor):
            if value_of(b).dtype is dtype:
                return a, b
        elif type(b) is float or type(b) is int:
            return a, scalar(b, dtype, value_of(a).device)
    elif isinstance(a, Tensor) and type(b) is int and dtype in dtypes.INTEGERS and not floating:
        return a, scalar(b, dtype, value_of(a).device)
    return promoted(a, b, floating=floating)


def as_integer(number: Any, what: str) -> int:
    try:
        return number if type(number) is SymInt and context.recorder else operator.index(number)  # type: ignore[return-value]
    except TypeError:
        raise DTypeError(f"{what} must be an integer, not {number!r}") from None


def as_number(number: Any, what: str) -> float:
    """A finite Python number. An integer stays one."""
    if isinstance(number, Tensor | np.ndarray | np.generic) and number.ndim == 0:
        number = number.item()
    if not isinstance(number, int | float):
        raise DTypeError(f"{what} must be a number, not {number!r}")
    if not abs(number) <= sys.float_info.max:
        raise ArgumentError(f"{what} must be finite, not {number}")
    return number


def as_integers(numbers: Any, what: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(numbers) is tuple and _PLAIN_INTEGER.issuperset(map(type, numbers)):
        return numbers
    several = isinstance(numbers, Sequence) or getattr(numbers, "ndim", 0) != 0
    return tuple(as_integer(number, what) for number in (numbers if several else [numbers]))


def as_shape(shape: int | Sequence[int]) -> Shape:
    lengths = as_integers(shape, "a length in a shape")
    if any(length < 0 for length in lengths):
        raise ShapeError(f"a shape cannot have negative lengths: {lengths}")
    return lengths


def as_axis(axis: int, ndim: int) -> int:
    axis = as_integer(axis, "an axis")
    if not -ndim <= axis < ndim:
        raise ShapeError(f"axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim


def as_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    found = tuple(as_axis(axis, ndim) for axis in as_integers(axes, "an axis"))
    if len(set(found)) < len(found):
        raise ShapeError(f"an axis is named twice in {axes}")
    return found
