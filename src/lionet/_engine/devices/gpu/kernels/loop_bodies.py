"""Loop bodies as C. Every kernel loads and stores through these, which is how prologues and epilogues are fused."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from lionet._engine.core import DType
from lionet._engine.devices.gpu.kernels import elementwise
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.graph.loop_body import Access, Compute, LoopBody, RootOutput

Index: TypeAlias = Sequence[str]  # a variable, or "0", for each axis


def read(k: GpuKernel, body: LoopBody, index: Index) -> str:
    return evaluate(k, body, index)[-1]


def read_if(k: GpuKernel, conditions: Sequence[str], dtype: DType, value: Callable[[], str]) -> str:
    """What `value` gives where the conditions hold, and zero elsewhere, without running its code."""
    result = k.let("0", elementwise.kind(dtype))
    with k.when(*conditions):
        k.do(f"{result} = {value()}")
    return result


def write(k: GpuKernel, body: LoopBody, index: Index, root_outputs: Sequence[str] = ()) -> list[str]:
    """Carry out an epilogue, but for its reductions, and give the value of each step."""
    values = evaluate(k, body, index, root_outputs)
    for each in body.stores:
        if each.reduce is None:
            store(k, body, each.target, index, values[each.step])
    return values


def evaluate(
    k: GpuKernel,
    body: LoopBody,
    index: Index,
    root_outputs: Sequence[str] = (),
    *,
    loaded: Mapping[Access, str] | None = None,
) -> list[str]:
    """The value of each step. `loaded` has the elements that are in registers already, as they were in memory."""
    values: list[str] = []
    for step in body.steps:
        if isinstance(step, Access) and loaded and step in loaded:
            values.append(k.let(elementwise.from_memory(loaded[step], step.dtype), elementwise.kind(step.dtype)))
        elif isinstance(step, Access):
            values.append(load(k, body, step, index))
        elif isinstance(step, Compute):
            inputs, source = [values[each] for each in step.inputs], body.steps[step.inputs[0]].dtype
            values.append(elementwise.apply(k, step.op, step.dtype, *inputs, source=source))
        else:
            value = root_outputs[step.output] if isinstance(step, RootOutput) else "0"
            rounded = elementwise.from_memory(elementwise.to_memory(value, step.dtype), step.dtype)
            values.append(k.let(rounded, elementwise.kind(step.dtype)))
    return values


def load(k: GpuKernel, body: LoopBody, access: Access, index: Index) -> str:
    if access.slot is None:
        return k.let(_offset(k, access, index), "i64")
    stored = element(k, body, access, index, written=False)
    return k.let(elementwise.from_memory(stored, access.dtype), elementwise.kind(access.dtype))


def store(k: GpuKernel, body: LoopBody, access: Access, index: Index, value: str) -> None:
    k.do(f"{element(k, body, access, index, written=True)} = {elementwise.to_memory(value, access.dtype)}")


def locate(k: GpuKernel, body: LoopBody, flat: str, axes: Sequence[int]) -> dict[int, str]:
    """A position among `axes`, the last of which changes fastest, as indices that are valid for this loop body alone.

    Axes that are contiguous with each other in every buffer are coalesced into the last, which saves divisions.
    """
    runs: list[tuple[int, int]] = []  # the last axis of each, and its length
    for axis in axes:
        if body.shape[axis] > 1:
            outer = runs.pop()[1] if runs and body.can_merge([runs[-1][0], axis]) else 1
            runs.append((axis, outer * body.shape[axis]))
    return dict(zip([axis for axis, _ in runs], k.unravel(flat, [length for _, length in runs]), strict=True))


def index_of(body: LoopBody, indices: Mapping[int, str]) -> list[str]:
    return [indices.get(axis, "0") for axis in range(len(body.shape))]


def buffer_of(k: GpuKernel, body: LoopBody, access: Access, *, written: bool) -> str:
    assert access.slot is not None
    nbytes = body.span(access) * access.dtype.itemsize
    return k.buffer(access.slot, elementwise.stored_kind(access.dtype), nbytes, written=written)


def element(k: GpuKernel, body: LoopBody, access: Access, index: Index, *, written: bool) -> str:
    return f"{buffer_of(k, body, access, written=written)}[{_offset(k, access, index)}]"


def _offset(k: GpuKernel, access: Access, index: Index) -> str:
    pairs = zip(index, access.strides, strict=True)
    terms = [f"{at} * {k.number(stride)}" for at, stride in pairs if stride and at != "0"]
    return " + ".join([*terms, k.argument(access.offset)] if access.offset else terms) or "0"
