"""Writing ONNX models.

A layer is recorded at several input sizes (`recording`, `free_axes`). The recordings are laid over one another
(`overlay`), so that each length is one number or varies. `rules` turn that into ONNX nodes, and `lengths` finds
how the model can work out each varying length for itself.
"""

from lionet.onnx._export.exporting import export, model_of

__all__ = ["export", "model_of"]
