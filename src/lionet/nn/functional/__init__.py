"""The layers as functions of their inputs and weights. Images are (batch, channels, height, width).

Volumes are (batch, channels, depth, height, width).
Types combine as in arithmetic: integers take the weights' type, and of two float types the wider one wins.
"""

import typing as _typing

from lionet._array.elementwise import relu as relu
from lionet._array.functions import sigmoid as sigmoid
from lionet._array.functions import tanh as tanh
from lionet._array.statistics import log_softmax as log_softmax
from lionet._array.statistics import softmax as softmax
from lionet.nn.functional._activations import dropout as dropout
from lionet.nn.functional._activations import dropout1d as dropout1d
from lionet.nn.functional._activations import dropout2d as dropout2d
from lionet.nn.functional._activations import dropout3d as dropout3d
from lionet.nn.functional._activations import elu as elu
from lionet.nn.functional._activations import gelu as gelu
from lionet.nn.functional._activations import hardsigmoid as hardsigmoid
from lionet.nn.functional._activations import hardswish as hardswish
from lionet.nn.functional._activations import leaky_relu as leaky_relu
from lionet.nn.functional._activations import logsigmoid as logsigmoid
from lionet.nn.functional._activations import mish as mish
from lionet.nn.functional._activations import prelu as prelu
from lionet.nn.functional._activations import relu6 as relu6
from lionet.nn.functional._activations import selu as selu
from lionet.nn.functional._activations import silu as silu
from lionet.nn.functional._activations import softplus as softplus
from lionet.nn.functional._activations import stochastic_depth as stochastic_depth
from lionet.nn.functional._attention import scaled_dot_product_attention as scaled_dot_product_attention
from lionet.nn.functional._embedding_bag import embedding_bag as embedding_bag
from lionet.nn.functional._norms import batch_norm as batch_norm
from lionet.nn.functional._norms import cosine_similarity as cosine_similarity
from lionet.nn.functional._norms import group_norm as group_norm
from lionet.nn.functional._norms import instance_norm as instance_norm
from lionet.nn.functional._norms import layer_norm as layer_norm
from lionet.nn.functional._norms import local_response_norm as local_response_norm
from lionet.nn.functional._norms import normalize as normalize
from lionet.nn.functional._norms import rms_norm as rms_norm
from lionet.nn.functional._patches import fold as fold
from lionet.nn.functional._patches import pixel_shuffle as pixel_shuffle
from lionet.nn.functional._patches import pixel_unshuffle as pixel_unshuffle
from lionet.nn.functional._patches import unfold as unfold
from lionet.nn.functional._pools import adaptive_avg_pool1d as adaptive_avg_pool1d
from lionet.nn.functional._pools import adaptive_avg_pool2d as adaptive_avg_pool2d
from lionet.nn.functional._pools import adaptive_avg_pool3d as adaptive_avg_pool3d
from lionet.nn.functional._pools import adaptive_max_pool1d as adaptive_max_pool1d
from lionet.nn.functional._pools import adaptive_max_pool2d as adaptive_max_pool2d
from lionet.nn.functional._pools import adaptive_max_pool3d as adaptive_max_pool3d
from lionet.nn.functional._pools import avg_pool1d as avg_pool1d
from lionet.nn.functional._pools import avg_pool2d as avg_pool2d
from lionet.nn.functional._pools import avg_pool3d as avg_pool3d
from lionet.nn.functional._pools import max_pool1d as max_pool1d
from lionet.nn.functional._pools import max_pool2d as max_pool2d
from lionet.nn.functional._pools import max_pool3d as max_pool3d
from lionet.nn.functional._resizing import interpolate as interpolate
from lionet.nn.functional._resizing import pad as pad
from lionet.nn.functional._rotary import rotary_embedding as rotary_embedding
from lionet.nn.functional._sampling import affine_grid as affine_grid
from lionet.nn.functional._sampling import grid_sample as grid_sample
from lionet.nn.functional._weighted import conv1d as conv1d
from lionet.nn.functional._weighted import conv2d as conv2d
from lionet.nn.functional._weighted import conv3d as conv3d
from lionet.nn.functional._weighted import conv_transpose1d as conv_transpose1d
from lionet.nn.functional._weighted import conv_transpose2d as conv_transpose2d
from lionet.nn.functional._weighted import conv_transpose3d as conv_transpose3d
from lionet.nn.functional._weighted import embedding as embedding
from lionet.nn.functional._weighted import linear as linear

if not _typing.TYPE_CHECKING:  # type checkers go by `import name as name`
    __all__ = sorted(name for name in globals() if not name.startswith("_"))
