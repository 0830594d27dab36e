"""The array functions: plain functions over the primitives, with the meanings NumPy gives them."""
