"""What a model's code learns when it inspects a symbolic length or a fake tensor.

PyTorch has no hooks for these, so its classes are patched during a trace. It and other threads see no change.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor

from lionet._host.errors import UnsupportedError
from lionet._torch.callers import is_called_by_user, is_models

_PLAIN_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


@contextmanager
def plain_looking_numbers() -> Iterator[None]:
    """A length passes for an `int`. Its text is that of its value, which fixes the length in this trace."""
    thread = threading.get_ident()

    def attribute(number: Any, name: str) -> Any:
        if name == "__class__" and threading.get_ident() == thread:  # which `isinstance` falls back on
            caller = sys._getframe(1)
            if is_models(sys._getframe(2) if caller.f_globals.get("__name__") == "abc" else caller):
                return _PLAIN_TYPES.get(type(number), type(number))
        return object.__getattribute__(number, name)

    def text(number: Any) -> str:
        # Libraries format lengths for messages that they never show, and would be traced for each shape.
        if threading.get_ident() == thread and is_called_by_user(sys._getframe(1)):
            return repr(_PLAIN_TYPES[type(number)](number))
        return str(originals[type(number)](number))

    originals = {kind: kind.__repr__ for kind in _PLAIN_TYPES}
    with ExitStack() as stack:
        for kind in _PLAIN_TYPES:
            stack.enter_context(mock.patch.multiple(kind, __getattribute__=attribute, __repr__=text))
        yield


@contextmanager
def refusing_tensor_hooks() -> Iterator[None]:
    """Only parameters require gradients in a trace, so `if y.requires_grad:` would skip a hook without a word."""
    original, thread = torch.Tensor.requires_grad, threading.get_ident()

    def requires_grad(tensor: torch.Tensor) -> Any:
        caller = sys._getframe(1)
        may_hook = "register_hook" in caller.f_code.co_names and threading.get_ident() == thread and is_models(caller)
        if may_hook and torch.is_grad_enabled():
            raise UnsupportedError(
                f"{caller.f_code.co_qualname} registers a backward hook on a tensor, which would never run: "
                "use an autograd.Function"
            )
        return original.__get__(tensor)

    with mock.patch.object(FakeTensor, "requires_grad", property(requires_grad, original.__set__)):
        yield
