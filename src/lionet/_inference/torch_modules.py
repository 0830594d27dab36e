"""PyTorch modules as the commands' classifiers. Nothing here imports PyTorch unless the user's code has."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from lionet import nn
from lionet._array.torch_tensors import is_torch_module
from lionet._engine.core import Tensor
from lionet._host.errors import DataError
from lionet._torch import from_torch


def seeded(make: Callable[[], Any], seed: int) -> Any:
    """Call `make` with PyTorch's generator seeded, and then restore the generator."""
    if (torch := sys.modules.get("torch")) is None:
        made = make()
        return seeded(make, seed) if is_torch_module(made) else made  # it imported PyTorch too late for the seed
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        return make()


def as_classifier(module: Any) -> nn.Layer:
    """A layer that returns only the logits. A hook picks them, since a wrapper would change the names of the state."""
    layer = from_torch(module)
    layer.register_forward_hook(_logits)
    return layer


def _logits(_layer: nn.Layer, _inputs: object, result: Any) -> Tensor:
    logits = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", result)
    if not isinstance(logits, Tensor):
        raise DataError(
            f"the PyTorch module returns a {type(result).__name__}, but a classifier must return a tensor of logits, "
            "or an object or dict that has them as `logits`"
        )
    return logits
