"""Layers that arrange other layers, or the axes of their input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, overload

from lionet._array.operands import alias, as_integer
from lionet._array.shapes import flatten
from lionet._engine.core import Tensor
from lionet._host.errors import DTypeError
from lionet.nn._layer import Layer
from lionet.nn._lazy import refuse_tuple


class Sequential(Layer):
    """Layers, or plain functions, that each take the result of the one before. They are named 0, 1, 2, ...

    It can be indexed, assigned to and iterated over as a list can.
    """

    def __init__(self, *layers: Callable[..., Any]) -> None:
        self._layers = tuple(map(_checked, layers))

    def _attributes(self) -> Iterable[tuple[str, object]]:
        numbered = ((str(place), layer) for place, layer in enumerate(vars(self).get("_layers", ())))
        return [*numbered, *((name, item) for name, item in super()._attributes() if name != "_layers")]

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            if isinstance(x, tuple) and _takes_one_tensor(layer):
                refuse_tuple(x)
            x = layer(x)
        return x

    def append(self, layer: Callable[..., Any]) -> Self:
        """Add a layer at the end."""
        self._layers += (_checked(layer),)
        return self

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    @overload
    def __getitem__(self, place: int) -> Any: ...
    @overload
    def __getitem__(self, place: slice) -> Sequential: ...
    def __getitem__(self, place: int | slice) -> Any:
        """One layer, or a `Sequential` that shares a run of them and numbers them from 0."""
        if not isinstance(place, slice):
            return self._layers[place]
        part = Sequential(*self._layers[place])
        part.training = self.training
        return part

    def __setitem__(self, place: int, layer: Callable[..., Any]) -> None:
        layers = list(self._layers)
        layers[as_integer(place, "a layer's place")] = _checked(layer)
        self._layers = tuple(layers)


def _takes_one_tensor(layer: object) -> bool:
    return type(layer).__module__.startswith("lionet.nn.") and not isinstance(layer, Sequential | Identity)


def _checked(layer: Any) -> Callable[..., Any]:
    if isinstance(layer, type):
        raise DTypeError(f"Sequential takes layers, not their classes: write {layer.__name__}()")
    if isinstance(layer, Mapping):
        raise DTypeError("Sequential numbers its layers. To name them, make them attributes of an nn.Layer")
    if not callable(layer):
        hint = ": write Sequential(*layers)" if isinstance(layer, Iterable) else ""
        raise DTypeError(f"Sequential takes layers or functions, not {type(layer).__name__}{hint}")
    checked: Callable[..., Any] = layer
    return checked


class Identity(Layer):
    """Its input, unchanged."""

    def forward(self, x: Any) -> Any:
        return alias(x) if isinstance(x, Tensor) else x


class Flatten(Layer):
    """Merge the axes from `start` to `end`: by default, all but the batch's."""

    def __init__(self, start: int = 1, end: int = -1) -> None:
        self.start = as_integer(start, "start")
        self.end = as_integer(end, "end")

    def forward(self, x: Tensor) -> Tensor:
        return flatten(x, self.start, self.end)
