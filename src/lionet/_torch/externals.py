"""The tensors of a model that are not in its state dict, such as buffers that are not persistent."""

from functools import partial
from typing import Any

import torch

from lionet._array.creation import tensor
from lionet._engine.core import Device, Tensor
from lionet._engine.core.context import changed, eagerly
from lionet._engine.core.handles import tensor_of
from lionet._engine.core.state import Persistent
from lionet._host.errors import ArgumentError
from lionet._torch.buffers import Moved
from lionet._torch.snapshots import Snapshot, have_same_bits
from lionet._torch.tensors import as_torch, shared_value


class Externals:
    """Lionet's tensors for them. What `forward` writes to those is copied back when the module is asked for it."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, Snapshot | None, Tensor]] = {}
        self.forgotten: set[tuple[int, str]] = set()  # see `Export`
        self.with_history: dict[Tensor, object] = {}  # the value of each state that PyTorch would differentiate through
        self.written: set[Tensor] = set()  # those that `forward` changes, in the state dict or not

    def add(self, theirs: torch.Tensor, ours: Tensor) -> None:
        """A parameter or a buffer, which a submodule's code may reach without holding it."""
        self._known[id(theirs)] = theirs, None, ours

    def get(self, theirs: torch.Tensor, device: Device) -> Tensor:
        _, snapshot, ours = self._known.get(id(theirs), (None, None, None))
        if snapshot and ours is not None and (snapshot.may_be_rewritten() or not snapshot.holds()):
            with changed(recorder=None, paused=None):
                self._check_unmoved(ours, snapshot)
            ours = ours if snapshot.holds() else None
        if ours is not None and (snapshot is None or ours.device is device):
            return ours
        with eagerly():
            ours = Persistent(tensor_of(shared_value(theirs, device)) if ours is None else tensor(ours, device=device))
        self._known[id(theirs)] = theirs, Snapshot(theirs), ours
        return ours

    def _check_unmoved(self, ours: Tensor, snapshot: Snapshot) -> None:
        if ours in self.written and not have_same_bits(as_torch(ours), snapshot.elements):
            raise ArgumentError(
                "a tensor that forward changes has been written to or saved while it had older values than the layer. "
                "Keep it in a buffer, and take it from the module each time, as in `module.total.zero_()`."
            )

    def share(self, moved: Moved) -> None:
        moved.buffers.updates[moved.name] = partial(self._updated, is_replaced=moved.is_replaced)

    def _updated(self, theirs: torch.Tensor, *, is_replaced: bool) -> torch.Tensor:
        """What the module would hold in the place of `theirs`, if PyTorch had made the layer's calls."""
        _, snapshot, ours = self._known.get(id(theirs), (None, None, None))
        if snapshot is None or ours is None or have_same_bits(present := as_torch(ours), snapshot.elements):
            return theirs
        if is_replaced:
            del self._known[id(theirs)]
            theirs = present
        elif snapshot.may_be_rewritten() or not snapshot.holds():
            return theirs  # the layer's next call reports this, unless another tensor is assigned first
        else:
            theirs.detach().copy_(present)
        self._known[id(theirs)] = theirs, Snapshot(theirs), ours
        return theirs

    def __getstate__(self) -> list[Any]:
        return list(self._known.values())

    def __setstate__(self, entries: list[Any]) -> None:
        self._known = {id(entry[0]): entry for entry in entries}
        self.forgotten, self.with_history, self.written = set(), {}, set()
