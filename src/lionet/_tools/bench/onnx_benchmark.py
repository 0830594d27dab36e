"""onnxruntime's benchmark."""

from typing import Any

import numpy as np
import onnxruntime

from lionet._tools.bench.benchmark import Benchmark, Setup


class OnnxRuntimeBenchmark(Benchmark):
    """Runs the exported PyTorch model with all graph optimisations, on buffers that are bound once."""

    def __init__(self, setup: Setup) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = setup.threads
        self.session = onnxruntime.InferenceSession(setup.onnx_file, options, providers=["CPUExecutionProvider"])
        self.x, _ = setup.batches()[0]
        self.logits = np.empty((len(self.x), setup.workload.classes), np.float32)
        self.binding = self.session.io_binding()
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy  # shares the array's memory
        self.binding.bind_ortvalue_input(self.session.get_inputs()[0].name, wrap(self.x))
        self.binding.bind_ortvalue_output(self.session.get_outputs()[0].name, wrap(self.logits))

    def step(self) -> Any:
        self.session.run_with_iobinding(self.binding)
        return self.logits
