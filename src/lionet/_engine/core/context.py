"""Thread-local state: whether ops are taped, recorded or autocast, and which layer is running."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias
from weakref import ref

if TYPE_CHECKING:
    from lionet._engine.core.device import Device
    from lionet._engine.core.dtypes import Array, DType
    from lionet._engine.core.ir import Symbol
    from lionet._engine.core.op import Op
    from lionet._engine.core.tape import Source
    from lionet._engine.core.tensor import Tensor
    from lionet._engine.core.timing import KernelTime
    from lionet._engine.core.value import Placed, Spec, Value

# A layer, the layers and parameters among its arguments, a serial number, and the call within which it runs.
Call: TypeAlias = tuple[ref[Any], Sequence[Any], int, "Call | None"]

next_serial = itertools.count().__next__  # orders the calls of layers and the entries of the tape


class Recorder(Protocol):
    """Takes ops in the place of a device while a function is captured."""

    initialised: bool  # whether a layer or an optimiser was initialised eagerly during the capture
    uploaded: list[Array]  # the NumPy arrays that were made into tensors
    effects: list[str]  # in words, what Lionet did meanwhile on the host and a replay would not
    called: list[object]  # the layers and optimisers that took part
    readings: list[tuple[str, Callable[[], object]]]  # by name, what must stay the same but is hidden from the guards
    on_set_up: Callable[[object], None]  # to be told of each layer that has made its state

    def uses(self, tensor: Tensor) -> bool:
        """Whether a handle that is older than the capture has been read or written by now."""

    def latest(self, tensor: Tensor) -> Value:
        """The elements that a handle has at this point, in the call that is being captured."""

    def read(self, tensor: Tensor) -> Symbol:
        """What a handle holds at this point of the function."""

    def write(self, tensor: Tensor, symbol: Symbol) -> None:
        """Rebind a handle that is older than the capture, which makes it state."""

    def constant(self, value: Value) -> Symbol:
        """A symbol that holds `value` at every run."""

    def record(self, op: Op, inputs: Sequence[Any], results: Sequence[Spec], device: Device) -> Sequence[Symbol]:
        """Add a node."""

    def evaluate(self, symbol: Placed) -> Value:
        """What a symbol holds in the call that is being captured."""

    def is_constant(self, symbol: Symbol) -> bool:
        """Whether a symbol holds the same at every run."""


class Precision(NamedTuple):
    """The types of a GEMM under autocast."""

    operands: DType
    result: DType


class Context(threading.local):
    taping = True
    autocast: Precision | None = None
    outer_autocasts: tuple[Precision | None, ...] = ()  # what each open `ln.autocast` block replaced
    allows_autocast = True
    recorder: Recorder | None = None
    paused: Recorder | None = None  # the recorder that `eagerly` set aside
    # For a block that can reach the user's code only through the given objects, if at all. Under the trace hook of
    # `ln.compile` it would take more than twice as long.
    unobserved: Callable[..., AbstractContextManager[None]] = staticmethod(lambda *_, **__: nullcontext())
    scope = ""
    kernel_times: list[KernelTime] | None = None  # while a profile is taken, for programs that other frameworks call
    call: Call | None = None  # of the innermost layer that is running
    loss_calls: list[Any] | None = None  # while a loss function is observed, its calls of the losses that take labels
    undo_log: dict[Tensor, tuple[Placed, Source | None]] | None = None  # what written handles held at first


context = Context()


class _Change:
    """Not written with `contextlib`, whose lines `ln.compile` may have to observe one by one."""

    def __init__(self, settings: dict[str, object]) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._previous = {name: getattr(context, name) for name in self._settings}
        vars(context).update(self._settings)

    def __exit__(self, *_: object) -> None:
        vars(context).update(self._previous)


def changed(**settings: object) -> AbstractContextManager[None]:
    """Give attributes of the context other values inside a block."""
    return _Change(settings)


@contextmanager
def eagerly() -> Iterator[None]:
    """Run a block at once and untaped, even under capture: for creating parameters and other state."""
    if context.recorder is not None:
        context.recorder.initialised = True
    with changed(recorder=None, paused=context.recorder or context.paused, taping=False, autocast=None, undo_log=None):
        yield
