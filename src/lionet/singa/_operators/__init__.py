"""SINGA's operators, on Lionet's tape. Importing this fills `catalogue.CATALOGUE`."""

from lionet.singa._operators import elementwise, losses, network, shapes

__all__ = ["elementwise", "losses", "network", "shapes"]
