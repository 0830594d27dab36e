"""Einstein summation, as a chain of batched matrix products."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lionet._array.linalg import matmul
from lionet._array.operands import cast, promoted
from lionet._array.shapes import diagonal, squeeze
from lionet._engine.core import Tensor, TensorLike
from lionet._engine.core.symbolic import size_oblivious, unequal
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]  # one for each axis

    def arranged(self, labels: Iterable[str]) -> Tensor:
        return self.tensor.transpose([self.labels.index(label) for label in labels])

    def lengths(self, labels: Iterable[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def keeping(self, needed: set[str]) -> "_Term":
        """The term summed over every label that is not needed any more."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        total = cast(self.tensor.sum(axes), self.tensor.dtype)
        return _Term(total, [label for label in self.labels if label in needed])


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """NumPy's einsum, for any number of operands, with ellipses, repeated labels and an optional `->`."""
    if not isinstance(subscripts, str):
        raise DTypeError(f"einsum takes its subscripts first, as in 'ij,jk->ik'; got {type(subscripts).__name__}")
    tensors = promoted(*operands)
    inputs, output = _parse(subscripts, tensors)
    terms = [_without_repeats(_Term(x, labels)) for x, labels in zip(tensors, inputs, strict=True)]
    terms = _without_broadcasts(terms, subscripts)

    def needed(remaining: list[_Term]) -> set[str]:
        return {*output, *(label for term in remaining for label in term.labels)}

    while len(terms) > 1:
        first, *others = terms
        # Take the partner that shares the most labels, which avoids needless outer products.
        second = others.pop(max(range(len(others)), key=lambda i: len({*first.labels} & {*others[i].labels})))
        first, second = first.keeping(needed([second, *others])), second.keeping(needed([first, *others]))
        terms = [_contract(first, second, needed(others)), *others]
    return terms[0].keeping(set(output)).arranged(output)


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if not all(re.fullmatch(_TERM, text) for text in (*texts, right)) or len(texts) != len(tensors):
        raise ArgumentError(f"einsum cannot read {subscripts!r} as subscripts for {len(tensors)} operands")

    def labelled(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(f"...{place}" for place in range(-hidden if dots else 0, 0)), *after]

    hidden = [x.ndim - len(text.replace("...", "")) for text, x in zip(texts, tensors, strict=True)]
    inputs = [labelled(text, count) for text, count in zip(texts, hidden, strict=True)]
    for text, labels, x in zip(texts, inputs, tensors, strict=True):
        if len(labels) != x.ndim:
            raise ShapeError(f"einsum's subscripts {text!r} do not fit shape {x.shape}")
    if not arrow:
        once = [label for label, count in Counter(left).items() if count == 1 and label.isalpha()]
        right = "..." + "".join(sorted(once))
    output = labelled(right, max(hidden))
    known = {label for labels in inputs for label in labels}
    if len(set(output)) < len(output) or not known.issuperset(output) or (max(hidden) and "..." not in right):
        raise ArgumentError(f"the output of {subscripts!r} must name inputs' labels, each once, and keep any '...'")
    return inputs, output


def _without_repeats(term: _Term) -> _Term:
    for label in dict.fromkeys(term.labels):
        while term.labels.count(label) > 1:
            first, second, *_ = (axis for axis, each in enumerate(term.labels) if each == label)
            if term.tensor.shape[first] != term.tensor.shape[second]:
                raise ShapeError(f"einsum's label {label!r} is on axes of unequal length in {term.tensor.shape}")
            others = [each for axis, each in enumerate(term.labels) if axis not in (first, second)]
            term = _Term(diagonal(term.tensor, 0, first, second), [*others, label])
    return term


@size_oblivious
def _without_broadcasts(terms: list[_Term], subscripts: str) -> list[_Term]:
    """The terms without the axes of length 1 that are longer in another term."""
    lengths: dict[str, int] = {}
    for term in terms:
        for label, length in zip(term.labels, term.tensor.shape, strict=True):
            if length != 1 and unequal(lengths.setdefault(label, length), length):
                shapes = " and ".join(str(term.tensor.shape) for term in terms)
                raise ShapeError(f"einsum's label {label!r} in {subscripts!r} has two lengths in {shapes}")
    result = []
    for tensor, labels in terms:
        axes = [axis for axis, label in enumerate(labels) if tensor.shape[axis] == 1 and label in lengths]
        result.append(_Term(squeeze(tensor, axes), [label for axis, label in enumerate(labels) if axis not in axes]))
    return result


def _contract(a: _Term, b: _Term, needed: set[str]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    leading, depth = a.lengths(batch), math.prod(a.lengths(summed))
    left = a.arranged(batch + rows + summed).reshape(*leading, math.prod(a.lengths(rows)), depth)
    right = b.arranged(batch + summed + columns).reshape(*leading, depth, math.prod(b.lengths(columns)))
    product = matmul(left, right) if summed else left * right
    return _Term(product.reshape(leading + a.lengths(rows) + b.lengths(columns)), batch + rows + columns)
