"""Well-known networks by name."""

from lionet.zoo._catalogue import create, names

__all__ = ["create", "names"]
