"""PyTorch's own definitions, in other operators, of those that have no converter."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd as core_decompositions
from torch._decomp import decomposition_table, get_decompositions

import lionet._torch.operators  # noqa: F401  (fills the table)
from lionet._torch.operators.registry import CONVERTERS, Operator

aten = torch.ops.aten


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *settings: float) -> Any:
    """The schema of `native_batch_norm` does not admit that it writes to the running statistics."""
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *settings)
    if training:
        return aten._native_batch_norm_legit.default(x, weight, bias, mean, variance, training, *settings)
    return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, *settings)


def _spaced(decomposition: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For integers, the decompositions of `linspace` and `logspace` round differently from PyTorch's kernels."""
    dtype = options.get("dtype")
    return decomposition(*arguments, **options) if dtype is None or dtype.is_floating_point else NotImplemented


@functools.cache
def decompositions() -> dict[Operator, Callable[..., Any]]:
    """Those that lead to Core ATen, for operators that have no converter."""
    table = {**core_decompositions(), **get_decompositions([aten.split])}
    table[aten.native_batch_norm.default] = _batch_norm
    table[aten.batch_norm.default] = lambda *arguments: _batch_norm(*arguments[:-1])[0]
    for op in get_decompositions([aten.linspace, aten.logspace]):
        table[op] = functools.partial(_spaced, table[op])
    return {op: function for op, function in table.items() if op not in CONVERTERS}


def is_composite(op: Operator) -> bool:
    """Whether the operator has no kernel of its own in PyTorch either."""
    return op not in decompositions() and bool(op._can_decompose())


def decomposition_of(op: Operator) -> Callable[..., Any] | None:
    """Beyond Core ATen, decompositions lead to PyTorch's primitives, each of which names an ATen operator in turn."""
    if op in decompositions():
        return decompositions()[op]
    if op.name() == "transformers::grouped_mm_fallback":  # its stand-in for types other than bfloat16
        return aten._grouped_mm.default  # type: ignore[no-any-return]
    if is_composite(op):
        return op.decompose  # type: ignore[no-any-return]
    return decomposition_table.get(op) or getattr(op, "impl_aten", None)
