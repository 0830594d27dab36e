"""OpenCL and CUDA devices: one set of kernels and one device class, over a small driver for each."""
