"""What a function did in Python while it was captured. A replay runs no Python, so it would do none of it."""

from collections.abc import Iterator, Sequence

from lionet._compile.guards import Change, Guards
from lionet._compile.reach import MISSING, Reach
from lionet._engine.core.ir import Symbol
from lionet._engine.core.recording import Recording
from lionet._engine.core.state import Guarded
from lionet._engine.core.tensor import Tensor


def captured_tensors(reach: Reach, recording: Recording) -> list[tuple[str, Tensor]]:
    """The tensors in reach that exist only in this recording."""
    return [(label, x) for label, x in reach.tensors if isinstance(x._value, Symbol) and x._value.owner is recording]


def reach_of(label: str, item: object) -> Reach:
    return Reach([(label, item)], any_attribute=True)


class Effects:
    """Watches everything in reach of `roots` from now on."""

    def __init__(self, roots: Sequence[tuple[str, object]], recording: Recording) -> None:
        self.roots = roots
        self.recording = recording
        self.before = Guards(Reach(roots))
        self._random_states = self.before.random_states()
        self._kept_constants: list[str] = []

    def keep_constants(self, after: Reach) -> str | None:
        """Give elements to the constants that the function kept. If it kept another tensor, say where."""
        kept = captured_tensors(after, self.recording)
        for label, tensor in kept:
            if not self.recording.is_constant(self.recording.read(tensor)) or tensor.requires_grad:
                return label
        for label, tensor in kept:
            tensor._value = self.recording.evaluate(tensor._value)
            self._kept_constants.append(label)
        return None

    def take_back_tensors(self) -> None:
        """Give their old contents to the places where the function left a captured tensor."""
        for change in list(self.before.changes()):
            if captured_tensors(reach_of(change.label, change.new), self.recording):
                change.undo()

    def found(self) -> Iterator[str]:
        """Each effect, in words."""
        for label in self._kept_constants:
            yield f"it kept a tensor in {label}"
        for change in self.before.changes():
            if not (self.recording.initialised and self._is_setting_up(change)):
                yield str(change)
        for label, state in self.before.random_states().items():
            if state != self._random_states[label]:
                yield f"it drew from {label}"
        if self.before.reach.calls_next:
            for label, _ in self.before.reach.iterators:
                yield f"it may have taken the next item of {label}"

    def _is_setting_up(self, change: Change) -> bool:
        """Whether a change is one that a layer or an optimiser makes once, when it is first used."""
        if change.is_setting and (change.old is MISSING or change.old is None or change.new is MISSING):
            return True
        if change.new is MISSING:  # weights that had been waiting for their layer
            old = reach_of(change.label, change.old)
            return bool(old.tensors or old.arrays)
        brought = reach_of(change.label, change.new).seen
        return any(isinstance(item, Guarded) and key not in self.before.reach.seen for key, item in brought.items())
