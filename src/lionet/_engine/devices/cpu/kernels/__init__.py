"""The kernels: Python functions that write the code for a fusion."""
