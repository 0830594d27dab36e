"""NumPy arrays whose shapes are symbolic, such as causal masks and positional encodings, recorded as tensors."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lionet._array import creation, elementwise, functions, shapes
from lionet._array.operands import alias, as_tensor
from lionet._engine.core import DeviceLike, DType, Tensor, dtypes
from lionet._engine.core.symbolic import is_symbolic

_SAME_NAME = (
    *("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum", "floor", "ceil"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("floor_divide", "remainder", "logical_not", "bitwise_and", "bitwise_or"),
)
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(elementwise, name) for name in _SAME_NAME},
    **{name: getattr(functions, name) for name in ("sin", "cos", "exp", "log", "sqrt")},
    "power": elementwise.pow,
    "absolute": elementwise.abs,
    "invert": elementwise.bitwise_invert,
}
_JOINS = {"concatenate": "concat", "stack": "stack"}


def _dtype(*items: Any) -> DType:
    """The type that NumPy gives them together."""
    return np.result_type(*(item.__class__(0) if is_symbolic(item) else getattr(item, "dtype", item) for item in items))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return creation.full(shape, fill_value, _dtype(fill_value) if dtype is None else dtype)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    dtype = _dtype(start, 0 if stop is None else stop, step) if dtype is None else dtype
    return creation.arange(start, stop, step, dtype)


CREATORS: dict[str, Callable[..., Tensor]] = {
    "full": _full,
    "arange": _arange,
    "zeros": lambda shape, dtype=float: creation.zeros(shape, dtype),
    "ones": lambda shape, dtype=float: creation.ones(shape, dtype),
    "eye": lambda N, M=None, k=0, dtype=float: creation.eye(N, M, k, dtype),
    "tri": lambda N, M=None, k=0, dtype=float: shapes.tril(creation.ones((N, N if M is None else M), dtype), k),
}


def _tensor(item: Any, dtype: DType | None = None) -> Tensor:
    return creation.asarray(item, _dtype(item) if dtype is None else dtype)


class SymArray(NDArrayOperatorsMixin):
    """What it cannot do in Lionet's ops, it does by asking for its plain shape, which fixes those axes."""

    __class__ = np.ndarray  # type: ignore[assignment]

    def __init__(self, tensor: Tensor, sharing: WeakValueDictionary[int, Any] | None = None) -> None:
        self._tensor = alias(tensor)
        self._sharing = sharing or WeakValueDictionary()  # it and the live views of its memory, which must see a write
        self._sharing[id(self)] = self

    def __lionet_tensor__(self, device: DeviceLike, dtype: DType | None) -> Tensor:
        return creation.asarray(self._tensor, dtype or dtypes.default_for(self.dtype), device=device)

    def _view(self, tensor: Tensor) -> "SymArray":
        return SymArray(tensor, self._sharing)

    def __array__(self, *_: object, **__: object) -> Any:
        np.empty(self._tensor.shape)  # which raises if a length is symbolic
        return self._tensor.numpy()

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(self._tensor, name)
        if name.startswith("_"):
            raise AttributeError(name)
        return self._view(self._tensor.T) if name == "T" else getattr(np.asarray(self), name)

    def __len__(self) -> int:
        return len(self._tensor)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> "SymArray":
        return self._view(self._tensor[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        if len(self._sharing) > 1:
            raise NotImplementedError("it writes to a view of a NumPy array")
        self._tensor[key] = _tensor(value, self.dtype)

    def reshape(self, *shape: Any) -> "SymArray":
        return self._view(self._tensor.reshape(*shape))

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def astype(self, dtype: Any) -> "SymArray":
        return SymArray(self._tensor.astype(dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            return getattr(ufunc, method)(*map(np.asarray, inputs), out=out or None, **options)
        if out:
            out[0][...] = ufunc(*inputs)
            return out[0]
        function = _UFUNCS[ufunc.__name__]
        if any(isinstance(x, Tensor) for x in inputs):
            return function(*inputs)
        kinds = ufunc.resolve_dtypes((_dtype(*inputs),) * len(inputs) + (None,))
        return SymArray(function(*map(_tensor, inputs, kinds)))

    def __array_function__(self, function: Any, _: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, (first, *others) = function.__name__, arguments
        if name in ("tril", "triu", "tile"):
            return SymArray(getattr(shapes, name)(_tensor(first), *others, **options))
        if name in ("expand_dims", "broadcast_to"):
            return self._view(getattr(shapes, name)(self._tensor, *others, **options))
        if name == "outer" and len(others) == 1 and not options:
            column, row = (x if isinstance(x, SymArray) else np.asarray(x) for x in arguments)
            return column.reshape(-1, 1) * row.reshape(-1)
        if name == "where":
            return SymArray(elementwise.where(first, *(_tensor(x, _dtype(*others)) for x in others)))
        if name in _JOINS:
            parts = [_tensor(x, _dtype(*first)) for x in first]
            return SymArray(getattr(shapes, _JOINS[name])(parts, *others, **options))
        return function._implementation(*arguments, **options)


class SliceableArray(np.ndarray[Any, Any]):
    """An array that a network holds, of which it may take as many rows as a sequence has steps."""

    def __getitem__(self, key: Any) -> Any:
        for item in key if isinstance(key, tuple) else (key,):
            bounds = (item.start, item.stop, item.step) if isinstance(item, slice) else ()
            if is_symbolic(*bounds) or isinstance(item, SymArray):
                rows = as_tensor(np.asarray(self), None, self.dtype)[key]
                return SymArray(rows, WeakValueDictionary({id(self): self}))
        return super().__getitem__(key)

    def __array_wrap__(self, array: Any, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array
