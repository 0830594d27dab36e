"""What a model's code learns when it inspects a symbolic length or a fake tensor.

PyTorch has no hooks for these, so its classes are patched during a trace. It and other threads see no change.
"""

import dis
import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor

from lionet._host.errors import UnsupportedError
from lionet._torch.callers import is_models, uses_text

_PLAIN_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_UNKNOWN = object()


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
        if threading.get_ident() == thread and uses_text(sys._getframe(1)):
            return repr(_PLAIN_TYPES[type(number)](number))
        return str(originals[type(number)](number))

    originals = {kind: kind.__repr__ for kind in _PLAIN_TYPES}
    with ExitStack() as stack:
        for kind in _PLAIN_TYPES:
            stack.enter_context(mock.patch.multiple(kind, __getattribute__=attribute, __repr__=text))
        yield


def takes_type_of_length(frame: FrameType) -> bool:
    """Whether the line that is about to run may call `type` on a symbolic number. No patch can change that answer."""
    for names in _type_arguments(frame.f_code).get(frame.f_lineno, ()):
        item = frame.f_locals.get(names[0], _UNKNOWN) if names else _UNKNOWN
        for name in names[1:]:
            submodules = item._modules if isinstance(item, torch.nn.Module) else {}
            item = getattr(item, "__dict__", {}).get(name, submodules.get(name, _UNKNOWN))
        if item is _UNKNOWN or type(item) in _PLAIN_TYPES:
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _type_arguments(code: CodeType) -> dict[int, list[list[str]]]:
    """By line, what each use of `type` is given: a local variable and its attributes, or [] for anything else."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")]
    found = defaultdict(list)
    for place, step in enumerate(steps):
        if (step.opname, step.argval) != ("LOAD_GLOBAL", "type"):
            continue
        first, *rest = steps[place + 1 :]
        if first.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):  # or it is not applied to a variable
            attributes = list(takewhile(lambda step: step.opname == "LOAD_ATTR", rest))
            is_whole = first.opname != "LOAD_GLOBAL" and rest[len(attributes)].opname == "CALL"
            line = (step.positions and step.positions.lineno) or 0
            found[line].append([each.argval for each in (first, *attributes)] if is_whole else [])
    return found


@contextmanager
def answering_requires_grad(answer: Callable[[torch.Tensor], bool]) -> Iterator[None]:
    """A trace runs below PyTorch's autograd, where only parameters would require gradients."""
    original, thread = torch.Tensor.requires_grad, threading.get_ident()

    def requires_grad(tensor: torch.Tensor) -> Any:
        is_asked_by_model = threading.get_ident() == thread and is_models(sys._getframe(1))
        return answer(tensor) if is_asked_by_model else original.__get__(tensor)

    def register_hook(tensor: torch.Tensor, hook: Any) -> Any:
        if threading.get_ident() != thread:
            return torch.Tensor.register_hook(tensor, hook)
        raise UnsupportedError(
            f"{sys._getframe(1).f_code.co_qualname} registers a backward hook on a tensor, which would never run: "
            "use an autograd.Function"
        )

    patched = property(requires_grad, original.__set__)
    with mock.patch.multiple(FakeTensor, requires_grad=patched, register_hook=register_hook):
        yield
