"""How each op is written in ONNX."""

from lionet.onnx._export.rules import arrays, elementwise, layers, sequences, substitutes  # noqa: F401
from lionet.onnx._export.rules.table import rule_for, substitute_for

__all__ = ["rule_for", "substitute_for"]
