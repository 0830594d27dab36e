"""Writing a pack's folder atomically: after a crash it holds a complete pack, or readers reject it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from lionet._data.layouts.pack_format import is_pack_file
from lionet._data.layouts.packed import MOVING_MARK, WORK_FOLDER
from lionet._host.errors import DataError
from lionet._host.files import file_errors, rename_over, require_closed
from lionet._host.interrupts import uninterrupted
from lionet._host.run_folders import sync_folder, try_lock


@contextlib.contextmanager
def staging(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty staging folder, whose files replace the pack in `out` if the block succeeds."""
    work = out / WORK_FOLDER
    with file_errors("write to", out):
        if out.exists() and not out.is_dir():
            raise DataError(f"{out} is a file, and a pack needs a folder")
        was_there = out.exists()
        work.mkdir(parents=True, exist_ok=True)
        with (work / "lock").open("ab") as lock:
            if not try_lock(lock):
                raise DataError(f"another lionet pack is writing to {out}")
            try:
                _check_free(out, overwrite)
                shutil.rmtree(work / "new", ignore_errors=True)  # from a run that was killed
                (work / "new").mkdir()
                yield work / "new"
                _check_free(out, overwrite)  # a run may have opened the old pack meanwhile
                _commit(work / "new", out)
            finally:
                if not (out / MOVING_MARK).exists():
                    lock.close()  # Windows cannot remove an open file
                    shutil.rmtree(work, ignore_errors=True)
                    if not was_there and not any(out.iterdir()):
                        out.rmdir()


def _pack_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_pack_file(path.name))


def _check_free(out: Path, overwrite: bool) -> None:
    present = _pack_files(out)
    are_left_over = (out / MOVING_MARK).exists()
    if present and not (overwrite or are_left_over):
        raise DataError(f"{present[0]} exists already; give another --out, or --overwrite to replace that pack")
    for path in present:
        require_closed(path)


def _commit(new: Path, out: Path) -> None:
    for path in new.iterdir():
        with path.open("ab") as file:
            os.fsync(file.fileno())
    with uninterrupted():
        (out / MOVING_MARK).write_text("lionet pack was stopped while it filled this folder. Run it again.\n")
        sync_folder(out)
        for path in _pack_files(out):
            path.unlink()
        for path in _pack_files(new):
            rename_over(path, out / path.name)
        sync_folder(out)
        (out / MOVING_MARK).unlink()
        sync_folder(out)
