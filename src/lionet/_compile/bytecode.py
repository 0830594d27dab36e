"""The variables and attributes that each line of Python code accesses, read from its bytecode."""

import dis
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple

LENGTH = "__len__"  # the attribute that `len(x)` is taken to read

_IGNORED = {"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "LOAD_CLOSURE"}
_OF_VARIABLES = {*dis.haslocal, *dis.hasfree}
# Functions that take an object and the name of an attribute, and whether they write to it.
_TAKE_A_NAME = {"getattr": False, "hasattr": False, "setattr": True, "__setattr__": True}
_READ_AN_ATTRIBUTE = {"len": LENGTH, "vars": "__dict__"}


class Root(Enum):
    """Where an access starts."""

    GLOBAL = auto()
    LOCAL = auto()  # or a variable of an enclosing function
    CONSTANT = auto()
    MODULE = auto()  # of an import statement; a relative name begins with dots
    EXPRESSION = auto()  # whose value cannot be known before the line has run


class Key(NamedTuple):
    """The subscript in `options["scale"]`."""

    name: str


@dataclass
class AccessChain:
    """A chain such as `self.config.scale`. Its last value is used in some way, or with `is_write` replaced."""

    root: Root
    name: Any = None  # or the constant
    attributes: list["str | Key | AccessChain"] = field(
        default_factory=list
    )  # an access is the name in getattr(x, name)
    is_write: bool = False
    is_call: bool = False  # whether the last attribute is called as a method


@functools.lru_cache(maxsize=4096)
def accesses_by_line(code: CodeType) -> dict[int, list[AccessChain]]:
    parser = _Parser(code)
    return {line: list(_settled(accesses, parser.rebound[line])) for line, accesses in parser.accesses.items()}


@functools.lru_cache(maxsize=4096)
def all_accesses(code: CodeType) -> list[AccessChain]:
    """Those of every line, as far as they can be known on entering the function."""
    parser = _Parser(code)
    accesses = [access for line in parser.accesses.values() for access in line]
    return list(_settled(accesses, set().union(*parser.rebound.values())))


def _settled(accesses: list[AccessChain], rebound: set[str]) -> Iterator[AccessChain]:
    """A variable that is assigned meanwhile may hold its old value or any other when it is read."""
    for access in accesses:
        if access.root is Root.LOCAL and access.name in rebound:
            yield AccessChain(Root.LOCAL, access.name)
        if access.attributes or access.root is not Root.CONSTANT:
            yield _without(rebound, access)


def _without(rebound: set[str], access: AccessChain) -> AccessChain:
    attributes = [_without(rebound, name) if isinstance(name, AccessChain) else name for name in access.attributes]
    root = Root.EXPRESSION if access.root is Root.LOCAL and access.name in rebound else access.root
    return replace(access, root=root, attributes=attributes)


class _Parser:
    """Joins instructions into chains. What it does not recognise ends a chain, which only makes the guards wider."""

    def __init__(self, code: CodeType) -> None:
        self.accesses: dict[int, list[AccessChain]] = defaultdict(list)
        self.rebound: dict[int, set[str]] = defaultdict(set)
        self._stack: list[tuple[int, AccessChain]] = []  # the top of Python's own as far as it is known, with lines
        self._line = 0
        for instruction in dis.get_instructions(code):
            self._feed(instruction)

    def _feed(self, instruction: dis.Instruction) -> None:
        operation, argument = instruction.opname, instruction.argval
        self._line = (instruction.positions and instruction.positions.lineno) or self._line
        if instruction.is_jump_target:
            self._stack.clear()
        if operation in _IGNORED:
            return
        if instruction.opcode in _OF_VARIABLES:
            self._use_variables(operation, argument if isinstance(argument, tuple) else (argument,))
        elif operation in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            self._push(AccessChain(Root.CONSTANT, argument))
        elif operation == "LOAD_GLOBAL":
            self._push(AccessChain(Root.GLOBAL, argument))
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            self._top().attributes.append(argument)
            self._top().is_call = operation == "LOAD_METHOD" or "NULL|self" in instruction.argrepr
        elif operation == "BINARY_SUBSCR" or (operation, instruction.argrepr) == ("BINARY_OP", "[]"):
            self._subscript()
        elif operation == "CALL":
            self._call(argument)
        else:
            self._finish(operation, argument, takes_a_name=instruction.opcode in dis.hasname)
            self._stack.clear()

    def _finish(self, operation: str, argument: Any, *, takes_a_name: bool) -> None:
        if operation in ("STORE_ATTR", "DELETE_ATTR"):
            self._top().attributes.append(argument)
            self._top().is_write = True
        elif operation in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            self._push(AccessChain(Root.EXPRESSION, None, [argument]))
        elif operation == "IMPORT_NAME":
            dots = "." * self._stack[-2][1].name
            for name in dict.fromkeys([argument, argument.partition(".")[0]]):
                self._push(AccessChain(Root.MODULE, dots + name))
        elif operation == "MATCH_CLASS":
            self._push(AccessChain(Root.EXPRESSION, None, ["__dict__"]))
        elif takes_a_name:
            self._push(AccessChain(Root.GLOBAL, argument, is_write=not operation.startswith("LOAD")))

    def _use_variables(self, operation: str, names: tuple[str, ...]) -> None:
        """One instruction may stand for two, as STORE_FAST_LOAD_FAST does."""
        for verb, name in zip(re.findall("LOAD|STORE|DELETE", operation), names, strict=False):
            if verb == "LOAD":
                self._push(AccessChain(Root.LOCAL, name))
            else:
                self.rebound[self._line].add(name)
                self._stack.clear()

    def _subscript(self) -> None:
        key = self._top()
        if key.root is Root.CONSTANT and type(key.name) is str and not key.attributes:
            self._stack.pop()
            self._top().attributes.append(Key(key.name))
        else:
            self._stack.clear()

    def _call(self, count: int) -> None:
        """Turn `getattr(x, "name")`, `len(x)` and their like into accesses of attributes."""
        operands = self._stack[-count - 1 :]
        self._stack.clear()
        if count == 0 or len(operands) <= count:
            return
        (line, callee), (_, owner), *rest = operands
        function = callee.attributes[-1] if callee.attributes else callee.name
        if function != "__setattr__" and (callee.root is not Root.GLOBAL or callee.attributes):
            return
        if function in _READ_AN_ATTRIBUTE and not rest:
            owner.attributes.append(_READ_AN_ATTRIBUTE[function])
        elif function in _TAKE_A_NAME and rest:
            owner.attributes.append(rest[0][1])
            owner.is_write = _TAKE_A_NAME[function]
        else:
            return
        self.accesses[line] = [access for access in self.accesses[line] if access is not callee]

    def _push(self, access: AccessChain) -> None:
        self.accesses[self._line].append(access)
        self._stack.append((self._line, access))

    def _top(self) -> AccessChain:
        if not self._stack:
            self._push(AccessChain(Root.EXPRESSION))
        return self._stack[-1][1]
