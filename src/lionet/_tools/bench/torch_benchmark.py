"""PyTorch's benchmarks."""

import contextlib
import itertools
import timeit
import warnings
from typing import Any

import numpy as np
import torch

from lionet._tools.bench import torch_models
from lionet._tools.bench.benchmark import Benchmark, Setup
from lionet._tools.bench.workloads import LEARNING_RATE, MOMENTUM


class DefaultTorch(Benchmark):
    """PyTorch with default settings, which takes the least memory."""

    def __init__(self, setup: Setup, autocast: bool = False) -> None:
        torch.set_num_threads(setup.threads)
        self.setup = setup
        self.precision = torch.autocast("cpu", torch.bfloat16) if autocast else contextlib.nullcontext()
        self.batches = [tuple(map(torch.from_numpy, batch)) for batch in setup.batches()]
        self._turns = itertools.cycle(range(len(self.batches)))
        self.model = torch_models.create(setup.workload.model, setup.workload.classes, setup.workload.input_shape[1:])
        self.model.train(setup.workload.training)
        state = self.model.state_dict()
        with np.load(setup.weights_file) as weights:
            for name in weights:  # one at a time, so that loading sets no peak
                state[name].copy_(torch.from_numpy(weights[name]))
        self.sgd = self._optimizer(fused=None)

    def _optimizer(self, fused: bool | None) -> Any:
        if not self.setup.workload.training:
            return None
        return torch.optim.SGD(self.model.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM, fused=fused)

    def step(self) -> Any:
        x, y = self.batches[next(self._turns)]
        if self.sgd is None:
            with torch.inference_mode(), self.precision:
                return self.model(x).float()
        self.sgd.zero_grad(set_to_none=True)
        with self.precision:
            loss = torch.nn.functional.cross_entropy(self.model(x), y)
        loss.backward()
        self.sgd.step()
        return loss.detach()

    def bfloat16_slowdown(self) -> float:
        """How many times as long the three GEMMs of a small dense layer take in bfloat16 as in float32."""

        def seconds(dtype: Any) -> float:
            x = torch.ones(256, 256, dtype=dtype)
            return min(timeit.repeat(lambda: (x @ x.T, x @ x, x.T @ x), number=1, repeat=5))

        torch.set_num_threads(1)  # on a busy machine, threads that wait for each other would hide the difference
        slowdown = seconds(torch.bfloat16) / seconds(torch.float32)
        torch.set_num_threads(self.setup.threads)
        return slowdown

    def export(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # the exporter that is not deprecated needs one more package
            torch.onnx.export(self.model, self.batches[0][:1], self.setup.onnx_file, dynamo=False)


class TunedTorch(DefaultTorch):
    """PyTorch at its fastest in one layout. Its process also has an allocator that keeps freed memory."""

    def __init__(self, setup: Setup, channels_last: bool, dropout: bool, autocast: bool) -> None:
        torch.set_flush_denormal(True)  # before any thread starts, so that all inherit it
        super().__init__(setup, autocast)
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
            self.batches = [(x.to(memory_format=torch.channels_last), y) for x, y in self.batches]
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout) and not dropout:
                module.eval()
        self.sgd = self._optimizer(fused=True)
