"""Saving and loading tensors and model cards as safetensors files, and SINGA's weight files."""
