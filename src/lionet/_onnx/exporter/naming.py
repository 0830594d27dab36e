"""Names for a model's inputs, outputs and free axes."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lionet import nn
from lionet._compile import trees
from lionet._host.errors import ArgumentError
from lionet._layers.members import uncompiled
from lionet._layers.ports import Port


def declared(layer: object, kind: str, count: int) -> Sequence[Port]:
    """What an imported model says of its `inputs` or `outputs`."""
    ports = getattr(uncompiled(layer), kind, ())
    fits = isinstance(ports, list | tuple) and len(ports) == count
    return ports if fits and all(isinstance(port, Port) for port in ports) else ()


def _leaves(structure: Any, path: str) -> Iterator[str]:
    if structure is trees.LEAF:
        yield path
    elif not isinstance(structure, trees.Held):
        kind, keys, children = structure
        keys = keys or getattr(kind, "_fields", None)
        for key, child in zip(keys or range(len(children)), children, strict=True):
            yield from _leaves(child, str(key) if keys and path == "output" else f"{path}_{key}")


def input_names(layer: object, structure: Any, count: int) -> list[str]:
    """Those of an imported model, or "input" if there is one, or else those of the arguments."""
    if ports := declared(layer, "inputs", count):
        return [port.name for port in ports]
    (_, _, positional), (_, keys, named) = structure[2]
    if count == 1 and not keys:
        return ["input"]
    function = uncompiled(layer)
    parameters = inspect.signature(function.forward if isinstance(function, nn.Layer) else function).parameters
    known = [
        name for name, each in parameters.items() if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    stems = [known[place] if place < len(known) else f"input_{place}" for place in range(len(positional))]
    return [name for pair in zip([*positional, *named], [*stems, *keys], strict=True) for name in _leaves(*pair)]


def output_names(layer: object, structure: Any, count: int) -> list[str]:
    if ports := declared(layer, "outputs", count):
        return [port.name for port in ports]
    return list(_leaves(structure, "output"))


def chosen(given: str | Sequence[str] | None, default: Sequence[str], taken: Iterable[str], what: str) -> list[str]:
    """The names that the user gave, or else the usual ones made distinct."""
    if given is None:
        return distinct(default, taken)
    names = [given] if isinstance(given, str) else list(given)
    if len(names) != len(default) or not all(name and isinstance(name, str) for name in names):
        raise ArgumentError(f"{what} must have a name for each of {len(default)} tensors, but is {given!r}")
    if distinct(names, taken) != names:
        raise ArgumentError(f"each input and output needs a name of its own, but {what} is {given!r}")
    return names


def distinct(stems: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    names, used = [], set(taken)
    for stem in stems:
        name, count = stem, 1
        while name in used:
            count += 1
            name = f"{stem}_{count}"
        used.add(name)
        names.append(name)
    return names
