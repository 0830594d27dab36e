"""The layers as functions of their inputs and weights. Images are (batch, channels, height, width).

Types combine as in arithmetic: integers take the weights' type, and of two float types the wider one wins.
"""

from lionet._array.elementwise import relu
from lionet._array.functions import sigmoid, tanh
from lionet._array.statistics import log_softmax, softmax
from lionet.nn.functional._activations import (
    dropout,
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    prelu,
    relu6,
    selu,
    silu,
    softplus,
)
from lionet.nn.functional._attention import scaled_dot_product_attention
from lionet.nn.functional._norms import batch_norm, cosine_similarity, group_norm, layer_norm, local_response_norm
from lionet.nn.functional._pools import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from lionet.nn.functional._resizing import interpolate, pad
from lionet.nn.functional._weighted import conv1d, conv2d, conv_transpose1d, conv_transpose2d, embedding, linear

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_similarity",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
