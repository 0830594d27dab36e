"""Dynamic sizes: numbers that stand for a length or a stride while code plans or lowers for every shape at once.

A `Size` has the example's value, and its `SizeTrace` records all arithmetic on it. One that reaches generated code
becomes a kernel argument. Whatever Python finds out about one, by a comparison or a conversion, becomes a guard.
So a replay on other numbers either fails a guard, or gives exactly what the code would for those numbers.

Any code is right with sizes, then. But each guard that fails means a new lowering, and perhaps new machine code. To
avoid guards, use `minimum` and `maximum`, put heuristics in an `opaque` function, and take shortcuts only
where `is_static` holds. A shortcut must not change the order of a sum: all variants have to give the same bits.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Operator: TypeAlias = Callable[[Any, Any], Any]


class GuardError(Exception):
    """The numbers of a replay would have taken another path through the code."""


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[int, ...]  # places of earlier values


def _require(found: object, expected: object) -> None:
    if found != expected:
        raise GuardError


class SizeTrace:
    """Values by their places: first the inputs, then constants and the results of steps as they come up."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self._values: list[Any] = list(numbers)
        self._steps: dict[int, _Step] = {}  # by the place of the result
        self._places: dict[Hashable, int] = {}  # for common-subexpression elimination
        self.results: dict[object, Any] = {}  # of the operators of sizes
        self.inputs = [Size(self, place, number) for place, number in enumerate(numbers)]

    def apply(self, function: Callable[..., Any], *operands: Any) -> int:
        """Record a call, and give the place of its result."""
        step = _Step(function, tuple(map(self._place_of, operands)))
        if step not in self._places:
            self._values.append(function(*[self._values[place] for place in step.operands]))
            self._places[step] = len(self._values) - 1
            self._steps[len(self._values) - 1] = step
        return self._places[step]

    def size(self, function: Callable[..., Any], *operands: Any, factor: int = 1) -> Any:
        place = self.apply(function, *operands)
        return Size(self, place, self._values[place], factor)

    def guard(self, size: Size) -> Any:
        """The example's value, which every replay must then have too."""
        self.apply(_require, size, size.example)
        return size.example

    def _place_of(self, item: Any) -> int:
        if isinstance(item, Size):
            return item.place
        if _trace_in(item):
            return self.apply(*_taken_apart(item))
        key: Any = (type(item), item) if isinstance(item, int | float) else id(item)
        if key not in self._places:
            self._places[key] = len(self._values)
            self._values.append(item)
        return self._places[key]

    def replayer(self, result: _Result) -> Callable[[Sequence[Any]], _Result]:
        """A function from other inputs to `result` with plain numbers for its sizes. It may raise `GuardError`.

        This ends the trace, so that a size which is left in some cache keeps little alive.
        """
        last = self._place_of(result)
        needed, steps = {last}, []
        for place, (function, operands) in reversed(self._steps.items()):
            if place in needed or function is _require:
                needed.update(operands)
                steps.append((place, function, _fetcher(operands)))
        steps.reverse()
        constants = needed - self._steps.keys()
        known = [value if place in constants else None for place, value in enumerate(self._values)][len(self.inputs) :]
        for contents in (self._values, self._steps, self._places, self.results, self.inputs):
            contents.clear()

        def replay(numbers: Sequence[Any]) -> _Result:
            values: list[Any] = [*numbers, *known]
            for place, function, fetch in steps:
                values[place] = function(*fetch(values))
            return values[last]  # type: ignore[no-any-return]

        return replay


def _fetcher(places: tuple[int, ...]) -> Callable[[list[Any]], Sequence[Any]]:
    first, *others = places
    return operator.itemgetter(*places) if others else operator.itemgetter(slice(first, first + 1))


def _parts(item: object) -> Sequence[object]:
    if isinstance(item, tuple):
        return item
    is_record = dataclasses.is_dataclass(item) and not isinstance(item, type)
    return list(vars(item).values()) if is_record else ()


def _trace_in(item: object) -> SizeTrace | None:
    """That of the first size within tuples and dataclasses."""
    return item.trace if isinstance(item, Size) else next(filter(None, map(_trace_in, _parts(item))), None)


def _taken_apart(item: Any) -> tuple[Any, ...]:
    """A function that makes a tuple or a dataclass, and its arguments."""
    if isinstance(item, tuple):
        return (_tuple_of if type(item) is tuple else type(item)), *item
    return _record_maker(item.__class__, tuple(vars(item))), *vars(item).values()


def _tuple_of(*items: object) -> tuple[object, ...]:
    return items


@functools.cache
def _record_maker(cls: type, names: tuple[str, ...]) -> Callable[..., object]:
    """It fills in the fields as `copy` does, which is much faster than a frozen dataclass's own `__init__`."""

    def make(*fields: object) -> object:
        record: object = object.__new__(cls)
        vars(record).update(zip(names, fields, strict=True))
        return record

    return make


def _memoised(method: _Operator) -> _Operator:
    """A graph's passes ask the same of a few lengths many thousands of times."""

    def lookup(size: Size, other: object) -> Any:
        if not isinstance(other, (Size, int, float)):
            return NotImplemented
        key = method, size.place, type(other), other.place if isinstance(other, Size) else other
        results = size.trace.results
        if key not in results:
            results[key] = method(size, other)
        return results[key]

    return lookup


def _arithmetic(function: _Operator) -> tuple[_Operator, _Operator]:
    def plain(size: Size, other: object) -> Any:
        return _combined(size.trace, function, size, other)

    def reflected(size: Size, other: object) -> Any:
        return _combined(size.trace, function, other, size)

    return _memoised(plain), _memoised(reflected)


def _comparison(function: _Operator) -> _Operator:
    def compare(size: Size, other: object) -> Any:
        if isinstance(other, Size) and other.place == size.place:
            return function(0, 0)
        return size.trace.guard(size.trace.size(function, size, other))

    return _memoised(compare)


class Size:
    """It is no subclass of `int`, whose value C code would read without a guard."""

    __slots__ = ("example", "factor", "place", "trace")

    def __init__(self, trace: SizeTrace, place: int, example: Any, factor: int = 1) -> None:
        self.trace, self.place, self.example = trace, place, example
        self.factor = factor  # it is always a multiple of this

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __or__, __ror__ = _arithmetic(operator.or_)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self.trace.size(abs, self, factor=self.factor)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.trace.guard(self))

    def __hash__(self) -> int:
        return hash((id(self.trace), self.place))

    def __repr__(self) -> str:
        return "?"


def _factor(number: object) -> int:
    return number.factor if isinstance(number, Size) else abs(number) if isinstance(number, int) else 1


def _combined(trace: SizeTrace, function: _Operator, a: Any, b: Any) -> Any:
    factor = 1
    if function is operator.mul:
        size, other = (a, b) if isinstance(a, Size) else (b, a)
        if type(other) is int and other in (0, 1):
            return size if other else 0
        factor = 1 if isinstance(other, float) else _factor(a) * _factor(b)
    elif function in (operator.add, operator.sub):
        if type(b) is int and b == 0:
            return a
        if function is operator.sub and isinstance(a, Size) and isinstance(b, Size) and a.place == b.place:
            return 0
        factor = math.gcd(_factor(a), _factor(b))
    elif function in (operator.mod, operator.floordiv) and type(b) is int and _factor(a) % b == 0:
        if function is operator.mod or b == 1:
            return 0 if function is operator.mod else a
        factor = abs(_factor(a) // b)
    return trace.size(function, a, b, factor=factor)


def is_static(*numbers: object) -> bool:
    """Whether they are plain numbers: neither sizes nor registers."""
    return all(isinstance(number, int | float) for number in numbers)


def is_multiple(length: int, divisor: int) -> bool:
    """Whether that is certain for all shapes."""
    rest = length % divisor
    return is_static(rest) and rest == 0


def example_of(item: _Result) -> _Result:
    """`item` with the example's numbers, and no guard. It is for choices that any value would be right for."""
    if isinstance(item, Size):
        return item.example  # type: ignore[no-any-return]
    if not _trace_in(item):
        return item
    make, *parts = _taken_apart(item)
    return make(*map(example_of, parts))  # type: ignore[no-any-return]


def guard_range(number: int, low: int, high: int) -> None:
    """Confine a trace to the shapes for which `number` lies in a range around the example's."""
    if isinstance(number, Size):
        number.trace.guard(number.trace.size(lambda value: low <= value <= high, number))


def opaque(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Given sizes, a pure function runs on plain numbers at each replay, and what it does with them makes no guard.

    Its arguments are positional, and may be tuples and dataclasses. It gives a number, or a tuple of them.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        trace = _trace_in(arguments)
        if trace is None:
            return function(*arguments)  # type: ignore[call-arg]
        result = trace.size(function, *arguments)
        if not isinstance(result.example, tuple):
            return result
        return tuple(trace.size(operator.getitem, result, index) for index in range(len(result.example)))

    return call  # type: ignore[return-value]


@opaque
def minimum(*numbers: int) -> int:
    return min(numbers)


@opaque
def maximum(*numbers: int) -> int:
    return max(numbers)
