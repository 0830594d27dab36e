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
        self._random_states = [self.before.random_states()]
        self._snapshots = [self.before]  # and one of each layer from when it was set up, which `before` cannot show
        self._set_up: dict[int, int] = {}  # by the id of a layer's `vars`, the place of its snapshot
        recording.on_set_up = self._watch

    def _watch(self, layer: object) -> None:
        self._set_up[id(vars(layer))] = len(self._snapshots)
        self._snapshots.append(Guards(Reach([(type(layer).__name__, layer)])))
        self._random_states.append(self._snapshots[-1].random_states())

    def keep_constants(self, after: Reach) -> str | None:
        """Give elements to the constants that the function kept. If it kept another tensor, say where."""
        kept = captured_tensors(after, self.recording)
        for label, tensor in kept:
            if not self.recording.is_constant(self.recording.read(tensor)) or tensor.requires_grad:
                return label
        for label, tensor in kept:
            tensor._value = self.recording.evaluate(tensor._value)
            self.recording.effects.append(f"it kept a tensor in {label}")
        return None

    def take_back_tensors(self) -> None:
        """Give their old contents to the places where the function left a captured tensor."""
        for snapshot in reversed(self._snapshots):
            for change in list(snapshot.changes()):
                if captured_tensors(reach_of(change.label, change.new), self.recording):
                    change.undo()

    def found(self) -> Iterator[str]:
        """Each effect, in words."""
        yield from self.recording.effects
        for place, snapshot in enumerate(self._snapshots):
            for change in snapshot.changes():
                if not (self.recording.initialised and self._is_setting_up(change, place)):
                    yield str(change)
            for label, state in snapshot.random_states().items():
                if state != self._random_states[place][label]:
                    yield f"it drew from {label}"
        for label, _ in (stream for snapshot in self._snapshots for stream in snapshot.reach.streams):
            yield f"it may have taken the next item of {label}"

    def _is_setting_up(self, change: Change, place: int) -> bool:
        """Whether a change since the snapshot at `place` is one that a layer or an optimiser makes at its first use."""
        if change.owner is not None and self._set_up.get(change.owner, 0) > place:
            return True
        if change.new is MISSING:  # weights that had been waiting for their layer
            old = reach_of(change.label, change.old)
            return bool(old.tensors or old.arrays)
        known = self._snapshots[place].reach.seen
        brought = reach_of(change.label, change.new).seen
        return any(isinstance(item, Guarded) and key not in known for key, item in brought.items())
