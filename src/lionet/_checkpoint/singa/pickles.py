"""FeedForwardNet's pickles, read without running anything that they name."""

import io
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

from lionet._checkpoint import limits
from lionet._checkpoint.unpickling import ArrayStub, DictStub, Unpickler
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import atomic_write, file_errors

START = re.compile(rb"\(dp|\}q|ccollections\n|\x80[\2-\5](\x95.{8})?[}c\x8c]", re.DOTALL)  # of a dict, in any protocol


def read(path: Path) -> dict[str, Array | None]:
    """The arrays in a pickled dict, from Python 2 or 3. None stands for any other plain data."""
    size = limits.checked_size(path)
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        named = _named(Unpickler(io.BytesIO(content)).load())
        arrays = {name: item for name, item in named.items() if isinstance(item, ArrayStub)}
        limits.check_contents(path, sum(array.nbytes for array in arrays.values()), stored=size)
        return {name: arrays[name].to_array() if name in arrays else None for name in named}
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{path} is not a pickle of weights: {error!s:.200}") from None
    except Exception as error:  # a damaged pickle can raise any kind
        raise DataError(f"{path} is damaged, cut short or not a pickle ({type(error).__name__})") from None


def _named(found: object) -> dict[str, object]:
    if not isinstance(found, DictStub) or not all(isinstance(name, str) for name, _ in found.pairs):
        raise ValueError("it holds no dict of names")
    named = {}
    for name, item in found.pairs:
        if name in named:
            raise ValueError(f"it holds {name!r} twice")
        named[name] = item
    return named


def write(path: Path, items: Mapping[str, Array | int]) -> None:
    # SINGA needs an old NumPy, which knows this module only by its former name. Protocol 3 spells it out, once.
    content = pickle.dumps(dict(items), protocol=3).replace(b"cnumpy._core.", b"cnumpy.core.", 1)
    with atomic_write(path) as file:
        file.write(content)
