"""Optimisers, with PyTorch's formulas and defaults, and schedules for their learning rate."""

from lionet.optim._optimizer import Optimizer
from lionet.optim._plateau import ReduceLROnPlateau
from lionet.optim._rules import SGD, AdaDelta, AdaGrad, Adam, Adamax, AdamW, RMSProp
from lionet.optim._schedules import (
    CosineAnnealingWarmRestarts,
    CosineDecay,
    ExponentialDecay,
    LinearLR,
    MultiStepLR,
    OneCycleLR,
    Schedule,
    StepDecay,
    Warmup,
)

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "CosineAnnealingWarmRestarts",
    "CosineDecay",
    "ExponentialDecay",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "Optimizer",
    "RMSProp",
    "ReduceLROnPlateau",
    "Schedule",
    "StepDecay",
    "Warmup",
]
