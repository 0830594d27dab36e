"""From an ONNX file to a layer: read it, parse it into a graph, find its weights, and run it node by node."""

from lionet._host.extras import require

require("onnx", "onnx", "reading ONNX models")
