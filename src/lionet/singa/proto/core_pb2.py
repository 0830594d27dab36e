"""The codes of the data types."""

__all__ = ["kFloat16", "kFloat32", "kInt"]

kFloat32, kFloat16, kInt = 0, 1, 2
