"""The forms of a gradient, and what optimisers do to it before an update."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.composite import fused
from lionet._engine.ops.lookup import RowGradient
from lionet._host.errors import GradientError
from lionet._optim.sparse import SparseRows


class ConditionalGradient(NamedTuple):
    """That of a parameter which is to be skipped unless `condition` holds. It is all zeros otherwise."""

    gradient: Tensor | SparseRows
    condition: Tensor


Gradient: TypeAlias = Tensor | SparseRows | ConditionalGradient


def with_conditions(
    gradients: Mapping[Tensor, Tensor | SparseRows], conditions: Mapping[Tensor, Tensor]
) -> dict[Tensor, Gradient]:
    return {
        parameter: ConditionalGradient(gradient, conditions[parameter]) if parameter in conditions else gradient
        for parameter, gradient in gradients.items()
    }


def condition_of(gradient: Gradient) -> Tensor | None:
    return gradient.condition if isinstance(gradient, ConditionalGradient) else None


def unconditional(gradient: Gradient) -> Tensor | SparseRows:
    return gradient.gradient if isinstance(gradient, ConditionalGradient) else gradient


def stored_values(gradient: Gradient) -> Tensor:
    """All the elements that may be other than zero, as a norm needs them."""
    plain = unconditional(gradient)
    return plain.values if isinstance(plain, SparseRows) else plain


def as_dense(gradient: Gradient, parameter: Tensor) -> Tensor:
    plain = unconditional(gradient)
    return RowGradient(parameter.shape, plain.rows, plain.values)() if isinstance(plain, SparseRows) else plain


def scaled(loss: Tensor, scale: Tensor | None) -> Tensor:
    return loss if scale is None else loss * scale


def unscaled(gradient: Tensor, scale: Tensor | None) -> Tensor:
    return gradient if scale is None else gradient / scale


def sum_of_squares(gradients: Iterable[Gradient]) -> Tensor:
    first, *others = (_sum_of_squares(stored_values(gradient)) for gradient in gradients)
    return sum(others, first)


@fused
def _sum_of_squares(gradient: Tensor) -> Tensor:
    return cast(gradient, dtypes.float64).square().sum()  # in float32, exploding gradients would overflow


def no_gradients_error(count: int) -> GradientError:
    return GradientError(
        f"the loss depends on none of this optimiser's {count} trainable parameters: it was made "
        "for another layer, or that layer is frozen, or its result was detached on the way"
    )
