"""Write the stub from which type checkers and editors know the functions that are made from the table of ops."""

from pathlib import Path

from lionet._array import functions

PATH = Path(functions.__file__).with_suffix(".pyi")
HEADER = """# Written by `make docs` from the ops in _engine/ops/functions.py.

from lionet._engine.core.tensor import Tensor, TensorLike

"""


def text() -> str:
    return HEADER + "".join(f"def {name}(x: TensorLike) -> Tensor: ...\n" for name in sorted(functions.__all__))


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
