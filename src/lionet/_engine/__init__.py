"""Tensors, primitives, graphs and the devices that run them."""
