"""Progress bars. tqdm is slow to import, so `import lionet` must not reach this module."""

import threading
from typing import NoReturn

from tqdm import tqdm


def progress_bar(
    total: int | None, unit: str, *, title: str | None = None, done: int = 0, scaled: bool = False, hidden: bool = False
) -> "tqdm[NoReturn]":
    """A bar that shows only on a terminal, and leaves no line behind. `scaled` counts in k, M and G."""
    disable = True if hidden else None
    return _Bar(desc=title, total=total, initial=done, unit=unit, unit_scale=scaled, leave=False, disable=disable)


class _Bar(tqdm):  # type: ignore[type-arg]
    # tqdm's own lock is one of multiprocessing's. Making it settles the program's start method, and from Python 3.14
    # on starts a process that complains of a leak after a kill.
    _lock = threading.RLock()
