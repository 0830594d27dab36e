"""Locking a run's output folder, syncing its renames to disk, and telling it from a folder of data."""

import contextlib
import errno
import os
import sys
from pathlib import Path
from typing import BinaryIO

LOCK = ".lionet-lock"  # it stays after the run, and so marks the folder
CURVES = "curves.png"


def is_run_plot(file: os.DirEntry[str]) -> bool:
    """Whether a run drew it. An output folder may lie among the folders of the photos that it trains on."""
    return file.name == CURVES and Path(file).with_name(LOCK).exists()


def try_lock(file: BinaryIO) -> bool:
    """False if another holds the file. The system releases it when it is closed or its process dies."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)  # any other means a file system without locks
    return True


def sync_folder(folder: Path) -> None:
    """Put a folder's renames on the disk, where the system allows it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # where fsync leaves everything in the drive's own cache
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)
