"""The inputs and outputs of an imported model."""

from typing import NamedTuple

from lionet._engine.core import DType


class Port(NamedTuple):
    """An input or an output. A dynamic axis is its name or None, and what the file does not declare is None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType | None
