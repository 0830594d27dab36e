"""SINGA's layers."""
