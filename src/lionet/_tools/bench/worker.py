"""The main program of a worker process. It creates the benchmark, then calls its methods on request."""

import os
import pickle
import pkgutil
import sys
from typing import Any

from lionet._host.errors import LionetError


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not pass for a reply
    benchmark = None
    while True:
        try:
            name, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        result: Any = None
        problem = None
        try:
            if benchmark is None:
                benchmark = pkgutil.resolve_name(f"lionet._tools.bench.{name}")(**arguments)
            else:
                result = getattr(benchmark, name)(**arguments)
        except LionetError as error:
            problem = error.summary()
        pickle.dump((result, problem), replies)
        replies.flush()


if __name__ == "__main__":
    main()
