"""SINGA's optimisers and schedulers."""

from lionet.singa._optimizers.base import Optimizer
from lionet.singa._optimizers.distributed import DistOpt
from lionet.singa._optimizers.rules import SGD, AdaGrad, Adam, RMSProp
from lionet.singa._optimizers.schedulers import Constant, DecayScheduler, ExponentialDecay

__all__ = [
    "SGD", "AdaGrad", "Adam", "Constant", "DecayScheduler", "DistOpt", "ExponentialDecay", "Optimizer", "RMSProp",
]  # fmt: skip
