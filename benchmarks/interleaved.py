"""Interleaved timing of Lionet and PyTorch in one process."""

import os
import sys
import time

import numpy as np

from lionet._tools.bench.measure import KEEP_FREED_MEMORY

ROUNDS = 7


def keep_freed_memory():
    """Start again with the allocator that suits PyTorch best. Its settings are read when a process starts."""
    if not KEEP_FREED_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_FREED_MEMORY)


def _seconds(step):
    time.sleep(0.03)  # until the other framework's threads have stopped spinning
    step()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def print_table(cases, steps_for):
    """For each case that the command line selects: Lionet's step, and the fastest of PyTorch's.

    `steps_for` gives them in that order. Each step gives tensors, which must agree.
    """
    print(f"{'':34}{'Lionet':>10}{'PyTorch':>10}   speed")
    for name, case in cases.items():
        if "".join(sys.argv[1:]) in name:
            steps = steps_for(*case)
            for ours, theirs in zip(steps[0](), steps[1](), strict=True):
                assert np.abs(ours.numpy() - theirs.numpy()).max() < 1e-3 * theirs.abs().max()
            ours, *theirs = np.median([[_seconds(step) for step in steps] for _ in range(ROUNDS)], axis=0) * 1e3
            print(f"{name:34}{ours:7.1f} ms{min(theirs):7.1f} ms{min(theirs) / ours:7.2f}x", flush=True)
