"""Caffe's models as FeedForwardNets. `lionet.caffe.load` reads far more of them, branches included."""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lionet._caffe import files, windows
from lionet._caffe.files import PathLike
from lionet._caffe.phases import DATA_LAYERS
from lionet._caffe.schema import choice
from lionet._engine.core import Array
from lionet._engine.ops.window import Pair, Window
from lionet._host.errors import ArgumentError, DataError, UnsupportedError
from lionet.nn import functional
from lionet.singa import loss, metric
from lionet.singa._classic.base import Layer, naming_layer_in_errors
from lionet.singa._classic.plain import LRN, Activation, Dense, Dropout, Flatten, Softmax
from lionet.singa._classic.windows import Conv2D, Pooling2D
from lionet.singa._tensor import Tensor
from lionet.singa.net import FeedForwardNet

__all__ = ["CaffeConverter"]


class _CaffePooling(Pooling2D):
    """With Caffe's rounding, and its averages that count the padding."""

    def __init__(self, conf: Any) -> None:
        super().__init__(conf.name, choice(conf.pooling_param, "pool"))
        self.conf, self._counts_padding = conf, True

    def _window_for(self, image: Pair) -> Window:
        return windows.pooling(self.conf.pooling_param, image)


def _specs(conf: Any, settings: Any) -> Iterator[dict[str, Any]]:
    """For the weight and for the bias."""
    for place, role in enumerate(("weight", "bias")):
        filler = getattr(settings, f"{role}_filler")
        specs = {"name": f"{conf.name}_{role}", "init": filler.type, "low": filler.min, "high": filler.max}
        specs |= {key: getattr(filler, key) for key in ("value", "mean", "std")}
        for param in conf.param[place : place + 1]:
            specs |= {"lr_mult": param.lr_mult, "decay_mult": param.decay_mult}
        yield specs


def _convolution(conf: Any) -> Layer:
    settings = conf.convolution_param
    weight, bias = _specs(conf, settings)
    layer = Conv2D(conf.name, settings.num_output, pad=0, use_bias=settings.bias_term, W_specs=weight, b_specs=bias)
    layer._window, layer._groups = windows.convolution(settings), max(settings.group, 1)
    return layer


def _inner_product(conf: Any) -> Layer:
    settings = conf.inner_product_param
    weight, bias = _specs(conf, settings)
    layer = Dense(conf.name, settings.num_output, settings.bias_term, weight, bias)
    layer.conf = conf
    return layer


def _relu(conf: Any) -> Layer:
    layer = Activation(conf.name)
    if slope := conf.relu_param.negative_slope:
        layer._function = functools.partial(functional.leaky_relu, negative_slope=slope)
    return layer


def _lrn(conf: Any) -> Layer:
    settings = conf.lrn_param
    mode = "cross_channel" if choice(settings, "norm_region") == "ACROSS_CHANNELS" else "within_channel"
    return LRN(conf.name, settings.local_size, settings.alpha, settings.beta, mode, settings.k)


_LAYERS: dict[str, Callable[[Any], Layer]] = {
    "Convolution": _convolution,
    "Pooling": _CaffePooling,
    "InnerProduct": _inner_product,
    "ReLU": _relu,
    "Sigmoid": lambda conf: Activation(conf.name, "sigmoid"),
    "TanH": lambda conf: Activation(conf.name, "tanh"),
    "LRN": _lrn,
    "Softmax": lambda conf: Softmax(conf.name),
    "Dropout": lambda conf: Dropout(conf.name, conf.dropout_param.dropout_ratio),
    "Flatten": lambda conf: Flatten(conf.name),
}
_LOSSES = {"SoftmaxWithLoss": loss.SoftmaxCrossEntropy, "EuclideanLoss": loss.SquaredError}


def _unsupported_feature(conf: Any) -> str | None:
    if conf.type not in (*_LAYERS, *_LOSSES, *DATA_LAYERS, "Accuracy"):
        return f"the type {conf.type} of the layer {conf.name}"
    axes = [
        each.axis for each in (conf.convolution_param, conf.inner_product_param, conf.softmax_param, conf.flatten_param)
    ]
    return None if set(axes) == {1} and conf.flatten_param.end_axis == -1 else f"the axis of the layer {conf.name}"


class CaffeConverter:
    """Takes the paths of a net's prototxt, a solver's, and a caffemodel."""

    def __init__(
        self,
        net_proto: PathLike,
        solver_proto: PathLike | None = None,
        input_sample_shape: Sequence[int] | None = None,
        param_path: PathLike | None = None,
    ) -> None:
        self.caffe_net_path, self.caffe_solver_path, self.param_path = net_proto, solver_proto, param_path
        self.input_sample_shape = input_sample_shape

    def read_net_proto(self) -> Any:
        """The NetParameter, with legacy `layers` brought into `layer`."""
        return files.read_definition(self.caffe_net_path)[0]

    def read_solver_proto(self) -> Any:
        return files.read_text(_require_path(self.caffe_solver_path, "solver_proto"), "SolverParameter")[0]

    def read_caffemodel(self) -> Any:
        return files.read_binary(_require_path(self.param_path, "param_path"), "NetParameter")

    def create_net(self) -> FeedForwardNet:
        """The layers as a plain chain, whatever their bottoms and tops say. A solver sets `layer.engine`."""
        definition, unknown_fields = files.read_definition(self.caffe_net_path)
        used = [number for number, conf in enumerate(definition.layer) if conf.type in _LAYERS]
        unknown = [str(field) for field in unknown_fields if field.layer in used]
        if missing := [*filter(None, map(_unsupported_feature, definition.layer)), *unknown]:
            cause = f"a FeedForwardNet cannot have {', '.join(missing[:8])}" + ", and more" * (len(missing) > 8)
            raise UnsupportedError(f"{self.caffe_net_path}: {cause}; try lionet.caffe.load")
        if self.caffe_solver_path is not None:
            engine = "singacpp" if choice(self.read_solver_proto(), "solver_mode") == "CPU" else "cudnn"
            vars(importlib.import_module("lionet.singa.layer"))["engine"] = engine
        net, flats = FeedForwardNet(), itertools.count()
        for conf in definition.layer:
            if conf.type in _LOSSES:
                net.loss = _LOSSES[conf.type]()
            elif conf.type == "Accuracy":
                net.metric = metric.Accuracy()
            elif conf.type in _LAYERS:
                with naming_layer_in_errors(conf.name):
                    flat = [Flatten(f"flat{next(flats)}")] if conf.type == "InnerProduct" else []
                    for layer in (*flat, _LAYERS[conf.type](conf)):
                        if not net.layers:
                            layer.setup(self._sample_shape(definition))
                        net.add(layer)
        return net

    def _sample_shape(self, definition: Any) -> Sequence[int]:
        inputs = [*definition.input_shape, *(shape for conf in definition.layer for shape in conf.input_param.shape)]
        declared = tuple(inputs[0].dim[1:] if inputs else definition.input_dim[1:4])
        if not (self.input_sample_shape or declared):
            raise ArgumentError(f"{self.caffe_net_path} does not give the shape of its input; pass input_sample_shape")
        return self.input_sample_shape or declared

    def convert_params(self, net: FeedForwardNet) -> None:
        """Fill the parameters by position. A first convolution over three channels takes RGB afterwards, not BGR."""
        stored = files.read_weights(_require_path(self.param_path, "param_path"))
        layers = [layer for layer in net.layers if layer.param_values()]
        if len(stored) != len(layers):
            raise DataError(f"{self.param_path} has weights for {len(stored)} layers, and the net has {len(layers)}")
        matched: list[tuple[Tensor, Array]] = []
        for layer, (name, blobs) in zip(layers, stored.items(), strict=True):
            values = layer.param_values()
            if [blob.size for blob in blobs] != [value.size() for value in values]:
                shapes = f"{[blob.shape for blob in blobs]} do not fit {[value.shape for value in values]}"
                raise DataError(f"{self.param_path}: the shapes of its layer {name}, {shapes} of {layer.name}")
            matched += zip(values, [_converted_weight(blobs[0], layer, layer is layers[0]), *blobs[1:]], strict=True)
        for value, array in matched:
            value.copy_from_numpy(array)


def _converted_weight(weight: Array, layer: Layer, is_first: bool) -> Array:
    if isinstance(layer, Dense):
        is_transposed = layer.conf is not None and layer.conf.inner_product_param.transpose
        return weight if is_transposed != layer.W_transpose else weight.reshape(layer.num_output, -1).T
    return weight[:, ::-1] if is_first and weight.ndim == 4 and weight.shape[1] == 3 else weight


def _require_path(path: PathLike | None, name: str) -> PathLike:
    if path is None:
        raise ArgumentError(f"the converter was given no {name}")
    return path
