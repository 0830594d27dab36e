"""What a function did in Python while it was traced. A replay runs no Python, so it would do none of it."""

import gc
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import cast

from lionet._compile.guards import MISSING, Change
from lionet._compile.sources import MAX_OBJECTS, Sources
from lionet._engine.core import Device, Symbol, Tensor
from lionet._engine.core.handles import set_value, value_of
from lionet._engine.core.recording import Recording
from lionet._engine.core.state import Guarded


class Effects:
    """Finds them as changes to the sources' guards."""

    def __init__(self, sources: Sources, recording: Recording) -> None:
        self._sources = sources
        self._recording = recording
        recording.on_set_up = sources.renew

    def captured_tensors(self, item: object) -> list[Tensor]:
        """The tensors that exist only in this recording, in an object and all that it holds."""
        tensors = cast("list[Tensor]", [part for part in _within(item) if issubclass(type(part), Tensor)])
        return [x for x in tensors if isinstance(symbol := value_of(x), Symbol) and symbol.owner is self._recording]

    def keep_constants(self) -> str | None:
        """Give elements to the constants that the function kept. If it kept another tensor, say where."""
        recording = self._recording
        kept = [
            (change.label, x) for change in self._sources.guards.changes() for x in self.captured_tensors(change.new)
        ]
        for label, tensor in kept:
            if not recording.is_constant(recording.read(tensor)) or tensor.requires_grad:
                return label
        for label, tensor in kept:
            if type(value_of(tensor)) is Symbol:
                set_value(tensor, recording.evaluate(value_of(tensor)))
                recording.effects.append(f"it kept a tensor in {label}")
        return None

    def take_back_tensors(self) -> None:
        """Give their old contents to the places where the function left a captured tensor."""
        for change in list(self._sources.guards.changes()):
            if self.captured_tensors(change.new):
                change.undo()

    def first(self) -> str | None:
        """An effect in words, if there was any. What was set up meanwhile joins the sources."""
        if self._recording.effects:
            return self._recording.effects[0]
        changes = list(self._sources.guards.changes())
        for change in changes:
            if not (self._recording.initialised and self._is_setting_up(change)):
                return str(change)
        for change in changes:
            self._sources.add(change.label, change.new, is_used=False)
        return None

    def _is_setting_up(self, change: Change) -> bool:
        """Whether a change is one that an optimiser makes at its first use."""
        if not change.is_in_contents:
            return False
        if change.new is MISSING:  # state that had been waiting for its parameter
            return any(issubclass(type(part), Tensor) for part in _within(change.old))
        made = (part for part in _within(change.new) if id(part) not in self._sources.seen)
        return any(issubclass(type(part), Guarded) for part in made)


def _within(start: object) -> Iterator[object]:
    """`start` and all that it refers to, without passing through classes and modules."""
    waiting, met = deque([start]), {id(start)}
    while waiting and len(met) < MAX_OBJECTS:
        yield (item := waiting.popleft())
        if issubclass(type(item), Tensor | type | ModuleType | Device):
            continue
        parts = (item.__closure__ or ()) if type(item) is FunctionType else gc.get_referents(item)
        for part in parts:
            if id(part) not in met:
                met.add(id(part))
                waiting.append(part)
