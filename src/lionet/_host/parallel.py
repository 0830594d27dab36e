"""Mapping a function over threads.

`ThreadPoolExecutor` cannot be imported or used once the main thread has ended, although other threads may still train.
"""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def parallel_map(function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int) -> list[_Result]:
    """The results in the order of the items. After an error or an interrupt, no further item is begun."""
    indices = iter(range(len(items)))
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while not errors and (index := next(indices, None)) is not None:
            try:
                results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)

    workers = [threading.Thread(target=work, name="lionet-map") for _ in range(min(threads, len(items)))]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    except BaseException as error:
        errors.append(error)
        raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
