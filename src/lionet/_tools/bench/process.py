"""Remote calls to a benchmark in a worker process."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from lionet._host.errors import LionetError


class WorkerProcess(contextlib.AbstractContextManager["WorkerProcess"]):
    """A process that serves one benchmark until the `with` block ends."""

    def __init__(self, label: str, environment: Mapping[str, str]) -> None:
        self.label = label
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("MALLOC_")}
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "lionet._tools.bench.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**inherited, **environment},
            start_new_session=True,  # Ctrl-C reaches only the command, which then ends its processes
        )

    def call(self, name: str, /, **arguments: Any) -> Any:
        """The first request names the benchmark as `module:class`; later ones name its methods."""
        assert self._child.stdin is not None and self._child.stdout is not None
        try:
            pickle.dump((name, arguments), self._child.stdin)
            self._child.stdin.flush()
            result, problem = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise LionetError(f"the process of {self.label} ended with status {self._child.wait()}") from None
        if problem is not None:
            raise LionetError(f"{self.label}: {problem}")
        return result

    def close(self) -> None:
        self._child.kill()
        with contextlib.suppress(BrokenPipeError):
            self._child.__exit__(None, None, None)  # closes the pipes and waits

    def __exit__(self, *_: object) -> None:
        self.close()
