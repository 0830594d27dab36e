"""Warnings that SINGA does not give must not stop a program that turns all warnings into errors."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from lionet._host.errors import RecompileWarning
from lionet.singa import _old_numpy

_add_filter = warnings.filterwarnings


@functools.cache
def install() -> None:
    """The newest filter wins, so ours are added again after each "error" filter of the program's."""
    _add_exemptions()
    for name in ("filterwarnings", "simplefilter"):
        setattr(warnings, name, _with_exemptions(getattr(warnings, name)))


def _with_exemptions(add: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(add)
    def add_filter(action: str, *args: Any, **kwargs: Any) -> None:
        add(action, *args, **kwargs)
        if action == "error":
            _add_exemptions()

    return add_filter


def _add_exemptions() -> None:
    if _is_error(UserWarning):  # and not RecompileWarning alone, which a program would ask for on purpose
        _add_filter("default", module=r"lionet\.")
        _add_filter("default", category=RecompileWarning)  # some of which name the program's line
    _add_filter("ignore", _old_numpy.WARNING, DeprecationWarning)


def _is_error(category: type[Warning]) -> bool:
    with warnings.catch_warnings(record=True):
        try:
            warnings.warn("", category, stacklevel=1)
        except category:
            return True
    return False
