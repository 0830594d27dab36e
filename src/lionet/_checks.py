"""Checks of the numbers that configure layers, losses and optimisers."""

import math
import numbers

from lionet._array.operands import as_integer
from lionet._host.errors import ArgumentError, DTypeError


def as_count(number: object, what: str, least: int = 1) -> int:
    count = as_integer(number, what)
    if count < least:
        raise ArgumentError(f"{what} must be at least {least}, not {count}")
    return count


def as_real(number: object, what: str) -> float:
    if not isinstance(number, float | int | numbers.Real):
        raise DTypeError(f"{what} must be a number, not {number!r}")
    if not math.isfinite(number):
        raise ArgumentError(f"{what} must be finite, not {number}")
    return float(number)


def as_non_negative(number: object, what: str) -> float:
    real = as_real(number, what)
    if real < 0:
        raise ArgumentError(f"{what} cannot be negative: {real}")
    return real


def as_positive(number: object, what: str) -> float:
    real = as_real(number, what)
    if real <= 0:
        raise ArgumentError(f"{what} must be greater than 0, not {real}")
    return real


def as_fraction(number: object, what: str, *, below_one: bool = False) -> float:
    real = as_real(number, what)
    if not 0 <= real <= 1 or (below_one and real == 1):
        raise ArgumentError(f"{what} must be from 0 to {'less than 1' if below_one else '1'}, not {real}")
    return real


def as_choice(choice: object, what: str, choices: tuple[str, ...]) -> str:
    if not isinstance(choice, str) or choice not in choices:
        raise ArgumentError(f"{what} must be one of {', '.join(map(repr, choices))}, not {choice!r}")
    return choice
