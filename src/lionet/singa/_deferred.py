"""Deferred execution: for `Model.compile`, and while a device has its graph enabled."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import lionet as ln
from lionet._engine.core import Symbol
from lionet._engine.core.context import changed, context
from lionet._engine.core.device import Device, Program
from lionet._engine.core.handles import set_value, value_of
from lionet._engine.core.recording import Recording
from lionet._engine.core.timing import KernelTime


class DeferredGraph(Recording):
    """A recording whose tensors can be read on the host, and can outlive it."""

    def __init__(self) -> None:
        super().__init__()
        # The memory of the tensors created meanwhile, by its id: a WeakSet would compare the elements.
        self.created: weakref.WeakValueDictionary[int, ln.Tensor] = weakref.WeakValueDictionary()
        self._built: tuple[tuple[int, ...], Program] | None = None

    def is_constant(self, symbol: Symbol) -> bool:
        return True  # so that whatever the host reads is computed on the spot

    def live_tensors(self) -> list[tuple[ln.Tensor, Symbol]]:
        """The tensors that were created here, are still in use and have no elements yet."""
        return [(handle, symbol) for handle in self.created.values() if isinstance(symbol := value_of(handle), Symbol)]

    def materialize(self) -> None:
        """Give the live tensors memory, which each run fills."""
        for handle, symbol in self.live_tensors():
            if symbol in self.graph.constants:
                self.constant_to_state(symbol, handle)
            else:
                set_value(handle, value_of(ln.zeros(symbol.shape, symbol.dtype, device=symbol.device)))
                self.write(handle, symbol)

    def run(self, device: Device, times: list[KernelTime] | None) -> None:
        with changed(recorder=None):
            self.materialize()
            size = len(self.graph.nodes), len(self.graph.updates), len(self.handles)
            if self._built is None or self._built[0] != size:
                self._built = size, device.build(self.graph)
            self._built[1].run([], self.handles, times)


@contextmanager
def dry_run() -> Iterator[None]:
    """Inside the block layers are initialised, but nothing else is written, and only what is kept is computed."""
    if context.recorder is not None:
        yield
        return
    queue = DeferredGraph()
    try:
        with changed(recorder=queue, taping=False):
            yield
    finally:
        for handle, symbol in queue.live_tensors():
            set_value(handle, queue.evaluate(symbol))
        queue.close()
