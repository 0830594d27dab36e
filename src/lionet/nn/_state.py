"""The two kinds of tensor that a layer keeps."""

from lionet._array.operands import as_tensor
from lionet._engine.core.state import Persistent, Trainable
from lionet._engine.core.tensor import TensorLike
from lionet.nn._checks import as_non_negative


class Parameter(Trainable):
    """A tensor that optimisers train, unless `requires_grad` is set to False.

    Its learning rate is the optimiser's times `lr_mult`, and its weight decay the optimiser's times `decay_mult`.
    """

    def __init__(self, initial: TensorLike, *, lr_mult: float = 1.0, decay_mult: float = 1.0) -> None:
        super().__init__(as_tensor(initial))
        self.lr_mult = as_non_negative(lr_mult, "lr_mult")
        self.decay_mult = as_non_negative(decay_mult, "decay_mult")


class State(Persistent):
    """A tensor that is saved and moved with its layer but not trained. Update it with `assign`."""

    def __init__(self, initial: TensorLike) -> None:
        super().__init__(as_tensor(initial))
