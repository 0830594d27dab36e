"""Attention's gradients, which have kernels of their own but no place in the op table."""

import numpy as np

from lionet._array import streams
from lionet._array.creation import tensor
from lionet._autograd import grad
from lionet._compile.function import compile
from lionet._engine.core import Array, Device, DType, Tensor, dtypes, get_device
from lionet._tools.doctor.cases import draw
from lionet._tools.doctor.op_table import TOLERANCES
from lionet.nn.functional import scaled_dot_product_attention

_LENGTH, _WINDOW = 150, 20  # the window masks whole tiles
_SHAPE = (2, 3, _LENGTH, 64)  # just large enough for cuBLAS, which takes the case in bfloat16


def check(device: Device) -> str:
    """What went wrong, if anything."""
    rng = np.random.default_rng(0)
    arrays = [draw(rng, _SHAPE, dtypes.bfloat16) for _ in range(4)]
    expected = _results(get_device("reference"), arrays, dtypes.float64)
    for dtype in (dtypes.float32, dtypes.bfloat16):
        for name, got, wanted in zip(("y", "dq", "dk", "dv"), _results(device, arrays, dtype), expected, strict=True):
            error = np.abs(got - wanted).max() / np.abs(wanted).max()
            if not error <= TOLERANCES[dtype]:
                return f"{name} in {dtype} differs from the reference's by {error:.2g} of the largest"
    return ""


def _results(device: Device, arrays: list[Array], dtype: DType) -> list[Array]:
    @compile
    def with_gradients(q: Tensor, k: Tensor, v: Tensor, dy: Tensor) -> list[Tensor]:
        mask = ~np.tri(_LENGTH, k=-_WINDOW, dtype=np.bool_)
        y = scaled_dot_product_attention(q, k, v, mask, dropout_p=0.1, is_causal=True)
        return [y, *grad((y * dy).sum(), [q, k, v])]

    with streams.own_stream(0):
        results = with_gradients(*(tensor(x, dtype, device, requires_grad=True) for x in arrays))
    return [each.numpy().astype(np.float64) for each in results]
