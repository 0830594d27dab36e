"""Caffe's `iter_size`: gradient accumulation inside an optimiser."""

from collections.abc import Mapping
from typing import Any

from lionet import nn, optim
from lionet._array.creation import tensor, zeros
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.core.context import changed, eagerly
from lionet._host.errors import UnsupportedError
from lionet._host.interrupts import uninterrupted
from lionet._layers.state_dicts import exact_tensor, require_named_tensors
from lionet._optim.gradients import Gradient, as_dense

_PREFIX = "accumulated:"  # of the keys in a state dict
_BATCHES = "#batches"  # the name under which their count is kept among the sums


class Accumulating(optim.Optimizer):
    """Makes one update, with the mean of their gradients, for every `iter_size` calls of `minimize` or `apply`.

    The count is a tensor, so one compiled step serves for all of the calls.
    """

    def __init__(self, *arguments: Any, iter_size: int, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.iter_size = iter_size
        self._sums: dict[str, nn.State] = {}

    def _update(
        self, gradients: Mapping[Tensor, Gradient], only_if: Tensor | None = None, squared_norm: Tensor | None = None
    ) -> None:
        if squared_norm is not None:
            raise UnsupportedError("iter_size with clip_gradients needs the whole model on each rank")
        names = {parameter: name for name, parameter in self.parameters().items()}
        with changed(taping=False):
            counter = self._sum(_BATCHES, tensor(0, device=next(iter(gradients)).device))
            dense = {parameter: as_dense(gradient, parameter) for parameter, gradient in gradients.items()}
            kept = {parameter: self._sum(names[parameter], gradient) for parameter, gradient in dense.items()}
            sums = {kept[parameter]: kept[parameter] + gradient for parameter, gradient in dense.items()}
            sums[counter] = counter + 1
            is_due = sums[counter] >= self.iter_size
            writes = {handle: where(is_due, 0, total) for handle, total in sums.items()}
            if only_if is not None:
                is_due, writes = is_due & only_if, {old: where(only_if, new, old) for old, new in writes.items()}
            with uninterrupted():
                super()._update({parameter: sums[kept[parameter]] / self.iter_size for parameter in kept}, is_due)
                for handle, value in writes.items():
                    handle.assign(value)

    def _sum(self, name: str, like: Tensor) -> nn.State:
        """What has been added up under a name, in at least float32 and on the device of `like`."""
        known, dtype = self._sums.get(name), dtypes.working(like.dtype)
        if known is None or known.device is not like.device or known.dtype != dtype:
            with eagerly():
                start = zeros(like.shape, dtype) if known is None else cast(known, dtype)
                self._sums[name] = nn.State(start.to(like.device))
        return self._sums[name]

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {_PREFIX + name: total.detach() for name, total in self._sums.items()}

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        require_named_tensors(state)
        sums = {key: nn.State(exact_tensor(key, value)) for key, value in state.items() if key.startswith(_PREFIX)}
        super().load_state_dict({key: value for key, value in state.items() if key not in sums})
        self._sums = {key.removeprefix(_PREFIX): total for key, total in sums.items()}


class SGD(Accumulating, optim.SGD): ...


class AdaGrad(Accumulating, optim.AdaGrad): ...


class RMSProp(Accumulating, optim.RMSProp): ...


class AdaDelta(Accumulating, optim.AdaDelta): ...


class Adam(Accumulating, optim.Adam): ...
