"""Writing ONNX models.

A layer is traced (`recording`) with symbolic lengths for its dynamic axes. `guards` records how its code uses them,
and `dynamic_axes` fixes those on which it branches. `rules` translate the graph's nodes (`ir`) to ONNX nodes, and
`shape_expressions` does the same for the arithmetic on lengths.
"""

from lionet._onnx.exporter.exporting import export, model_of

__all__ = ["export", "model_of"]
