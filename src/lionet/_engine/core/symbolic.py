"""Symbolic lengths, which stand in shapes for the free axes while a model is exported.

Arithmetic on them builds expressions. A comparison that could go either way is a guard, which their `Observer` decides
and records. Every conversion to a plain value is reported to it too. They are not subclasses of `int` and `float`,
whose value C code reads without asking, although `isinstance` takes them for such.
"""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from types import CodeType, FrameType
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

Bounds: TypeAlias = tuple[float, float]
_Number = TypeVar("_Number")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_UNBOUNDED = (-math.inf, math.inf)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "sqrt", "log", "exp")},
    "min": min,
    "max": max,
    "round": round,
    "float32": lambda number: float(np.float32(number)),
    "if_negative": lambda test, then, otherwise: then if test < 0 else otherwise,
}
_OBLIVIOUS: set[CodeType] = set()
_next_serial = itertools.count().__next__


class GuardObserver(Protocol):
    """Records the guards and conversions of one trace's lengths."""

    is_open: bool  # once the trace has ended, lengths that outlive it act as the example's
    atoms: dict[object, Atom]

    def decide(self, guard: Guard, frame: FrameType) -> bool:
        """The outcome of a comparison that depends on the lengths."""

    def converted(self, number: Symbolic, kind: str, frame: FrameType) -> None:
        """The example's value is about to be given out as a "number", a "hash" or a "text". This may raise."""


@dataclass(eq=False)
class Atom:
    """The length of an input's axis, or a function of symbolic numbers that is not a polynomial. Each exists once."""

    kind: str  # "input", or one of _FUNCTIONS
    operands: tuple[Any, ...]
    example: Any
    bounds: Bounds
    observer: GuardObserver
    inputs: frozenset[Atom] = frozenset()  # those that it depends on
    serial: int = field(default_factory=_next_serial)


Terms: TypeAlias = dict[tuple[Atom, ...], int]  # the coefficient of each product of atoms


@dataclass(frozen=True, eq=False)
class Guard:
    """The question whether `test` is negative, or whether it is zero."""

    test: Symbolic
    is_equality: bool

    def holds(self, lengths: Mapping[Atom, int]) -> bool:
        value = evaluate(self.test, lengths)
        return bool(value == 0 if self.is_equality else value < 0)


def _arithmetic(kind: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def plain(a: Any, b: Any) -> Any:
        if not (_is_number(a) and _is_number(b)):
            return NotImplemented
        a, b = _plain(a), _plain(b)
        return _of_integers(kind, a, b) if isinstance(a, int) and isinstance(b, int) else _applied(kind, a, b)

    return plain, lambda a, b: plain(b, a)


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method for which there is no expression."""
    return lambda self, *others: function(self._converted("number"), *others)


def _unary(kind: str) -> Callable[[Any], Any]:
    return lambda self: _rounded(kind, self) if kind in ("floor", "ceil") else _applied(kind, self)


def _comparison(test: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    return lambda self, other: test(self, other) if _is_number(other) else NotImplemented


class Symbolic:
    """A number that depends on the lengths of free axes."""

    key: object  # equal for equal expressions
    atoms: tuple[Atom, ...]
    bounds: Bounds

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __truediv__, __rtruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__ = _arithmetic("mod")
    __pow__, __rpow__ = _arithmetic("pow")
    __eq__ = _comparison(lambda a, b: _is_equal(a, b))
    __lt__, __ge__ = _comparison(lambda a, b: _is_less(a, b)), _comparison(lambda a, b: not _is_less(a, b))
    __gt__, __le__ = _comparison(lambda a, b: _is_less(b, a)), _comparison(lambda a, b: not _is_less(b, a))
    __floor__, __ceil__ = _unary("floor"), _unary("ceil")
    sqrt, log, exp = _unary("sqrt"), _unary("log"), _unary("exp")  # NumPy's functions call these methods on objects
    __int__, __float__ = _by_value(int), _by_value(float)
    __reduce_ex__ = _by_value(lambda value, _: (type(value), (value,)))

    @property
    def inputs(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.inputs for atom in self.atoms))

    @property
    def observer(self) -> GuardObserver:
        return max(self.atoms, key=lambda atom: atom.serial).observer

    def __neg__(self) -> Any:
        return _arithmetic("mul")[0](self, -1)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return if_negative(self, -self, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __deepcopy__(self, memo: object = None) -> Symbolic:
        return self

    __copy__ = __deepcopy__

    def __trunc__(self) -> Any:
        return if_negative(self, math.ceil(self), math.floor(self))

    def __round__(self, digits: int | None = None) -> Any:
        return _rounded("round", self) if digits is None else round(self._converted("number"), digits)

    def __bool__(self) -> bool:
        return not _is_equal(self, 0)

    def __hash__(self) -> int:
        self._converted("hash")
        return hash(self.key)

    def __repr__(self) -> str:
        return repr(self._converted("text"))

    def __format__(self, spec: str) -> str:
        return format(self._converted("text"), spec)

    def _converted(self, kind: str) -> Any:
        if self.observer.is_open:
            self.observer.converted(self, kind, _caller())
        return evaluate(self, {})


class SymInt(Symbolic):
    """A polynomial in atoms that is not constant."""

    __class__ = int  # type: ignore[assignment]
    __index__ = _by_value(int)
    __and__ = __rand__ = _by_value(operator.and_)
    __or__ = __ror__ = _by_value(operator.or_)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.key = frozenset(terms.items())
        self.atoms = tuple(itertools.chain(*terms))
        parts = [_product_bounds([(times, times), *(atom.bounds for atom in term)]) for term, times in terms.items()]
        self.bounds = sum(low for low, _ in parts), sum(high for _, high in parts)

    def __lshift__(self, count: int) -> Any:
        return self * 2**count

    def __rshift__(self, count: int) -> Any:
        return self // 2**count


class SymFloat(Symbolic):
    __class__ = float  # type: ignore[assignment]

    def __init__(self, atom: Atom) -> None:
        self.key, self.atoms, self.bounds = atom, (atom,), atom.bounds


SYMBOLIC: tuple[type, ...] = (SymInt, SymFloat)


def input_length(example: int, observer: GuardObserver) -> Any:
    """The length of a free axis, which is at least 1."""
    atom = Atom("input", (), example, (1, 2**48), observer)
    atom.inputs = frozenset([atom])
    return SymInt({(atom,): 1})


def evaluate(number: Any, lengths: Mapping[Atom, int]) -> Any:
    """The value at these lengths of the inputs. The others are as in the example."""

    def of_atom(atom: Atom) -> Any:
        if atom.inputs.isdisjoint(lengths):
            return atom.example
        if atom not in known:
            known[atom] = _FUNCTIONS[atom.kind](*map(of_number, atom.operands))
        return known[atom]

    def of_number(number: Any) -> Any:
        if isinstance(number, SymInt):
            return sum(times * math.prod(map(of_atom, term)) for term, times in number.terms.items())
        return of_atom(number.atoms[0]) if isinstance(number, SymFloat) else number

    known = dict(lengths)
    return of_number(number)


# For code that takes plain and symbolic lengths alike, and should not branch on them


def is_symbolic(*numbers: object) -> bool:
    return SymInt in map(type, numbers) or SymFloat in map(type, numbers)


def size_oblivious(function: _Function) -> _Function:
    """In this function, symbolic lengths are equal only if they always are, and `==` makes no guard.

    It is for shortcuts: what it does for unequal lengths must be right for equal ones too. Calls cost no more.
    """
    waiting = [function.__code__]
    while waiting:
        _OBLIVIOUS.add(code := waiting.pop())
        waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return function


def unequal(a: object, b: object) -> bool:
    """`a != b` with its guard, for a check within a size-oblivious function."""
    return a != b


def if_negative(test: Any, then: _Number, otherwise: _Number) -> _Number:
    """`then if test < 0 else otherwise`."""
    if not isinstance(test, Symbolic):
        return then if test < 0 else otherwise
    if test.bounds[1] < 0 or test.bounds[0] >= 0 or _key(then) == _key(otherwise):
        return then if test.bounds[1] < 0 else otherwise
    lows, highs = zip(bounds(then), bounds(otherwise), strict=True)
    chosen: _Number = _applied("if_negative", test, then, otherwise, limits=(min(lows), max(highs)))
    return chosen


def extreme(kind: str, a: Any, b: Any) -> Any:
    """The "min" or the "max" of two numbers."""
    a, b = sorted((_plain(a), _plain(b)), key=lambda each: hash(_key(each)))
    for lesser, greater in ((a, b), (b, a)):
        if bounds(lesser)[1] <= bounds(greater)[0] or bounds(greater - lesser)[0] >= 0:
            return lesser if kind == "min" else greater
    low, high = map(_FUNCTIONS[kind], bounds(a), bounds(b))
    return _applied(kind, a, b, limits=(low, high))


def in_float32(number: Any) -> Any:
    return _applied("float32", number) if isinstance(number, Symbolic) else _FUNCTIONS["float32"](number)


def bounds(number: Any) -> Bounds:
    return number.bounds if isinstance(number, Symbolic) else (number, number)


# Comparisons


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is globals() and frame.f_code is not unequal.__code__:
        frame = frame.f_back
    return frame


def _is_less(a: Any, b: Any) -> bool:
    if bounds(a)[1] < bounds(b)[0] or bounds(a)[0] >= bounds(b)[1]:
        return bounds(a)[1] < bounds(b)[0]
    low, high = bounds(test := _plain(a) - _plain(b))
    return high < 0 if high < 0 or low >= 0 or not is_symbolic(test) else _decided(Guard(test, is_equality=False))


def _is_equal(a: Any, b: Any) -> bool:
    if _key(a) == _key(b):
        return True
    if bounds(a)[1] < bounds(b)[0] or bounds(b)[1] < bounds(a)[0] or _caller().f_code in _OBLIVIOUS:
        return False
    low, high = bounds(test := _plain(a) - _plain(b))
    return low == high == 0 or (low <= 0 <= high and _decided(Guard(test, is_equality=True)))


def _decided(guard: Guard) -> bool:
    observer = guard.test.observer
    return observer.decide(guard, _caller()) if observer.is_open else guard.holds({})


# Arithmetic


def _is_number(item: object) -> bool:
    return isinstance(item, int | float | numbers.Real)


def _plain(number: Any) -> Any:
    """NumPy's numbers, and truth values, as Python's."""
    if isinstance(number, Symbolic):
        return number
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def _key(number: Any) -> object:
    return number.key if isinstance(number, Symbolic) else number


def _applied(kind: str, *operands: Any, limits: Bounds = _UNBOUNDED) -> Any:
    symbolic = [each for each in operands if isinstance(each, Symbolic)]
    observer = symbolic[0].observer
    key = (kind, *((type(each), _key(each)) for each in operands))
    if key not in observer.atoms:
        example = _FUNCTIONS[kind](*(evaluate(each, {}) for each in operands))
        inputs = frozenset().union(*(each.inputs for each in symbolic))
        observer.atoms[key] = Atom(kind, operands, example, limits, observer, inputs)
    atom = observer.atoms[key]
    values = (atom.example, *(operands[1:] if kind == "if_negative" else operands))
    is_integer = kind in ("floor", "ceil", "round") or all(isinstance(each, int) for each in values)
    return SymInt({(atom,): 1}) if is_integer else SymFloat(atom)


def _terms(number: Any) -> Terms:
    return number.terms if isinstance(number, SymInt) else {(): number}


def _polynomial(terms: Iterable[tuple[Iterable[Atom], int]]) -> Any:
    total: Terms = {}
    for atoms, times in terms:
        term = tuple(sorted(atoms, key=lambda atom: atom.serial))
        total[term] = total.get(term, 0) + times
    total = {term: times for term, times in total.items() if times}
    return SymInt(total) if any(total) else total.get((), 0)


def _product_bounds(factors: Iterable[Bounds]) -> Bounds:
    low, high = 1, 1  # type: tuple[float, float]
    for factor in factors:
        corners = [a * b if a and b else 0 for a in (low, high) for b in factor]
        low, high = min(corners), max(corners)
    return low, high


def _of_integers(kind: str, a: Any, b: Any) -> Any:
    first, second = _terms(a).items(), _terms(b).items()
    if kind in ("add", "sub"):
        return _polynomial([*first, *((term, times if kind == "add" else -times) for term, times in second)])
    if kind == "mul":
        return _polynomial((x + y, m * n) for x, m in first for y, n in second)
    if kind == "pow":
        if isinstance(b, SymInt):
            return a ** operator.index(b)
        return math.prod([a] * b) if b >= 0 else _applied(kind, a, float(b))
    if kind == "truediv":
        ratio = Fraction(_leading(a)[1], _leading(b)[1])
        return float(ratio) if _key(a * ratio.denominator) == _key(b * ratio.numerator) else _applied(kind, a, b)
    return _divided(kind, a, b)


def _divided(kind: str, a: Any, b: Any) -> Any:
    """`a // b` or `a % b`, with the multiples of `b` taken out of the atom, so that equal results look alike."""
    if isinstance(b, SymInt):
        quotient = _exact_quotient(a, b)
        whole, rest = (0, a) if quotient is None else (quotient, 0)
    else:
        whole = _polynomial((term, times // b) for term, times in _terms(a).items() if not term or times % b == 0)
        rest = a - whole * b
    (low, high), (least, greatest) = bounds(rest), bounds(b)
    if _key(rest) == 0 or (low >= 0 and high < least):
        return rest if kind == "mod" else whole
    if kind == "mod":
        return _applied(kind, rest, b, limits=(0, greatest - 1) if least > 0 else _UNBOUNDED)
    if least <= 0 or math.isinf(high - low + greatest):
        return whole + _applied(kind, rest, b)
    corners = [x // y for x in (low, high) for y in (least, greatest)]
    return whole + _applied(kind, rest, b, limits=(min(corners), max(corners)))


def _leading(number: Any) -> tuple[tuple[Atom, ...], int]:
    return max(_terms(number).items(), key=lambda item: (len(item[0]), [atom.serial for atom in item[0]]))


def _exact_quotient(a: Any, b: SymInt) -> Any:
    """By long division; None if it leaves a remainder."""
    (divisor, over), quotient = _leading(b), 0
    while _key(a) != 0:
        term, times = _leading(a)
        if times % over or any(term.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        atoms = [atom for atom in set(term) for _ in range(term.count(atom) - divisor.count(atom))]
        part = _polynomial([(atoms, times // over)])
        quotient, a = quotient + part, a - part * b
    return quotient


def _rounded(kind: str, number: Symbolic) -> Any:
    """Fractions of integers are rounded in integers, which have bounds and simplify."""
    if isinstance(number, SymInt):
        return number
    atom, fraction = number.atoms[0], None
    if atom.kind == "truediv" and all(isinstance(each, int) for each in atom.operands):
        fraction = atom.operands
    elif atom.kind == "mul":
        whole, factor = sorted(atom.operands, key=lambda each: not isinstance(each, SymInt))
        if isinstance(whole, SymInt) and type(factor) is float and (16 * factor).is_integer():  # so it is exact
            fraction = whole * int(16 * factor), 16
    if fraction is None or kind == "round":
        return _applied(kind, number)
    top, bottom = fraction
    return (top if kind == "floor" else top + bottom - if_negative(bottom, -1, 1)) // bottom
