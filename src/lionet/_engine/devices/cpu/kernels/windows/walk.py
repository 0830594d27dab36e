"""Which pixels of a source each pixel of a target gathers from, along one axis: forwards or backwards."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

from lionet._engine.core.value import Shape
from lionet._engine.devices.cpu.codegen.values import Index, Mask, Register
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.devices.cpu.kernels.windows.sweep import Sweep, sweeps_of
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.ops.window import Window

_Number = TypeVar("_Number", int, Index)


class _Phase(NamedTuple, Generic[_Number]):
    """Going backwards over a stride, every `stride`th pixel is met by the same taps."""

    number: _Number
    start: _Number  # the source pixel under its first tap, at step 0
    first_tap: _Number  # the number of that tap in the op's window
    taps: _Number


Phase = _Phase[Index]


@dataclass(frozen=True)
class Walk:
    """At a step, a phase's target pixel is `step * target_stride + number`.

    Its source pixels are `start + step * source_stride + tap * dilation`.
    """

    source: int
    target: int
    source_stride: int
    target_stride: int
    dilation: int
    window: int  # how many taps the op has
    tap_step: int
    phases: tuple[_Phase[int], ...]

    @classmethod
    def forwards(cls, sweep: Sweep) -> Self:
        phase = _Phase(0, sweep.start, 0, sweep.size)
        return cls(sweep.pixels, sweep.places, sweep.stride, 1, sweep.dilation, sweep.size, 1, (phase,))

    @classmethod
    def backwards(cls, sweep: Sweep) -> Self:
        parts = [sweep.backwards(number) for number in range(min(sweep.stride, sweep.pixels))]
        phases = tuple(
            _Phase(number, back.start if taps else 0, taps.start, len(taps))
            for number, (back, taps) in enumerate(parts)
        )
        tap_step = min(taps.step for _, taps in parts)
        return cls(sweep.places, sweep.pixels, 1, sweep.stride, parts[0][0].dilation, sweep.size, tap_step, phases)

    @property
    def steps(self) -> int:
        return ceil_div(self.target, self.target_stride)

    @property
    def is_even(self) -> bool:
        """Whether all phases have equally many steps."""
        return self.target % self.target_stride == 0

    @property
    def taps(self) -> int:
        return max(1, *(phase.taps for phase in self.phases))

    @property
    def first(self) -> int:
        """The first source pixel that is needed. It is negative where there is padding."""
        return min(phase.start for phase in self.phases)

    def covered(self, steps: _Number) -> _Number:
        """How many source pixels so many steps span."""
        spread = max(phase.start for phase in self.phases) - self.first
        return (steps - 1) * self.source_stride + (self.taps - 1) * self.dilation + 1 + spread

    @property
    def stays_inside(self) -> bool:
        return self.first >= 0 and self.first + self.covered(self.steps) <= self.source

    def has_source(self, k: Kernel, phase: Phase, target: Index, tap: Index) -> Register:
        """Whether the pixel that a tap gathers for a pixel of the target lies inside the source."""
        pixel = k.index(phase.start + target // self.target_stride * self.source_stride + tap * self.dilation)
        return (pixel >= 0) & (pixel < self.source)

    def each_phase(self, k: Kernel) -> Iterator[Phase]:
        for number in k.loop(len(self.phases)):
            yield _Phase(number, *(k.look_up(column, number) for column in list(zip(*self.phases, strict=True))[1:]))

    def steps_of(self, phase: Phase) -> Index:
        return (
            self.steps if self.is_even else (self.target - phase.number + self.target_stride - 1) // self.target_stride
        )

    def number(self, phase: Phase, tap: Index) -> Index:
        return phase.first_tap + tap * self.tap_step

    def has_tap(self, k: Kernel, phase: Phase, tap: Index) -> Mask:
        fewest = min(each.taps for each in self.phases)
        is_certain = fewest == self.taps or (not isinstance(tap, Register) and tap < fewest)
        return None if is_certain else k.index(tap) < phase.taps


def walks_of(window: Window, image: Shape, *, backwards: bool = False) -> tuple[Walk, Walk]:
    """Down and across an image of (height, width), or backwards to it."""
    down, across = map(Walk.backwards if backwards else Walk.forwards, sweeps_of(window, image))
    return down, across
