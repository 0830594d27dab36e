"""The kernel generators. They write C that means the same in OpenCL and in CUDA."""
