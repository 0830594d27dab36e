"""Random inputs: for the samples of the op table, and in awkward shapes and layouts."""

import numpy as np
import pytest

import lionet as ln
from lionet._engine.core.op import OP_TABLE
from lionet._tools.doctor.cases import draw

LENGTHS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 17)


def draw_inputs(rng, sample, dtype):
    return [draw(rng, item.shape, item.dtype or dtype, item.low, item.high) for item in sample.inputs]


def op_cases(keep=lambda op: True):
    """Parameters (op, sample) for each sample of each op class in the table that `keep` accepts."""
    return [
        pytest.param(cls(**sample.settings), sample, id=f"{cls.__name__}-{index}")
        for cls in OP_TABLE
        if keep(cls)
        for index, sample in enumerate(cls.samples)
    ]


def exact(array, **options):
    """A tensor in the array's own type, even if that is float64."""
    return ln.tensor(array, array.dtype, **options)


def draw_shape(rng, least_axes=0, most_axes=4, empty=True):
    shape = [int(rng.choice(LENGTHS)) for _ in range(rng.integers(least_axes, most_axes + 1))]
    if empty and shape and rng.random() < 0.12:
        shape[rng.integers(len(shape))] = 0
    return tuple(shape)


def scattered(rng, array):
    """A tensor with the array's elements, which is as a rule a transposed, reversed or strided view."""
    base, view = as_view(rng, array)
    return view(exact(base))


def as_view(rng, array):
    """Another array, and a function that takes a view with this one's elements from a tensor of that."""
    if rng.random() < 0.3:
        return array, lambda x: x
    order = rng.permutation(array.ndim)
    moved = array.transpose(order)
    steps = [int(rng.choice([1, 1, 2, -1])) for _ in moved.shape]
    base = np.ones([1 + length * abs(step) for length, step in zip(moved.shape, steps, strict=True)], array.dtype)
    key = (*(slice(1, None, step) if step > 0 else slice(None, 0, step) for step in steps), ...)
    base[key] = moved
    return base, lambda x: x[key].transpose(np.argsort(order).tolist())
