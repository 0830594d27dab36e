"""SINGA's operators, on Lionet's tape. Importing this fills `registry.REGISTRY`."""

from lionet.singa._operators import elementwise, losses, network, shapes

__all__ = ["elementwise", "losses", "network", "shapes"]
