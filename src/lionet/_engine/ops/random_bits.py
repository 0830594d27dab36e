"""Counter-based random numbers: each element's bits follow from a key and from the element's position."""

from lionet._engine.core import DType, Shape, Tensor, apply, dtypes
from lionet._engine.ops.elementwise import Iota
from lionet._engine.ops.logic import SplitMix64

STEP = 0x9E3779B97F4A7C15 - (1 << 64)  # SplitMix64's increment, as a signed number
FRACTION_BITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24, dtypes.float64: 53}


def random_bits(key: Tensor, shape: Shape) -> Tensor:
    return SplitMix64()(key + apply(Iota(shape), device=key.device)[0] * STEP)


def as_uniform(bits: Tensor, dtype: DType) -> Tensor:
    """Uniform in [0, 1), from as many bits as the type holds exactly."""
    count = FRACTION_BITS[dtype]
    whole = (bits & ((1 << count) - 1)).astype(dtypes.int64 if count > 31 else dtypes.int32)
    return whole.astype(dtypes.working(dtype)) * 2.0**-count
