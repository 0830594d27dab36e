"""Dispatch: every op passes through `apply`, which checks it, runs or records it, and tapes it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from lionet._engine.core import tape
from lionet._engine.core.context import context
from lionet._engine.core.device import Device, PreparedOp, get_device
from lionet._engine.core.symbolic import SYMBOLIC, size_oblivious
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Placed, Shape, Spec, Value
from lionet._host import system
from lionet._host.errors import DeviceError, OutOfMemoryError, ShapeError

if TYPE_CHECKING:
    from lionet._engine.core.op import Op

MAX_AXES = 32
MAX_ELEMENTS = 1 << 48  # keeps all address arithmetic far from overflow
# Not a container's limit, which views, fused intermediates and a GPU's tensors may well exceed.
MAX_BYTES: int = system.physical_memory() or MAX_ELEMENTS  # views too: reading a larger one would take for ever
MAX_PREPARED_OPS = 8192

_prepared_ops: dict[Hashable, PreparedOp] = {}


def apply(op: Op, *inputs: Tensor, device: Device | None = None) -> tuple[Tensor, ...]:
    """Apply `op` and give all its outputs. Only an op without inputs needs a `device`."""
    if op.autocast is not None and context.autocast is not None:
        op, inputs = op.autocast(context.autocast, inputs)
    values: list[Any] = []
    has_history, batch = False, None
    device = inputs[0]._value.device if inputs else get_device(device)
    recorder = context.recorder
    is_eager = recorder is None and context.paused is None  # and so no length is symbolic
    for tensor in inputs:
        value = tensor._value
        if recorder is not None:
            value = recorder.read(tensor)
        elif not is_eager or type(value) is not Value:
            value = tensor._read()
        values.append(value)
        has_history = has_history or tensor._source is not None
        if tensor._batch is not None and tensor._batch is not batch:
            batch = tensor._batch.joined(batch)
        if value.device is not device:
            raise DeviceError(
                f"{op.name} got tensors on {device} and on {value.device}; move one of them with .to(device)"
            )

    produced: Sequence[Placed]
    if recorder is not None:
        produced = recorder.record(op, values, infer(op, values), device)
    elif is_eager and device.prepares_ops and not op.has_effects:
        produced = _prepared(op, values, device)(values)
    else:
        produced = device.run(op, values, infer(op, values))
    outputs = tuple([Tensor._of(value, None, batch) for value in produced])

    if has_history and context.taping:
        tape.record_op(op, inputs, values, outputs)
    return outputs


def _prepared(op: Op, inputs: Sequence[Value], device: Device) -> PreparedOp:
    """Shape inference and the choice of a kernel are done once for all inputs that are alike. Errors are not cached."""
    parts: list[object] = [id(device), type(op), op]  # ops without settings all have one hash
    for value in inputs:
        parts += value.shape, value.dtype, value.data.strides, type(value.data)
    key = tuple(parts)
    prepared = _prepared_ops.get(key)
    if prepared is None:
        results = [Spec(result.shape, result.dtype) for result in infer(op, inputs)]  # a rule may return its input
        if len(_prepared_ops) >= MAX_PREPARED_OPS:
            _prepared_ops.clear()  # which needs no lock, and costs little: devices keep their compiled programs
        prepared = _prepared_ops[key] = device.prepare(op, inputs, results)
    return prepared


def infer(op: Op, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
    """The specs of an op's outputs, if it accepts the inputs."""
    inferred = op.infer(*inputs)
    results = inferred if isinstance(inferred, tuple) else (inferred,)
    for result in results:
        check_size(op.name, result.shape, result.dtype.itemsize)
    return results


@size_oblivious
def check_size(name: str, shape: Shape, itemsize: int) -> None:
    """Refuse a shape that no tensor can have on this machine. `name` is what would make it."""
    extent = 1
    for length in shape:
        extent *= length or 1
    if type(extent) in SYMBOLIC:  # it is never allocated
        return
    if extent > MAX_ELEMENTS or len(shape) > MAX_AXES:
        raise ShapeError(f"{name} would give shape {shape}; a tensor has at most {MAX_AXES} axes and 2**48 elements")
    if extent * itemsize > MAX_BYTES:
        raise OutOfMemoryError(
            f"{name} would give shape {shape}, which spans {extent * itemsize / 2**30:,.1f} GiB; "
            f"this machine has {MAX_BYTES / 2**30:,.1f} GiB"
        )
