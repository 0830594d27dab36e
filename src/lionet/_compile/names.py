"""The names that a piece of Python code looks up, read from its bytecode."""

import dis
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType

CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}

_GLOBAL = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}
_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"}
_NAMED = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"}
_ASKS_FOR_A_PART = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"}
_TAKE_A_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_TAKE_ANY_GLOBAL = {"globals", "eval", "exec"}
_TAKE_ANY_NAME = {"vars", "__dict__", "asdict", "astuple", "attrgetter"}


@dataclass
class Names:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    any_global: bool = False  # whether it may read globals that it does not spell out
    used_whole: set[str] = field(default_factory=set)  # not just for an attribute, so that they may be called
    modules: set[str] = field(default_factory=set)  # that it imports; a relative name begins with dots
    any_attribute: bool = False  # whether it may read attributes that it does not spell out


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    names = Names()
    _collect(code, names)
    return names


def _collect(code: CodeType, names: Names) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    for place, step in enumerate(steps):
        if step.opname in _NAMED and steps[place + 1].opname not in _ASKS_FOR_A_PART:
            names.used_whole.add(step.argval)
        if code.co_name in CONSTRUCTORS and _fills_a_new_object(step):
            continue
        if step.opname == "IMPORT_NAME":
            dots = "." * steps[place - 2].argval
            names.modules |= {dots + step.argval, dots + step.argval.partition(".")[0]}
        elif step.opname in _GLOBAL or step.opname in _ATTRIBUTE:
            (names.globals if step.opname in _GLOBAL else names.attributes).add(step.argval)
            names.any_global |= step.opname in _GLOBAL and step.argval in _TAKE_ANY_GLOBAL
            names.any_attribute |= step.argval in _TAKE_ANY_NAME
            if step.argval in _TAKE_A_NAME:
                name = _constant_second_argument(steps[place + 1 :])
                if name is None:
                    names.any_attribute = True
                else:
                    names.attributes.add(name)
        elif step.opname == "MATCH_CLASS":
            names.any_attribute = True
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _collect(constant, names)


def _fills_a_new_object(step: dis.Instruction) -> bool:
    """Whether a step of a constructor is one whose name says nothing about the objects that exist already."""
    return step.opname == "STORE_ATTR" or (step.opname in _ATTRIBUTE and step.argval in CONSTRUCTORS)


def _constant_second_argument(steps: Sequence[dis.Instruction]) -> str | None:
    """The name in a call such as getattr(self.options, "scale", 1), given the steps that load its arguments."""
    rest = [step for step in steps[1:8] if step.opname != "LOAD_ATTR"]
    if len(rest) < 2 or rest[0].opname != "LOAD_CONST" or not isinstance(rest[0].argval, str):
        return None
    is_whole = rest[1].opname in ("PRECALL", "CALL", "LOAD_CONST", "LOAD_SMALL_INT")  # and not the start of a sum
    return rest[0].argval if is_whole else None
