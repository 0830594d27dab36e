"""Seeing a program read or assign a buffer that `forward` changes. The layer has its present values, not the module."""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn

import torch

from lionet._engine.core.context import context
from lionet._host.errors import CaptureError, UnsupportedError

tracing_lock: Any = threading.RLock()  # a trace changes the module, and some of PyTorch's globals


class _Unreadable:
    """Stands for a buffer inside a compiled function. That may still assign it, for which PyTorch first looks it up."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise CaptureError(
            f"a compiled function uses {self._name} of the PyTorch module, which forward changes: "
            "do that outside the function, or assign a new tensor"
        )

    __getattr__ = __getitem__ = __setitem__ = __bool__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse


class WatchedBuffers(dict[str, Any]):
    """A module's `_buffers`. It is a plain dict for Lionet's own code, which holds the lock."""

    def __init__(self, buffers: Mapping[str, Any]) -> None:
        super().__init__(buffers)
        self.updates: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}  # each brings a buffer up to date

    def _is_watched(self, name: str) -> bool:
        return name in self.updates and not tracing_lock._is_owned()

    def __getitem__(self, name: str) -> Any:
        if self._is_watched(name):
            if context.recorder is not None:
                return _Unreadable(name)
            with tracing_lock:
                self[name] = self.updates[name](self[name])
        return super().__getitem__(name)

    def __setitem__(self, name: str, x: Any) -> None:
        """Guards notice another object, even for the tensor that was there before."""
        is_renewed = self._is_watched(name) and x is not None and not x.requires_grad
        super().__setitem__(name, x.detach() if is_renewed else x)

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class Moved(NamedTuple):
    """A buffer that `forward` replaces, or writes to in place."""

    buffers: WatchedBuffers
    name: str
    is_replaced: bool


def watch(module: torch.nn.Module, written: Collection[int], replaced: Mapping[int, str]) -> list[Moved]:
    """Both have the ids of tensors. A plain attribute that holds one becomes a buffer that is not persistent."""
    moved, missing = [], dict(replaced)
    for part in module.modules():
        plain = {name: x for name, x in vars(part).items() if not hasattr(type(part), name)}
        for name, x in [*plain.items(), *part._buffers.items()]:
            if id(x) in written or id(x) in replaced:
                if not isinstance(part._buffers, WatchedBuffers):
                    vars(part)["_buffers"] = WatchedBuffers(part._buffers)
                if name in plain:
                    part.register_buffer(name, vars(part).pop(name), persistent=False)
                moved.append(Moved(part._buffers, name, id(x) in replaced))
                missing.pop(id(x), None)
    for label in missing.values():
        raise UnsupportedError(f"the model replaces {label} while it runs: make it a buffer with register_buffer")
    return moved
