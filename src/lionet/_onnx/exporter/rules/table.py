"""The tables of rules and substitutes, by an op's `table_key`. `MathFunction` stands for all its subclasses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from lionet._engine.core import Node, Tensor
from lionet._engine.core.op import Op
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.functions import MathFunction
from lionet._onnx.exporter.ir import ShapedName

# A value in the output's shape, or its forms; or for an op with several outputs, a tuple of those.
Result: TypeAlias = str | list[ShapedName] | tuple[list[ShapedName], ...]
Condition: TypeAlias = Callable[..., bool]  # of the op and the specs of its inputs

_Write = TypeVar("_Write", bound=Callable[..., Result])
_Substitute = TypeVar("_Substitute", bound=Callable[..., Tensor | Sequence[Tensor]])


class Rule(NamedTuple):
    write: Callable[..., Result]  # from the builder, the step and its operands
    when: Condition
    outputs: Callable[[Any], int]  # how many of the op's outputs it gives


_RULES: dict[object, Rule] = {}
_SUBSTITUTES: dict[object, list[tuple[Condition, Callable[..., Any]]]] = {}


def _always(*_: Any) -> bool:
    return True


def _key(op: Op) -> object:
    return MathFunction if isinstance(op, MathFunction) else op.table_key


def rule(
    *keys: object, when: Condition = _always, outputs: Callable[[Any], int] = lambda _: 1
) -> Callable[[_Write], _Write]:
    def register(write: _Write) -> _Write:
        _RULES.update(dict.fromkeys(keys, Rule(write, when, outputs)))
        return write

    return register


def substitute(*keys: object, when: Condition = _always) -> Callable[[_Substitute], _Substitute]:
    """Register a function of an op and its inputs that does the same in other ops."""

    def register(function: _Substitute) -> _Substitute:
        for key in keys:
            _SUBSTITUTES.setdefault(key, []).append((when, function))
        return function

    return register


def function_of(fused: Any) -> object:
    """The key of a function that `fused` has made an op."""
    return fused.__wrapped__


def settings(op: Fused) -> dict[str, Any]:
    return dict(op.settings)


def rule_for(node: Node) -> Rule | None:
    found = _RULES.get(_key(node.op))
    return found if found and found.when(node.op, *node.inputs) else None


def substitute_for(node: Node) -> Callable[..., Any] | None:
    found = _SUBSTITUTES.get(_key(node.op), ())
    return next((function for when, function in found if when(node.op, *node.inputs)), None)
