"""What can differ between two models whose weights fit each other, so that a resume can notice it."""

import dataclasses
import functools
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from lionet import nn, optim
from lionet._checkpoint.layer_settings import differences
from lionet._host.errors import ArgumentError, is_own_file
from lionet._layers.members import attributes_of, joined, lazy_names, members, named_parameters, pending_of
from lionet._optim.base import unwrapped

Entries: TypeAlias = Iterator[tuple[str, str]]

_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"  # on which bytecode depends
_IGNORED_ATTRIBUTES = ("training", "device")  # a run may resume on another device
_PARTS = "the list of parts of"  # a layer, which may add some in its first call
_MAX_LIST_LENGTH = 256  # a longer one is data, and no setting


class Architecture:
    """A model's layers, their settings and modes, and which parameters are trained, as text by name.

    Only entries that both sides have are compared. Those that a first call makes are compared after the first step.
    """

    def __init__(self, model: nn.Layer, optimizer: optim.Optimizer) -> None:
        self._model, self._optimizer = model, optimizer
        self._first = self._describe()
        self._first_hyperparameters = self._hyperparameters()
        self._resumed: Mapping[str, str] = {}

    def require_same(self, saved: Mapping[str, str]) -> None:
        self._resumed = saved
        if changes := differences(saved, self._first):
            raise ArgumentError(f"{summarize(changes)}. Give the model that it began with, or choose another folder.")

    def complete(self) -> None:
        """To be called after the first step."""
        self._first = self._describe(is_fresh=False) | self._first
        self.require_same(self._resumed)

    def unchanged(self) -> dict[str, str]:
        """The entries to save. What changes as the model trains, such as a count of its calls, is not a setting."""
        return dict(sorted(self._first.items() & self._describe().items()))

    def changed(self) -> dict[str, str]:
        """The settings that differ from those that the run began with. A checkpoint cannot restore them."""
        first = self._first | self._first_hyperparameters
        return {name: value for name, value in self._settings().items() if first.get(name, value) != value}

    def require_changed(self, saved: Mapping[str, str]) -> None:
        if changes := differences(saved, self._settings()):
            raise ArgumentError(
                f"{summarize(changes)}. A checkpoint does not restore what a callback has changed there, so make the "
                "change again in the callback's on_start, by run.epoch or run.step."
            )

    def _settings(self) -> dict[str, str]:
        described = self._describe(is_fresh=False)
        return {name: x for name, x in described.items() if not name.startswith(_PARTS)} | self._hyperparameters()

    def _hyperparameters(self) -> dict[str, str]:
        """The learning rate is not among them: it is a part of the optimiser's state."""
        settings = vars(unwrapped(self._optimizer)).items()
        return {f"the optimiser's {name}": repr(x) for name, x in settings if name[:1] != "_" and _is_plain(x)}

    def _describe(self, is_fresh: bool = True) -> dict[str, str]:
        found = list(members(self._model))
        entries = dict(_parameter_entries(named_parameters(found), self._optimizer))
        for path, layer in found:
            if isinstance(layer, nn.Layer):
                entries.update(_layer_entries(layer, path, is_fresh))
        return entries


def summarize(changes: list[str]) -> str:
    return "; ".join(changes[:8]) + ("; and more" if changes[8:] else "")


def _parameter_entries(parameters: Mapping[str, Any], optimizer: optim.Optimizer) -> Entries:
    trained = set(optimizer.parameters().values())
    for name, parameter in parameters.items():
        yield name, "trainable" if parameter.requires_grad else "frozen"
        if parameter.requires_grad:
            update = ", ".join(f"{mult}={float(getattr(parameter, mult, 1))}" for mult in ("lr_mult", "decay_mult"))
            yield f"the update of {name}", update if parameter in trained else "left out by the optimiser"


def _layer_entries(layer: nn.Layer, path: str, is_fresh: bool) -> Entries:
    """Unless the layer `is_fresh`, attributes of the user's may stem from the last batch, and are left out."""
    label = f"layer {path}" if path else "the model"
    yield f"the mode of {label}", "train" if layer.training else "eval"
    if pending := pending_of(layer):
        state = "frozen" if pending.frozen else "trainable"
        yield from ((joined(path, name), state) for name in lazy_names(layer))
    module = type(layer).__module__
    is_built_in = module.startswith("lionet.nn.")
    if module.startswith("lionet.") and not is_built_in:
        return  # a part of a zoo model, say, which a later release may build differently
    yield f"the kind of {label}", type(layer).__name__
    attributes = {
        name: item for name, item in attributes_of(layer) if name not in _IGNORED_ATTRIBUTES and name[:1] != "_"
    }
    leaves = {name: leaf for key, item in attributes.items() for name, leaf in _leaves(item, joined(path, key))}
    if not pending:
        parts = sorted(name for name, leaf in leaves.items() if callable(leaf))
        yield f"{_PARTS} {label}", f"[{', '.join(parts)}]"
    for name, leaf in leaves.items():
        awaits_value = pending and leaf is None
        if (is_built_in or is_fresh) and not awaits_value:
            yield from _setting_entries(leaf, name)


def _leaves(item: object, path: str) -> Iterator[tuple[str, object]]:
    """The item, or what it holds if it is a list or a dict of anything but plain values."""
    if isinstance(item, dict | list | tuple) and not _is_plain(item):
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            if isinstance(key, str | int) and (callable(part) or len(item) <= _MAX_LIST_LENGTH):
                yield joined(path, key), part
    else:
        yield path, item


def _is_plain(item: object) -> bool:
    if isinstance(item, list | tuple):
        return len(item) <= _MAX_LIST_LENGTH and all(map(_is_plain, item))
    return item is None or isinstance(item, int | float | str | np.number | np.bool_ | Enum)


def _setting_entries(item: Any, path: str) -> Entries:
    """Those of a plain value, a function, or a record of settings. Other objects have none."""
    if _is_plain(item):
        yield f"the setting {path}", repr(item)
    elif isinstance(item, functools.partial):
        yield from _setting_entries(item.func, path)
        yield f"the setup of layer {path}", _plain_values(dict(enumerate(item.args)) | item.keywords)
    elif isinstance(item, FunctionType):
        yield f"the kind of layer {path}", item.__name__
        if not is_own_file(item.__code__.co_filename):
            yield f"the setup of layer {path}", _plain_values(_bound_values(item))
        if item.__name__ == "<lambda>":  # which has no name to tell it by
            yield f"the checksum of layer {path} in {_PYTHON}", f"{_checksum(item.__code__):08x}"
    elif dataclasses.is_dataclass(item) or isinstance(item, SimpleNamespace):
        fields = getattr(item, "__dict__", {}).items()
        yield from ((f"the setting {path}.{name}", repr(value)) for name, value in fields if _is_plain(value))
    elif callable(item) and not isinstance(item, nn.Layer):
        yield f"the kind of layer {path}", getattr(item, "__name__", type(item).__name__)


def _bound_values(function: FunctionType) -> dict[Any, object]:
    """Its defaults, and the variables of its closure."""
    values: dict[Any, object] = dict(enumerate(function.__defaults__ or ()))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def _plain_values(values: Mapping[Any, object]) -> str:
    return repr({name: value for name, value in values.items() if _is_plain(value)})


def _checksum(code: CodeType) -> int:
    constants = [_checksum(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return zlib.crc32(code.co_code + repr((code.co_names, list(filter(_is_plain, constants)))).encode())
