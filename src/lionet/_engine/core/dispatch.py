"""The one door: every op passes through `apply`, which checks it, runs or records it, and tapes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lionet._engine.core import tape
from lionet._engine.core.context import context
from lionet._engine.core.device import Device, get_device
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Placed, Spec
from lionet._host.errors import DeviceError, ShapeError

if TYPE_CHECKING:
    from lionet._engine.core.op import Op

MAX_AXES = 32
MAX_ELEMENTS = 1 << 48  # keeps all address arithmetic far from overflow


def apply(op: Op, *inputs: Tensor, device: Device | None = None) -> tuple[Tensor, ...]:
    """Apply `op` and give all its outputs. Only an op without inputs needs a `device`."""
    values: list[Any] = [tensor._read() for tensor in inputs]
    device = values[0].device if values else get_device(device)
    for value in values:
        if value.device is not device:
            raise DeviceError(
                f"{op.name} got tensors on {device} and on {value.device}; move one of them with .to(device)"
            )
    results = infer(op, values)

    recorder = context.recorder
    produced: Sequence[Placed]
    if recorder is None:
        produced = device.run(op, values, results)
    else:
        produced = recorder.record(op, values, results, device)
    outputs = tuple(map(Tensor._of, produced))

    if context.taping and any(tensor._source for tensor in inputs):
        tape.record_op(op, inputs, values, outputs)
    return outputs


def infer(op: Op, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
    """The specs of an op's outputs, if it accepts the inputs."""
    inferred = op.infer(*inputs)
    results = inferred if isinstance(inferred, tuple) else (inferred,)
    for result in results:
        extent = 1
        for length in result.shape:
            extent *= length or 1
        if extent > MAX_ELEMENTS or len(result.shape) > MAX_AXES:
            raise ShapeError(
                f"{op.name} would give shape {result.shape}; a tensor has at most {MAX_AXES} axes and 2**48 elements"
            )
    return results
