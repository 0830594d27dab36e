"""Tracebacks of Lionet's errors that end at the user's line.

The frames are taken out only when an error is shown. So no call pays for this, and an `except` block sees them all.
"""

import sys
from types import TracebackType

from lionet._host import settings
from lionet._host.errors import ArgumentError, LionetError, is_own_file


def install_hook() -> None:
    """Shorten the traceback of an uncaught error, and leave showing it to the hook that was there."""
    former = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        former(kind, error, shorten(error).__traceback__ if isinstance(error, LionetError) else trace)

    sys.excepthook = hook


def render_in_ipython(error: LionetError) -> list[str]:
    formatter = sys.modules["IPython"].get_ipython().InteractiveTB
    lines: list[str] = formatter.structured_traceback(type(error), error, shorten(error).__traceback__)
    return lines


def shorten(error: BaseException) -> BaseException:
    """Take Lionet's frames out of a `LionetError` and its causes. Any other error may be a bug, and keeps them."""
    if isinstance(error, LionetError) and not _wants_all_frames():
        seen: list[BaseException] = []
        link: BaseException | None = error
        while link is not None and link not in seen:
            seen.append(link.with_traceback(_without_own_frames(link.__traceback__)))
            link = link.__cause__ or link.__context__
    return error


def _wants_all_frames() -> bool:
    try:
        return settings.debugging("traceback")
    except ArgumentError:  # which may be the very error that is being shown
        return False


def _without_own_frames(trace: TracebackType | None) -> TracebackType | None:
    """The standard library's frames go too where Lionet called them, as do those of generated methods."""
    kept: list[TracebackType] = []
    is_own = False
    while trace is not None:
        package = str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]
        is_helper = package == "lionet" or package in sys.stdlib_module_names
        is_own = is_own_file(trace.tb_frame.f_code.co_filename) or (is_own and is_helper)
        if not is_own:
            kept.append(trace)
        trace = trace.tb_next
    for entry in reversed(kept):  # relinked in place, so that a post-mortem debugger starts at the user's line too
        entry.tb_next, trace = trace, entry
    return trace
