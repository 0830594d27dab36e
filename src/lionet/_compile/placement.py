"""The device and type that NumPy arguments take, which must be chosen before the function has run."""

from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from lionet._array.operands import host_array
from lionet._compile import chains
from lionet._compile.bytecode import all_accesses
from lionet._compile.guards import read_attribute
from lionet._compile.purity import Origin, origin_of
from lionet._compile.sources import Sources
from lionet._engine.core import Array, Device, Tensor, dtypes, get_device
from lionet._engine.core.state import Guarded, Persistent, Trainable, pending_dtype

MAX_FUNCTIONS = 200  # that are searched for weights


class Placement(NamedTuple):
    device: Device
    keeps_float64: bool  # or else such arrays become float32, as they do in `ln.tensor`

    def converted(self, array: Array) -> Array:
        return array if self.keeps_float64 or array.dtype != dtypes.float64 else host_array(array)


def placement_for(leaves: Sequence[object], roots: Sequence[object]) -> Placement:
    """Arrays go to the device of the other arguments or of the weights, and stay float64 if the weights are."""
    arguments = [leaf for leaf in leaves if type(leaf) is Tensor]
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
    has_float64 = any(array.dtype == dtypes.float64 for array in arrays)
    if arguments and not has_float64:
        return Placement(arguments[0].device, keeps_float64=False)
    sources = _near(roots, Sources() if has_float64 else _FirstWeight())
    near = sorted(sources.tensors, key=lambda x: (not isinstance(x, Trainable), not isinstance(x, Persistent)))
    device = next((x.device for x in (*arguments, *near)), None) or get_device()
    pending = [pending_dtype(item) for item in sources.seen.values() if issubclass(type(item), Guarded)]  # type: ignore[arg-type]
    weights = [x.dtype for x in near if isinstance(x, Trainable) and x.ndim]
    weights += [dtype for dtype in pending if dtype is not None]
    # An optimiser keeps its rate in float64 whatever the weights will be.
    others = [x.dtype for x in (*arguments, *near) if dtypes.is_float(x.dtype) and (x.ndim or not _is_state(x))]
    if isinstance(roots[0], Guarded):  # as in an eager call of the layer
        return Placement(device, keeps_float64=dtypes.float64 in (*weights, *others))
    return Placement(device, keeps_float64=set(weights or others) == {dtypes.float64})


class _FirstWeight(Sources):
    """Looks no further than the first weight, which is enough to tell the device."""

    def hold(self, label: str, item: Any) -> object:
        held = super().hold(label, item)
        if issubclass(type(item), Trainable):
            self._waiting.clear()
        return held


def _near(roots: Sequence[object], sources: Sources) -> Sources:
    """What the roots hold and what their code names, as if every line of it ran, up to the first weights."""
    for root in roots:
        sources.add("", root)
    for count, function in enumerate(sources.functions):  # which grows meanwhile
        if count == MAX_FUNCTIONS or any(isinstance(x, Trainable) for x in sources.tensors):
            break
        if origin_of(function.__globals__.get("__name__")) is Origin.USER:
            for code in _with_nested(function.__code__):
                sources.enter(code, {})
                chains.read(sources, all_accesses(code), function.__globals__, _cells(function))
            sources.use_held()
            sources.drain()
    return sources


def _is_state(x: Tensor) -> bool:
    return isinstance(x, Persistent) and not isinstance(x, Trainable)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _cells(function: FunctionType) -> dict[str, object]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: read_attribute(cell, "cell_contents") for name, cell in cells}
