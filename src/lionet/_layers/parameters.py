"""The dict that `Layer.parameters` gives."""

from collections.abc import Iterator, Mapping
from typing import Any

from lionet._autograd import ChecksLoss
from lionet._engine.core import Tensor
from lionet._host.errors import ArgumentError
from lionet._layers.members import LayerBase
from lionet._layers.unregistered import reject_unregistered


class Parameters(dict[str, Any], ChecksLoss):
    """An optimiser that gets this unmodified also finds the parameters that `layer` makes later.

    If it `is_incomplete`, a loop over it would silently skip those, and so it raises.
    """

    def __init__(self, layer: LayerBase, found: Mapping[str, Tensor], *, is_incomplete: bool) -> None:
        super().__init__(found)
        self.layer = layer
        self._is_incomplete = is_incomplete
        self._as_given = self._identities()

    def is_unmodified(self) -> bool:
        return self._identities() == self._as_given

    def _identities(self) -> list[tuple[str, int]]:
        return [(name, id(parameter)) for name, parameter in super().items()]

    def __iter__(self) -> Iterator[str]:
        self._require_complete()
        return super().__iter__()

    def keys(self) -> Any:
        self._require_complete()
        return super().keys()

    def values(self) -> Any:
        self._require_complete()
        return super().values()

    def items(self) -> Any:
        self._require_complete()
        return super().items()

    def _require_complete(self) -> None:
        if self._is_incomplete:
            raise ArgumentError(
                f"this {type(self.layer).__name__} had not been called when its parameters() were taken, so they lack "
                "those that its layers make at their first call. Call it first, or use nn.summary(layer, x). "
                "Optimisers, freeze() and load_state_dict() need no such call."
            )

    def check_loss(self, loss: Tensor) -> None:
        """For `ln.grad`, which is to give the gradients of the whole layer."""
        self._require_complete()
        if self.is_unmodified():
            reject_unregistered(loss, self.values())
