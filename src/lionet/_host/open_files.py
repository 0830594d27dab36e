"""Windows neither replaces nor removes a file while a program has it open, as viewers and virus scanners do."""

import errno
import sys
import time
from pathlib import Path

_OPEN_FILES_STAY = sys.platform == "win32"
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0, 0.0)  # seconds, after each try


def rename_over(source: Path, target: Path) -> None:
    """`source.replace(target)`, which waits a little for a program that has either open."""
    for pause in _PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            if not _OPEN_FILES_STAY:
                raise
        time.sleep(pause)
    raise PermissionError(errno.EACCES, f"{target.name} is open in some program, or is read-only", str(target))


def require_closed(path: Path) -> None:
    """Raise the PermissionError that being open would cause, but leave the file as it is."""
    if _OPEN_FILES_STAY:
        rename_over(path, path)
