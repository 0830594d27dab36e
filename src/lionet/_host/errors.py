"""The errors that Lionet raises. Each names its cause, and the line of the user's program that met it."""

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]  # with the trailing separator


def is_own_file(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def _calling_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        filename = frame.f_code.co_filename
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if not is_own_file(filename) and package not in sys.stdlib_module_names:
            source = linecache.getline(filename, frame.f_lineno).strip()
            return f"{Path(filename).name}:{frame.f_lineno}   {source}".rstrip()
        frame = frame.f_back
    return ""


class LionetError(Exception):
    """The base of every error that Lionet raises on purpose.

    Its text joins three attributes: the `message`, the `layer` in which it arose if any, and the `line` of the user's
    program that met it.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.layer = ""  # filled in by the layers that the error passes through
        self.line = _calling_line()

    def summary(self) -> str:
        """The text without the line."""
        return f"in {self.layer}: {self.message}" if self.layer else self.message

    def __str__(self) -> str:
        return f"{self.summary()}\n  {self.line}" if self.line else self.summary()

    def _render_traceback_(self) -> list[str]:
        """IPython, which ignores `sys.excepthook`, shows these lines in place of its own traceback."""
        from lionet._host import tracebacks  # which imports this module

        return tracebacks.render_in_ipython(self)


@contextmanager
def prefixed_errors(prefix: object) -> Iterator[None]:
    """Start the message of any `LionetError` from the block with `prefix` and a colon."""
    try:
        yield
    except LionetError as error:
        error.message = f"{prefix}: {error.message}"
        raise


class ArgumentError(LionetError, ValueError):
    """An argument or a setting has a value that cannot be used."""


class ShapeError(LionetError, ValueError):
    """Shapes or axes do not fit the operation."""


class DTypeError(LionetError, TypeError):
    """A type does not fit the operation."""


class BoundsError(LionetError, IndexError):
    """An index or a class label is out of range."""


class DeviceError(LionetError, RuntimeError):
    """A device is missing or failed, or tensors are on different devices."""


class GradientError(LionetError, RuntimeError):
    """A gradient cannot be computed."""


class CaptureError(LionetError, RuntimeError):
    """A compiled function did something that a recorded graph cannot repeat."""


class DataError(LionetError, ValueError):
    """A file or a data set is missing, damaged or not what it should be."""


class OutOfMemoryError(LionetError, MemoryError):
    """A tensor or a step does not fit in memory, or within `memory_limit`."""


class DistributedError(LionetError, RuntimeError):
    """The ranks of a job cannot be started, or disagree, or one of them has failed."""


class UnsupportedError(LionetError, NotImplementedError):
    """A model needs something that Lionet does not have."""


class MissingExtraError(LionetError, ImportError):
    """An optional dependency is not installed, or does not load."""


class RecompileWarning(UserWarning):
    """A compiled function keeps being captured again."""
