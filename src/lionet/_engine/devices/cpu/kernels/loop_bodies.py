"""Code generation for loop bodies. Every kernel reads its inputs with `read` and stores its results with `write`.

That is all there is to fusion: whatever element-wise work stands before or after an op is in those loop bodies.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Mask, Pointer, Register
from lionet._engine.devices.cpu.kernels import elementwise
from lionet._engine.devices.cpu.kernels.lowered import Kernel, unravel
from lionet._engine.graph.loop_body import Access, Compute, LoopBody, RootOutput, Store, Zero

LONG_CHAIN = 20  # the cost of an op from which on its instructions mostly wait for each other

Writer: TypeAlias = Callable[[Sequence[Index], Sequence[Register]], None]  # takes an index and the root's results


class At(NamedTuple):
    """A vector of elements: the index of the first, from which the others follow along `axis`."""

    start: Sequence[Index]
    lanes: int
    mask: Mask = None
    axis: int = -1


def has_long_chains(body: LoopBody) -> bool:
    """Whether it is bound by latency, and so gains from taking two vectors at a time."""
    return any(isinstance(step, Compute) and step.op.cost >= LONG_CHAIN for step in body.steps)


def read(k: Kernel, body: LoopBody, at: At) -> Register:
    return evaluate(k, body, at)[-1].splat(at.lanes)


def write(k: Kernel, body: LoopBody, at: At, given: Sequence[Register] = (), part: Index = 0) -> None:
    """Run an epilogue. Its reductions are added to their `part`th partial result."""
    with writing(k, body, at, part) as write_at:
        write_at(at.start, given)


@contextmanager
def writing(k: Kernel, body: LoopBody, at: At, part: Index) -> Iterator[Writer]:
    """Like `write`, for several indices that all reduce to the same place as `at`. The sums stay in registers."""
    totals = {
        each: k.variable(
            load(k, body, each.target, at, _part_offset(k, body, each, part), is_target=True).splat(at.lanes)
        )
        for each in body.reductions
    }

    def write_at(start: Sequence[Index], given: Sequence[Register]) -> None:
        here = at._replace(start=start)
        values = evaluate(k, body, here, given)  # all loads come before any store, so state can be updated in place
        for each in body.stores:
            value = values[each.step].splat(at.lanes)
            if each.reduce:
                totals[each].set(elementwise.apply(k, each.reduce.combine, value.type.dtype, totals[each].get(), value))
            else:
                store(k, body, each.target, here, value)

    yield write_at
    for each, total in totals.items():
        store_part(k, body, each, at, total.get(), part)


def prefetch(k: Kernel, body: LoopBody, at: At) -> None:
    """Prefetch the elements at an index, which may lie outside the loop body's shape."""
    for access in dict.fromkeys(body.streams()):
        is_written = body.stores_to(access)
        locate(k, body, access, at.start, written=is_written).prefetch(to_write=is_written)


def clear(k: Kernel, body: LoopBody, at: At, part: Index) -> None:
    """Start the `part`th partial result of an epilogue's reductions."""
    for each in body.reductions:
        store_part(k, body, each, at, start_of(k, each, at.lanes), part)


def start_of(k: Kernel, reduction: Store, lanes: int) -> Register:
    assert reduction.reduce is not None
    dtype = dtypes.working(reduction.target.dtype)
    return k.constant(reduction.reduce.start(dtype), IRType.of(dtype, lanes))


def store_part(k: Kernel, body: LoopBody, reduction: Store, at: At, value: Register, part: Index) -> None:
    store(k, body, reduction.target, at, value, _part_offset(k, body, reduction, part))


def _part_offset(k: Kernel, body: LoopBody, reduction: Store, part: Index) -> Index:
    size = body.span(reduction.target)
    return part * (k.argument(size, key=(reduction.target, "size")) if k.is_generic else size)


def evaluate(k: Kernel, body: LoopBody, at: At, given: Sequence[Register] = ()) -> list[Register]:
    """The value of each step. One that is the same in all lanes is a scalar."""
    values: list[Register] = []
    for step in body.steps:
        if isinstance(step, Access):
            values.append(load(k, body, step, at))
        elif isinstance(step, RootOutput):
            values.append(elementwise.rounded(given[step.output], step.dtype))
        elif isinstance(step, Zero):
            values.append(k.constant(0, IRType.of(dtypes.working(step.dtype), 1)))
        else:
            values.append(elementwise.apply(k, step.op, step.dtype, *(values[index] for index in step.inputs)))
    return values


def load(k: Kernel, body: LoopBody, access: Access, at: At, offset: Index = 0, *, is_target: bool = False) -> Register:
    stride = access.strides[at.axis]
    if access.slot is None:
        first = k.index(sum(_terms(k, access, at.start)))
        return first + _lane_offsets(k, access, at, wide=True) if stride and at.lanes > 1 else first
    pointer = locate(k, body, access, at.start, offset, written=is_target)
    if stride == 0 or at.lanes == 1:
        # Only a load that is valid wherever the kernel goes may be hoisted out of loops.
        stored = pointer.load(invariant=not any(access.strides) and not is_target and body.size > 1)
    elif stride == 1:
        stored = pointer.load(at.lanes, at.mask)
    else:
        stored = pointer.gather(_lane_offsets(k, access, at), at.mask)
    return elementwise.from_memory(stored, access.dtype)


def store(k: Kernel, body: LoopBody, access: Access, at: At, value: Register, offset: Index = 0) -> None:
    pointer = locate(k, body, access, at.start, offset, written=True)
    stored = elementwise.to_memory(value, access.dtype)
    stride = access.strides[at.axis]
    if at.lanes == 1 or stride == 0:  # with no stride, the axis has one element
        pointer.store(stored.lane(0) if stored.type.lanes > 1 else stored)
    elif stride == 1:
        pointer.store(stored, at.mask)
    else:
        pointer.scatter(_lane_offsets(k, access, at), stored, at.mask)


def locate(
    k: Kernel, body: LoopBody, access: Access, index: Sequence[Index], offset: Index = 0, *, written: bool = False
) -> Pointer:
    assert access.slot is not None
    nbytes = body.span(access) * access.dtype.itemsize
    pointer = k.buffer(access.slot, elementwise.stored_as(access.dtype), nbytes, written=written)
    return pointer.moved(*_terms(k, access, index), offset)


def _terms(k: Kernel, access: Access, index: Sequence[Index]) -> list[Index]:
    strides = [_stride(k, access, axis) for axis in range(len(index))]
    pairs = zip(index, strides, access.strides, strict=True)
    offset = access.offset and k.argument(access.offset, key=(access, "offset"))  # so that slices share their code
    return [offset, *(position * stride for position, stride, is_moving in pairs if is_moving)]


def _stride(k: Kernel, access: Access, axis: int) -> Index:
    stride = access.strides[axis]
    is_fixed = not k.is_generic or stride == 0 or (stride == 1 and axis == len(access.strides) - 1)
    return stride if is_fixed else k.argument(stride, key=(access, axis))


def _lane_offsets(k: Kernel, access: Access, at: At, *, wide: bool = False) -> Register:
    """They are 32-bit where that is enough, which makes a gather twice as fast."""
    axis = at.axis % len(access.strides)
    stride = k.index(_stride(k, access, axis))
    if not wide and abs(access.strides[axis]) * at.lanes < 1 << 31:
        return k.ramp(at.lanes) * stride.converted("trunc", dtypes.int32)
    return k.ramp(at.lanes, dtype=dtypes.int64) * stride


def index_along(body: LoopBody, axes: Sequence[int], flat: Index) -> list[Index]:
    """An index for each of `axes`, which `flat` counts through. It spares the divisions where strides allow."""
    lengths = [body.shape[axis] for axis in axes]
    if not body.can_merge(axes):
        return unravel(flat, lengths)
    innermost = max((axis for axis, length in enumerate(lengths) if length > 1), default=None)
    return [flat if axis == innermost else 0 for axis in range(len(axes))]
