"""The `repr` of a layer."""

import inspect
import textwrap
from collections.abc import Iterator

from lionet._layers.members import LayerBase, members


def describe(layer: LayerBase, enclosing: tuple[int, ...] = ()) -> str:
    """The layer's class and settings, and its sublayers indented beneath."""
    lines: list[str] = []
    child = None
    for name, item in members(layer, skipped=enclosing):
        if isinstance(item, LayerBase) and name and not (child and name.startswith(f"{child}.")):
            child = name
            lines.append(f"{name}: {describe(item, (*enclosing, id(layer)))}")
    settings = ", ".join(_settings(layer))
    if not lines:
        return f"{type(layer).__name__}({settings})"
    body = textwrap.indent("\n".join([settings, *lines] if settings else lines), "  ")
    return f"{type(layer).__name__}(\n{body}\n)"


def _settings(layer: LayerBase) -> Iterator[str]:
    """The constructor's arguments that the layer keeps under the same names, without those at their defaults."""
    attributes = vars(layer)
    for name, argument in inspect.signature(type(layer).__init__).parameters.items():
        if name in attributes and _is_plain(attributes[name]):
            value = False if attributes[name] is None and argument.default is True else attributes[name]
            if argument.default is argument.empty:
                yield repr(value)
            elif value != argument.default:
                yield f"{name}={value!r}"


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
