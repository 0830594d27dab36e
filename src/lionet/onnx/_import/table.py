"""The table of operators. Each is a function of tensors, whose signature says the rest.

A node's inputs are passed by position and its attributes by keyword, so one parameter serves for what is an
attribute in old opsets and an input in new ones. Annotations say how an input is passed and whether a constant
there is trained. A `Literal` lists the values of an attribute that are supported.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypeVar, get_args, get_origin

from lionet._engine.core.device import Device
from lionet._engine.core.dtypes import Array, DType
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import DataError
from lionet.onnx._import.graph import Graph
from lionet.onnx._import.values import Flow

OLDEST_OPSET, NEWEST_OPSET = 7, 29


class Use(Enum):
    DATA = auto()
    WEIGHT = auto()
    STATISTIC = auto()
    FIXED = auto()
    OPERAND = auto()
    ANYTHING = auto()
    LIST = auto()
    NUMBER = auto()
    ELEMENTS = auto()
    TYPE = auto()


# Tensors. A constant that is passed as a plain `Tensor` can be trained too.
Weight: TypeAlias = Annotated[Tensor, Use.WEIGHT]
Statistic: TypeAlias = Annotated[Tensor, Use.STATISTIC]
Fixed: TypeAlias = Annotated[Tensor, Use.FIXED]  # never trained

# Passed as they are
Operand: TypeAlias = Annotated[Tensor | Array, Use.OPERAND]  # an array if it is known on the host; never trained
Coefficient: TypeAlias = Annotated[Tensor | Array, Use.ANYTHING]  # the same, but it can be trained
Anything: TypeAlias = Annotated[Flow, Use.ANYTHING]  # also a sequence, or nothing

# Settings, which are read on the host. Under capture they must not depend on data.
Ints: TypeAlias = Annotated[Sequence[int], Use.LIST]
Reals: TypeAlias = Annotated[Sequence[float], Use.LIST]
Int: TypeAlias = Annotated[int, Use.NUMBER]
Real: TypeAlias = Annotated[float, Use.NUMBER]
Elements: TypeAlias = Annotated[Array, Use.ELEMENTS]
SETTINGS = (Use.LIST, Use.NUMBER, Use.ELEMENTS)

ElementType: TypeAlias = Annotated[DType, Use.TYPE]  # an attribute that names one


class Running(Protocol):
    """What an operator may ask of the pass through the model that it is part of."""

    device: Device
    training: bool | None
    is_taken: Tensor | None

    def graph(self, graph: Graph, given: Mapping[str, Flow], outer: Mapping[str, Flow]) -> list[Flow]: ...

    def tensor(self, x: Flow) -> Tensor: ...

    def allow_random(self) -> None: ...

    def take_turns(self, count: int) -> None: ...


@dataclass(frozen=True)
class Body:
    """A branch or a loop's body, with the values around it."""

    run: Running
    graph: Graph
    scope: Mapping[str, Flow]

    def __call__(self, *inputs: Flow) -> list[Flow]:
        if len(inputs) != len(self.graph.inputs):
            raise DataError(f"its body takes {len(self.graph.inputs)} inputs, but is given {len(inputs)}")
        return self.run.graph(self.graph, dict(zip(self.graph.inputs, inputs, strict=True)), self.scope)


Lacks: TypeAlias = Callable[[Mapping[str, Any]], Iterable[str]]  # from attributes to what is not supported, in words


@dataclass(frozen=True)
class Operator:
    """Besides attributes, `function` may ask by keyword for the node's count of `outputs`, its `version`, and the
    `run` that it is part of. If it returns NotImplemented, ONNX's own definition is expanded instead."""

    function: Callable[..., Any]
    versions: range
    by_position: tuple[Use, ...]
    by_name: dict[str, Use]
    choices: dict[str, tuple[Any, ...]]
    lacks: Lacks

    def use(self, place: int) -> Use:
        return self.by_position[min(place, len(self.by_position) - 1)]


TABLE: dict[str, list[Operator]] = defaultdict(list)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(
    *kinds: str, since: int = 1, until: int = NEWEST_OPSET, lacks: Lacks = lambda attributes: ()
) -> Callable[[_Function], _Function]:
    """Enter a function in the table, for the versions of operators from `since` to `until`.

    `lacks` refuses, when a model is loaded, the attributes that a `Literal` cannot rule out.
    """

    def enter(function: _Function) -> _Function:
        by_position, by_name, choices = [], {}, {}
        for name, parameter in inspect.signature(function).parameters.items():
            parts = list(_parts(parameter.annotation))
            by_name[name] = next((part for part in parts if isinstance(part, Use)), Use.DATA)
            if parameter.kind is not parameter.KEYWORD_ONLY:
                by_position.append(by_name[name])
            if get_origin(parameter.annotation) is Literal:
                choices[name] = get_args(parameter.annotation)
        for kind in kinds:
            TABLE[kind].append(Operator(function, range(since, until + 1), (*by_position,), by_name, choices, lacks))
        return function

    return enter


def _parts(annotation: object) -> Iterator[object]:
    for part in get_args(annotation):
        yield part
        yield from _parts(part)


def find(kind: str, version: int) -> Operator | None:
    return next((entry for entry in TABLE.get(kind, ()) if version in entry.versions), None)
