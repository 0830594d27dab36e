"""The Tensor handle. Its operators and methods only forward to the array functions."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

import lionet as ln  # the one import that points upwards, used only when a method is called
from lionet._engine.core import dtypes
from lionet._engine.core.context import context
from lionet._engine.core.device import Device, DeviceLike
from lionet._engine.core.dtypes import Array, DType, DTypeLike
from lionet._engine.core.ir import Symbol
from lionet._engine.core.torch_hints import TorchHints
from lionet._engine.core.value import Placed, Shape, Value
from lionet._host.errors import ArgumentError, CaptureError, DTypeError, GradientError, LionetError, ShapeError

if TYPE_CHECKING:
    from lionet._engine.core.batch import BatchInfo
    from lionet._engine.core.tape import Source

TensorLike: TypeAlias = Union["Tensor", Array, np.generic, float, Sequence[Any]]
Axes: TypeAlias = int | Sequence[int] | None
_Operator: TypeAlias = "Callable[[Tensor, TensorLike], Tensor]"


def _operators(function: str) -> tuple[_Operator, _Operator, _Operator]:
    """The methods for `a + b`, `b + a` and `a += b`, given the name of the array function."""

    def plain(self: Tensor, other: TensorLike) -> Tensor:
        result: Tensor = getattr(ln, function)(self, other)
        return result

    def reflected(self: Tensor, other: TensorLike) -> Tensor:
        result: Tensor = getattr(ln, function)(other, self)
        return result

    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        return ln._array.writing.assign_result(self, plain(self, other))

    return plain, reflected, in_place


class Tensor(TorchHints):
    """An array on a device. Make one with `ln.tensor`.

    A tensor is a handle on an immutable value. `assign`, `+=` and `t[i] = v` give the handle a new value, so
    views, saved activations and arrays taken from it earlier never change.
    """

    __slots__ = ("__weakref__", "_batch", "_source", "_value")
    __array_priority__ = 1000  # so that `array + tensor` is left to the tensor

    _value: Placed
    _source: Source | None  # its place on the tape
    _batch: BatchInfo | None  # in a data-parallel job, the sample counts of the batch that it comes from

    def __init__(self, *_: object, **__: object) -> None:
        raise DTypeError("make a tensor with ln.tensor(data), or with a function such as ln.zeros")

    @staticmethod
    def _of(value: Placed, source: Source | None = None, batch: BatchInfo | None = None) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor._value = value
        tensor._source = source
        tensor._batch = batch
        return tensor

    def _read(self) -> Placed:
        """What an op gets from this handle: a value, or a symbol under capture."""
        if context.recorder is not None:
            return context.recorder.read(self)
        if context.paused is not None:
            return context.paused.latest(self)
        value = self._value
        if type(value) is Value:
            return value
        raise unreadable_error(value)

    def _rebind(self, other: Tensor) -> None:
        value = other._read()
        if context.recorder is not None and isinstance(value, Symbol) and isinstance(self._value, Value):
            context.recorder.write(self, value)
        elif context.recorder is None and context.paused is not None and context.paused.uses(self):
            raise CaptureError(
                "a layer's initialize() wrote to a tensor that the compiled function had already used. "
                "Call the layer once before the function."
            )
        else:
            if context.undo_log is not None:
                context.undo_log.setdefault(self, (self._value, self._source))
            self._value = value
        if self._keeps_no_history():
            return
        self._source = other._source if context.taping else None
        self._batch = other._batch

    def _keeps_no_history(self) -> bool:
        return self._source is not None and self._source[0].is_leaf

    def _elements(self, purpose: str) -> Array:
        value = self._read()
        recorder = context.recorder
        if recorder is not None and isinstance(value, Symbol):
            if not recorder.is_constant(value):
                raise CaptureError(
                    f"a compiled function {purpose} while being captured. The graph is recorded once, so every "
                    "later call would repeat what is found now. Choose with ln.where(condition, a, b), return "
                    "the tensor and look at it outside, or call the function uncompiled."
                )
            value = recorder.evaluate(value)
        assert isinstance(value, Value)
        return value.device.download(value)

    # Description

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._value.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements: a NumPy dtype, such as `ln.float32`."""
        return self._value.dtype

    @property
    def device(self) -> Device:
        """Where the elements are. It equals its name, such as "cpu", and serves wherever a name does."""
        return self._value.device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._value.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._value.size

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take when each is stored once."""
        return self._value.nbytes

    @property
    def requires_grad(self) -> bool:
        """Whether gradients can be taken for this tensor, or for one that it was computed from."""
        return self._source is not None

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: TensorLike) -> bool:
        return bool(ln.equal(self, item).any())

    def __repr__(self) -> str:
        if context.recorder is not None or not isinstance(self._value, Value):
            return f"tensor(<captured {self._value}>)"
        text = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        usual = self.dtype in (dtypes.float32, dtypes.int64, dtypes.bool_)
        notes = [] if usual else [f"dtype={self.dtype}"]
        notes += [f"shape={self.shape}"] if self.size == 0 else []
        notes += ["requires_grad=True"] if self.requires_grad else []
        return f"tensor({', '.join([text, *notes])})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    __hash__ = object.__hash__

    # Leaving Lionet

    def numpy(self) -> Array:
        """A copy of the elements as a NumPy array."""
        array = self._elements("read the elements of a tensor")
        return array if self._batch is None else self._batch.attached(array)

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers; with no axes, the one number."""
        return self.numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("read the value of a tensor")

    def _only_element(self, purpose: str) -> Any:
        if self.size != 1:
            raise ShapeError(f"only a tensor of one element is a number or a truth value, not shape {self.shape}")
        return self._elements(purpose).item()

    def __bool__(self) -> bool:
        return bool(self._only_element("branched on the value of a tensor"))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype not in dtypes.INTEGERS or self.shape:
            raise DTypeError(f"only an integer tensor with no axes can serve as an integer, not {self._value}")
        return operator.index(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor's elements can only be had as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("copy") is False:
            raise BufferError("a tensor's elements can only be had as a copy")
        if self.dtype == dtypes.bfloat16:
            raise BufferError("bfloat16 cannot be handed over by DLPack; use .astype(ln.float32) first")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the host's memory

    def __reduce__(self) -> tuple[Any, ...]:
        return ln.tensor, (self.numpy(), self.dtype, self.device, self._keeps_no_history())

    # Changing and converting

    def assign(self, value: TensorLike) -> None:
        """Give this handle new elements, broadcast to its shape and converted to its type."""
        if sys.getrefcount(self) <= _UNHELD_IN_CALL:
            _refuse_unless_named(self)
        ln._array.writing.assign(self, value)

    def detach(self) -> Tensor:
        """The same elements, with no history for gradients to follow."""
        return Tensor._of(self._read(), None, self._batch)

    def copy(self) -> Tensor:
        """Another handle on the same elements and history. Writing to one leaves the other as it is."""
        return ln._array.operands.alias(self)

    def to(self, device: DeviceLike | DTypeLike = None, dtype: DTypeLike | None = None) -> Tensor:
        """This tensor on another device, in another type, or both. A type by itself may come first."""
        device, dtype = ln._array.creation.device_and_dtype(device, dtype)
        return ln.asarray(self, dtype, device=device)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """`ln.astype` of this tensor."""
        return ln.astype(self, dtype)

    def __getitem__(self, key: Any) -> Tensor:
        return ln._array.indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        if sys.getrefcount(self) <= _UNHELD_IN_SETITEM:
            _refuse_unless_named(self)
        ln._array.writing.setitem(self, key, value)

    # Shapes

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """`ln.reshape`, with the lengths in a tuple or one by one."""
        return ln.reshape(self, _spread(shape))

    def flatten(self, start: int = 0, end: int = -1) -> Tensor:
        """`ln.flatten` of this tensor."""
        return ln.flatten(self, start, end)

    def ravel(self) -> Tensor:
        """All elements along one axis, in row-major order."""
        return ln.flatten(self)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """`ln.transpose`, with all the axes in a tuple or one by one. To swap two of them, use `swapaxes`."""
        if self.ndim == len(axes) == 2 and axes in ((0, 1), (-2, -1), (0, -1), (-2, 1)):
            raise ArgumentError(
                f"transpose{axes} swaps a matrix's axes in PyTorch, but keeps them in NumPy. "
                f"To swap them, use .T or swapaxes; to give their order, pass one tuple: transpose({axes})"
            )
        return ln.transpose(self, _spread(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """`ln.swapaxes` of this tensor."""
        return ln.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """`ln.squeeze` of this tensor."""
        return ln.squeeze(self, axis)

    def repeat(self, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
        """`ln.repeat` of this tensor."""
        return ln.repeat(self, repeats, axis)

    @property
    def T(self) -> Tensor:
        """All axes in reverse order."""
        return ln.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return ln.swapaxes(self, -1, -2)

    # Reductions

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.sum` of this tensor."""
        return ln.sum(self, axis, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.prod` of this tensor."""
        return ln.prod(self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.mean` of this tensor."""
        return ln.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.max` of this tensor."""
        return ln.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.min` of this tensor."""
        return ln.min(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.any` of this tensor."""
        return ln.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """`ln.all` of this tensor."""
        return ln.all(self, axis, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """`ln.var` of this tensor."""
        return ln.var(self, axis, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """`ln.std` of this tensor."""
        return ln.std(self, axis, ddof=ddof, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """`ln.argmax` of this tensor."""
        return ln.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """`ln.argmin` of this tensor."""
        return ln.argmin(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        """`ln.cumsum` of this tensor."""
        return ln.cumsum(self, axis)

    def cumprod(self, axis: int | None = None) -> Tensor:
        """`ln.cumprod` of this tensor."""
        return ln.cumprod(self, axis)

    def argsort(self, axis: int = -1, *, descending: bool = False) -> Tensor:
        """`ln.argsort` of this tensor."""
        return ln.argsort(self, axis, descending=descending)

    # Functions of each element

    def abs(self) -> Tensor:
        """`ln.abs` of this tensor."""
        return ln.abs(self)

    def exp(self) -> Tensor:
        """`ln.exp` of this tensor."""
        return ln.exp(self)

    def log(self) -> Tensor:
        """`ln.log` of this tensor."""
        return ln.log(self)

    def sqrt(self) -> Tensor:
        """`ln.sqrt` of this tensor."""
        return ln.sqrt(self)

    def square(self) -> Tensor:
        """`ln.square` of this tensor."""
        return ln.square(self)

    def tanh(self) -> Tensor:
        """`ln.tanh` of this tensor."""
        return ln.tanh(self)

    def sigmoid(self) -> Tensor:
        """`ln.sigmoid` of this tensor."""
        return ln.sigmoid(self)

    def relu(self) -> Tensor:
        """`ln.relu` of this tensor."""
        return ln.relu(self)

    def round(self, decimals: int = 0) -> Tensor:
        """`ln.round` of this tensor."""
        return ln.round(self, decimals)

    def clip(self, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """`ln.clip` of this tensor."""
        return ln.clip(self, min, max)

    def softmax(self, axis: int = -1) -> Tensor:
        """`ln.softmax` of this tensor."""
        return ln.softmax(self, axis)

    def log_softmax(self, axis: int = -1) -> Tensor:
        """`ln.log_softmax` of this tensor."""
        return ln.log_softmax(self, axis)

    # Operators

    def __neg__(self) -> Tensor:
        return ln.negative(self)

    def __pos__(self) -> Tensor:
        return ln.positive(self)

    def __abs__(self) -> Tensor:
        return ln.abs(self)

    def __invert__(self) -> Tensor:
        return ln.bitwise_invert(self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ln.equal(self, other) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ln.not_equal(self, other) if _is_numeric(other) else NotImplemented

    def __lt__(self, other: TensorLike) -> Tensor:
        return ln.less(self, other)

    def __le__(self, other: TensorLike) -> Tensor:
        return ln.less_equal(self, other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return ln.greater(self, other)

    def __ge__(self, other: TensorLike) -> Tensor:
        return ln.greater_equal(self, other)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")


def _unheld_counts() -> list[int]:
    """This interpreter's reference counts for an object that is written to while nothing else holds it."""
    counts = []

    class Probe:
        def assign(self) -> None:
            counts.append(sys.getrefcount(self))

        def __setitem__(self, key: int, value: int) -> None:
            counts.append(sys.getrefcount(self))

    Probe().assign()
    Probe()[0] = 0
    return counts


_UNHELD_IN_CALL, _UNHELD_IN_SETITEM = _unheld_counts()


def _refuse_unless_named(tensor: Tensor) -> None:
    # Newer interpreters do not count the reference from a local variable.
    if not any(local is tensor for local in sys._getframe(2).f_locals.values()):
        raise ArgumentError(
            "this writes to a temporary tensor, so it would change nothing: the result of indexing or reshaping "
            "is a tensor of its own. Write t[i, j] = v instead of t[i][j] = v, and t[i] = v instead of "
            "t[i].assign(v)."
        )


def unreadable_error(value: Placed) -> LionetError:
    """For a handle that has no elements here."""
    if type(value) is Placed:
        return GradientError(f"the gradient of an op reads a {value} that was not kept; name it in the op's `saves`")
    return CaptureError(
        "this tensor was made while a compiled function was being captured, and has no elements outside it. "
        "Return it from the function, or assign it to a tensor that exists beforehand: state.assign(tensor)."
    )


def _is_numeric(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.number | np.bool_ | int | float | list | tuple)


def _spread(items: tuple[Any, ...]) -> Sequence[int]:
    """Accept both f(2, 3) and f((2, 3))."""
    is_whole = len(items) == 1 and (isinstance(items[0], (tuple, Sequence)) or getattr(items[0], "ndim", 0) > 0)
    return items[0] if is_whole else items
