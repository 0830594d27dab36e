"""What only OpenCL needs."""
