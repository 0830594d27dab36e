"""The classic convolution and pooling layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from lionet._array.operands import promoted
from lionet._checks import as_choice, as_count
from lionet._engine.core import Shape
from lionet._engine.ops.conv import BiasedConv, Conv
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.window import Pair, Window
from lionet._host.errors import ShapeError
from lionet._layers.windows import PairLike, as_pair
from lionet.singa._classic.base import AutodiffLayer, SampleShape, uses_cudnn_numerics
from lionet.singa._classic.specs import Specs, weight_and_bias_specs
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._types import Native
from lionet.singa.proto.model_pb2 import PoolingConf


class _ClassicWindowLayer(AutodiffLayer):
    """With `_is_1d`, a sample is (length,) or (channels, length), and is treated as an image of one row."""

    _is_1d: ClassVar[bool] = False
    _window: Window

    def _set_window(self, kernel: PairLike, stride: PairLike, border: str, pad: PairLike | None, layout: str) -> None:
        as_choice(layout, "data_format", ("NCHW",))
        self._pads_same = pad is None and as_choice(str(border).lower(), "border_mode", ("same", "valid")) == "same"
        size, step, padding = as_pair(kernel, "kernel"), as_pair(stride, "stride"), as_pair(pad or 0, "pad")
        if self._is_1d:
            size, step, padding = (1, size[1]), (1, step[1]), (0, padding[1])
        self._window = Window(size, step, padding, padding)

    def _window_for(self, image: Pair) -> Window:
        """The window for images of this size."""
        if not self._pads_same:
            return self._window
        pairs = zip(self._window.axes, image, strict=True)
        rows, columns = (max(axis.span(length // axis.stride) - length, 0) for axis, length in pairs)
        if (rows % 2 or columns % 2) and all(length % 2 for length in self._window.size):
            rows, columns = self._window.size  # SINGA 1.1 pads by half the kernel, and later versions refuse the layer
        elif rows % 2 or columns % 2:
            cause = f"border_mode 'same' needs an odd padding, {rows} by {columns} in all, for images of {image}"
            raise ShapeAssertionError(f"{cause}; give pad, or border_mode='valid'")
        return replace(self._window, before=(rows // 2, columns // 2), after=(rows // 2, columns // 2))

    def _out_size(self, image: Sequence[int]) -> Shape:
        size = self._window_for((image[0], image[1])).output_size(tuple(image))
        return size[1:] if self._is_1d else size

    def _as_images(self, shape: Shape) -> Shape:
        """The shape of a batch, with four axes."""
        if len(shape) not in ((2, 3) if self._is_1d else (4,)):
            wanted = "(length,) or (channels, length)" if self._is_1d else "(channels, height, width)"
            raise ShapeError(f"it needs samples {wanted}, not {shape[1:]}")
        return (shape[0], shape[1] if len(shape) == 3 else 1, 1, shape[-1]) if self._is_1d else shape


class Conv2D(_ClassicWindowLayer):
    """The weight is a matrix, (nb_kernels, channels * kernel height * kernel width)."""

    _groups = 1  # only the layers of a Caffe model have more

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: PairLike = 3,
        stride: PairLike = 1,
        border_mode: str = "same",
        cudnn_prefer: str = "fastest",
        workspace_byte_limit: int = 1024,
        data_format: str = "NCHW",
        use_bias: bool = True,
        W_specs: Specs = None,
        b_specs: Specs = None,
        pad: PairLike | None = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        self.nb_kernels = as_count(nb_kernels, "nb_kernels")
        self._set_window(kernel, stride, border_mode, pad, data_format)
        self._specs = weight_and_bias_specs(name, W_specs, b_specs, use_bias)
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        _, channels, *image = self._as_images((1, *sample))
        if channels % self._groups or self.nb_kernels % self._groups:
            raise ShapeError(f"{channels} channels and {self.nb_kernels} kernels do not make {self._groups} groups")
        weight = (self.nb_kernels, channels // self._groups * self._window.taps)
        return (self.nb_kernels, *self._out_size(image)), [weight, (self.nb_kernels,)]

    def _compute(self, training: bool, x: Native, weight: Native, *bias: Native) -> Native:
        images, kernels = x.reshape(self._as_images(x.shape)), weight.reshape(len(weight), -1, *self._window.size)
        conv = Conv(self._window_for((images.shape[2], images.shape[3])), self._groups)
        y = (BiasedConv(conv) if bias else conv)(*promoted(images, kernels, *bias))
        return y.squeeze(2) if self._is_1d else y


class Conv1D(Conv2D):
    _is_1d = True

    def __init__(
        self,
        name: str,
        nb_kernels: int,
        kernel: int = 3,
        stride: int = 1,
        border_mode: str = "same",
        cudnn_prefer: str = "fastest",
        workspace_byte_limit: int = 1024,
        *rest: Any,
        **named: Any,
    ) -> None:
        """The other arguments are those of `Conv2D` that follow its `data_format`."""
        first = (name, nb_kernels, kernel, stride, border_mode, cudnn_prefer, workspace_byte_limit)
        super().__init__(*first, "NCHW", *rest, **named)


class Pooling2D(_ClassicWindowLayer):
    """`mode` is "max" or "avg", or one of `PoolingConf`'s. Averages count the padding unless the engine is cuDNN."""

    def __init__(
        self,
        name: str,
        mode: int | str,
        kernel: PairLike = 3,
        stride: PairLike = 2,
        border_mode: str = "same",
        pad: PairLike | None = None,
        data_format: str = "NCHW",
        input_sample_shape: SampleShape = None,
    ) -> None:
        spellings = {PoolingConf.MAX: "max", PoolingConf.AVE: "avg", "ave": "avg"}
        mode = mode.lower() if isinstance(mode, str) else mode
        self._is_max = as_choice(spellings.get(mode, str(mode)), "mode", ("max", "avg")) == "max"
        self._counts_padding = not uses_cudnn_numerics()
        self._set_window(kernel, stride, border_mode, pad, data_format)
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        out = self._out_size(self._as_images((1, *sample))[2:])
        return (*sample[: -len(out)], *out), []

    def _compute(self, training: bool, x: Native) -> Native:
        images = x.reshape(self._as_images(x.shape))
        window = self._window_for((images.shape[2], images.shape[3]))
        counted = window.before if self._counts_padding else (0, 0)
        y = (MaxPool(window) if self._is_max else AvgPool(window, (counted, counted)))(images)
        return y.reshape(*x.shape[:-1], -1) if self._is_1d else y


class MaxPooling2D(Pooling2D):
    def __init__(self, name: str, *rest: Any, **named: Any) -> None:
        super().__init__(name, "max", *rest, **named)


class AvgPooling2D(Pooling2D):
    def __init__(self, name: str, *rest: Any, **named: Any) -> None:
        super().__init__(name, "avg", *rest, **named)


class MaxPooling1D(MaxPooling2D):
    _is_1d = True


class AvgPooling1D(AvgPooling2D):
    _is_1d = True
