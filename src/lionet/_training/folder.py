"""A run's output folder: its lock, atomic writes, and finding the checkpoint to resume from."""

import contextlib
import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lionet._checkpoint.layer_settings import differences
from lionet._engine.core import DeviceLike
from lionet._host.errors import ArgumentError, DataError, LionetError
from lionet._host.files import file_errors, rename_over, require_closed
from lionet._host.formats import NewerFormatError
from lionet._host.run_folders import CURVES, LOCK, sync_folder, try_lock
from lionet._training.architecture import summarize
from lionet._training.checkpoint import Checkpoint

MODEL = "model.safetensors"
BEST = "best.safetensors"
REPORT = "report.html"
SNAPSHOTS = "snapshots"
METRICS = "metrics.jsonl"
SETTINGS = "settings.json"
EVENTS = "events.out.tfevents.*.lionet"
CHECKPOINTS = "checkpoints"
KEPT_CHECKPOINTS = 2

_SETTINGS_VERSION = 1
_MAX_SETTINGS_BYTES = 16 << 20
_STAGING = ".lionet-partial"  # holds files until they are complete, and those that a kill left incomplete
_CHECKPOINT_NAME = re.compile(r"step-(\d+)\.safetensors")
_SNAPSHOT_NAME = re.compile(r"epoch-\d+\.safetensors")
# Runs that began before these settings existed had these values.
_IMPLIED_SETTINGS = {"accumulate": 1, "ema": None, "val_fraction": 0.0, "balance": False, "train_mix": None}
_OVERWRITE_HINT = "Choose another folder, or ask to overwrite it (--overwrite)."


@contextlib.contextmanager
def resuming(path: Path) -> Iterator[None]:
    """Errors in the block say which run they keep from resuming."""
    try:
        yield
    except LionetError as error:
        error.message = f"cannot resume the run in {path}: {error.message}"
        raise


@contextlib.contextmanager
def locked(path: Path) -> Iterator["RunFolder"]:
    """Create the folder if need be, and lock it against other runs inside the block."""
    if path.exists() and not path.is_dir():
        raise ArgumentError(f"{path} is a file, but a run's output needs a folder")
    with file_errors("write", path):
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / LOCK).open("ab")
    with lock:
        if not try_lock(lock):
            raise ArgumentError(f"another run is writing to {path} right now")
        for folder in (path, path / CHECKPOINTS, path / SNAPSHOTS):
            if folder.is_file():  # or the first epoch's work would be lost
                raise ArgumentError(f"{folder} is a file, but a run needs that name for a folder")
            shutil.rmtree(folder / _STAGING, ignore_errors=True)
        yield RunFolder(path)


class RunFolder:
    """Anyone may read one, but only the holder of its lock may write."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def checkpoints(self) -> list[Path]:
        """The oldest first."""
        files = (self.path / CHECKPOINTS).glob("step-*")
        steps = {file: int(name[1]) for file in files if (name := _CHECKPOINT_NAME.fullmatch(file.name))}
        return sorted(steps, key=steps.__getitem__)

    def _outputs(self) -> list[Path]:
        files = (self.path / name for name in (MODEL, BEST, METRICS, CURVES, REPORT))
        snapshots = sorted(file for file in (self.path / SNAPSHOTS).glob("*") if _SNAPSHOT_NAME.fullmatch(file.name))
        return [*(file for file in files if file.exists() and file.stat().st_size), *self.checkpoints(), *snapshots]

    # Beginning

    def is_used(self) -> bool:
        return bool(self._outputs())

    def require_unused(self) -> None:
        if outputs := self._outputs():
            raise ArgumentError(
                f"{self.path} holds the output of a run ({outputs[0].name}). Continue that run (--resume), "
                "overwrite it (--overwrite), or choose another folder."
            )

    def _clear(self) -> None:
        """Remove a run's files, and no others."""
        files = [file for file in self._outputs() if file.name != CURVES]
        with file_errors("write", self.path):
            for file in files:
                require_closed(file)
            for file in files:
                file.unlink()
        with contextlib.suppress(OSError):  # a viewer may have it open
            (self.path / CURVES).unlink()

    def checkpoint_to_resume(self, settings: dict[str, Any], device: DeviceLike) -> Checkpoint | None:
        """The newest undamaged checkpoint, or None if this run has not got as far as one."""
        errors: list[DataError] = []
        for path in reversed(self.checkpoints()):
            try:
                checkpoint = Checkpoint.read(path, device)
            except NewerFormatError:
                raise
            except DataError as error:
                errors.append(error)
                continue
            self._require_same(checkpoint.run.settings, settings)
            for earlier in errors:
                print(f"{earlier.message}. Going back to {path.name}.", file=sys.stderr)
            return checkpoint
        if errors:
            raise errors[0]
        if outputs := self._outputs():
            saved = self.read_settings()
            if saved is None or (self.path / MODEL).exists():
                raise ArgumentError(
                    f"{self.path} holds {outputs[0].name}, but no checkpoint to resume. {_OVERWRITE_HINT}"
                )
            self._require_same(saved, settings)
        return None

    def read_settings(self) -> dict[str, Any] | None:
        """None unless a run has written them."""
        file = self.path / SETTINGS
        try:
            is_readable = file.is_file() and file.stat().st_size <= _MAX_SETTINGS_BYTES
            return dict(json.loads(file.read_bytes())["lionet"]) if is_readable else None
        except (OSError, ValueError, TypeError, KeyError, RecursionError):
            return None

    def _require_same(self, saved: dict[str, Any], present: dict[str, Any]) -> None:
        if changes := differences(_IMPLIED_SETTINGS | saved, present):
            raise ArgumentError(
                f"cannot resume the run in {self.path}, since {summarize(changes)}. "
                "Give the settings that it began with, or choose another folder for a new run."
            )

    def write_settings(self, settings: dict[str, Any], overwrite: bool) -> None:
        if (self.path / SETTINGS).exists() and self.read_settings() is None and not overwrite:
            raise ArgumentError(f"{self.path} holds a {SETTINGS} that is not a run's. {_OVERWRITE_HINT}")
        text = json.dumps({"version": _SETTINGS_VERSION, "lionet": settings}, indent=2)
        self.publish(SETTINGS, lambda file: file.write_text(f"{text}\n"))

    # Writing

    def publish(self, name: str, write: Callable[[Path], object]) -> Path:
        """Write a file atomically: in the staging folder first, and then rename it."""
        target = self.path / name
        staged = target.parent / _STAGING / target.name
        try:
            with file_errors("write", target):
                staged.parent.mkdir(parents=True, exist_ok=True)
                write(staged)
                rename_over(staged, target)
        except DataError as error:
            raise DataError(error.message.replace(str(staged), str(target))) from None
        finally:
            shutil.rmtree(staged.parent, ignore_errors=True)
        sync_folder(target.parent)
        return target

    def replace_events(self, content: bytes) -> Path:
        """Replace the file of events, under a later name: a running TensorBoard never opens one name twice."""
        earlier = list(self.path.glob(EVENTS))
        path = self.publish(EVENTS.replace("*", str(time.time_ns())), lambda file: file.write_bytes(content))
        for file in set(earlier) - {path}:
            with contextlib.suppress(OSError):  # Windows keeps a file that TensorBoard has open
                file.unlink()
        return path

    def add_checkpoint(self, checkpoint: Checkpoint, *, replaces_run: bool = False) -> Path:
        """Write it, and then remove those that are no longer needed, or all of the run that it replaces."""

        def write(file: Path) -> None:
            checkpoint.write(file)
            if replaces_run:
                self._clear()

        path = self.publish(f"{CHECKPOINTS}/step-{checkpoint.run.progress.step:08}.safetensors", write)
        found = self.checkpoints()
        place = found.index(path) + 1
        for file in (*found[:place][:-KEPT_CHECKPOINTS], *found[place:]):  # later ones were found damaged
            with file_errors("write", file), contextlib.suppress(PermissionError):  # an open one goes next time
                file.unlink()
        return path
