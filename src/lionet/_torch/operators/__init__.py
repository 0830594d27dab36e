"""The table of ATen operators, a family to a file. `registry.py` says how a converter is called."""

from lionet._torch.operators import (  # noqa: F401  (they fill the table)
    activations,
    attention,
    convolutions,
    creation,
    elementwise,
    indexing,
    losses,
    matmul,
    norms,
    pools,
    random_numbers,
    recurrent,
    reductions,
    resizing,
    views,
)
