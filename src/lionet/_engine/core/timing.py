"""What a program reports about each of its kernels when it is profiled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KernelTime:
    """One row of a profile: a kernel, the layer that it belongs to, and what it cost."""

    name: str  # what the kernel computes, and by which method
    layer: str  # the layer that it belongs to, if any
    seconds: float
    flops: int  # of the plain method, so a faster algorithm can pass the processor's peak
    nbytes: int  # of the tensors that it reads and writes
    tasks: int  # the pieces that threads can take
    fallback: bool = False  # whether it ran in NumPy
