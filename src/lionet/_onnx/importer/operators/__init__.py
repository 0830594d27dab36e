"""ONNX's operators in Lionet's array functions, one family per file. Importing them fills the table."""

from lionet._onnx.importer.operators import (  # noqa: F401
    control_flow,
    convolutions,
    elementwise,
    indexing,
    matmul,
    norms,
    pools,
    quantized,
    random_numbers,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
)
