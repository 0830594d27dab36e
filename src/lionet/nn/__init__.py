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
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from lionet.nn._attention import MultiheadAttention, TransformerBlock
from lionet.nn._convolutions import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, SeparableConv2d
from lionet.nn._layer import Layer
from lionet.nn._norms import LRN, BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm
from lionet.nn._pools import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    GlobalAvgPool1d,
    GlobalAvgPool2d,
    GlobalMaxPool1d,
    GlobalMaxPool2d,
    MaxPool1d,
    MaxPool2d,
)
from lionet.nn._recurrent import GRU, LSTM, RNN
from lionet.nn._state import Parameter, State
from lionet.nn._structure import Flatten, Identity, Sequential
from lionet.nn._summary import summary
from lionet.nn._upsample import Upsample
from lionet.nn._weighted import Embedding, Linear

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LRN",
    "LSTM",
    "RNN",
    "SELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool1d",
    "GlobalAvgPool2d",
    "GlobalMaxPool1d",
    "GlobalMaxPool2d",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MultiheadAttention",
    "PReLU",
    "Parameter",
    "ReLU",
    "ReLU6",
    "SeparableConv2d",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "State",
    "Tanh",
    "TransformerBlock",
    "Upsample",
    "functional",
    "summary",
]
