"""Running a user's script."""

import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from lionet import singa
from lionet._host.errors import MissingExtraError


def run_script(script: Path, arguments: Sequence[str], cuda_as: str | None) -> None:
    """Run a script as Python would, in a process where `import singa` gives Lionet's."""
    if cuda_as is not None:
        os.environ["LIONET_CUDA_AS"] = cuda_as
    singa.install()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    main = sys.modules["__main__"] = types.ModuleType(
        "__main__"
    )  # never undone: multiprocessing looks there at any time
    main.__file__ = str(script.absolute())
    try:
        exec(compile(script.read_bytes(), main.__file__, "exec"), vars(main))
    except MissingExtraError:
        raise  # no fault of the script's, so it is reported without a traceback
    except Exception as error:
        error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)  # from the script's own first frame
        sys.excepthook(type(error), error, error.__traceback__)  # which in a job of several ranks ends it
        sys.exit(1)
