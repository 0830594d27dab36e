"""Writing to a part of a tensor: in place where nothing can observe that, and otherwise to a copy."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from lionet._engine.core.context import context
from lionet._engine.core.dispatch import infer
from lionet._engine.core.op import Op
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Value


class Write(NamedTuple):
    """Stands for `target.assign(op(target, *operands))`."""

    op: Op
    target: Tensor
    operands: Sequence[Tensor]


def apply_writes(writes: Sequence[Write]) -> None:
    """Carry out writes to different tensors on one device: all of them or, on an error, none."""
    if writes and all(map(_needs_no_record, writes)) and _write_in_place(writes):
        return
    results = [op(target, *operands) for op, target, operands in writes]
    for write, result in zip(writes, results, strict=True):
        write.target._rebind(result)


def _needs_no_record(write: Write) -> bool:
    """Whether no graph, undo log or tape has to know of the write."""
    if context.recorder is not None or context.paused is not None or context.undo_log is not None:
        return False
    target, tensors = write.target, (write.target, *write.operands)
    if any(x.device is not target.device for x in tensors):
        return False
    return target._keeps_no_history() or all(x._source is None and x._batch is None for x in tensors)


def _write_in_place(writes: Sequence[Write]) -> bool:
    # No reference to a target's value may outlive a line, since the device copies one that is shared.
    operands = [[cast(Value, x._read()) for x in write.operands] for write in writes]
    for (op, target, _), values in zip(writes, operands, strict=True):
        infer(op, [target._read(), *values])
    ops, targets, _ = zip(*writes, strict=True)
    return writes[0].target.device.write_in_place(ops, targets, operands)
