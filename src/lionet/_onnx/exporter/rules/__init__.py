"""How each op is written in ONNX."""

from lionet._onnx.exporter.rules import arrays, elementwise, layers, sequences, substitutes  # noqa: F401
from lionet._onnx.exporter.rules.table import rule_for, substitute_for

__all__ = ["rule_for", "substitute_for"]
