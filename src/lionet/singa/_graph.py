"""Graph mode: a model's `train_one_batch` through `ln.compile`."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lionet._compile.cache import CaptureCache
from lionet._compile.call import Call
from lionet._compile.capture import Capture
from lionet._engine.core import Shape
from lionet._engine.core.context import context
from lionet._host import settings
from lionet._host.errors import CaptureError, DeviceError, GradientError, RecompileWarning
from lionet.singa._operators.base import mode
from lionet.singa._operators.traversal import reachable_parameters
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor
from lionet.singa._types import Native
from lionet.singa.device import Device

MAX_FAILURES = 2  # the first may come from something that a step sets up only once
MAX_CAPTURES_IN_A_ROW = 6


class _TensorLeaf(NamedTuple):
    """One of SINGA's tensors as a compiled function takes and gives it: the memory is the only thing that varies."""

    memory: Native
    shape: Shape
    axes: tuple[int, ...] | None
    device: Device
    requires_grad: bool | None  # None for a raw tensor
    is_number: bool

    def unpacked(self) -> Tensor | Raw:
        raw = Raw._view(self.memory, self.shape, self.axes, self.device)
        if self.requires_grad is None:
            return raw
        tensor = Tensor(data=raw, requires_grad=self.requires_grad)
        tensor.creator, tensor._is_number = None, self.is_number
        return tensor


def _tree_map(item: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each leaf of nested tuples, lists and dicts."""
    if type(item) is dict:
        return {key: _tree_map(part, function) for key, part in item.items()}
    if isinstance(item, tuple | list) and not isinstance(item, _TensorLeaf):
        parts = [_tree_map(part, function) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    return function(item)


def _pack(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        raise CaptureError("it takes or returns a NumPy array")
    if not isinstance(item, Tensor | Raw) or (isinstance(item, Tensor) and item.stores_grad):
        return item  # a parameter is state, known by its identity
    raw, flag = (item, None) if isinstance(item, Raw) else (item.data, bool(item.requires_grad))
    return _TensorLeaf(
        raw._memory, raw._shape, raw._axes, raw._device, flag, isinstance(item, Tensor) and item._is_number
    )


def _unpack(item: Any) -> Any:
    return item.unpacked() if isinstance(item, _TensorLeaf) else item


def _tensors_in(item: Any) -> list[Tensor]:
    parts: list[Any] = []
    _tree_map(item, parts.append)
    return [part for part in parts if isinstance(part, Tensor)]


class _FirstCall:
    """SINGA binds a graph to the tensors of its first call, so a script may keep that call's results and read on."""

    def __init__(self, arguments: Any) -> None:
        self._arguments = _tensors_in(arguments)
        self._results: dict[int, Tensor] = {}

    def has_arguments(self, arguments: Any) -> bool:
        return list(map(id, _tensors_in(arguments))) == list(map(id, self._arguments))

    def copy_results(self, result: Any) -> Any:
        """Copy `result` into the first call's result tensors, and return those."""
        places = itertools.count()

        def reuse(new: Any) -> Any:
            if not isinstance(new, Tensor) or new.stores_grad:
                return new
            kept = self._results.get(place := next(places))
            if kept is not None and (kept.shape, kept.dtype) == (new.shape, new.dtype):
                kept.copy_data(new)
            else:  # on memory of its own, since a step may return an argument or an attribute
                kept = self._results[place] = Tensor(data=new.data.Clone(), requires_grad=new.requires_grad)
                kept.creator, kept._is_number = None, new._is_number
            return kept

        return _tree_map(result, reuse)


class CompiledStep:
    """The captures of one model's step. What a graph cannot repeat runs eagerly, which gives the same results."""

    def __init__(self, model: Any, step: Callable[..., Any]) -> None:
        def train_one_batch(training: bool, args: Any, kwargs: Any) -> Any:
            result = step(model, *_tree_map(args, _unpack), **_tree_map(kwargs, _unpack))
            if context.recorder is not None and mode.training != training:
                context.recorder.effects.append("it changed autograd.training")
            return _tree_map(result, _pack)

        self._model, self._step = model, step
        self._cache = CaptureCache(train_one_batch)
        self._captures: set[int] = set()  # their ids
        self._captures_in_a_row = self._failures = 0
        self._is_eager = settings.debugging("eager")
        self._first: _FirstCall | None = None

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if context.recorder or context.paused:
            return self._step(self._model, *args, **kwargs)
        result = self._run(args, kwargs)
        self._first = self._first or _FirstCall((args, kwargs))
        return self._first.copy_results(result) if self._first.has_arguments((args, kwargs)) else result

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_eager:
            return self._step(self._model, *args, **kwargs)
        try:
            return self._replay(args, kwargs)
        except (CaptureError, DeviceError, GradientError) as error:  # no state has been written
            reason = error.message.partition(". ")[0]
        result = self._step(self._model, *args, **kwargs)  # which raises a true fault again
        self._failures += 1
        if self._failures == MAX_FAILURES:
            self._fall_back_to_eager(reason)
        return result

    def _replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        devices: list[Device] = []

        def pack(item: Any) -> Any:
            if isinstance(item, Tensor):
                devices.append(item.device)
                if not item.stores_grad and reachable_parameters(item):
                    raise CaptureError("an argument was computed from parameters, to which its gradient must go")
            return _pack(item)

        call = Call((mode.training, _tree_map(args, pack), _tree_map(kwargs, pack)), {})
        capture = self._cache.capture_for(call)
        timings = devices[0]._timings if devices else None
        times = timings.new_record() if timings else None
        result = capture.replay(call, times)
        if timings:
            timings.add(times)
        self._count(capture)
        return _tree_map(result, _unpack)

    def _count(self, capture: Capture) -> None:
        is_new = capture.limitation is not None or id(capture) not in self._captures
        if capture.limitation is None:
            self._captures.add(id(capture))
        self._captures_in_a_row = self._captures_in_a_row + 1 if is_new else 0
        if self._captures_in_a_row == MAX_CAPTURES_IN_A_ROW:
            self._fall_back_to_eager(f"each call needs a graph of its own, because {self._cache.causes[-1]}")

    def _fall_back_to_eager(self, reason: str) -> None:
        self._is_eager = True
        self._cache.clear()
        message = f"{type(self._model).__name__}.train_one_batch runs eagerly from now on, which is slower: {reason}"
        warnings.warn(message, RecompileWarning, stacklevel=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the model captures for itself
