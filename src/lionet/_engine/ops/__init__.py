"""The primitives, a family a file. Importing this package fills the op table."""

from lionet._engine.ops import arithmetic, conv, functions, logic, lookup, matmul, norms, pool, reductions

__all__ = ["arithmetic", "conv", "functions", "logic", "lookup", "matmul", "norms", "pool", "reductions"]
