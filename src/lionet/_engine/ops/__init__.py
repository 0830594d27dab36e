"""The primitives, one family per file. Importing this package fills the op table."""

from lionet._engine.ops import (
    arithmetic,
    attention,
    conv,
    elementwise,
    functions,
    logic,
    lookup,
    matmul,
    norms,
    pool,
    recurrent,
    reductions,
    row_norms,
    views,
)

__all__ = [
    "arithmetic",
    "attention",
    "conv",
    "elementwise",
    "functions",
    "logic",
    "lookup",
    "matmul",
    "norms",
    "pool",
    "recurrent",
    "reductions",
    "row_norms",
    "views",
]
