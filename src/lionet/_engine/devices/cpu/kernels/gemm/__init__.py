"""The blocked matrix product, and matmul on it. Start with `product`."""
