"""What a device is checked on: the samples of the op table, and a few that are large enough for every kernel."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lionet._engine.core import Array, DType, DTypeLike, Shape, dtypes
from lionet._engine.core.op import OP_TABLE, Op, RandomInput, Sample
from lionet._engine.ops.arithmetic import Add
from lionet._engine.ops.attention import Attention
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad
from lionet._engine.ops.lookup import AddRows, CheckRange
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.precision import Gemm
from lionet._engine.ops.reductions import Max, Sum
from lionet._engine.ops.window import Window


class Case(NamedTuple):
    op: Op
    inputs: tuple[RandomInput, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.op.name} of {' and '.join(str(x.shape) for x in self.inputs) or 'nothing'} in {self.dtype}"


def draw(
    rng: np.random.Generator, shape: Shape, dtype: DTypeLike = dtypes.float32, low: float = -2.0, high: float = 2.0
) -> Array:
    """An array with elements from `low` to `high`, as far as the type has them."""
    dtype = dtypes.as_dtype(dtype)
    if dtype == dtypes.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtypes.is_float(dtype):
        largest = dtypes.greatest_finite(dtype)
        return np.asarray(rng.uniform(max(low, -largest), min(high, largest), shape)).astype(dtype)
    least, greatest = dtypes.limits(dtype)
    first, last = (int(min(max(bound, least), greatest)) for bound in (np.ceil(low), np.floor(high)))
    return np.asarray(rng.integers(first, last, shape, endpoint=True)).astype(dtype)


def table_cases(*, everything: bool) -> Iterator[Case]:
    """Each sample in each type. Short of `everything`, an op's other types get only its first sample.

    And a composite, which is made of ops that are checked by themselves, gets float16 as its only other type.
    """
    for cls in OP_TABLE:
        usual = dtypes.float32 if dtypes.float32 in cls.accepts else cls.accepts[-1]
        for number, sample in enumerate(cls.samples):
            for dtype in cls.accepts:
                is_wanted = number == 0 and (dtype == dtypes.float16 or not issubclass(cls, Composite))
                if everything or dtype == usual or is_wanted:
                    yield Case(cls(**sample.settings), sample.inputs, dtype)


def large_cases() -> Iterator[Case]:
    """These reach each tile size, split-K, multi-pass reductions, vectors, attention's forms and the libraries."""
    window = Window((3, 3), stride=(2, 2), before=(1, 1), after=(1, 1))
    images, weight, result = (4, 40, 27, 29), (72, 40, 3, 3), (4, 72, 14, 15)
    gemms: list[tuple[Gemm, Sample]] = [
        (MatMul(), Sample((301, 259), (259, 135))),
        (Conv(window, 1), Sample(images, weight)),
        (ConvInputGrad(window, 1, images[2:]), Sample(result, weight)),
        (ConvWeightGrad(window, 1), Sample(images, result)),
    ]
    wide = [(replace(op, wide=True), sample) for op, sample in gemms]  # as under autocast
    attention = Attention(0.125, causal=True), Sample(*[(2, 4, 150, 64)] * 3)
    rows = RandomInput((700,), 0, 89, dtypes.int64)
    others = [
        (MatMul(), Sample((1500, 21), (21, 1420))),
        (MatMul(), Sample((3, 2, 90, 170), (2, 170, 101))),
        (MatMul(), Sample((3, 1000), (1000, 5))),
        (Sum((1,)), Sample((3, 5000))),
        (Sum((0, 2)), Sample((700, 5, 7))),
        (Max((0,)), Sample((5000, 3))),
        (AddRows(), Sample((90, 33), rows, (700, 33))),
        (Add(), Sample((2050, 512), (512,))),
        attention,
        (Attention(0.125, causal=False), Sample((4, 1, 64), (4, 300, 64), (4, 300, 64), (300,))),
    ]
    yield from (Case(op, sample.inputs, dtype) for op, sample in gemms for dtype in dtypes.FLOATS)
    yield from (Case(op, sample.inputs, dtypes.float32) for op, sample in others)
    yield from (Case(op, sample.inputs, dtypes.bfloat16) for op, sample in (*wide, attention))
    yield Case(CheckRange(range(90)), (rows,), dtypes.int64)
