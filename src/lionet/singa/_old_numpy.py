"""SINGA needs a NumPy before 1.24, so its programs use what later ones have dropped."""

import functools
import sys
from types import TracebackType

import numpy as np

from lionet._host import extras

_NAMES = {
    **{kind.__name__: kind for kind in (int, float, complex, object, str)},
    "float_": np.float64,
    "product": np.prod,
    "Inf": np.inf,
    "NaN": np.nan,
}

# What NumPy says to an array of one element in the place of a number, as in `"%f" % loss`: before 2.4, and since.
WARNING = "Conversion of an array with ndim > 0 to a scalar"
_ERROR_TEXTS = (
    "only 0-dimensional arrays can be converted",
    "number is required, not numpy.ndarray",
    "requires a real number, not numpy.ndarray",  # in Python 3.15
)
_HINT = (
    "SINGA's programs use an array of one element as a number, which NumPy refuses from 2.4 on. If that is the cause, "
    "write `array.item()` on the line above, or get an older NumPy from the singa extra (before Python 3.15). "
    + extras.install_hint("singa")
)


@functools.cache
def restore() -> None:
    """Put back what can be, and explain the error that a program gets for the rest."""
    vars(np).update(_NAMES)
    former = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        explain(error)
        former(kind, error, trace)

    sys.excepthook = hook


def explain(error: BaseException | None) -> None:
    """Add the hint to an error that is such a refusal, or was caused by one."""
    if error is None or np.lib.NumpyVersion(np.__version__) < "2.4.0" or _HINT in getattr(error, "__notes__", ()):
        return
    causes = [str(each) for each in (error, error.__cause__) if isinstance(each, TypeError)]
    if any(refusal in cause for cause in causes for refusal in _ERROR_TEXTS):
        error.add_note(_HINT)
