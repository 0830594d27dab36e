"""Linear maps, convolutions and embeddings."""

from functools import partial

from lionet._array.elementwise import where
from lionet._array.operands import as_integer, as_tensor, cast, mixed
from lionet._checks import as_count
from lionet._engine.core import Tensor, TensorLike, dtypes, tape
from lionet._engine.core.context import context
from lionet._engine.core.ranges import span
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._engine.ops.lookup import CheckRange, RowGradient, Take
from lionet._engine.ops.matmul import Linear
from lionet._engine.ops.window import Pair
from lionet._host.errors import ArgumentError, DTypeError, ShapeError
from lionet._layers.nd_windows import convolved, transposed
from lionet._layers.windows import (
    LinePadding,
    Padding,
    PairLike,
    as_images,
    image_size,
    line_padding,
    on_line,
    transposed_window,
    volume_size,
    volume_transposed_windows,
    volume_windows,
    window_over,
)


def _operands(*given: TensorLike | None) -> list[Tensor]:
    return mixed(*(operand for operand in given if operand is not None), floating=True)


def _kernel_size(weight: Tensor) -> Pair:
    if weight.ndim != 4:
        raise ShapeError(f"a convolution's weight has four axes, not shape {weight.shape}")
    return weight.shape[2], weight.shape[3]


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """(..., in) to (..., out), with a weight (out, in) and a bias (out,)."""
    return Linear()(*_operands(x, weight, bias))


def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, channels / groups, height, width) over images.

    `padding` is a number, (height, width), ((top, bottom), (left, right)), "valid" for none, or "same" for a
    result of the image's size divided by the stride and rounded up.
    """
    x, weight, *biases = _operands(x, weight, bias)
    conv = Conv(window_over(image_size(x), _kernel_size(weight), stride, padding, dilation), as_count(groups, "groups"))
    return BiasedConv(conv)(x, weight, *biases) if biases else conv(x, weight)


def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    output_padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (channels, out / groups, height, width).

    A length n becomes (n - 1) * stride + the kernel's span - the padding + output_padding; with "same", n * stride.
    """
    x, weight, *biases = _operands(x, weight, bias)
    window, size = transposed_window(image_size(x), _kernel_size(weight), stride, padding, dilation, output_padding)
    if x.shape[1] != len(weight):
        raise ShapeError(f"a weight {weight.shape} needs images with {len(weight)} channels, but got shape {x.shape}")
    if min(size) < 1:
        raise ShapeError(f"the padding {padding!r} leaves no pixel of the result for images of shape {x.shape}")
    y = ConvInputGrad(window, as_count(groups, "groups"), size)(x, weight)
    return _biased(y, *biases) if biases else y


def _biased(y: Tensor, bias: Tensor) -> Tensor:
    if bias.shape != y.shape[1:2]:
        raise ShapeError(f"{y.shape[1]} output channels need a bias for each, but got shape {bias.shape}")
    return y + cast(bias, y.dtype).reshape(bias.shape + (1,) * (y.ndim - 2))


def _line_operands(x: TensorLike, weight: TensorLike, bias: TensorLike | None) -> list[Tensor]:
    x, weight, *biases = _operands(x, weight, bias)
    if weight.ndim != 3:
        raise ShapeError(f"a 1-D convolution's weight has three axes, not shape {weight.shape}")
    return [as_images(x), as_images(weight), *biases]


def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: int = 1,
    padding: LinePadding = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, channels / groups, length) over (batch, channels, length).

    `padding` is a number, (before, after), "valid" or "same".
    """
    return conv2d(
        *_line_operands(x, weight, bias),
        stride=on_line(stride, "stride"),
        padding=line_padding(padding),
        dilation=on_line(dilation, "dilation"),
        groups=groups,
    ).squeeze(2)


def conv_transpose1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: int = 1,
    padding: LinePadding = 0,
    output_padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight (channels, out / groups, length)."""
    return conv_transpose2d(
        *_line_operands(x, weight, bias),
        stride=on_line(stride, "stride"),
        padding=line_padding(padding),
        output_padding=on_line(output_padding, "output_padding", across=0),
        dilation=on_line(dilation, "dilation"),
        groups=groups,
    ).squeeze(2)


def _volume_operands(x: TensorLike, weight: TensorLike, bias: TensorLike | None) -> list[Tensor]:
    x, weight, *biases = _operands(x, weight, bias)
    if weight.ndim != 5:
        raise ShapeError(f"a 3-D convolution's weight has five axes, not shape {weight.shape}")
    return [x, weight, *biases]


def conv3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight (out, channels / groups, depth, height, width) over volumes.

    `padding` is a number, one number or (before, after) for each of the three axes, "valid" or "same".
    """
    x, weight, *biases = _volume_operands(x, weight, bias)
    windows = volume_windows(volume_size(x), weight.shape[2:], stride, padding, dilation)
    if x.shape[1] != (channels := weight.shape[1] * as_count(groups, "groups")):
        raise ShapeError(f"a weight {weight.shape} needs volumes with {channels} channels, but got shape {x.shape}")
    return convolved(windows, as_count(groups, "groups"), x, weight, *biases)


def conv_transpose3d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    output_padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight (channels, out / groups, depth, height, width)."""
    x, weight, *biases = _volume_operands(x, weight, bias)
    windows = volume_transposed_windows(volume_size(x), weight.shape[2:], stride, padding, dilation, output_padding)
    if x.shape[1] != len(weight):
        raise ShapeError(f"a weight {weight.shape} needs volumes with {len(weight)} channels, but got shape {x.shape}")
    y = transposed(windows, as_count(groups, "groups"), x, weight)
    return _biased(y, *biases) if biases else y


def embedding(
    indices: TensorLike, weight: TensorLike, *, padding_idx: int | None = None, sparse: bool = False
) -> Tensor:
    """The rows of a weight (count, width) at `indices`: (...) to (..., width). Row `padding_idx` gets no gradient.

    With `sparse`, optimisers update only the rows that were looked up: see `nn.Embedding`.
    """
    weight = as_tensor(weight, indices.device if isinstance(indices, Tensor) else None)
    indices = as_tensor(indices, weight.device)
    if weight.ndim != 2:
        raise ShapeError(f"an embedding's weight is (count, width), not shape {weight.shape}")
    if indices.dtype not in dtypes.INTEGERS and indices.size:
        raise DTypeError(f"an embedding needs integer indices, not {indices.dtype}; use .astype(ln.int64)")
    rows = CheckRange(span(len(weight)))(cast(indices, dtypes.int64)).flatten()
    padding = None if padding_idx is None else padding_row(padding_idx, len(weight))
    vectors = Take()(weight.detach() if sparse else weight, rows)
    if sparse and weight.requires_grad and context.taping:
        gradient = partial(RowGradient, weight.shape, rows, is_lazy=True, padding=padding)
        tape.record([weight], [vectors], lambda _, dys: [gradient(dy) for dy in dys if dy is not None])
    if padding is not None and vectors.requires_grad:
        vectors = where(rows[:, None] == padding, vectors.detach(), vectors)
    return vectors.reshape(*indices.shape, weight.shape[1])


def padding_row(padding_idx: int, count: int) -> int:
    row = as_integer(padding_idx, "padding_idx")
    if not -count <= row < count:
        raise ArgumentError(f"padding_idx {row} names none of the embedding's {count} rows")
    return row % count
