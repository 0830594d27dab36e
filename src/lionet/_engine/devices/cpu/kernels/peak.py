"""A kernel that does nothing but multiply and add, to measure the processor's peak."""

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.kernels.lowered import Lowered

_ROUNDS = 20_000
_CHAINS = 12  # enough to hide the latency of two pipelines


def fma_loop(lowered: Lowered) -> None:
    lanes, tasks = lowered.target.lanes(dtypes.float32), 32 * lowered.options.threads
    with lowered.kernel("peak", tasks, flops=2 * lanes * _CHAINS * _ROUNDS * tasks) as k:
        memory = k.scratch(_CHAINS * lanes, dtypes.float32)
        factor = memory.load(lanes)
        chains = [k.variable((memory + chain * lanes).load(lanes)) for chain in range(_CHAINS)]
        for _ in k.loop(_ROUNDS):
            for chain in chains:
                chain.set(k.fma(factor, factor, chain.get()))
        for number, chain in enumerate(chains):
            (memory + number * lanes).store(chain.get())
