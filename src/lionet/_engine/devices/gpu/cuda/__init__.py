"""What only CUDA needs."""
