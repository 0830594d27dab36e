"""Dynamic shapes: a fusion is lowered once with `Size`s for its lengths, and that template then serves other shapes."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from lionet._engine.core import Shape
from lionet._engine.core.sizes import GuardError, SizeTrace
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.planned.attention import qkv_places
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access, Fusion, LoopBody, Store
from lionet._engine.ops.attention import Attention, AttentionGrad
from lionet._engine.ops.conv import ConvInputGrad, ConvOp, ConvWeightGrad
from lionet._engine.ops.pool import PoolOp, Unpool

MAX_SKELETONS = 1024
MAX_VARIANTS = 256  # of one skeleton, which all layers of a kind may share

Kernels: TypeAlias = tuple[Sequence[Work], Sequence[int]]  # with the sizes of their temporary buffers
_Change: TypeAlias = Callable[[int, bool], int]  # takes a length or a stride, and whether it is certainly static


class _Template(NamedTuple):
    static: list[tuple[int, int]]  # the numbers that are built in, by their places among all
    replay: Callable[[Sequence[int]], Kernels]


class TemplateCache:
    """Templates are found by their *skeleton*: the fusion without its lengths and strides."""

    def __init__(self, lower: Callable[[Fusion], Lowered]) -> None:
        self._lower = lower
        self._templates: dict[Hashable, list[_Template]] = {}  # the least recently used first

    def kernels_for(self, fusion: Fusion, static_lengths: Collection[int]) -> Kernels | None:
        """None if the fusion is to be lowered for its own shape."""
        numbers: list[int] = []
        static: list[tuple[int, int]] = []
        lengths = {*static_lengths, *_channels(fusion)}

        def note(number: int, is_static: bool) -> int:
            if is_static:
                static.append((len(numbers), number))
            numbers.append(number)
            return 1 + len(numbers)  # so that the skeleton shows which accesses are equal

        skeleton = _mapped(fusion, lengths, note)
        variants = self._templates.pop(skeleton, [])
        self._templates[skeleton] = variants
        if len(self._templates) > MAX_SKELETONS:
            del self._templates[next(iter(self._templates))]
        for template in variants:
            if all(numbers[place] == number for place, number in template.static):
                with suppress(GuardError):
                    return template.replay(numbers)
        if len(static) == len(numbers):  # only now, since a dynamic length may happen to equal a static one
            return None

        trace = SizeTrace(numbers)
        sizes = iter(trace.inputs)
        lowered = self._lower(_mapped(fusion, lengths, lambda number, is_static: (next(sizes), number)[is_static]))  # type: ignore[arg-type, return-value]
        variants.insert(0, _Template(static, trace.replayer((tuple(lowered.works), tuple(lowered.temporaries)))))
        del variants[MAX_VARIANTS:]
        return variants[0].replay(numbers)


def _channels(fusion: Fusion) -> Shape:
    """The lengths that convolution, pooling and attention always build into their code."""
    op, bodies = fusion.op, (*fusion.operands, fusion.epilogue)
    if isinstance(op, Attention | AttentionGrad):
        return tuple(fusion.operands[place].shape[-1] for place in qkv_places(op))
    if not isinstance(op, ConvOp | PoolOp):
        return ()
    weight = bodies[2 if isinstance(op, ConvWeightGrad) else 1].shape if isinstance(op, ConvOp) else ()
    return (*weight, *(body.shape[1] for body in bodies))


def _mapped(fusion: Fusion, static_lengths: Collection[int], change: _Change) -> Fusion:
    """The fusion with its lengths and strides changed, always in the same order. 0, 1 and -1 stay, as its structure."""
    known: dict[Hashable, Access] = {}  # so that equal accesses stay equal

    def changed(numbers: Sequence[int], *, are_static: bool = False) -> tuple[int, ...]:
        return tuple([n if -1 <= n <= 1 else change(n, are_static or n in static_lengths) for n in numbers])

    def access(old: Access, shape: Shape) -> Access:
        key = old.slot, old.dtype, old.strides, old.offset  # a tuple is quicker to hash
        if (new := known.get(key)) is None:
            strides = changed(old.strides, are_static=_is_static(old, shape, static_lengths))
            new = known[key] = Access(old.slot, old.dtype, strides, old.offset)
        return new

    def body(old: LoopBody) -> LoopBody:
        steps = [access(step, old.shape) if isinstance(step, Access) else step for step in old.steps]
        stores = [Store(store.step, access(store.target, old.shape), store.reduce) for store in old.stores]
        return LoopBody(changed(old.shape), tuple(steps), tuple(stores))

    op = fusion.op
    op = replace(op, size=changed(op.size)) if isinstance(op, ConvInputGrad | Unpool) else op  # type: ignore[arg-type]
    operands, outputs = tuple(map(body, fusion.operands)), tuple(map(body, fusion.outputs))
    return replace(fusion, op=op, operands=operands, epilogue=body(fusion.epilogue), outputs=outputs)


def _is_static(access: Access, shape: Shape, static_lengths: Collection[int]) -> bool:
    """Whether it goes through a dense tensor of static lengths, such as a weight."""
    extent = size = 1
    for length, stride in zip(shape, access.strides, strict=True):
        if stride:
            if length not in static_lengths:
                return False
            extent, size = extent + (length - 1) * abs(stride), size * length
    return extent == size
