"""The two kinds of tensor that a layer keeps."""

from lionet._array.operands import as_tensor
from lionet._checks import as_non_negative
from lionet._engine.core import TensorLike
from lionet._engine.core.state import Persistent, Trainable
from lionet._layers.torch_hints import reserved

_NO_DATA = "a tensor has no .data: use x.detach() to read, and x.assign(value) to write"


class Parameter(Trainable):
    """A tensor that optimisers train, while its `requires_grad` is True. Writing to it records no history.

    Its learning rate is the optimiser's times `lr_mult`, and its weight decay the optimiser's times `decay_mult`.
    """

    lr_mult: float
    decay_mult: float
    data = reserved(_NO_DATA)
    grad = reserved("a parameter has no .grad: take gradients with ln.grad, and hand them to optimizer.apply")

    def __init__(
        self, initial: TensorLike, *, requires_grad: bool = True, lr_mult: float = 1.0, decay_mult: float = 1.0
    ) -> None:
        super().__init__(as_tensor(initial))
        self.requires_grad = requires_grad
        self.lr_mult = as_non_negative(lr_mult, "lr_mult")
        self.decay_mult = as_non_negative(decay_mult, "decay_mult")


class State(Persistent):
    """A tensor that is saved and moved with its layer but not trained. Update it with `assign`."""

    data = reserved(_NO_DATA)

    def __init__(self, initial: TensorLike) -> None:
        super().__init__(as_tensor(initial))
