"""Random programs, for comparing compiled steps with eager ones on the reference device.

    check_program(seed, "cpu", style="wide")            in a test
    PYTHONPATH=tests python -m support.programs 0 500   to try many seeds; --help tells the rest

A program is Python text, so that a failing one can be read, and cut down by hand. Rounding can tip a tie or a
ReLU in float32, so a rare failure there that float64 does not repeat calls for a look at the program first.
"""

import argparse
import faulthandler
import math
import multiprocessing
import re
import sys
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import pytest
from support import fuzzing
from support.compare import TOLERANCE
from support.interpreted import interpreting_device
from support.writers.exact import ExactWriter
from support.writers.plain import POISON, PlainWriter
from support.writers.rows import RowsWriter
from support.writers.wide import WideWriter

import lionet as ln

WRITERS = {"plain": PlainWriter, "wide": WideWriter, "exact": ExactWriter, "rows": RowsWriter}
MOST_BYTES = 3 << 30  # that a process which tries seeds may add to what it has
MOST_SECONDS = 120  # for one seed


def random_program(seed, length=None, joins=0, style="plain"):
    """The program for a seed, with about `length` operations. With `joins`, more of them are concatenations."""
    ln.seed(0)
    return WRITERS[style](seed).finish(length, joins)


def run_program(program, device, dtype, *, compiled, steps=3, autocast=False, **options):
    """Everything that some steps give and leave behind, as arrays by name."""
    ln.seed(0)
    step, tensors = program.load(device, dtype)
    step = ln.compile(step, **options) if compiled else step
    step = ln.autocast(enabled=autocast)(step)
    rng, seen = np.random.default_rng(0), {}
    for count in range(steps):
        arrays = {name: program.draw(rng, shape) for name, shape in program.arguments.items()}
        arguments = [program.tensor(name, array, dtype, device) for name, array in arrays.items()]
        if count == 1 and compiled and program.checks_x0 and arguments[0].dtype != ln.bool:
            with pytest.raises(ln.BoundsError):  # and that must change nothing
                step(ln.full_like(arguments[0], POISON), *arguments[1:])
        if count == 2:  # they lie otherwise than when they were captured
            arguments = [ln.tensor(x.numpy().T, x.dtype, device).T for x in arguments]
        results = step(*arguments)
        seen |= {f"result {place} of step {count}": y.detach() for place, y in enumerate(results)}
        seen |= {f"{name} after step {count}": x for name, x in zip(program.arguments, arguments, strict=True)}
        # Holding state makes a device copy it, and not holding it lets the device overwrite it: try both.
        seen |= {f"{name} after step {count}": x.detach() if count == 1 else x.numpy() for name, x in tensors.items()}
    return {name: np.asarray(x) for name, x in seen.items()}  # late, to show that nothing changed since


def _error(got, expected):
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if got.dtype.kind in "biu":
        return math.inf if (got != expected).any() else 0
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    is_finite = np.isfinite(expected)
    if not np.array_equal(got[~is_finite], expected[~is_finite], equal_nan=True):
        return math.inf
    got, expected = got[is_finite], expected[is_finite]
    return np.abs(got - expected).max(initial=0) / (1 + np.abs(expected).max(initial=0))


def _tolerance(program, name, dtype, autocast):
    if autocast:  # a sum in another order can round to the neighbouring bfloat16
        return TOLERANCE[ln.bfloat16]
    if program.tolerances is None:
        return 1e-4 if dtype == ln.float32 else 1e-9
    return next((each for place, each in enumerate(program.tolerances) if name.startswith(f"result {place} ")), 0)


def least_memory(program, device, dtype, **options):
    with pytest.raises(ln.OutOfMemoryError) as caught:
        run_program(program, device, dtype, compiled=True, memory_limit=1, **options)
    return int(re.search(r"least that it can be made to need is (\d+) bytes", str(caught.value))[1])


def check_program(
    seed, device="cpu", *, dtype=ln.float32, compiled=True, squeezed=False, steps=3, autocast=False, **kind
):
    """Compare a random program on `device` with its eager run on the reference device.

    `squeezed` gives it the least memory that it can do with. Other options go to `random_program`.
    """
    program = random_program(seed, **kind)
    try:
        options = {"memory_limit": least_memory(program, device, dtype, autocast=autocast)} if squeezed else {}
        expected = run_program(program, "reference", dtype, compiled=False, steps=steps, autocast=autocast)
        got = run_program(program, device, dtype, compiled=compiled, steps=steps, autocast=autocast, **options)
        for name in expected:
            error = _error(got[name], expected[name])
            assert error <= _tolerance(program, name, dtype, autocast), f"{name} is off by {error:.3g}"
    except Exception as error:
        error.add_note(f"in the program for seed {seed} {kind}, on {device} in {dtype}:\n{program}")
        raise


def _confine():
    faulthandler.enable(sys.__stderr__)
    fuzzing.cap_memory(MOST_BYTES)


def _passes(seed, device, options):
    faulthandler.dump_traceback_later(MOST_SECONDS, file=sys.__stderr__, exit=True)
    try:
        check_program(seed, interpreting_device() if device == "interpreted" else device, **options)
    except (Exception, pytest.fail.Exception):
        print(f"seed {seed}:", traceback.format_exc(limit=-4), flush=True)
        return False
    return True


def failing_seeds(seeds, device, **options):
    """Each is tried in a child with little memory and time, so that a crash or a hang is just a seed that fails."""
    waiting = list(seeds)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _confine) as child:
            try:
                while waiting:
                    seed = waiting.pop(0)
                    if not child.submit(_passes, seed, device, options).result():
                        yield seed
            except BrokenProcessPool:
                print(f"seed {seed}: the process died", flush=True)
                yield seed


def main():
    parser = argparse.ArgumentParser(description="Try the programs for the seeds from FIRST up to END.")
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--device", default="cpu", help="also 'interpreted', which tries the plans without kernels")
    parser.add_argument("--style", default="wide", choices=WRITERS)
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--length", type=int)
    parser.add_argument("--squeezed", action="store_true", help="with the least memory_limit")
    parser.add_argument("--autocast", action="store_true")
    parser.add_argument("--eager", dest="compiled", action="store_false")
    options = vars(parser.parse_args())
    failed = list(failing_seeds(range(options.pop("first"), options.pop("end")), **options))
    print("failed seeds:", failed)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
