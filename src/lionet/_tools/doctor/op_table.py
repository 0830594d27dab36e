"""Running cases on a device against their references in float64.

Many cases go into one graph, and share their inputs where they can, since compiling is most of what a case costs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lionet._engine.core import Array, Device, DType, apply, dtypes
from lionet._engine.core.context import changed
from lionet._engine.core.handles import tensor_of
from lionet._engine.core.op import RandomInput
from lionet._engine.core.recording import Recording
from lionet._engine.core.timing import KernelTime
from lionet._host.errors import LionetError
from lionet._tools.doctor.cases import Case, draw

# Relative to the largest result. OpenCL allows its functions 16 units in the last place, and the CPU uses Winograd.
TOLERANCES = {dtypes.float16: 4e-3, dtypes.bfloat16: 3e-2, dtypes.float32: 2e-5, dtypes.float64: 1e-12}
CASES_PER_GRAPH = 64
Tolerances = Mapping[DType, float]
InputKey = tuple[int, RandomInput]  # with its position among the op's inputs


class CaseResult(NamedTuple):
    case: Case
    error: str  # empty if it passed
    ran_in_numpy: bool  # wholly or in part


def check(device: Device, cases: Iterable[Case], tolerances: Tolerances = TOLERANCES) -> Iterator[CaseResult]:
    by_inputs = sorted(cases, key=lambda case: (case.dtype.name, case.inputs[0].shape if case.inputs else ()))
    for start in range(0, len(by_inputs), CASES_PER_GRAPH):
        yield from _check_batch(device, by_inputs[start : start + CASES_PER_GRAPH], tolerances)


def _check_batch(device: Device, cases: Sequence[Case], tolerances: Tolerances) -> list[CaseResult]:
    keys = [[(place, replace(x, dtype=x.dtype or case.dtype)) for place, x in enumerate(case.inputs)] for case in cases]
    arrays = {key: _random_input(*key) for each in keys for key in each}
    try:
        results, in_numpy = _run(device, cases, keys, arrays)
    except LionetError as error:
        if len(cases) == 1:
            return [CaseResult(cases[0], f"fails: {error.message}", False)]
        halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
        return [outcome for half in halves for outcome in _check_batch(device, half, tolerances)]
    return [
        CaseResult(case, _mismatch(case, [arrays[key] for key in keys[n]], results[n], tolerances), str(n) in in_numpy)
        for n, case in enumerate(cases)
    ]


def _random_input(place: int, x: RandomInput) -> Array:
    return draw(np.random.default_rng(place), x.shape, x.dtype or dtypes.float32, x.low, x.high)


def _run(
    device: Device, cases: Sequence[Case], keys: Sequence[Sequence[InputKey]], arrays: Mapping[InputKey, Array]
) -> tuple[list[list[Array]], set[str]]:
    """Each case's results, and the numbers of those that ran in NumPy."""
    recording, values = Recording(), [device.upload(array) for array in arrays.values()]
    tensors = {key: tensor_of(recording.argument(value, device)) for key, value in zip(arrays, values, strict=True)}
    counts = []
    for number, case in enumerate(cases):
        with changed(recorder=recording, taping=False, scope=str(number)):
            outputs = apply(case.op, *(tensors[key] for key in keys[number]), device=device)
        recording.graph.outputs += map(recording.read, outputs)
        counts.append(len(outputs))
    times: list[KernelTime] = []
    results = map(device.download, device.build(recording.graph).run(values, [], times))
    return [[next(results) for _ in range(count)] for count in counts], {each.layer for each in times if each.fallback}


def _mismatch(case: Case, inputs: Sequence[Array], results: Sequence[Array], tolerances: Tolerances) -> str:
    with np.errstate(all="ignore"):
        references = case.op.reference(*(x.astype(np.float64) if dtypes.is_float(x.dtype) else x for x in inputs))
        for got, reference in zip(results, references if isinstance(references, tuple) else [references], strict=True):
            if dtypes.is_float(got.dtype):
                wide, expected = got.astype(np.float64), np.asarray(reference, np.float64)
                tolerance = tolerances[got.dtype] * np.abs(expected[np.isfinite(expected)]).max(initial=0)
                is_right = np.isclose(wide, expected, rtol=0, atol=tolerance, equal_nan=True)
            else:
                wide, expected = got, np.asarray(reference).astype(got.dtype)
                is_right = wide == expected
            if not is_right.all():
                place = tuple(np.argwhere(~is_right)[0].tolist())
                return f"gives {wide[place]} at {place}, where the reference gives {expected[place]}"
    return ""
