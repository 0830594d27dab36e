"""ONNX's operators in Lionet's array functions, a family a file. Importing them fills the table."""

from lionet.onnx._import.operators import (  # noqa: F401
    chance,
    control,
    convolutions,
    elementwise,
    indexing,
    norms,
    pools,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
)
