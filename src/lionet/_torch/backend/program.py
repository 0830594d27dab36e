"""A joint graph's program for inputs of one geometry, and the binding of PyTorch's tensors to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch

from lionet._engine.core import Spec, get_device
from lionet._engine.core.context import context
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.devices.planned.device import PlannedDevice
from lionet._engine.devices.planned.staged import StagedProgram
from lionet._engine.devices.planned.tiering import static_lengths_of
from lionet._engine.graph.planning import make_staged_plan
from lionet._engine.graph.stages import Interface
from lionet._host import system
from lionet._host.errors import ShapeError
from lionet._torch.backend.geometry import Bindings, Geometry
from lionet._torch.backend.joint import JointGraph
from lionet._torch.backend.memory import alias_of, conformed, new_tensor

PAUSES_OPENMP_FROM = 2e6  # cycles; a shorter stage is over before PyTorch could start its threads again


class _Alias(NamedTuple):
    """An output that lies in the memory of a primal or of a computed tensor."""

    base: Any  # a node
    geometry: Geometry
    byte_offset: int


class TensorProgram:
    """Its arguments are the tensors among the primals, and then a random seed."""

    def __init__(self, joint: JointGraph, primals: Sequence[Any], history: ShapeHistory | None) -> None:
        """With a `history`, kernels are generic in the lengths that have varied."""
        self._joint, examples = joint, joint.examples
        self._device = device = cast(PlannedDevice, get_device("cpu"))
        bindings = Bindings([examples[node] for node in joint.primals], primals)
        given = [Geometry.of(x) if isinstance(x, torch.Tensor) else x for x in primals]
        self._arguments = [*(x for x in given if isinstance(x, Geometry)), Geometry((), (), torch.int64)]
        self._tangents = [bindings.geometry(examples[node]).dense() for node in joint.tangents]
        self._computed = [bindings.geometry(examples[node]) for node in joint.computed[0]]
        self._outputs = [self._output(item, bindings) for item in joint.outputs]
        differentiated = given[len(given) - len(joint.gradients) :]  # any tokens of side effects come before
        # Autograd would copy a parameter's gradient if it had other strides than the parameter.
        self._results = (
            [each.dense() for each in self._computed],
            [
                x.dense()._replace(dtype=examples[node].dtype)
                for x, node in zip(differentiated, joint.gradients, strict=True)
                if joint.is_tensor(node)
            ],
        )

        graph = joint.trace(
            bindings, [x.spec if isinstance(x, Geometry) else x for x in (*given, *self._tangents)], device
        )
        _require_specs(graph.outputs, [each.spec for results in self._results for each in results])
        self.is_random = bool(graph.users()[graph.arguments[len(self._arguments) - 1]])
        interface = Interface(
            strides=[each.own_strides for each in (*self._arguments, *self._tangents)],
            orders=[each.order for results in self._results for each in results],
            first_arguments=len(self._arguments),
            first_outputs=len(self._computed),
        )
        static = None if history is None else static_lengths_of(graph, history)
        self.is_generic = static is not None
        with device.lock:
            plan = make_staged_plan(
                graph,
                device,
                device.backend,
                interface,
                static_lengths=static,
                pass_cache=device.pass_cache,
                checkpoints=joint.has_checkpoints,
            )
            self._program = StagedProgram(device, plan)
        self.kept = self._program.kept

    def _output(self, item: Any, bindings: Bindings) -> Any:
        joint = self._joint
        if not joint.is_tensor(item):
            return bindings.number(joint.examples[item]) if isinstance(item, torch.fx.Node) else item
        example, base = joint.examples[item], joint.bases[item]
        offset = bindings.byte_offset(example) - bindings.byte_offset(joint.examples[base])
        return _Alias(base, bindings.geometry(example), offset)

    def forward(self, primals: Sequence[Any], arguments: Sequence[torch.Tensor]) -> tuple[list[Any], torch.Tensor]:
        """The outputs, with the strides and the aliasing that PyTorch gives them, and the saved activations."""
        layout = Geometry((self._program.saved_bytes,), (1,), torch.uint8)
        saved = new_tensor(layout, self._device.memory, any_larger=self.is_generic)
        addresses = [x.const_data_ptr() for x in (saved, *arguments)] + [0] * len(self._tangents)
        bases = dict(zip(self._joint.primals, primals, strict=True))
        results = zip(self._joint.computed[0], self._run(0, addresses), self._computed, self._results[0], strict=True)
        bases.update((node, y if wanted is dense else conformed(y, wanted)) for node, y, wanted, dense in results)
        outputs = [
            alias_of(bases[y.base], y.geometry, y.byte_offset) if isinstance(y, _Alias) else y for y in self._outputs
        ]
        return outputs, saved

    def backward(
        self, saved: torch.Tensor, arguments: Sequence[torch.Tensor], tangents: Sequence[torch.Tensor]
    ) -> list[torch.Tensor | None]:
        """Only the arguments in `kept` are read. Hooks on saved tensors may have changed their strides."""
        kept = {
            place: conformed(arguments[place], self._arguments[place]) for place in self.kept if place < len(arguments)
        }
        tangents = [conformed(x, geometry) for x, geometry in zip(tangents, self._tangents, strict=True)]
        saved = conformed(saved, Geometry((self._program.saved_bytes,), (1,), torch.uint8))
        inputs = (saved, *map(kept.get, range(len(arguments))), *tangents)
        addresses = [0 if x is None else x.const_data_ptr() for x in inputs] + [0] * len(self._computed)
        results = iter(self._run(1, addresses))
        return [next(results) if self._joint.is_tensor(node) else None for node in self._joint.gradients]

    def _run(self, stage: int, addresses: list[int]) -> list[torch.Tensor]:
        results = [new_tensor(geometry, self._device.memory) for geometry in self._results[stage]]
        if self._program.costs[stage] >= PAUSES_OPENMP_FROM:
            system.pause_openmp()  # PyTorch's threads would spin on our cores for some milliseconds
        self._program.run(stage, addresses + [y.data_ptr() for y in results], context.kernel_times)
        return results


def _require_specs(found: Sequence[Spec], wanted: Sequence[Spec]) -> None:
    """Kernels write to buffers of the sizes that PyTorch expects."""
    for ours, theirs in zip(found, wanted, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise ShapeError(f"Lionet computes {ours} where PyTorch expects {theirs}")
