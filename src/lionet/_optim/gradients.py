"""What optimisers do to gradients before an update."""

from collections.abc import Iterable

from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.composite import fused
from lionet._host.errors import GradientError
from lionet._optim.sparse import Gradient, stored_values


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
