"""Weight initialisation for models that train badly from their layers' defaults.

Each takes a model that has been called once, and the name of its last layer.
"""

from lionet import init, nn

_SINGA_BIAS_OF_ONE = ("conv2", "conv4", "conv5", "ip6", "ip7")


def kaiming(model: nn.Layer, head: str) -> None:
    """Without batch norm, the signal vanishes over eight layers or more unless they have Kaiming initialisation."""
    for name, parameter in model.parameters().items():
        if name.endswith(".bias"):
            init.zeros(parameter)
        elif name.startswith(f"{head}."):
            init.normal(parameter, std=0.001)
        elif parameter.ndim > 1:
            init.kaiming_normal(parameter)


def singa_alexnet(model: nn.Layer, head: str) -> None:
    """Apache SINGA's initialisation, and its multipliers of the learning rate and the weight decay."""
    for name, parameter in model.parameters().items():
        layer, _, kind = name.partition(".")
        if kind == "weight":
            init.normal(parameter, std=0.005 if layer in ("ip6", "ip7") else 0.01)
        else:
            init.constant(parameter, float(layer in _SINGA_BIAS_OF_ONE))
            parameter.lr_mult, parameter.decay_mult = 2.0, 0.0
