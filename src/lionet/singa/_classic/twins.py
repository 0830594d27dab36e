"""The five names that both kinds of layer have. A classic call has a string first, or the keyword `name`."""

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


def also_classic(*classes: type) -> None:
    """Let a classic call of each class, or of a subclass's `super().__init__`, make its classic namesake."""
    for cls in classes:
        cls.__init__ = _choosing(cls)  # type: ignore[misc]


def _choosing(present: Any) -> Any:
    usual, classic = present.__init__, _CLASSIC[present.__name__]

    @functools.wraps(usual)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if not (isinstance(args[0], str) if args else "name" in kwargs):
            usual(self, *args, **kwargs)
            return
        if not isinstance(self, classic):
            called: type = type(self)
            self.__class__ = _blend(called, classic, present)
        classic.__init__(self, *args, **kwargs)

    return __init__


@functools.cache
def _blend(called: type, classic: type, present: type) -> type:
    """A script's own methods come first, then the classic ones. It is still an instance of what was called."""
    line = [cls for cls in classic.__mro__ if issubclass(cls, base.Layer)]
    bases = (*line, present) if called is present else (called, *line, present)
    return type(called.__name__, bases, {"__module__": called.__module__})
