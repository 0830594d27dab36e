"""SINGA's optimisers."""
