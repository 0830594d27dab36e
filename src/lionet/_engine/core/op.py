"""What an op is: a shape rule, a NumPy reference, a gradient and test samples, in one class."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

from lionet._engine.core import dtypes
from lionet._engine.core.dispatch import apply
from lionet._engine.core.dtypes import DType
from lionet._engine.core.tape import Grads
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Shape, Spec
from lionet._host.errors import DTypeError, GradientError, ShapeError


class Saves(Flag):
    """What the tape keeps for an op's gradient. Of the rest, only shapes and types remain."""

    NOTHING = 0
    INPUTS = auto()
    OUTPUTS = auto()
    BOTH = INPUTS | OUTPUTS

    @functools.cached_property  # since `in` takes as long as a small op
    def inputs(self) -> bool:
        return Saves.INPUTS in self

    @functools.cached_property
    def outputs(self) -> bool:
        return Saves.OUTPUTS in self


@dataclass(frozen=True)
class RandomInput:
    """A random test input. With no `dtype` it is tried in each type that the op accepts."""

    shape: Shape
    low: float = -2.0
    high: float = 2.0
    dtype: DType | None = None


class Sample:
    """Test inputs for an op, each a `RandomInput` or a shape, and the op's settings."""

    def __init__(self, *inputs: RandomInput | Shape, **settings: Any) -> None:
        self.inputs = tuple(item if isinstance(item, RandomInput) else RandomInput(item) for item in inputs)
        self.settings = settings


Samples: TypeAlias = tuple[Sample, ...]
Autocasted: TypeAlias = tuple["Op", tuple[Tensor, ...]]  # what autocast runs in the place of an op and its inputs

ALL_OUTPUTS = sys.maxsize  # as an op's `differentiable_outputs`


@dataclass(frozen=True)
class Op:
    """An operation with its settings. Subclasses define these, with one parameter for each input:

    infer(*specs)        checks the inputs and gives the result's spec, or a tuple of them
    reference(*arrays)   computes it in NumPy, given half-precision inputs as float32
    grad(dy, y, *xs)     gives a gradient for each input; a costly one as a function, called if it is wanted
    """

    accepts: ClassVar[tuple[DType, ...]] = dtypes.ALL
    saves: ClassVar[Saves] = Saves.INPUTS
    samples: ClassVar[Samples] = ()
    differentiable_outputs: ClassVar[int] = 1  # counted from the first
    has_effects: ClassVar[bool] = False  # beyond giving its outputs
    autocast: ClassVar[Callable[..., Autocasted] | None] = None  # a rule from `ops/precision.py`

    infer: ClassVar[Callable[..., Spec | tuple[Spec, ...]]]
    reference: ClassVar[Callable[..., Any]]
    grad: ClassVar[Callable[..., Grads]]

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The op's first output; `apply` gives all of them."""
        return apply(self, *inputs)[0]

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def table_key(self) -> object:
        """What tables of kernels and of export rules know it by."""
        return type(self)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        """The gradients of the inputs, from those of the outputs."""
        if not hasattr(self, "grad"):
            raise GradientError(f"{self.name} has no gradient")
        return self.grad(dys[0], ys[0], *xs)

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        """Roughly how many arithmetic operations the plain method takes."""
        return max(spec.size for spec in (*inputs, *results))

    def common_dtype(self, *specs: Spec) -> DType:
        """The one type of `specs`, which must be among those that the op accepts."""
        dtype = specs[0].dtype
        for spec in specs:
            if spec.dtype != dtype:
                raise DTypeError(f"{self.name} needs inputs of one type, but got {dtype} and {spec.dtype}")
        if dtype not in self.accepts:
            raise DTypeError(f"{self.name} takes {', '.join(map(str, self.accepts))}, but got {dtype}")
        return dtype

    def require(self, condition: bool, wanted: str, *got: Spec) -> None:
        if not condition:
            shapes = " and ".join(str(spec.shape) for spec in got)
            raise ShapeError(f"{self.name} needs {wanted}, but got shape{'s' * (len(got) > 1)} {shapes}")


OP_TABLE: list[type[Op]] = []
_OpClass = TypeVar("_OpClass", bound=type[Op])


@dataclass_transform(frozen_default=True)
def primitive(cls: _OpClass) -> _OpClass:
    """Make an op's annotated attributes its settings, and list it in the op table, from which tests are generated."""
    if vars(cls).get("__annotations__") or "__annotate_func__" in vars(cls):
        dataclass(frozen=True)(cls)
    OP_TABLE.append(cls)
    return cls
