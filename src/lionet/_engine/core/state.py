"""Tensors that outlive a step: parameters, and other state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from lionet._engine.core import dtypes
from lionet._engine.core.context import changed, context
from lionet._engine.core.dtypes import DType
from lionet._engine.core.ir import Symbol
from lionet._engine.core.tape import ParameterLeaf
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import CaptureError, DTypeError
from lionet._host.interrupts import uninterrupted


class Guarded:
    """An object with settings: a change to any of its attributes makes compiled functions capture again."""

    @property
    def _pending_dtype(self) -> DType | None:
        return None


def pending_dtype(item: Guarded) -> DType | None:
    """The type that was asked for the weights that a lazy layer has yet to make."""
    return item._pending_dtype


class Tag:
    """A mark that no computation depends on, so that compiled functions ignore a change of it."""


class Persistent(Tensor, Guarded):
    """A tensor that is carried from step to step. Assigning to it never records history."""

    _conversions: ClassVar[int] = 0  # how often any of them has changed its type or device

    def __init__(self, initial: Tensor) -> None:
        value = initial._read()
        recorder = context.recorder
        if recorder is not None and isinstance(value, Symbol):
            raise CaptureError(
                f"a {type(self).__name__} was created inside a compiled function, where each call would need "
                "a new one. Create it beforehand, or in a layer's initialize()."
            )
        self._value = value
        self._source = self._batch = None

    def _keeps_no_history(self) -> bool:
        return True

    def _convert(self, converted: Tensor) -> None:
        """Take on another type or device, which outdates every captured graph."""
        if context.recorder is not None:
            raise CaptureError("a layer cannot change its type or device inside a compiled function")
        if (converted.dtype, converted.device) != (self.dtype, self.device):
            Persistent._conversions += 1
            self._value = converted._read()

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {name: item for name, item in vars(self).items() if name != "_leaf"}
        return _restore, (type(self), self.detach(), settings)


class Trainable(Persistent):
    """A persistent tensor for which gradients are taken, unless it is frozen."""

    def __init__(self, initial: Tensor) -> None:
        if not dtypes.is_float(initial.dtype):
            raise DTypeError(f"a parameter holds floating-point numbers, not {initial.dtype}")
        super().__init__(initial)
        self._leaf = (ParameterLeaf(), 0)
        self.requires_grad = True

    @property
    def requires_grad(self) -> bool:
        return self._trainable

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self._trainable = bool(wanted)  # an attribute, so that compiled functions notice a change
        self._source = self._leaf if wanted else None


@contextmanager
def atomic() -> Iterator[None]:
    """If an eager block fails, each tensor that it wrote gets its value back, as after a compiled call that fails."""
    undo_log: dict[Tensor, Any] = {}
    try:
        with changed(undo_log=undo_log):
            yield
    except BaseException:
        with uninterrupted():
            for tensor, (value, source) in undo_log.items():
                tensor._value, tensor._source = value, source
        raise


def _restore(cls: type[Persistent], initial: Tensor, settings: dict[str, Any]) -> Persistent:
    tensor = object.__new__(cls)
    with changed(recorder=None):
        if isinstance(tensor, Trainable):
            Trainable.__init__(tensor, initial)
            tensor.requires_grad = settings["_trainable"]
        else:
            Persistent.__init__(tensor, initial)
    vars(tensor).update(settings)
    return tensor
