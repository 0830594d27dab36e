"""Keeping tensors in files."""
