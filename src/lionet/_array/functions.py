"""The public function of each `MathFunction` op, such as `exp`. `make docs` lists them in functions.pyi."""

from collections.abc import Callable

from lionet._array.operands import as_float
from lionet._engine.core import Tensor, TensorLike
from lionet._engine.ops.functions import MathFunction


def _function_of(op: MathFunction) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike) -> Tensor:
        return op(as_float(x))

    function.__name__ = function.__qualname__ = op.name.lower()
    function.__doc__ = op.__doc__
    return function


_FUNCTIONS = {function.__name__: function for function in (_function_of(op()) for op in MathFunction.__subclasses__())}
__all__ = list(_FUNCTIONS)
globals().update(_FUNCTIONS)
