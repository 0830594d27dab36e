"""`ln.autocast`: automatic mixed precision. `_engine/ops/precision.py` has what it does to each op."""

from contextlib import ContextDecorator

from lionet._engine.core import DTypeLike, dtypes
from lionet._engine.core.context import Precision, context
from lionet._host.errors import ArgumentError, DTypeError


class autocast(ContextDecorator):
    """Use mixed precision inside a block or a decorated function, in this thread and on every device.

    Matrix products, convolutions, attention and recurrent layers round their operands to `dtype`, accumulate in
    float32, and give `dtype`. Sums, softmax, losses, `exp`, `log` and `pow` give float32. Other ops follow their
    inputs, and float64 is left alone. Parameters and their gradients stay float32.

    Put it around the forward pass and the loss: the backward pass uses the same types wherever it runs.
    `enabled=False`, or a `dtype` of float32, turns an enclosing autocast off.
    """

    def __init__(self, dtype: DTypeLike = dtypes.bfloat16, *, enabled: bool = True) -> None:
        if isinstance(dtype, str) and dtype.partition(":")[0] in ("cpu", "cuda", "opencl"):
            raise ArgumentError("autocast takes no device, since it applies to all: write ln.autocast(ln.bfloat16)")
        if callable(dtype) and not isinstance(dtype, type):
            raise ArgumentError("as a decorator, autocast needs parentheses: write @ln.autocast()")
        dtype = dtypes.as_dtype(dtype)
        if dtype not in dtypes.AUTOCAST:
            raise DTypeError(f"autocast takes bfloat16 or float16, or float32 to turn it off; not {dtype}")
        self._precision = Precision(dtype, dtype) if enabled and dtype in dtypes.HALVES else None

    def __enter__(self) -> None:
        context.outer_autocasts += (context.autocast,)  # not kept in this object, which threads may share
        context.autocast = self._precision if context.allows_autocast else None

    def __exit__(self, *_: object) -> None:
        context.autocast, context.outer_autocasts = context.outer_autocasts[-1], context.outer_autocasts[:-1]
