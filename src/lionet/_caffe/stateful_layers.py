"""The layers that keep tensors, or that behave differently in training."""

import math

from lionet._array.operands import as_axis, as_float, cast
from lionet._caffe import windows
from lionet._caffe.fillers import constant, filler_or
from lionet._caffe.registry import MANY, Blob, LayerType, layer_type, without_ones
from lionet._checks import as_count
from lionet._engine.core import Array, Shape, Tensor, apply, dtypes
from lionet._engine.ops import norms
from lionet._engine.ops.views import filled
from lionet._host.errors import ShapeError, UnsupportedError
from lionet._host.interrupts import uninterrupted
from lionet._layers.windows import image_size
from lionet.nn import functional


class _WeightAndBias(LayerType):
    """A weight and perhaps a bias."""

    field: str
    weight_axes: int

    @property
    def outputs(self) -> int:
        return as_count(getattr(self.layer, self.field).num_output, "num_output")

    def weight_shape(self, x: Tensor) -> Shape:
        raise NotImplementedError

    def blob_names(self) -> list[str]:
        return ["weight", "bias"] if getattr(self.layer, self.field).bias_term else ["weight"]

    def blobs(self, *bottoms: Tensor) -> list[Blob]:
        settings = getattr(self.layer, self.field)
        filler = filler_or(settings, "weight_filler", type="xavier")  # Caffe's zeros could never be trained
        return [Blob(self.weight_shape(bottoms[0]), filler), Blob((self.outputs,), settings.bias_filler)]

    def from_file(self, arrays: list[Array]) -> list[Array]:
        weight, *others = arrays
        while weight.ndim > self.weight_axes and len(weight) == 1:
            weight = weight[0]
        return [weight, *super().from_file(others)]


@layer_type("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution")
class Convolution(_WeightAndBias):
    bottoms = tops = (1, MANY)
    field, weight_axes = "convolution_param", 4

    def groups(self, x: Tensor) -> int:
        settings = self.layer.convolution_param
        image_size(x)
        if as_axis(settings.axis, x.ndim) != 1:
            raise UnsupportedError(f"its channels are axis {settings.axis}, and only axis 1 is supported")
        groups = x.shape[1] if self.layer.type == "ConvolutionDepthwise" else as_count(settings.group, "group")
        if x.shape[1] % groups or self.outputs % groups:
            raise ShapeError(f"{x.shape[1]} channels and {self.outputs} outputs do not divide into {groups} groups")
        return groups

    def weight_shape(self, x: Tensor) -> Shape:
        groups = self.groups(x)
        return self.outputs, x.shape[1] // groups, *windows.convolution(self.layer.convolution_param).size

    def run(self, *bottoms: Tensor, weight: Tensor, bias: Tensor | None = None) -> list[Tensor]:
        window = windows.convolution(self.layer.convolution_param)
        convolve = functional.conv_transpose2d if isinstance(self, Deconvolution) else functional.conv2d
        stride, padding, dilation = window.stride, window.before, window.dilation
        return [
            convolve(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=self.groups(x))
            for x in bottoms
        ]


@layer_type("Deconvolution")
class Deconvolution(Convolution):
    def weight_shape(self, x: Tensor) -> Shape:
        _, _, *size = super().weight_shape(x)
        return x.shape[1], self.outputs // self.groups(x), *size


@layer_type("InnerProduct")
class InnerProduct(_WeightAndBias):
    field, weight_axes = "inner_product_param", 2

    def weight_shape(self, x: Tensor) -> Shape:
        inputs = math.prod(x.shape[as_axis(self.layer.inner_product_param.axis, x.ndim) :])
        return (inputs, self.outputs) if self.layer.inner_product_param.transpose else (self.outputs, inputs)

    def run(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        settings = self.layer.inner_product_param
        return functional.linear(x.flatten(settings.axis), weight.T if settings.transpose else weight, bias)


@layer_type("Embed")
class Embed(_WeightAndBias):
    field, weight_axes = "embed_param", 2

    def weight_shape(self, x: Tensor) -> Shape:
        return as_count(self.layer.embed_param.input_dim, "input_dim"), self.outputs

    def run(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = functional.embedding(cast(x, dtypes.int64), weight)
        return rows if bias is None else rows + bias


@layer_type("PReLU")
class PReLU(LayerType):
    def blob_names(self) -> list[str]:
        return ["weight"]

    def blobs(self, *bottoms: Tensor) -> list[Blob]:
        settings, (x,) = self.layer.prelu_param, bottoms
        shape = (1,) if settings.channel_shared else (x.shape[as_axis(1, x.ndim)],)
        return [Blob(shape, filler_or(settings, "filler", value=0.25))]

    def run(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.prelu(x, weight)


@layer_type("BatchNorm")
class BatchNorm(LayerType):
    """Caffe keeps decaying sums and their total weight. Here they are kept as averages, beside that `count`."""

    def blob_names(self) -> list[str]:
        return ["running_mean", "running_var", "count"]

    def blobs(self, *bottoms: Tensor) -> list[Blob]:
        channels = (bottoms[0].shape[as_axis(1, bottoms[0].ndim)],)
        starts = ((channels, 0), (channels, 1), ((1,), 0))
        return [Blob(shape, constant(value), is_trained=False) for shape, value in starts]

    def from_file(self, arrays: list[Array]) -> list[Array]:
        mean, variance, count = super().from_file(arrays)
        share = 1 / count.flat[0] if count.flat[0] else 0
        return [mean * share, variance * share, count]

    def run(self, x: Tensor, running_mean: Tensor, running_var: Tensor, count: Tensor) -> Tensor:
        settings, x = self.layer.batch_norm_param, as_float(x)
        if settings.use_global_stats if settings.HasField("use_global_stats") else not self.training:
            return functional.batch_norm(x, running_mean, running_var, eps=settings.eps)
        y, mean, variance = apply(norms.BatchNorm(settings.eps), x, filled(1, running_mean), filled(0, running_mean))
        if self.training:
            values = x.size // len(mean)
            total = count * settings.moving_average_fraction + 1
            unbiased = variance * (values / max(values - 1, 1))
            moved = [old + (new - old) / total for old, new in ((running_mean, mean), (running_var, unbiased))]
            with uninterrupted():
                for state, value in zip((running_mean, running_var, count), (*moved, total), strict=True):
                    state.assign(value.detach())
        return y


class _Aligned(LayerType):
    """Combines its first bottom with a tensor that covers some of its axes: a second bottom, or one of its own."""

    bottoms = (1, 2)
    field: str

    def covered(self, x: Tensor, other: Tensor | None = None) -> tuple[int, Shape]:
        """The first of those axes, and their lengths."""
        settings = getattr(self.layer, self.field)
        count = settings.num_axes if other is None else other.ndim
        axis = as_axis(settings.axis, x.ndim) if count else 0
        shape = x.shape[axis:] if count == -1 else x.shape[axis : axis + count]
        if count not in (-1, len(shape)) or (other is not None and other.shape != shape):
            given = f"{count} axes" if other is None else f"shape {other.shape}"
            raise ShapeError(f"it cannot lay {given} over shape {x.shape} from axis {axis} on")
        return axis, shape

    def aligned(self, factor: Tensor, x: Tensor, other: Tensor | None) -> Tensor:
        axis, shape = self.covered(x, other)
        return factor.reshape(shape + (1,) * (x.ndim - axis - len(shape)))


@layer_type("Scale")
class Scale(_Aligned):
    field = "scale_param"

    def blob_names(self) -> list[str]:
        return ["weight"] * (len(self.layer.bottom) == 1) + ["bias"] * self.layer.scale_param.bias_term

    def blobs(self, *bottoms: Tensor) -> list[Blob]:
        settings, shape = self.layer.scale_param, without_ones(self.covered(*bottoms)[1])
        both = [Blob(shape, filler_or(settings, "filler", value=1)), Blob(shape, settings.bias_filler)]
        return both[len(bottoms) - 1 :]

    def run(self, x: Tensor, other: Tensor | None = None, **own: Tensor) -> Tensor:
        y = x * self.aligned(own["weight"] if other is None else other, x, other)
        return y + self.aligned(own["bias"], x, other) if "bias" in own else y


@layer_type("Bias")
class Bias(_Aligned):
    field = "bias_param"

    def blob_names(self) -> list[str]:
        return ["bias"] * (len(self.layer.bottom) == 1)

    def blobs(self, *bottoms: Tensor) -> list[Blob]:
        return [Blob(without_ones(self.covered(*bottoms)[1]), self.layer.bias_param.filler)]

    def run(self, x: Tensor, other: Tensor | None = None, **own: Tensor) -> Tensor:
        return x + self.aligned(own["bias"] if other is None else other, x, other)


@layer_type("Dropout")
class Dropout(LayerType):
    def run(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.layer.dropout_param.dropout_ratio, training=self.training)
