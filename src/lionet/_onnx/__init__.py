"""The implementation of `lionet.onnx`, which `sonnx` and the commands use too."""
