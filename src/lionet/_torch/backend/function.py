"""What AOTAutograd calls: the forward and the backward pass of one graph, for inputs of any size.

All that the backward pass needs goes through autograd as saved tensors. So autograd frees it, applies its hooks to it,
and raises if a weight has been changed in place meanwhile.
"""

import itertools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from lionet._compile.programs import MAX_PROGRAMS
from lionet._engine.core.shape_history import ShapeHistory
from lionet._host.errors import GradientError
from lionet._torch.backend.joint import JointGraph
from lionet._torch.backend.memory import is_plain
from lionet._torch.backend.program import TensorProgram

_serials = itertools.count()


@dataclass
class _Entry:
    program: TensorProgram
    serial: int
    runs: int = 0  # since the graph's last new shape


class CompiledGraph:
    def __init__(self, module: fx.GraphModule, output_count: int | None = None) -> None:
        """The graph is a joint one if there is an `output_count`. It is taken over, and changed."""
        self.joint = joint = JointGraph(module, output_count)
        self._is_inference = output_count is None
        self._tensor_primals = [node for node in joint.primals if joint.is_tensor(node)]
        self.saved_count = len(self._tensor_primals) + 3  # with a serial number, the activations and the seed
        self._history = ShapeHistory()
        self._lock = threading.RLock()
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._by_serial: weakref.WeakValueDictionary[int, TensorProgram] = weakref.WeakValueDictionary()

    def forward(self, *primals: Any) -> list[Any]:
        """The outputs, and then the saved tensors."""
        primals = tuple(map(_in_memory, primals))
        with self._lock:
            entry = self._entry_for(primals)
        program, nothing = entry.program, torch.empty(0, device="cpu")
        seed = torch.empty((), dtype=torch.int64, device="cpu")
        tensors = [x for x in primals if isinstance(x, torch.Tensor)]
        outputs, activations = program.forward(primals, [*tensors, seed.random_() if program.is_random else seed])
        if self._is_inference:
            return outputs
        serial = torch.tensor(entry.serial, device="cpu")
        serial.untyped_storage().program = program  # which must outlive its place in the cache
        kept = [self._to_save(place, x) if place in program.kept else nothing for place, x in enumerate(tensors)]
        return [*outputs, serial, activations, *kept, seed]

    def backward(self, saved: Sequence[torch.Tensor], tangents: Sequence[torch.Tensor]) -> list[Any]:
        serial, activations, *arguments = saved
        program = self._by_serial.get(int(serial))
        if program is None:
            raise GradientError(
                f"more than {MAX_PROGRAMS} other shapes ran between a forward pass and its backward pass, while hooks "
                "held copies of its saved tensors. Call backward sooner."
            )
        return program.backward(activations, arguments, tangents)

    def _to_save(self, place: int, primal: torch.Tensor) -> torch.Tensor:
        """A copy, if Lionet recomputes from a tensor that PyTorch would not save, and so lets the user change."""
        node, joint = self._tensor_primals[place], self.joint
        is_autocast_weight = node in joint.cast_for_backward and isinstance(primal, torch.nn.Parameter)
        is_borrowed = (node in joint.read_by_backward or is_autocast_weight) and node not in joint.mutated
        return primal if is_borrowed else primal.clone()

    def _entry_for(self, primals: Sequence[Any]) -> _Entry:
        key = tuple([(x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else x for x in primals])
        entry = self._entries.get(key)
        if entry is None:
            for other in self._entries.values():
                other.runs = 0
            entry = self._add(key, TensorProgram(self.joint, primals, self._history))
        elif entry.program.is_generic and not _has_saved_tensor_hooks():
            entry.runs += 1
            if self._history.earns_specialisation(entry.runs):
                entry = self._add(key, TensorProgram(self.joint, primals, None))
        self._entries.move_to_end(key)
        return entry

    def _add(self, key: Hashable, program: TensorProgram) -> _Entry:
        entry = self._entries[key] = _Entry(program, next(_serials))
        self._by_serial[entry.serial] = program
        if len(self._entries) > MAX_PROGRAMS:
            self._entries.popitem(last=False)
        return entry


def _in_memory(primal: Any) -> Any:
    if primal is None:  # the token that orders side effects, which was traced as an empty tensor
        return torch.empty(0, device="cpu")
    return primal.clone() if isinstance(primal, torch.Tensor) and not is_plain(primal) else primal


def _has_saved_tensor_hooks() -> bool:
    """As under `torch.utils.checkpoint`, whose second forward pass must save tensors of the same sizes as its first."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
