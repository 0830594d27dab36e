"""PyTorch's models on Lionet. This is the only module of the package that loads without PyTorch."""

from typing import Any

from lionet import nn
from lionet._host.extras import require


def from_torch(module: Any) -> nn.Layer:
    """A layer that computes what a `torch.nn.Module` does, with its arguments, its results and its state names.

    The layer starts from the module's weights, and trains its own: `module.load_state_dict(layer.state_dict())`
    takes them back. The two share their train or eval mode and their other attributes. The module's `forward` is
    traced at the first call, so it cannot branch on the values of tensors.
    """
    require("torch", "torch", "from_torch")
    from lionet._torch.layer import mirrored

    return mirrored(module)
