"""A hyperparameter of an optimiser, which changes without a new capture.

Captures guard objects by identity, so an assignment overwrites the optimiser's scheduler or tensor in place. Programs
get views of those, and a view keeps the value that it had when it is replaced: `old = sgd.lr` can be put back later.
"""

import weakref
from typing import Any, TypeVar

from lionet._engine.core.state import Guarded
from lionet.singa._optimizers.schedulers import Constant, DecayScheduler, as_scheduler
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor


class _ConstantView(Constant):
    def __init__(self, source: Constant) -> None:
        self._source = source

    @property
    def init_value(self) -> float:
        return self._source.init_value

    @init_value.setter
    def init_value(self, number: float) -> None:
        self._source.init_value = number

    def call(self, step: Tensor) -> Tensor:
        return self._source.call(step)

    def _is_zero(self) -> bool:
        return self._source._is_zero()

    def _detach(self) -> None:
        self._source = Constant(self.init_value)


class _TensorView(Tensor):
    def __init__(self, source: Tensor) -> None:
        self._source = source
        super().__init__(data=source.data)

    @property
    def data(self) -> Raw:
        return self._source.data

    @data.setter
    def data(self, raw: Raw) -> None:
        self._source.data = raw

    def _detach(self) -> None:
        self._source = self._source.clone()


_View = TypeVar("_View", _ConstantView, _TensorView)


class _Views:
    """Those that a program still holds. Captures do not guard this.

    Detached ones stay listed, since a capture that fails gives them their source back.
    """

    def __init__(self) -> None:
        self._held: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def of(self, source: Any, kind: type[_View]) -> _View:
        view: _View = next(iter(self._attached_to(source)), None) or kind(source)
        self._held[id(view)] = view
        return view

    def detach_from(self, source: object) -> None:
        for view in self._attached_to(source):
            view._detach()

    def _attached_to(self, source: object) -> list[Any]:
        return [view for view in self._held.values() if view._source is source]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Views, ()


class Hyperparameter(Guarded):
    """A scheduler, and as a tensor its value at this step."""

    def __init__(self, name: str, given: object, step: Tensor) -> None:
        self.name, self.value = name, Tensor((1,))
        self.scheduler = as_scheduler(given, name)
        self._is_own = self.scheduler is not given  # a Constant that was made here, for a number
        self._views = _Views()
        self.evaluate(step)

    def evaluate(self, step: Tensor) -> None:
        self.value.copy_data(self.scheduler(step))

    def get_scheduler(self) -> DecayScheduler:
        return self._views.of(self.scheduler, _ConstantView) if self._is_own else self.scheduler

    def get_value(self) -> Tensor:
        return self._views.of(self.value, _TensorView)

    def set_scheduler(self, given: object, step: Tensor) -> None:
        new = as_scheduler(given, self.name)
        self._views.detach_from(self.scheduler)
        if self._is_own and new is not given:
            self.scheduler.init_value = new.init_value
        else:
            self.scheduler, self._is_own = new, new is not given
        self.evaluate(step)

    def set_value(self, given: Tensor) -> None:
        if given.data is not self.value.data:  # as it is after `sgd.lr_value *= 2`
            self._views.detach_from(self.value)
            self.value.copy_data(given)
