"""Parsers of option values, and options that several commands share."""

import dataclasses
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from lionet._host import settings

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Group = TypeVar("_Group", bound="DataclassInstance")

COUNT = click.IntRange(min=1)
THREADS = click.IntRange(1, settings.MAX_THREADS)

_UNITS = {"": 1} | {
    letter + suffix: base ** (power + 1)
    for power, letter in enumerate("kmgt")
    for suffix, base in (("", 1000), ("i", 1024))
}


def take(group: type[_Group], flags: dict[str, Any]) -> _Group:
    """Move those `flags` that a dataclass has fields for into an instance of it."""
    return group(**{field.name: flags.pop(field.name) for field in dataclasses.fields(group) if field.name in flags})


def byte_size(text: str) -> int:
    """Bytes, from a size like 900MB or 1.5GiB."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([kmgt]i?|)b?", text.strip().lower())
    size = int(float(match[1]) * _UNITS[match[2]]) if match else 0
    if size < 1:
        raise click.BadParameter(f"{text!r} is not a size like 900MB or 1.5GiB")
    return size


def new_file(text: str) -> Path:
    """A path that can be written, checked now rather than after a long run."""
    path = Path(text).expanduser().absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise click.BadParameter(f"{text!r} is not a file in a folder that exists")
    return path


def image_size(text: str) -> tuple[int, int]:
    """Height and width, from 224 or 240x320."""
    match = re.fullmatch(r"([1-9]\d{0,3})(?: *[x,] *([1-9]\d{0,3}))?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size like 224, or a height and a width like 240x320")
    return int(match[1]), int(match[2] or match[1])


def numbers(text: str) -> tuple[float, ...]:
    """From a list like 104,117,123, in which fractions like 1/255 may stand."""
    found = []
    for word in re.split(r" *, *| +", text.strip("[]() ")):
        numerator, is_fraction, denominator = word.partition("/")
        try:
            found.append(float(numerator) / (float(denominator) if is_fraction else 1))
        except (ValueError, ZeroDivisionError):
            found.append(math.nan)
    if not all(map(math.isfinite, found)):
        raise click.BadParameter(f"{text!r} is not a number like 0.5 or 1/255, or several with commas between them")
    return tuple(found)


def positive_numbers(text: str) -> tuple[float, ...]:
    if min(found := numbers(text)) <= 0:
        raise click.BadParameter(f"{text!r} must be above 0")
    return found


def factor(text: str) -> float:
    first, *others = positive_numbers(text)
    if others:
        raise click.BadParameter(f"{text!r} is not one number like 0.5 or 1/255")
    return first


device_option = click.option("--device", metavar="NAME", help="The device to use.  [default: LIONET_DEVICE, or cpu]")
factory_option = click.option("--factory", metavar="FILE.py:FACTORY", help="Creates a run's model, if not a zoo model.")
label_option = click.option("--label", metavar="COLUMN", help="The column of labels: its heading, or its index from 0.")


class FiniteRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value!r} is not a finite number", param, ctx)
        return number


POSITIVE = FiniteRange(min=0, min_open=True)
NOT_NEGATIVE = FiniteRange(min=0)
