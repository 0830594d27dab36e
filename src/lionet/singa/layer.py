"""SINGA's layers. Each makes its parameters at its first call, from the shape of its input."""

from lionet.singa._classic.branches import Concat, Merge, Slice, Split
from lionet.singa._classic.plain import LRN, Activation, BatchNormalization, Dense, Dummy, L2Norm, Softmax
from lionet.singa._classic.recurrent import GRU
from lionet.singa._classic.twins import also_classic, get_layer_list
from lionet.singa._classic.windows import (
    AvgPooling1D,
    AvgPooling2D,
    Conv1D,
    Conv2D,
    MaxPooling1D,
    MaxPooling2D,
    Pooling2D,
)
from lionet.singa._layers.base import Layer
from lionet.singa._layers.dense import Embedding, Gemm, Linear
from lionet.singa._layers.plain import (
    Add,
    BinaryCrossEntropy,
    Cat,
    CrossEntropy,
    Dropout,
    Flatten,
    MeanSquareError,
    ReLU,
    Reshape,
    Sigmoid,
    SoftMax,
    SoftMaxCrossEntropy,
)
from lionet.singa._layers.recurrent import LSTM, RNN, CudnnRNN, RNN_Base
from lionet.singa._layers.windows import (
    AvgPool1d,
    AvgPool2d,
    BatchNorm2d,
    Conv2d,
    MaxPool1d,
    MaxPool2d,
    Pooling2d,
    SeparableConv2d,
)

__all__ = [
    "LSTM", "RNN", "Add", "AvgPool1d", "AvgPool2d", "BatchNorm2d", "BinaryCrossEntropy", "Cat", "Conv2d",
    "CrossEntropy", "CudnnRNN", "Dropout", "Embedding", "Flatten", "Gemm", "Layer", "Linear", "MaxPool1d", "MaxPool2d",
    "MeanSquareError", "Pooling2d", "RNN_Base", "ReLU", "Reshape", "SeparableConv2d", "Sigmoid", "SoftMax",
    "SoftMaxCrossEntropy",
]  # fmt: skip
__all__ += [  # those of SINGA 1 and 2
    "GRU", "LRN", "Activation", "AvgPooling1D", "AvgPooling2D", "BatchNormalization", "Concat", "Conv1D", "Conv2D",
    "Dense", "Dummy", "L2Norm", "MaxPooling1D", "MaxPooling2D", "Merge", "Pooling2D", "Slice", "Softmax", "Split",
    "engine", "get_layer_list",
]  # fmt: skip

engine = "cudnn"  # of the classic layers

also_classic(Layer, Dropout, Flatten, RNN, LSTM)
