"""`singa.sonnx`: from operators to ONNX nodes, and from `lionet.onnx` to an operator."""
