"""Layers. Their input sizes come from the first call; state names, layouts and formulas are PyTorch's."""

from lionet.nn import functional
from lionet.nn._activations import (
    ELU,
    GELU,
    SELU,
    Dropout,
    Hardsigmoid,
    Hardswish,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from lionet.nn._layer import Layer
from lionet.nn._norms import LRN, BatchNorm1d, BatchNorm2d
from lionet.nn._pools import AvgPool2d, GlobalAvgPool2d, MaxPool2d
from lionet.nn._state import Parameter, State
from lionet.nn._structure import Flatten, Identity, Sequential
from lionet.nn._weighted import Conv2d, ConvTranspose2d, Linear

__all__ = [
    "ELU",
    "GELU",
    "LRN",
    "SELU",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Flatten",
    "GlobalAvgPool2d",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "Layer",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool2d",
    "Parameter",
    "ReLU",
    "ReLU6",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "State",
    "Tanh",
    "functional",
]
