"""The table of operators. Each is a function of tensors, whose signature says the rest.

A node's inputs are passed by position and its attributes by keyword, so one parameter serves for what is an
attribute in old opsets and an input in new ones. Annotations say how an input is passed and whether a constant
there is trained. A `Literal` lists the values of an attribute that are supported. Attributes that several operators
share are declared once, as `**attributes: Unpack[SomeTypedDict]`.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypeVar, get_args, get_origin

from lionet._engine.core import Array, Device, DType, Tensor
from lionet._host.errors import DataError
from lionet._onnx.importer.graph import OnnxGraph
from lionet._onnx.importer.values import OnnxValue

OLDEST_OPSET, NEWEST_OPSET = 7, 29


class InputRole(Enum):
    DATA = auto()
    WEIGHT = auto()
    STATISTIC = auto()
    FIXED = auto()
    OPERAND = auto()
    ANY_VALUE = auto()
    LIST = auto()
    NUMBER = auto()
    ELEMENTS = auto()
    TYPE = auto()


# Tensors. A constant that is passed as a plain `Tensor` can be trained too.
Weight: TypeAlias = Annotated[Tensor, InputRole.WEIGHT]
Statistic: TypeAlias = Annotated[Tensor, InputRole.STATISTIC]
Fixed: TypeAlias = Annotated[Tensor, InputRole.FIXED]  # never trained

# Passed as they are
Operand: TypeAlias = Annotated[Tensor | Array, InputRole.OPERAND]  # an array if it is known on the host; never trained
Coefficient: TypeAlias = Annotated[Tensor | Array, InputRole.ANY_VALUE]  # the same, but it can be trained
AnyValue: TypeAlias = Annotated[OnnxValue, InputRole.ANY_VALUE]  # also a sequence, or nothing

# Settings, which are read on the host. Under capture they must not depend on data.
Ints: TypeAlias = Annotated[Sequence[int], InputRole.LIST]
Reals: TypeAlias = Annotated[Sequence[float], InputRole.LIST]
Int: TypeAlias = Annotated[int, InputRole.NUMBER]
Real: TypeAlias = Annotated[float, InputRole.NUMBER]
Elements: TypeAlias = Annotated[Array, InputRole.ELEMENTS]
SETTINGS = (InputRole.LIST, InputRole.NUMBER, InputRole.ELEMENTS)

ElementType: TypeAlias = Annotated[DType, InputRole.TYPE]  # an attribute that names one


class RunContext(Protocol):
    """What an operator may ask of the interpreter that runs it."""

    device: Device
    training: bool | None
    is_taken: Tensor | None

    def graph(
        self, graph: OnnxGraph, given: Mapping[str, OnnxValue], outer: Mapping[str, OnnxValue]
    ) -> list[OnnxValue]: ...

    def tensor(self, x: OnnxValue) -> Tensor: ...

    def allow_random(self) -> None: ...

    def count_iterations(self, count: int) -> None: ...


@dataclass(frozen=True)
class Body:
    """A branch or a loop's body, with the values around it."""

    run: RunContext
    graph: OnnxGraph
    scope: Mapping[str, OnnxValue]

    def __call__(self, *inputs: OnnxValue) -> list[OnnxValue]:
        if len(inputs) != len(self.graph.inputs):
            raise DataError(f"its body takes {len(self.graph.inputs)} inputs, but is given {len(inputs)}")
        return self.run.graph(self.graph, dict(zip(self.graph.inputs, inputs, strict=True)), self.scope)


FindUnsupported: TypeAlias = Callable[[Mapping[str, Any]], Iterable[str]]  # describes unsupported attribute values


class Converter:
    """Besides attributes, `function` may ask by keyword for the node's count of `outputs`, its `version`, and the
    `run` that it is part of. If it returns NotImplemented, ONNX's own definition is expanded instead."""

    def __init__(self, function: Callable[..., Any], versions: range, find_unsupported: FindUnsupported) -> None:
        self.function, self.versions, self.find_unsupported = function, versions, find_unsupported
        hints, positional = dict[str, Any](), []
        for name, each in inspect.signature(function).parameters.items():
            is_group = each.kind is each.VAR_KEYWORD
            hints |= get_args(each.annotation)[0].__annotations__ if is_group else {name: each.annotation}
            if each.kind < each.KEYWORD_ONLY:
                positional.append(name)
        self.by_name = {name: next(_roles(hint), InputRole.DATA) for name, hint in hints.items()}
        self.by_position = [self.by_name[name] for name in positional]
        self.choices = {name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Literal}

    def role(self, place: int) -> InputRole:
        return self.by_position[min(place, len(self.by_position) - 1)]


TABLE: dict[str, list[Converter]] = defaultdict(list)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(
    *kinds: str, since: int = 1, until: int = NEWEST_OPSET, find_unsupported: FindUnsupported = lambda attributes: ()
) -> Callable[[_Function], _Function]:
    """Register a function for the versions of operators from `since` to `until`.

    `find_unsupported` rejects, when a model is loaded, the attributes that a `Literal` cannot rule out.
    """

    def register(function: _Function) -> _Function:
        for kind in kinds:
            TABLE[kind].append(Converter(function, range(since, until + 1), find_unsupported))
        return function

    return register


def _roles(annotation: object) -> Iterator[InputRole]:
    for part in get_args(annotation):
        yield from [part] if isinstance(part, InputRole) else _roles(part)


def find(kind: str, version: int) -> Converter | None:
    return next((entry for entry in TABLE.get(kind, ()) if version in entry.versions), None)
