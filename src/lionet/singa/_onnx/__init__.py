"""`singa.sonnx`: from operators to ONNX nodes, and from `lionet.onnx` to an operator."""

from lionet._host.extras import require

onnx = require("onnx", "onnx", "singa.sonnx")  # so that the modules here can import it plainly
