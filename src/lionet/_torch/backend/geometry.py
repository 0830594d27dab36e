"""The shapes and strides of AOTAutograd's example tensors, for one value of each symbolic size."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from lionet._engine.core import Order, Shape, Spec, Strides
from lionet._engine.core.layout import dense_strides, order_of
from lionet._torch.sizes import SYMBOLIC_NUMBERS, Expression
from lionet._torch.tensors import DTYPES

_expression = functools.lru_cache(maxsize=4096)(Expression)


class Geometry(NamedTuple):
    """To Lionet, a complex tensor is a real one with a last axis of two more."""

    shape: Shape
    strides: tuple[int, ...]  # PyTorch's, which need not be 0 for an axis of length 1
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "Geometry":
        return Geometry(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape + (2,) * self.dtype.is_complex, DTYPES[self.dtype.to_real()])

    @property
    def own_strides(self) -> Strides:
        """Those of `spec`."""
        strides = self._significant_strides()
        return (*(2 * stride for stride in strides), 1) if self.dtype.is_complex else strides

    @property
    def order(self) -> Order:
        """That of `spec`."""
        return order_of(self.own_strides)

    def dense(self) -> "Geometry":
        """With the axes in the same order, but without gaps or overlaps."""
        strides = self._significant_strides()
        dense = dense_strides(self.shape, order_of(strides))
        return self if dense == strides or 0 in self.shape else self._replace(strides=dense)

    def _significant_strides(self) -> Strides:
        if 0 in self.shape:
            return dense_strides(self.shape)
        return tuple(stride if length > 1 else 0 for stride, length in zip(self.strides, self.shape, strict=True))


def numbers_of(item: Any) -> Sequence[Any]:
    """The sizes of a tensor, or else the item itself."""
    return (*item.shape, *item.stride(), item.storage_offset()) if isinstance(item, torch.Tensor) else (item,)


def bound_symbols(examples: Iterable[Any]) -> Iterator[tuple[str, int, int]]:
    """Each symbol that stands alone among the numbers of an example, with the places of both."""
    for place, example in enumerate(examples):
        for index, number in enumerate(numbers_of(example)):
            if isinstance(number, SYMBOLIC_NUMBERS) and number.node.expr.is_Symbol:
                yield str(number.node.expr), place, index


class Bindings:
    """The values that a call's inputs give to the symbols."""

    def __init__(self, examples: Sequence[Any], inputs: Sequence[Any]) -> None:
        self._values = {name: numbers_of(inputs[place])[index] for name, place, index in bound_symbols(examples)}

    def number(self, item: Any) -> Any:
        if not isinstance(item, SYMBOLIC_NUMBERS):
            return item
        expression = _expression(item.node.expr)
        return item.node.pytype(expression(*(self._values[symbol] for symbol in expression.symbols)))

    def geometry(self, example: torch.Tensor) -> Geometry:
        shape, strides = (tuple(map(self.number, numbers)) for numbers in (example.shape, example.stride()))
        return Geometry(shape, strides, example.dtype)

    def byte_offset(self, example: torch.Tensor) -> int:
        return int(self.number(example.storage_offset()) * example.element_size())
