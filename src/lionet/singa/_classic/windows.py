"""The classic convolutions and pools."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from lionet._array.operands import promoted
from lionet._checks import as_choice, as_count
from lionet._engine.core.value import Shape
from lionet._engine.ops.conv import BiasedConv, Conv
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.window import Pair, Window
from lionet._host.errors import ShapeError
from lionet._layers.windows import PairLike, as_pair
from lionet.singa._classic.base import SampleShape, Taped, follows_cudnn
from lionet.singa._classic.specs import Specs, as_spec
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._types import Native
from lionet.singa.proto.model_pb2 import PoolingConf


class Sliding(Taped):
    """With `_is_line`, a sample is (length,) or (channels, length), and is treated as an image of one row."""

    _is_line: ClassVar[bool] = False
    _window: Window

    def _describe(self, kernel: PairLike, stride: PairLike, border: str, pad: PairLike | None, layout: str) -> None:
        as_choice(layout, "data_format", ("NCHW",))
        self._aims_at_same = pad is None and as_choice(str(border).lower(), "border_mode", ("same", "valid")) == "same"
        size, step, padding = as_pair(kernel, "kernel"), as_pair(stride, "stride"), as_pair(pad or 0, "pad")
        if self._is_line:
            size, step, padding = (1, size[1]), (1, step[1]), (0, padding[1])
        self._window = Window(size, step, padding, padding)

    def _fitted(self, image: Pair) -> Window:
        """The window for images of this size."""
        if not self._aims_at_same:
            return self._window
        rows, columns = (
            max((length // stride - 1) * stride + size - length, 0)
            for length, size, stride in zip(image, self._window.size, self._window.stride, strict=True)
        )
        if rows % 2 or columns % 2:
            cause = f"border_mode 'same' needs an odd padding, {rows} by {columns} in all, for images of {image}"
            raise ShapeAssertionError(f"{cause}; give pad, or border_mode='valid'")
        return replace(self._window, before=(rows // 2, columns // 2), after=(rows // 2, columns // 2))

    def _out_size(self, image: Sequence[int]) -> Shape:
        size = self._fitted((image[0], image[1])).output_size(tuple(image))
        return size[1:] if self._is_line else size

    def _as_images(self, shape: Shape) -> Shape:
        """The shape of a batch, with four axes."""
        if len(shape) not in ((2, 3) if self._is_line else (4,)):
            wanted = "(length,) or (channels, length)" if self._is_line else "(channels, height, width)"
            raise ShapeError(f"it needs samples {wanted}, not {shape[1:]}")
        return (shape[0], shape[1] if len(shape) == 3 else 1, 1, shape[-1]) if self._is_line else shape


class Conv2D(Sliding):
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
        self._describe(kernel, stride, border_mode, pad, data_format)
        specs = [as_spec(W_specs, f"{name}/weight", "xavier"), as_spec(b_specs, f"{name}/bias")]
        super().__init__(name, input_sample_shape, specs if use_bias else specs[:1])

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        _, channels, *image = self._as_images((1, *sample))
        if channels % self._groups or self.nb_kernels % self._groups:
            raise ShapeError(f"{channels} channels and {self.nb_kernels} kernels do not make {self._groups} groups")
        weight = (self.nb_kernels, channels // self._groups * self._window.taps)
        return (self.nb_kernels, *self._out_size(image)), [weight, (self.nb_kernels,)]

    def _compute(self, training: bool, x: Native, weight: Native, *bias: Native) -> Native:
        images, kernels = x.reshape(self._as_images(x.shape)), weight.reshape(len(weight), -1, *self._window.size)
        conv = Conv(self._fitted((images.shape[2], images.shape[3])), self._groups)
        y = (BiasedConv(conv) if bias else conv)(*promoted(images, kernels, *bias))
        return y.squeeze(2) if self._is_line else y


class Conv1D(Conv2D):
    _is_line = True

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


class Pooling2D(Sliding):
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
        self._counts_padding = not follows_cudnn()
        self._describe(kernel, stride, border_mode, pad, data_format)
        super().__init__(name, input_sample_shape)

    def _shapes(self, sample: Shape) -> tuple[Shape, list[Shape]]:
        out = self._out_size(self._as_images((1, *sample))[2:])
        return (*sample[: -len(out)], *out), []

    def _compute(self, training: bool, x: Native) -> Native:
        images = x.reshape(self._as_images(x.shape))
        window = self._fitted((images.shape[2], images.shape[3]))
        counted = window.before if self._counts_padding else (0, 0)
        y = (MaxPool(window) if self._is_max else AvgPool(window, (counted, counted)))(images)
        return y.reshape(*x.shape[:-1], -1) if self._is_line else y


class MaxPooling2D(Pooling2D):
    def __init__(self, name: str, *rest: Any, **named: Any) -> None:
        super().__init__(name, "max", *rest, **named)


class AvgPooling2D(Pooling2D):
    def __init__(self, name: str, *rest: Any, **named: Any) -> None:
        super().__init__(name, "avg", *rest, **named)


class MaxPooling1D(MaxPooling2D):
    _is_line = True


class AvgPooling1D(AvgPooling2D):
    _is_line = True
