"""The kernels: Python functions that emit the LLVM IR for a fusion."""
