"""What Lionet's stored formats share: a version, and JSON that is checked against the types of a dataclass."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from lionet._host.errors import DataError, LionetError

MAX_CLASSES = 1_000_000

_Record = TypeVar("_Record")
_IN_WORDS = {
    bool: "true or false",
    int: "a count",
    float: "a finite number",
    str: "text",
    list: "a list",
    dict: "an object",
}


class NewerFormatError(DataError):
    """A file comes from a later Lionet. It is not damaged, so it must not be passed over or replaced."""


def check_version(path: object, what: str, version: object, newest: int) -> None:
    """Refuse a file unless its `what` has a version from 1 to `newest`."""
    if type(version) is not int or version < 1:
        raise DataError(f"{path} is damaged: the version of its {what} is {version!r:.40}")
    if version > newest:
        raise NewerFormatError(
            f"{path} has version {version} of the {what}, and this Lionet reads up to version {newest}; upgrade Lionet"
        )


@contextmanager
def parse_errors(path: object, what: str) -> Iterator[None]:
    """Turn any fault that the block finds in the `what` of a file into a DataError that names the file."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = error.message if isinstance(error, LionetError) else str(error)
        if isinstance(error, KeyError):
            cause = f"it has no {cause}"
        raise DataError(f"{path} is damaged: its {what} cannot be read ({cause})") from None


def decode(kind: type[_Record], found: object) -> _Record:
    """The dataclass of this kind that parsed JSON stands for, or a ValueError that names the field.

    An `int` is not negative, and a `float` is finite. A field with a default may be absent; other keys are ignored.
    """
    record: _Record = _decoded(kind, found, "it")
    return record


def _decoded(kind: Any, found: Any, name: str) -> Any:
    if kind is Any:
        return found
    if kind in (int, float, str, bool):
        return _checked(kind, found, name)
    if dataclasses.is_dataclass(kind):
        return _as_record(kind, _checked(dict, found, name))

    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # X | None
        return None if found is None else _decoded(arguments[0], found, name)
    if origin is Literal:
        if found not in arguments:
            raise ValueError(f"{name} has {found!r:.40}, which is none of {arguments}")
        return found
    if origin is dict:
        key_kind, value_kind = arguments
        entries = _checked(dict, found, name).items()
        return {_decoded(key_kind, key, name): _decoded(value_kind, value, name) for key, value in entries}
    return origin(_decoded(arguments[0], each, name) for each in _checked(list, found, name))  # or tuple[X, ...]


def _checked(kind: type, found: Any, name: str) -> Any:
    if kind is float and type(found) is int:
        return float(found)
    is_out_of_range = (isinstance(found, int) and found < 0) or (isinstance(found, float) and not math.isfinite(found))
    if type(found) is not kind or is_out_of_range:
        raise ValueError(f"{name} has {found!r:.40} in place of {_IN_WORDS[kind]}")
    return found


_field_types = functools.cache(typing.get_type_hints)


def _as_record(kind: Any, found: dict[str, Any]) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        if field.name in found:
            values[field.name] = _decoded(_field_types(kind)[field.name], found[field.name], repr(field.name))
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"it has no {field.name!r}")
    return kind(**values)
