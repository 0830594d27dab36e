"""Dynamic sizes: symbols for the lengths of inputs, expressions in them, and the guards under which a trace holds."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
from torch.utils._sympy.printers import PythonPrinter

SYMBOLIC_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FUNCTIONS = {**SYMPY_INTERP, "__name__": __name__}  # so that ONNX export takes a guard for a check of Lionet's


class Expression:
    """A SymPy expression as a function of the values of its `symbols`, which are given by name."""

    __name__ = "size"

    def __init__(self, expression: Any) -> None:
        self.symbols = sorted(map(str, expression.free_symbols))
        self.text = PythonPrinter().doprint(expression)
        self._code = compile(self.text, "<size>", "eval")

    def __call__(self, *values: Any) -> Any:
        return eval(self._code, _FUNCTIONS, dict(zip(self.symbols, values, strict=True)))


class Sizes:
    """The dynamic lengths of one trace. PyTorch assumes that each is at least 2."""

    def __init__(self) -> None:
        # Without the first two, a result that depends on the data raises where it is made.
        self.env = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, duck_shape=False)
        self.symbols: list[Any] = []

    def new(self, example: int) -> torch.SymInt:
        source = ConstantSource(f"length{len(self.symbols)}")
        symbol = self.env.create_symbol(example, source, DimDynamic.DYNAMIC)
        self.symbols.append(symbol)
        return self.env.create_symintnode(symbol, hint=example, source=source)

    def guards(self) -> "SizeGuards":
        return SizeGuards(
            [str(symbol) for symbol in self.symbols], [*map(Expression, dict.fromkeys(self._conditions()))]
        )

    def _conditions(self) -> Iterator[Any]:
        yield from (guard.expr for guard in self.env.guards)
        for symbol in self.symbols:
            bounds = self.env.var_to_range[symbol]
            if bounds.lower == bounds.upper:  # a guard has fixed it
                continue
            if bounds.lower > 2:
                yield symbol >= bounds.lower
            if bounds.upper.is_Integer:
                yield symbol <= bounds.upper


class SizeGuards:
    """What a trace has assumed about its dynamic lengths."""

    def __init__(self, symbols: Sequence[str], conditions: Sequence[Expression]) -> None:
        self._places = {symbol: place for place, symbol in enumerate(symbols)}
        self._conditions = conditions

    def failure(self, lengths: Sequence[int]) -> Expression | None:
        """The first condition that these lengths do not meet."""
        return next((each for each in self._conditions if not self.meets(each, lengths)), None)

    def meets(self, condition: Expression, lengths: Sequence[int]) -> bool:
        return bool(condition(*(lengths[place] for place in self.places(condition))))

    def places(self, condition: Expression) -> list[int]:
        return [self._places[symbol] for symbol in condition.symbols]
