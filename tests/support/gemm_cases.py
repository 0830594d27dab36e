"""Random GEMMs, as dense and recurrent layers use them, each on several numbers of threads.

    python tests/support/gemm_cases.py 0 500     to try many seeds

Inputs are not whole numbers, so that another order of adding would give other bits.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import lionet as ln
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.scan import scan

sys.path.append(str(Path(__file__).parents[1]))
from support import cpu
from support.compare import assert_close, assert_same
from support.kernel_cases import TARGETS

TOLERANCE = {ln.float16: 4e-3, ln.bfloat16: 3.2e-2, ln.float32: 2e-5, ln.float64: 1e-12}


def _turn(state, x, weight):
    state = state @ weight + x
    return state, state


def plain(x, weight, other):
    return [x @ weight]


def fused(x, weight, other):
    """The weight's loop body is too long to unroll over the columns of a square."""
    weight = ((weight * 2 + 1).relu() * weight - weight * weight).abs()
    return [((x * 2).relu() @ weight + other).relu()]


def updated(x, weight, other):
    other.assign(other - x @ weight)
    return [other.copy()]


def looped(x, weight, other):
    """The weight is square."""
    return scan(Fused(_turn), [x], [ln.stack([other, -other])], [weight])[1]


def check_case(seed, monkeypatch):
    """Between guard pages, against NumPy in float64, and with the same bits on one thread as on several."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    form = pick(plain, fused, updated, looped)
    rows, inner, columns = (int(rng.integers(1, pick(20, most, most))) for most in (500, 150, 150))
    columns = inner if form is looped else columns
    dtype = pick(*TOLERANCE, ln.float32, ln.float32)
    shapes = (rows, inner), (inner, columns), (rows, columns)
    arrays = [(rng.standard_normal(shape) / np.sqrt(shape[0])).astype(dtype) for shape in shapes]
    is_transposed, is_state = [pick(False, False, True) for _ in shapes], [pick(False, True) for _ in shapes]

    def run(device, dtype):
        given = [ln.tensor(x.T if flag else x, dtype, device) for x, flag in zip(arrays, is_transposed, strict=True)]

        def step(*passed):
            chosen = [given[place] if x is None else x for place, x in enumerate(passed)]
            return form(*(x.T if flag else x for x, flag in zip(chosen, is_transposed, strict=True)))

        return ln.compile(step)(*(None if flag else x.copy() for x, flag in zip(given, is_state, strict=True)))[0]

    is_transposed[2] &= form is not updated  # a write to a view would not reach the state
    expected = run("reference", ln.float64)
    family = pick(*TARGETS)
    target, at_end, thread_counts = pick(family, cpu.with_tiny_caches(family)), pick(True, False), (pick(2, 3, 7), 1)
    if pick(True, False):
        cpu.choose_blockings_at_random(monkeypatch, rng)
    results = []
    for device in (cpu.cpu_device(target, threads) for threads in thread_counts):
        with monkeypatch.context() as patch:
            cpu.fence_buffers(patch, device, at_end=at_end)
            results.append(run(device, dtype).numpy())
    note = f"{form.__name__} {shapes} {is_transposed=} {is_state=} {target} {thread_counts}"
    assert_close(results[0], expected, tolerance=TOLERANCE[dtype], note=note)
    assert_same(*results, note)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(seed, end=" ", flush=True)
        with pytest.MonkeyPatch.context() as patch:
            check_case(seed, patch)
