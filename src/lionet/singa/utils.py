"""A progress bar, and the arithmetic of padded windows."""

import sys
from collections.abc import Sequence
from typing import Any

import lionet as ln
from lionet._array.operands import as_integers
from lionet._checks import as_choice, as_real
from lionet._host.errors import ShapeError
from lionet._layers.windows import image_size
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._handles import WindowHandle, as_sides
from lionet.singa._operators.base import Operator
from lionet.singa._operators.traversal import post_order
from lionet.singa._raw import Raw, require_raw
from lionet.singa._tensor import Tensor

__all__ = [
    "force_unicode", "get_output_shape", "get_padding_shape", "handle_odd_pad_bwd", "handle_odd_pad_fwd",
    "post_order_recursive", "re_new_handle", "same_pad_shape_check", "update_progress",
]  # fmt: skip

_BAR_WIDTH = 20
_SAME = ("SAME_UPPER", "SAME_LOWER")


def update_progress(progress: float, info: str) -> None:
    """Draw the bar again, for a fraction from 0 to 1."""
    share = min(max(as_real(progress, "progress"), 0), 1)
    sys.stdout.write(f"\r[{'.' * round(_BAR_WIDTH * share):{_BAR_WIDTH}}] {100 * share:3.1f}% {info}")
    sys.stdout.flush()


def _axes(in_shape: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int, int]]:
    """The length, the kernel's size and the stride of each axis."""
    lengths, sizes, steps = (as_integers(each, "a length") for each in (in_shape, kernel, strides))
    if not len(lengths) == len(sizes) == len(steps) or 0 in steps:
        raise ShapeError(f"each axis of {lengths} needs a kernel size and a stride, unlike {sizes} and {steps}")
    return list(zip(lengths, sizes, steps, strict=True))


def get_output_shape(
    auto_pad: str, in_shape: Sequence[int], kernel: Sequence[int], strides: Sequence[int]
) -> list[int]:
    """All three are for the spatial axes only."""
    is_same = as_choice(auto_pad, "auto_pad", (*_SAME, "VALID")) in _SAME
    axes = _axes(in_shape, kernel, strides)
    return [-((length if is_same else length - size + 1) // -stride) for length, size, stride in axes]


def get_padding_shape(
    pad_mode: str, in_shape: Sequence[int], kernel: Sequence[int], strides: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The padding that both sides share, and the odd extra, each as (top, bottom, left, right)."""
    even, odd = [], []
    outs = get_output_shape(pad_mode, in_shape, kernel, strides)
    for out, (length, size, stride) in zip(outs, _axes(in_shape, kernel, strides), strict=True):
        half, extra = divmod(max((out - 1) * stride + size - length, 0), 2)
        even += [half, half]
        odd += [0, extra] if pad_mode == "SAME_UPPER" else [extra, 0]
    return even, odd


def handle_odd_pad_fwd(x: Raw, odd_padding: Sequence[int], is_pool: bool = False) -> Raw:
    """Images with (top, bottom, left, right) more zeros, or for a pool copies of the border."""
    sides = as_sides(odd_padding)
    widths = [(0, 0), (0, 0), sides[:2], sides[2:]]
    return Raw._of(ln.pad(require_raw(x)._read(), widths, "edge" if is_pool else "constant"), x.device())


def handle_odd_pad_bwd(dx: Raw, odd_padding: Sequence[int]) -> Raw:
    """Images without that padding."""
    (top, bottom, left, right), (height, width) = as_sides(odd_padding), image_size(require_raw(dx)._read())
    return Raw._of(dx._read()[:, :, top : height - bottom, left : width - right], dx.device())


def same_pad_shape_check(handle: WindowHandle, pad_mode: str, x: Raw) -> tuple[list[int], list[int]]:
    """What `get_padding_shape` gives for these images, if the handle has its even part."""
    even, odd = get_padding_shape(
        pad_mode, x.shape()[2:], (handle.kernel_h, handle.kernel_w), (handle.stride_h, handle.stride_w)
    )
    if even[::2] != [handle.pad_h, handle.pad_w]:
        raise ShapeError(f"{pad_mode} needs the padding {even[::2]}, but the handle has {[handle.pad_h, handle.pad_w]}")
    return even, odd


def re_new_handle(handle: WindowHandle, x: Raw, is_pool: bool = False) -> WindowHandle:
    """A handle for inputs like `x`: the same one, since Lionet's serve any size."""
    return handle


def force_unicode(s: str | bytes) -> str:
    return s.decode() if isinstance(s, bytes) else s


def post_order_recursive(root: Any, root_t: Tensor) -> tuple[list[Operator], list[Tensor], list[Tensor]]:
    """Behind an operator: all operators, each after those that it reads; the parameters; and the other leaves."""
    if not isinstance(root, Operator):
        raise ArgumentAssertionError(f"the root is an operator, such as y.creator, not {type(root).__name__}")
    operators, leaves = post_order([root])
    return operators, [x for x in leaves if x.stores_grad], [x for x in leaves if not x.stores_grad]
