"""The KV cache of an attention layer."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lionet._array.creation import positions, tensor, zeros
from lionet._array.shapes import broadcast_to
from lionet._checks import as_count
from lionet._engine.core import DeviceLike, Tensor, dtypes
from lionet._engine.core.context import changed, context, next_serial
from lionet._engine.ops.lookup import CheckRange
from lionet._host.errors import ArgumentError, DTypeError, ShapeError
from lionet._host.interrupts import uninterrupted
from lionet.nn._layer import Layer
from lionet.nn._state import State


@dataclass
class _Usage:
    """Times are serial numbers, as the calls of layers have."""

    emptied_at: int = 0
    appended_at: int = 0
    owner: weakref.ref[Layer] | None = None


# Not an attribute of the cache, since a copy belongs to no layer yet, and no guard is to notice a change.
_usages: "weakref.WeakKeyDictionary[KVCache, _Usage]" = weakref.WeakKeyDictionary()


class KVCache(Layer):
    """The keys and values of up to `capacity` earlier tokens, for one attention layer. Pass it to that as `cache`.

    `keys` and `values` are (..., capacity, depth), made at the first call and written in place. `length` counts the
    tokens. It is a tensor, so one compiled step serves for every position.
    """

    keys: State
    values: State

    def __init__(self, capacity: int, *, device: DeviceLike = None) -> None:
        self.capacity = as_count(capacity, "capacity")
        self.length = State(tensor(0, dtypes.int64, device))
        _usages[self] = _Usage(emptied_at=next_serial())

    def _lazy_initialize(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> None:
        with changed(autocast=None):  # which would make the tensors float32, as it does weights
            super()._lazy_initialize(inputs, options)

    def initialize(self, key: Tensor, value: Tensor) -> None:
        _check_pair(key, value)
        self.keys, self.values = (
            State(zeros((*x.shape[:-2], self.capacity, x.shape[-1]), x.dtype, device=x.device)) for x in (key, value)
        )

    def positions(self, count: int) -> Tensor:
        """The positions of the next `count` tokens. It is a `BoundsError` if they do not fit."""
        message = f"the KV cache of {self.capacity} tokens is full; reset() it, or make one with a greater capacity"
        places = self.length + positions((as_count(count, "count", least=0),), self.length.device)
        return CheckRange(range(self.capacity), message=message)(places)

    def mask(self, count: int, *, is_causal: bool = True) -> Tensor:
        """For the next `count` tokens, (count, capacity) booleans that are True where a token may see a key."""
        places = self.positions(count)
        last_seen = places if is_causal else broadcast_to(places[-1:], places.shape)
        return positions((self.capacity,), places.device) <= last_seen[:, None]

    def forward(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Append a key and a value (..., tokens, depth), and give all `keys` and `values`. Ask for a `mask` first."""
        _check_pair(key, value)
        pairs = (self.keys, key), (self.values, value)
        for stored, x in pairs:
            if (*x.shape[:-2], self.capacity, x.shape[-1]) != stored.shape:
                raise ShapeError(f"this cache holds shape {stored.shape}, and cannot take {x.shape}; make another one")
        usage = _usages.setdefault(self, _Usage())
        _refuse_second_append(usage)
        places = self.positions(key.shape[-2])
        with uninterrupted():
            usage.appended_at = next_serial()
            keys, values = (_written(stored, places, x) for stored, x in pairs)
            self.length.assign(self.length + key.shape[-2])
        return keys, values

    def reset(self) -> None:
        """Forget all tokens. Compiled steps go on working."""
        _usages[self] = _Usage(emptied_at=next_serial())
        with uninterrupted():
            for state in vars(self).values():
                if isinstance(state, State):
                    state.assign(0)  # a mask would not hide a NaN that was left behind


def claim(cache: KVCache, layer: Layer) -> None:
    """Refuse a second attention layer, which would take the first one's keys for those of earlier tokens."""
    if not isinstance(cache, KVCache):
        raise DTypeError(f"cache is one nn.KVCache, not a {type(cache).__name__}")
    usage = _usages.setdefault(cache, _Usage())
    usage.owner = usage.owner or weakref.ref(layer)
    if usage.owner() is not layer:
        raise ArgumentError(
            "this KV cache holds the keys of another attention layer. Give each layer its own, "
            "as in [nn.KVCache(capacity) for _ in layers], or reset() it first."
        )


def _refuse_second_append(usage: _Usage) -> None:
    """One call of a model is one step, unless that call itself has emptied the cache, as a whole generation does."""
    call = context.call
    while call:
        layer, _, started_at, call = call
        if usage.emptied_at < started_at < usage.appended_at:
            raise ArgumentError(
                f"one call of this {type(layer()).__name__} appends twice to a KV cache, so the first keys would count "
                "as those of earlier tokens. A layer that is applied several times needs a cache for each time. "
                "If this is a loop over tokens, reset() the cache before it, or move it out of forward()."
            )


def _check_pair(key: Tensor, value: Tensor) -> None:
    if key.ndim < 2 or key.shape[:-1] != value.shape[:-1]:
        raise ShapeError(f"expected a key and a value (..., tokens, depth), but got {key.shape} and {value.shape}")


def _written(stored: State, places: Tensor, x: Tensor) -> Tensor:
    """State keeps no history, so a gradient for `x` has to go through another handle."""
    if not x.requires_grad:
        stored[..., places, :] = x
        return stored.detach()
    result = stored.detach()
    result[..., places, :] = x
    stored.assign(result)
    return result
