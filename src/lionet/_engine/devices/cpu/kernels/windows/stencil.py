"""A stencil along one axis: the source pixels that each target pixel gathers from, for an op or for its gradient."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

from lionet._engine.core import Shape
from lionet._engine.core.sizes import is_multiple, is_static
from lionet._engine.devices.cpu.codegen.values import Index, Mask, Register
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.devices.cpu.kernels.windows.geometry import ImageAxis, image_axes
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.ops.window import Window

_Number = TypeVar("_Number", int, Index)


class _StridePhase(NamedTuple, Generic[_Number]):
    """Going backwards over a stride, every `stride`th pixel is met by the same taps."""

    number: _Number
    start: _Number  # the source pixel under its first tap, at step 0
    first_tap: _Number  # the number of that tap in the op's window
    taps: _Number


StridePhase = _StridePhase[Index]


@dataclass(frozen=True)
class StencilAxis:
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
    phases: tuple[_StridePhase[int], ...]

    @classmethod
    def forwards(cls, axis: ImageAxis) -> Self:
        phase = _StridePhase(0, axis.start, 0, axis.size)
        return cls(axis.pixels, axis.outputs, axis.stride, 1, axis.dilation, axis.size, 1, (phase,))

    @classmethod
    def backwards(cls, axis: ImageAxis) -> Self:
        parts = [axis.backwards(number) for number in range(min(axis.stride, axis.pixels))]
        phases = tuple(
            _StridePhase(number, back.start if taps else 0, taps.start, len(taps))
            for number, (back, taps) in enumerate(parts)
        )
        tap_step = min(taps.step for _, taps in parts)
        return cls(axis.outputs, axis.pixels, 1, axis.stride, parts[0][0].dilation, axis.size, tap_step, phases)

    @property
    def steps(self) -> int:
        return ceil_div(self.target, self.target_stride)

    @property
    def is_even(self) -> bool:
        """Whether all phases certainly have equally many steps."""
        return is_multiple(self.target, self.target_stride)

    @property
    def taps(self) -> int:
        return max(1, *(phase.taps for phase in self.phases))

    @property
    def first(self) -> int:
        """The first source pixel that is needed. It is negative where there is padding."""
        return min(phase.start for phase in self.phases)

    def span(self, steps: _Number) -> _Number:
        """How many source pixels this many steps span."""
        spread = max(phase.start for phase in self.phases) - self.first
        return (steps - 1) * self.source_stride + (self.taps - 1) * self.dilation + 1 + spread

    @property
    def is_unpadded(self) -> bool:
        end = self.first + self.span(self.steps)
        return is_static(end, self.source) and self.first >= 0 and end <= self.source

    def has_source(self, k: Kernel, phase: StridePhase, target: Index, tap: Index) -> Register:
        """Whether the pixel that a tap gathers for a pixel of the target lies inside the source."""
        pixel = k.index(phase.start + target // self.target_stride * self.source_stride + tap * self.dilation)
        return (pixel >= 0) & (pixel < self.source)

    def each_phase(self, k: Kernel) -> Iterator[StridePhase]:
        _, *fields = zip(*self.phases, strict=True)
        for number in k.loop(len(self.phases)):
            yield _StridePhase(number, *(k.look_up(field, number) for field in fields))

    def steps_of(self, phase: StridePhase) -> Index:
        stride = self.target_stride
        return self.steps if self.is_even else (self.target - phase.number + stride - 1) // stride

    def number(self, phase: StridePhase, tap: Index) -> Index:
        return phase.first_tap + tap * self.tap_step

    def has_tap(self, k: Kernel, phase: StridePhase, tap: Index) -> Mask:
        fewest = min(each.taps for each in self.phases)
        is_certain = fewest == self.taps or (not isinstance(tap, Register) and tap < fewest)
        return None if is_certain else k.index(tap) < phase.taps


Stencil = tuple[StencilAxis, StencilAxis]  # the height, then the width


def stencil_axes(window: Window, image: Shape, *, backwards: bool = False) -> Stencil:
    """The stencil that reads an image of (height, width) or, `backwards`, writes its gradient."""
    down, across = map(StencilAxis.backwards if backwards else StencilAxis.forwards, image_axes(window, image))
    return down, across
