"""The CPU device: kernels generated for the host processor, and the threads that run them."""
