"""Comparing two ways to compute a result. The data is made and compared on the device, and two numbers come back."""

from collections.abc import Callable, Sequence

import numpy as np

from lionet._engine.core import Spec, dtypes
from lionet._engine.devices.gpu.context import GpuContext
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered, GpuTarget
from lionet._engine.devices.gpu.kernels.pointwise import pointwise
from lionet._engine.graph.loop_body import Access, Compute, Fusion, LoopBody, Store
from lionet._engine.ops.arithmetic import Abs, Subtract
from lionet._engine.ops.elementwise import Cast
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.reductions import Max

_EXPECTED, _GOT, _MAXIMA = range(3)  # slots of the comparison


class Trial:
    """Operands are dense and random. Results start as NaN, or with `updates_result` as equal random numbers."""

    def __init__(
        self, target: GpuTarget, operands: Sequence[Spec], result: Spec, *, updates_result: bool = False
    ) -> None:
        self._specs = [*operands, result, result]
        seeds = [*range(1, len(operands) + 1), *[0 if updates_result else None] * 2]
        self._fills = [_fill(target, spec, seed) for spec, seed in zip(self._specs, seeds, strict=True)]
        self._comparison = _comparison(target, result)
        self.works = [work for lowered in (*self._fills, self._comparison) for work in lowered.works]  # to compile

    def difference(self, context: GpuContext, own: Callable[..., object], other: Callable[..., object]) -> float:
        """The largest, relative to the largest result. Both functions get the addresses of operands and result."""
        maxima = Spec((2,), dtypes.working(self._specs[-1].dtype))
        sizes = [*(spec.nbytes for spec in (*self._specs, maxima)), *self._comparison.temporaries]
        leases = [context.memory.allocate(nbytes) for nbytes in sizes]
        addresses = [lease.address for lease in leases]
        for fill, address in zip(self._fills, addresses, strict=False):
            context.launch_all(fill.works, [address])
        count = len(self._specs) - 2
        operands, compared = addresses[:count], addresses[count:]
        own(*operands, compared[_EXPECTED])
        other(*operands, compared[_GOT])
        context.launch_all(self._comparison.works, compared)
        error, largest = context.read(compared[_MAXIMA], maxima, (1,)).tolist()
        return float(error / np.maximum(largest, 1e-30))


def _fill(target: GpuTarget, spec: Spec, seed: int | None) -> GpuLowered:
    """Slot 0 gets numbers that are uniform from -1 to 1, or without a seed NaN."""
    body = LoopBody.loading(0, spec.dtype, (spec.size,))
    lowered = GpuLowered(target, Fusion(None, (), body, (0,), 1, True, ()))
    with lowered.each("fill", spec.size) as (k, flat):
        if seed is None:
            value = "FLOAT_OF(0x7FC00000)"
        else:
            bits = elementwise.apply(k, SplitMix64(), dtypes.int64, f"{flat} + {k.argument(seed << 40, 'i64')}")
            value = f"(f32)({bits} >> 40) / {1 << 23}"
        loop_bodies.store(k, body, next(body.accesses()), [flat], k.let(value, "f32"))
    return lowered


def _comparison(target: GpuTarget, result: Spec) -> GpuLowered:
    """The largest difference, which is NaN if either side has one, and the largest expected magnitude."""
    wide = dtypes.working(result.dtype)
    loads = [Access(slot, result.dtype, (1,)) for slot in (_EXPECTED, _GOT)]
    widened = [Compute(Cast(wide), (step,), wide) for step in (0, 1)]
    magnitudes = [Compute(Subtract(), (3, 2), wide), Compute(Abs(), (4,), wide), Compute(Abs(), (2,), wide)]
    stores = tuple(Store(step, Access(_MAXIMA, wide, (0,), place), Max((0,))) for place, step in enumerate((5, 6)))
    body = LoopBody((result.size,), (*loads, *widened, *magnitudes), stores)
    lowered = GpuLowered(target, Fusion(None, (), body, (0,), 3, True, ()))
    pointwise(lowered, body, (0,))
    return lowered
