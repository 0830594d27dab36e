"""Lionet's benchmark, and the batch and initial weights that all frameworks use."""

import itertools
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lionet import distributed, losses, nn, optim, zoo
from lionet._array import streams
from lionet._array.creation import tensor
from lionet._autocast import autocast
from lionet._autograd import no_grad
from lionet._compile.call import Call
from lionet._compile.function import Compiled, captures_of, compile
from lionet._engine.core import Array, Tensor
from lionet._layers.members import members
from lionet._profile import draw, profile
from lionet._tools.bench import sequence_models
from lionet._tools.bench.benchmark import Benchmark, Setup
from lionet._tools.bench.workloads import LEARNING_RATE, MOMENTUM, Workload


def _create(workload: Workload) -> nn.Layer:
    if workload.is_text:
        return sequence_models.MODELS[workload.model](workload.classes, *workload.sample)
    return zoo.create(workload.model, workload.classes)


def write_setup(setup: Setup) -> None:
    """Write a random batch and a new model's weights, the same at every run."""
    workload = setup.workload
    rng = np.random.default_rng(0)
    x: Array
    if workload.is_text:
        x = rng.integers(workload.classes, size=workload.input_shape)
    else:
        x = rng.standard_normal(workload.input_shape, np.float32)
    np.savez(setup.batch_file, x=x, y=rng.integers(workload.classes, size=x.size if workload.is_text else len(x)))

    with streams.own_stream(0), no_grad():
        model = _create(workload)
        model.eval()
        model(x[:1])
    weights: dict[str, Any] = {name: part.numpy() for name, part in model.state_dict().items()}
    norms = [name.removesuffix(".running_mean") for name in weights if name.endswith(".running_mean")]
    if not workload.is_text:
        _condition(weights, norms, rng)
    np.savez(setup.weights_file, **weights)
    if workload.training and norms:
        # With a shift of zero, gradients grow at each layer until ResNet-50's third loss hangs on the last bits.
        # Shifted norms leave their ReLUs almost no zeros, unlike any real network's, so these weights are not timed.
        for bias in (weights[f"{norm}.bias"] for norm in norms):
            bias += rng.uniform(0.5, 1.5, len(bias))
        np.savez(replace(setup, shifts_norms=True).weights_file, **weights)


def _condition(weights: dict[str, Array], norms: list[str], rng: np.random.Generator) -> None:
    """Adjust new weights so that the agreement check detects bugs and not rounding."""
    *hidden, _ = (array for array in weights.values() if array.ndim > 1)
    for array in hidden:
        array *= math.sqrt(6)  # Kaiming scale: with less, AlexNet's updates would hardly move its loss
    for norm in norms:
        channels = len(weights[f"{norm}.bias"])
        weights[f"{norm}.running_mean"] += rng.uniform(-0.1, 0.1, channels)
        weights[f"{norm}.running_var"] += rng.uniform(0, 1, channels)


class LionetBenchmark(Benchmark):
    def __init__(
        self, setup: Setup, eager: bool, memory_limit: int | None, dropout: bool, exchange: str | None = None
    ) -> None:
        workload = setup.workload
        model = _create(workload)
        with np.load(setup.weights_file) as weights:
            model.load_state_dict({name: tensor(weights[name]) for name in weights})
        batches = [tuple(map(tensor, batch if workload.training else batch[:1])) for batch in setup.batches()]
        self.arguments, self._batches = batches[0], itertools.cycle(batches)

        self.mode: Callable[[], AbstractContextManager[object]]
        function: Callable[..., Any]
        if workload.training:
            function, self.mode = _training_step(model, exchange), nullcontext
        else:
            function, self.mode = model.eval(), no_grad
        for _, layer in members(model):
            if isinstance(layer, nn.Dropout) and not dropout:
                layer.eval()
        if setup.precision != "float32":
            function = autocast(setup.precision)(function)
        self.function = function if eager else compile(function, memory_limit)

    def step(self) -> Any:
        with self.mode():
            return self.function(*next(self._batches))

    def synchronize(self) -> None:
        self.arguments[0].device.synchronize()

    def compile(self) -> float | None:
        if not isinstance(self.function, Compiled):
            return None
        start = time.perf_counter()
        with self.mode():
            captures_of(self.function).capture_for(Call(self.arguments, {}))
        return time.perf_counter() - start

    def inspect(self, table: bool, trace: Path | None, dot: Path | None) -> str | None:
        """Write the requested files, and return the profile's table if `table` is set."""
        with self.mode():
            if dot:
                draw(self.function, *self.arguments, path=dot)
            if not (table or trace):
                return None
            measured = profile(self.function, *self.arguments)
        if trace:
            measured.save_trace(trace)
        return str(measured) if table else None


def _training_step(model: nn.Layer, exchange: str | None) -> Callable[[Tensor, Tensor], Tensor]:
    local = optim.SGD(model, lr=LEARNING_RATE, momentum=MOMENTUM)
    sgd = local if exchange is None else distributed.DistOpt(local, exchange)

    def step(x: Tensor, y: Tensor) -> Tensor:
        loss = losses.cross_entropy(model(x), y)
        sgd.minimize(loss)
        return loss

    return step
