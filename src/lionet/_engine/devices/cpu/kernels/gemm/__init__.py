"""The cache-blocked GEMM, in the terms of BLIS, and matmul on it. Start with `driver`."""
