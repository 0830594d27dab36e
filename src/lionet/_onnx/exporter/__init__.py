"""Writing ONNX models.

A layer is recorded (`recording`) with symbolic lengths for its free axes. `guards` notes what its code finds out about
them, and `free_axes` fixes those on which it branches. `rules` turn the graph's `steps` into ONNX nodes, and `lengths`
does the same for the arithmetic on lengths.
"""

from lionet._onnx.exporter.exporting import export, model_of

__all__ = ["export", "model_of"]
