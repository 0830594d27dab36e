"""The classic layers at which a net branches and joins. Their `axis` counts the batch axis."""

import functools
import itertools
from collections.abc import Sequence

import lionet as ln
from lionet._array.operands import as_axis, as_integers
from lionet._checks import as_count
from lionet._engine.core import Shape
from lionet._host.errors import ShapeError
from lionet.singa._classic.base import AutodiffLayer, SampleShape
from lionet.singa._types import Native


def _with_length(sample: Shape, axis: int, length: int) -> Shape:
    return (*sample[: axis - 1], length, *sample[axis:]) if axis else sample


def _common(shapes: Sequence[Shape], what: str) -> Shape:
    if len(set(shapes)) > 1:
        raise ShapeError(f"its inputs must agree in {what}, unlike {', '.join(map(str, shapes))}")
    return shapes[0]


class Split(AutodiffLayer):
    """Gives its input to each of `num_output` consumers."""

    _returns_list = True

    def __init__(self, name: str, num_output: int, input_sample_shape: SampleShape = None) -> None:
        self.num_output = as_count(num_output, "num_output")
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[list[Shape], list[Shape]]:
        return [sample] * self.num_output, []

    def _compute(self, training: bool, x: Native) -> list[Native]:
        return [x] * self.num_output


class Merge(AutodiffLayer):
    """Sums its inputs."""

    _takes_list = True

    def _shapes(self, samples: list[Shape]) -> tuple[Shape, list[Shape]]:
        return _common(samples, "shape"), []

    def _compute(self, training: bool, xs: list[Native]) -> Native:
        _common([x.shape for x in xs], "shape")
        return functools.reduce(ln.add, xs)


class Concat(AutodiffLayer):
    _takes_list = True

    def __init__(self, name: str, axis: int, input_sample_shapes: Sequence[Sequence[int]] | None = None) -> None:
        self.axis = axis
        super().__init__(name, input_sample_shapes)

    def _shapes(self, samples: list[Shape]) -> tuple[Shape, list[Shape]]:
        axis = as_axis(self.axis, len(samples[0]) + 1)
        _common([_with_length(sample, axis, 0) for sample in samples], f"all axes but {axis}")
        return _with_length(samples[0], axis, sum(sample[axis - 1] for sample in samples)), []

    def _compute(self, training: bool, xs: list[Native]) -> Native:
        return ln.concat(xs, self.axis)


class Slice(AutodiffLayer):
    """Cuts its input before each position in `slice_point`."""

    _returns_list = True

    def __init__(
        self, name: str, axis: int, slice_point: Sequence[int], input_sample_shape: SampleShape = None
    ) -> None:
        self.axis, self.slice_point = axis, as_integers(slice_point, "slice_point")
        super().__init__(name, input_sample_shape)

    def _lengths(self, length: int) -> list[int]:
        lengths = [end - start for start, end in itertools.pairwise([0, *self.slice_point, length])]
        if min(lengths) < 1:
            raise ShapeError(f"the cuts {list(self.slice_point)} must rise, and lie inside the length {length}")
        return lengths

    def _shapes(self, sample: Shape) -> tuple[list[Shape], list[Shape]]:
        if (axis := as_axis(self.axis, len(sample) + 1)) == 0:
            return [sample] * (len(self.slice_point) + 1), []
        return [_with_length(sample, axis, length) for length in self._lengths(sample[axis - 1])], []

    def _compute(self, training: bool, x: Native) -> list[Native]:
        self._lengths(x.shape[self.axis])
        return ln.split(x, list(self.slice_point), self.axis)
