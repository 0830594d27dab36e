"""Layers. Their input sizes come from the first call; state names, layouts and formulas are PyTorch's."""

import typing as _typing

from lionet.nn import functional as functional
from lionet.nn._activations import ELU as ELU
from lionet.nn._activations import GELU as GELU
from lionet.nn._activations import SELU as SELU
from lionet.nn._activations import Dropout as Dropout
from lionet.nn._activations import Hardsigmoid as Hardsigmoid
from lionet.nn._activations import Hardswish as Hardswish
from lionet.nn._activations import LeakyReLU as LeakyReLU
from lionet.nn._activations import LogSoftmax as LogSoftmax
from lionet.nn._activations import PReLU as PReLU
from lionet.nn._activations import ReLU as ReLU
from lionet.nn._activations import ReLU6 as ReLU6
from lionet.nn._activations import Sigmoid as Sigmoid
from lionet.nn._activations import SiLU as SiLU
from lionet.nn._activations import Softmax as Softmax
from lionet.nn._activations import Softplus as Softplus
from lionet.nn._activations import Tanh as Tanh
from lionet.nn._attention import MultiheadAttention as MultiheadAttention
from lionet.nn._attention import TransformerBlock as TransformerBlock
from lionet.nn._convolutions import Conv1d as Conv1d
from lionet.nn._convolutions import Conv2d as Conv2d
from lionet.nn._convolutions import ConvTranspose1d as ConvTranspose1d
from lionet.nn._convolutions import ConvTranspose2d as ConvTranspose2d
from lionet.nn._convolutions import SeparableConv2d as SeparableConv2d
from lionet.nn._layer import Layer as Layer
from lionet.nn._norms import LRN as LRN
from lionet.nn._norms import BatchNorm1d as BatchNorm1d
from lionet.nn._norms import BatchNorm2d as BatchNorm2d
from lionet.nn._norms import GroupNorm as GroupNorm
from lionet.nn._norms import LayerNorm as LayerNorm
from lionet.nn._pools import AdaptiveAvgPool1d as AdaptiveAvgPool1d
from lionet.nn._pools import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from lionet.nn._pools import AdaptiveMaxPool1d as AdaptiveMaxPool1d
from lionet.nn._pools import AdaptiveMaxPool2d as AdaptiveMaxPool2d
from lionet.nn._pools import AvgPool1d as AvgPool1d
from lionet.nn._pools import AvgPool2d as AvgPool2d
from lionet.nn._pools import GlobalAvgPool1d as GlobalAvgPool1d
from lionet.nn._pools import GlobalAvgPool2d as GlobalAvgPool2d
from lionet.nn._pools import GlobalMaxPool1d as GlobalMaxPool1d
from lionet.nn._pools import GlobalMaxPool2d as GlobalMaxPool2d
from lionet.nn._pools import MaxPool1d as MaxPool1d
from lionet.nn._pools import MaxPool2d as MaxPool2d
from lionet.nn._recurrent import GRU as GRU
from lionet.nn._recurrent import LSTM as LSTM
from lionet.nn._recurrent import RNN as RNN
from lionet.nn._state import Parameter as Parameter
from lionet.nn._state import State as State
from lionet.nn._structure import Flatten as Flatten
from lionet.nn._structure import Identity as Identity
from lionet.nn._structure import Sequential as Sequential
from lionet.nn._summary import summary as summary
from lionet.nn._upsample import Upsample as Upsample
from lionet.nn._weighted import Embedding as Embedding
from lionet.nn._weighted import Linear as Linear

if not _typing.TYPE_CHECKING:  # type checkers go by `import name as name`
    __all__ = sorted(name for name in globals() if not name.startswith("_"))
