"""Class names that classic and modern layers share. A classic call has a string first, or the keyword `name`."""

import functools
from typing import Any

from lionet.singa._classic import base, plain, recurrent

_CLASSIC = {cls.__name__: cls for cls in (base.Layer, plain.Dropout, plain.Flatten, recurrent.RNN, recurrent.LSTM)}
_KINDS = (
    *("activation", "batchnorm", "concat", "convolution", "dense", "dropout", "flatten", "lrn", "merge", "pooling"),
    *("relu", "rnn", "sigmoid", "slice", "softmax", "split", "tanh"),
)


def get_layer_list() -> list[str]:
    """The kinds of classic layer, under each engine."""
    return [f"{engine}_{kind}" for engine in base.ENGINES for kind in _KINDS]


def accept_classic_calls(*classes: type) -> None:
    """Let a classic call of each class, or of a subclass's `super().__init__`, construct the classic layer."""
    for cls in classes:
        cls.__init__ = _dispatching_init(cls)  # type: ignore[misc]


def _dispatching_init(modern: Any) -> Any:
    modern_init, classic = modern.__init__, _CLASSIC[modern.__name__]

    @functools.wraps(modern_init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if not (isinstance(args[0], str) if args else "name" in kwargs):
            modern_init(self, *args, **kwargs)
            return
        if not isinstance(self, classic):
            called: type = type(self)
            self.__class__ = _classic_subclass(called, classic, modern)
        classic.__init__(self, *args, **kwargs)

    return __init__


@functools.cache
def _classic_subclass(called: type, classic: type, modern: type) -> type:
    """A script's own methods come first, then the classic ones. It is still an instance of what was called."""
    ancestors = [cls for cls in classic.__mro__ if issubclass(cls, base.Layer)]
    bases = (*ancestors, modern) if called is modern else (called, *ancestors, modern)
    return type(called.__name__, bases, {"__module__": called.__module__})
