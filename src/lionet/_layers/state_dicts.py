"""Loading named tensors into layers, some of which have not made their own yet."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lionet._array.creation import tensor
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.handles import rebind
from lionet._engine.core.state import Persistent
from lionet._host.errors import ArgumentError, DTypeError, LionetError, ShapeError
from lionet._host.interrupts import uninterrupted
from lionet._layers.members import LayerBase, Member, PendingInit, joined, named_layers, named_state

_IGNORED = "num_batches_tracked"  # PyTorch's batch norm saves a counter that ours has no use for


class Unmatched(NamedTuple):
    """The names that a loaded state lacks, and those in it that the layer has no place for."""

    missing: list[str]
    unexpected: list[str]


def load(found: Sequence[Member], state: Mapping[str, Any], *, strict: bool) -> Unmatched:
    """Write `state` to the tensors among `found`, and leave the rest with the layers that await it. All or nothing."""
    require_named_tensors(state)
    targets, layers = named_state(found), named_layers(found)
    waiting = {id(layer): (layer, layer._pending) for layer in layers.values() if layer._pending}
    written: dict[Persistent, Tensor] = {}
    deferred: dict[int, dict[str, Tensor]] = {identity: {} for identity in waiting}
    unexpected, shape_errors = [], []
    for key, given in state.items():
        if key in targets:
            target = targets[key]
            value = _converted(key, given, target)
            if value.shape != target.shape:
                shape_errors.append(f"{key} has shape {value.shape} where {target.shape} is needed")
            _put(written, target, value, key)
        elif place := lazy_owner(key, layers):
            layer, name = place
            _, pending = waiting[id(layer)]
            _put(deferred[id(layer)], name, placed(exact_tensor(key, given), pending), key)
        elif key.rpartition(".")[2] != _IGNORED:
            unexpected.append(key)

    missing = [key for key, target in targets.items() if target not in written]
    for path, layer in layers.items():
        if layer._pending:
            names = deferred[id(layer)]
            missing += [joined(path, name) for name in layer._lazy_names(names) or () if name not in names]
    unmatched = Unmatched(missing, unexpected)
    reject_mismatches(unmatched if strict else Unmatched([], []), shape_errors)

    with uninterrupted():
        for target, value in written.items():
            rebind(target, value)
        for layer, pending in waiting.values():
            loaded = deferred[id(layer)] if strict else {**pending.loaded, **deferred[id(layer)]}
            layer._pending = pending._replace(loaded=loaded, strict=strict or pending.strict)
    return unmatched


def require_named_tensors(state: object) -> None:
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise DTypeError(f"load_state_dict takes a dict from names to tensors or arrays, not {type(state).__name__}")


def lazy_owner(key: str, layers: Mapping[str, LayerBase]) -> tuple[LayerBase, str] | None:
    """The layer that may make a tensor called `key` at its first call, and its own name for that tensor."""
    path = key.rpartition(".")[0]
    while path and path not in layers:
        path = path.rpartition(".")[0]
    layer = layers.get(path)
    if layer is None or layer._pending is None:
        return None
    name = key[len(path) + 1 :] if path else key
    names = layer._lazy_names([name])
    return (layer, name) if names is None or name in names else None


def reject_mismatches(unmatched: Unmatched, shape_errors: Sequence[str]) -> None:
    key_errors = [f"{kind} keys: {', '.join(keys)}" for kind, keys in unmatched._asdict().items() if keys]
    if key_errors or shape_errors:
        error = ArgumentError if key_errors else ShapeError
        raise error("\n  ".join(["the loaded state does not fit:", *key_errors, *shape_errors]))


def exact_tensor(key: str, given: Any) -> Tensor:
    """A tensor with the full precision of `given`, whose final type may not be known yet."""
    is_double = str(getattr(given, "dtype", "")).endswith("float64")  # PyTorch's is "torch.float64"
    try:
        return tensor(given, dtypes.float64 if is_double else None)
    except LionetError as error:
        raise type(error)(f"cannot load {key}: {error.message}") from None


def placed(value: Tensor, pending: PendingInit) -> Tensor:
    """`value` in the type and on the device that a layer has been told to use."""
    device = None if pending.anchor is None else pending.anchor.device
    return tensor(value, pending.dtype if dtypes.is_float(value.dtype) else None, device)


def _converted(key: str, given: Any, target: Tensor) -> Tensor:
    value = exact_tensor(key, given)
    if dtypes.is_float(value.dtype) and not dtypes.is_float(target.dtype):
        raise DTypeError(f"cannot load {key}: it holds {value.dtype} where {target.dtype} is needed")
    return tensor(value, target.dtype, target.device)


def _put(places: dict[Any, Tensor], place: object, value: Tensor, key: str) -> None:
    earlier = places.setdefault(place, value)
    if earlier is not value and not np.array_equal(earlier.numpy(), value.numpy(), equal_nan=True):
        raise ArgumentError(f"{key} is shared with another name, for which the loaded state has different values")
