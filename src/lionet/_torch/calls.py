"""Calling a PyTorch module on Lionet's tensors, through the traces that have been made of it."""

import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from lionet._array.operands import as_tensor
from lionet._compile.call import write_to_array
from lionet._compile.guards import refill
from lionet._compile.tracing import CallRecording
from lionet._engine.core import Device, Tensor, get_device, tape
from lionet._engine.core.constants import from_value
from lionet._engine.core.context import Recorder, context
from lionet._engine.core.handles import rebind, set_source, value_of
from lionet._engine.core.symbolic import evaluate, is_symbolic
from lionet._host import settings
from lionet._host.errors import CaptureError, LionetError, RecompileWarning, ShapeError, UnsupportedError
from lionet._host.interrupts import uninterrupted
from lionet._torch import trees
from lionet._torch.export import Export, Input, Signature, Slot, may_need_plain_lengths
from lionet._torch.externals import Externals
from lionet._torch.hooks import HookedPart
from lionet._torch.sizes import Expression
from lionet._torch.sources import reading_of
from lionet._torch.tensors import DTYPES, as_torch, copied_value

MAX_EXPORTS = 32  # kept for each module; the least recently used goes first
EXPORTS_BEFORE_WARNING = 8


class _Entry(NamedTuple):
    key: Hashable  # all of a call but the lengths of its arguments
    signature: Signature
    export: Export


class ModuleCalls:
    """The traces of one module. Each holds while the Python state that it read is unchanged, such as the mode."""

    def __init__(self, module: torch.nn.Module, externals: Externals) -> None:
        self._module, self._externals = module, externals
        self._exports: list[_Entry] = []  # the last one used first
        self._lengths: dict[Hashable, list[tuple[set[int], ...]]] = {}  # that each axis of each input has had
        self._cause = ""
        self.count = 0  # of the traces so far

    def __reduce__(self) -> tuple[Any, ...]:
        return ModuleCalls, (self._module, self._externals)

    def __call__(
        self, args: Any, kwargs: Any, state: Sequence[tuple[dict[str, Any], str, Tensor]], hooked: Sequence[HookedPart]
    ) -> Any:
        """`state` has, for each parameter and buffer, the dict that PyTorch keeps it in, its name and its tensor."""
        leaves: list[Any] = []
        structure = trees.flatten((args, kwargs), leaves)
        tensors = [each for each in (*(x for _, _, x in state), *leaves) if isinstance(each, Tensor)]
        device = tensors[0].device if tensors else get_device()
        distinct = {id(leaf): _as_input(leaf, device) for leaf in leaves}
        argument_count = len(distinct)
        distinct |= {id(x): x for _, _, x in state}
        places = {key: place for place, key in enumerate(distinct)}
        inputs = list(distinct.values())

        specs = tuple(Input(x.shape, x.dtype) for x in inputs)
        autocast = context.autocast and context.autocast.operands
        leaf_places = tuple(places[id(leaf)] for leaf in leaves)
        signature = Signature(structure, leaf_places, specs, context.taping, autocast, tuple(hooked))
        slots = [Slot(members, name, places[id(x)]) for members, name, x in state]
        export = self._export_for(signature, argument_count, slots, inputs)
        if context.recorder is not None:
            self._guard(context.recorder, export)
        written = [(leaf, at) for leaf, at in zip(leaves, leaf_places, strict=True) if at in export.written]
        if isinstance(context.recorder, CallRecording):
            context.recorder.written_arrays.update(id(leaf) for leaf, _ in written)

        self._externals.forgotten |= export.forgotten
        inputs += [self._externals.get(each, device) for each in export.externals]
        self._externals.written.update(inputs[place] for place in export.written if place >= argument_count)
        for moved in export.moved:
            self._externals.share(moved)
        outputs = iter(export.run([self._operand(x) for x in inputs], device))
        result, changed = trees.unflatten(export.results, outputs)
        with uninterrupted():
            for place, value in zip(export.written, outputs, strict=True):
                rebind(inputs[place], value.astype(inputs[place].dtype))
                if value.requires_grad and not inputs[place].requires_grad:
                    self._externals.with_history[inputs[place]] = value_of(inputs[place])
        for leaf, place in written:
            if isinstance(leaf, np.ndarray | torch.Tensor):
                copy_into(leaf, inputs[place])
        for key, new in changed.items():
            _write_back(args[key] if isinstance(key, int) else kwargs[key], new)
        return result

    def _operand(self, x: Tensor) -> Tensor:
        """State keeps no history. So a gradient that PyTorch would pass on to an earlier call is an error."""
        operand, with_history = x.copy(), self._externals.with_history
        if x in with_history and with_history[x] is value_of(x):
            message = (
                f"a gradient would pass to an earlier call of {type(self._module).__name__}, through a tensor that "
                "it keeps from call to call. Pass that tensor in and return it, or detach() it in forward."
            )
            set_source(operand, (tape.Barrier(message, 1), 0))
        return operand

    def _guard(self, recorder: Recorder, export: Export) -> None:
        if export.effect:
            recorder.effects.append(export.effect)
        else:
            label = f"the PyTorch module {type(self._module).__name__}"
            recorder.readings += [(label, reading_of(export.sources.guards)), (label, export.has_same_tensors)]

    def _export_for(self, signature: Signature, count: int, slots: Sequence[Slot], inputs: Sequence[Tensor]) -> Export:
        """The first `count` inputs are arguments, whose lengths may be dynamic, or symbolic under ONNX export."""
        shapes = [each.shape for each in signature.inputs[:count]]
        kinds = tuple((len(each.shape), each.dtype) for each in signature.inputs[:count])
        key = signature._replace(inputs=signature.inputs[count:]), kinds
        examples = [tuple(max(evaluate(n, {}), 2) if is_symbolic(n) else n for n in shape) for shape in shapes]
        requires_grad = [x.requires_grad for x in inputs]
        make = partial(Export, self._module, slots=slots, requires_grad=requires_grad)
        similar = (each for each in self._exports if each.key == key and _fits(each, shapes, examples))
        fitting = [each for each in similar if each.export.takes(requires_grad)]
        entry = next((each for each in fitting if each.export.holds()), None)
        if entry is None:
            self._cause = fitting[0].export.why_outdated() if fitting else self._cause
            self._exports = [each for each in self._exports if each.export.has_same_tensors()]
            unseen = [tuple(set[int]() for _ in shape) for shape in shapes]
            seen = self._lengths.setdefault((signature.arguments, kinds), unseen)
            dynamic = map(_dynamic_input, signature.inputs, examples, seen)
            wanted = signature._replace(inputs=(*dynamic, *signature.inputs[count:]))
            try:
                entry = _Entry(key, wanted, self._counted(make, wanted))
            except Exception as error:
                if not may_need_plain_lengths(error) or wanted == signature or any(map(is_symbolic, chain(*shapes))):
                    raise
            if entry is None:
                self._cause = "it may need its lengths as plain integers, as NumPy's functions and `type` do"
                entry = _Entry(key, signature, self._counted(make, signature))
        if entry.export.effect:
            self._cause = entry.export.effect
        else:
            self._exports = [entry, *(each for each in self._exports if each is not entry)][:MAX_EXPORTS]
        _, signature, export = entry
        if failure := export.guards.failure(_dynamic_lengths(signature.inputs, shapes)):
            raise _refusal(failure, signature, export, make)
        return export

    def _counted(self, make: Callable[[Signature], Export], signature: Signature) -> Export:
        name = type(self._module).__name__
        cause = self._cause or f"it was called with shapes {[signature.inputs[at].shape for at in signature.places]}"
        self._cause, self.count = "", self.count + 1
        if settings.debugging("recapture"):
            print(f"lionet: tracing the PyTorch module {name} because {cause}", file=sys.stderr)
        if self.count == EXPORTS_BEFORE_WARNING:
            message = f"the PyTorch module {name} has been traced {self.count} times, now because {cause}"
            warnings.warn(message, RecompileWarning, stacklevel=7)
        return make(signature)


def _refusal(guard: Expression, signature: Signature, export: Export, make: Callable[[Signature], Export]) -> Exception:
    """ONNX export asks what happens where a guard fails. Only if the module fails too may the axis stay free."""
    lengths = _dynamic_lengths(signature.inputs, [each.shape for each in signature.inputs])
    for place in export.guards.places(guard):
        for other in (lengths[place] + 1, *(2**power for power in range(1, 24))):
            trial = [*lengths[:place], other, *lengths[place + 1 :]]
            if not export.guards.meets(guard, trial):
                try:
                    make(signature._replace(inputs=_with_lengths(signature.inputs, trial)))
                except LionetError:  # the module itself takes that length
                    pass
                except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                    return ShapeError(str(error))
                break
    return UnsupportedError("the PyTorch module branches on a length")


def _write_back(old: Any, new: Any) -> None:
    """Give an argument the contents that the module gave to its copy."""
    if isinstance(old, tuple):
        for pair in zip(old, new, strict=True):
            _write_back(*pair)
    elif isinstance(old, list | dict):
        refill(old, new)
    elif old is not new and not isinstance(new, Tensor):
        refill(vars(old), vars(new))


def copy_into(given: Any, written: Tensor) -> None:
    """Pass a write on to an argument that is an array or one of PyTorch's tensors."""
    if isinstance(context.recorder, CallRecording):
        raise CaptureError(
            f"the PyTorch module writes to its argument, a {type(given).__name__} that the compiled function was not "
            "given: pass that to the function, or give the module a copy made by ln.tensor"
        )
    if context.recorder is None and isinstance(given, torch.Tensor):
        given.detach().copy_(as_torch(written))
    elif context.recorder is None:
        write_to_array(given, written)


def _as_input(leaf: Any, device: Device) -> Tensor:
    if isinstance(leaf, torch.Tensor):
        return from_value(copied_value(leaf, device)) if leaf.dtype in DTYPES else as_tensor(leaf, device)
    return as_tensor(leaf, device)


def _dynamic_input(spec: Input, example: tuple[int, ...], seen: Sequence[set[int]]) -> Input:
    """Batch sizes and lengths are dynamic at once. An image's size, which traces slowly, is once it has changed."""
    for lengths, length in zip(seen, example, strict=True):
        lengths.add(length)
    axes = [
        axis
        for axis, length in enumerate(example)
        if length > 1 and (axis == 0 or len(example) <= 3 or len(seen[axis]) > 1 or is_symbolic(spec.shape[axis]))
    ]
    return Input(example, spec.dtype, tuple(axes))


def _fits(entry: _Entry, shapes: Sequence[Any], examples: Sequence[Any]) -> bool:
    inputs = entry.signature.inputs
    for spec, shape, example in zip(inputs, shapes, examples, strict=False):
        for axis, length in enumerate(example):
            is_fixed = not is_symbolic(shape[axis]) and length == spec.shape[axis]
            if not (length > 1 if axis in spec.dynamic_axes else is_fixed):
                return False
    return entry.export.guards.failure(_dynamic_lengths(inputs, examples)) is None


def _dynamic_lengths(inputs: Sequence[Input], shapes: Sequence[Any]) -> list[int]:
    return [shape[axis] for spec, shape in zip(inputs, shapes, strict=False) for axis in spec.dynamic_axes]


def _with_lengths(inputs: Sequence[Input], lengths: Sequence[int]) -> tuple[Input, ...]:
    """Inputs of fixed shapes, with these lengths for the axes that were dynamic."""
    given = iter(lengths)
    return tuple(
        Input(tuple(next(given) if axis in spec.dynamic_axes else n for axis, n in enumerate(spec.shape)), spec.dtype)
        for spec in inputs
    )
