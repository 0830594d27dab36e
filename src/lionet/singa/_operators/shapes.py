"""The operators that rearrange, choose or repeat elements."""

import builtins
import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np

import lionet as ln
from lionet._array.indexing import checked_indices
from lionet._array.operands import as_axes, as_axis
from lionet._checks import as_choice, as_count
from lionet._layers import pixel_shuffle
from lionet.singa import _formulas
from lionet.singa._checks import require_shapes
from lionet.singa._errors import ArgumentAssertionError, ShapeAssertionError
from lionet.singa._operators.registry import REGISTRY, integers, on_device_of, on_host, operator
from lionet.singa._raw import number
from lionet.singa._types import Native


@operator("Reshape")
def reshape(x: Native, shape: Any) -> Native:
    """A length of -1 is inferred, and one of 0 is that of the input."""
    lengths = integers(shape)
    require_shapes(0 not in lengths[x.ndim :], f"reshape to {lengths} needs an axis to copy for each 0", x)
    return x.reshape([length or x.shape[axis] for axis, length in enumerate(lengths)])


@operator("Flatten")
def flatten(x: Native, axis: int = 1) -> Native:
    return _formulas.as_matrix(x, axis)


@operator("Transpose")
def transpose(x: Native, shape: Any) -> Native:
    """`shape` is the permutation."""
    return ln.transpose(x, None if shape is None else integers(shape))


@operator("Squeeze")
def squeeze(x: Native, axis: Any = ()) -> Native:
    squeezed = ln.squeeze(x, (None if axis is None else integers(axis)) or None)
    return squeezed if squeezed.ndim else x


@operator("Unsqueeze")
def unsqueeze(x: Native, axis: Any = -1) -> Native:
    """A list's axes are inserted one after another, so [-1] comes before the last axis. A plain -1 comes after it."""
    return ln.expand_dims(x, new_axes(x.ndim, axis))


def new_axes(ndim: int, axis: Any) -> list[int]:
    """Where in its result `unsqueeze` has put axes."""
    is_new = [False] * ndim
    for place in integers(axis):
        if place < -len(is_new) - 1:
            raise ShapeAssertionError(f"cannot insert axis {place} among {len(is_new)}")
        is_new.insert(place + ndim + 1 if place < 0 and isinstance(axis, Integral) else place, True)
    return [place for place, new in enumerate(is_new) if new]


@operator("Concat")
def cat(xs: Sequence[Native], axis: int = 0) -> Native:
    return ln.concat(xs, axis)


@operator("Split", several=True)
def split(x: Native, axis: int, parts: Any, num_output: int | None = None) -> Sequence[Native]:
    """Pieces with the lengths in `parts`, or without it `num_output` equal ones."""
    if parts is None:
        return ln.split(x, as_count(num_output, "num_output"), axis)
    lengths = integers(parts)
    fits = sum(lengths) == x.shape[as_axis(axis, x.ndim)] and min(lengths, default=0) > 0
    require_shapes(fits, f"split needs the lengths {lengths} to make up axis {axis}", x)
    return ln.split(x, list(itertools.accumulate(lengths[:-1])), axis)


@operator("Slice")
def slice(x: Native, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Native:
    count = len(integers(starts))
    columns = integers(starts), integers(ends), [1] * count if steps is None else integers(steps)
    chosen = as_axes(range(count) if axes is None else integers(axes), x.ndim)
    fits = {len(chosen), *map(len, columns)} == {count} and 0 not in columns[2]
    require_shapes(fits, "slice needs a start, an end and a step other than 0 for each axis", x)
    slices = dict(zip(chosen, map(builtins.slice, *columns), strict=True))
    y = x[tuple(slices.get(axis, builtins.slice(None)) for axis in range(x.ndim))]
    require_shapes(y.size > 0, f"slice from {columns[0]} to {columns[1]} must leave some elements", x)
    return y


@operator("Gather")
def gather(x: Native, axis: int, indices: Any) -> Native:
    return ln.take(x, on_device_of(x, indices).astype(ln.int64), as_axis(axis, x.ndim))


@operator("ScatterElements")
def scatter_elements(x: Native, indices: Any, updates: Any, axis: int = 0) -> Native:
    """`x` with each update written where its index says along `axis`. Only `x` gets a gradient."""
    places, values, axis = on_device_of(x, indices).astype(ln.int64), on_device_of(x, updates), as_axis(axis, x.ndim)
    fits = places.shape == values.shape and places.ndim == x.ndim
    require_shapes(fits, "scatter_elements needs indices and updates of one shape, in the rank of x", x, places, values)
    key: list[Any] = list(np.indices(places.shape, sparse=True))
    key[axis] = checked_indices(places, x.shape[axis])
    y = x.copy()
    y[tuple(key)] = values
    return y


@operator("Embedding")
def embedding(x: Native, w: Native) -> Native:
    """The row of `w` for each index in `x`."""
    return ln.nn.functional.embedding(x.detach().astype(ln.int64), w)


@operator("Tile")
def tile(x: Native, repeats: Any) -> Native:
    """Unlike in NumPy, fewer repeats than axes apply to the leading ones."""
    counts = integers(repeats)
    return ln.tile(x, counts + [1] * (x.ndim - len(counts)))


@operator("Expand")
def expand(x: Native, shape: Any) -> Native:
    """`x` broadcast together with `shape`."""
    return ln.broadcast_arrays(x, ln.zeros(integers(shape), x.dtype, device=x.device))[0]


@operator("Pad")
def pad(x: Native, mode: str, pads: Any, constant: float = 0.0) -> Native:
    """`pads` has the widths before all the axes, and then those after them."""
    widths, mode = integers(pads), as_choice(mode, "mode", ("constant", "reflect", "edge"))
    require_shapes(len(widths) == 2 * x.ndim, f"pad needs two of the widths {widths} for each axis", x)
    return ln.pad(x, np.reshape(widths, (2, -1)).T, mode, constant_values=number(on_host(constant)))


@operator("UpSample")
def upsample(x: Native, mode: str, scales: Any) -> Native:
    as_choice(mode, "mode", ("nearest",))
    factors = on_host(scales).ravel().tolist()
    fits = len(factors) == x.ndim and all(factor >= 1 and factor % 1 == 0 for factor in factors)
    require_shapes(fits, f"upsample needs a whole factor for each axis in {factors}", x)
    for axis, factor in enumerate(factors):
        x = x if factor == 1 else ln.repeat(x, int(factor), axis)
    return x


@operator("DepthToSpace")
def depth_to_space(x: Native, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Native:
    size = as_count(blocksize, "blocksize")
    fits = x.ndim == 4 and x.shape[1] % size**2 == 0
    require_shapes(fits, f"expected images with a multiple of {size**2} channels", x)
    as_choice(mode, "mode", ("DCR", "CRD"))
    return pixel_shuffle.depth_to_space(x, blocksize=size, mode=mode)


@operator("SpaceToDepth")
def space_to_depth(x: Native, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Native:
    size = as_count(blocksize, "blocksize")
    fits = x.ndim == 4 and not any(side % size for side in x.shape[2:])
    require_shapes(fits, f"expected images of whole {size}-blocks", x)
    as_choice(mode, "mode", ("DCR", "CRD"))
    return pixel_shuffle.space_to_depth(x, blocksize=size, mode=mode)


# Without a gradient


@operator("Shape", differentiable=False)
def shape(x: Native) -> Native:
    return ln.tensor(x.shape, ln.int32, x.device)


REGISTRY["Shape"].backward = lambda self, dy: list(dy.shape())  # which SINGA's tests ask for


@operator("ConstantOfShape", differentiable=False)
def constant_of_shape(x: Native, value: Any = 0) -> Native:
    return ln.full(integers(x.numpy()), number(on_host(value)), ln.float32, device=x.device)


@operator("NonZero", differentiable=False)
def nonzero(x: Native) -> Native:
    return ln.stack(ln.nonzero(x))


@operator("OneHot", differentiable=False)
def onehot(axis: int, indices: Native, depth: Any, values: Any) -> Native:
    """A new axis of `depth` elements. `values` is (off, on), and the indices wrap round."""
    if on_host(depth).size != 1 or on_host(values).size != 2:
        raise ArgumentAssertionError(f"onehot needs one depth and two values, not {depth!r} and {values!r}")
    count, (off, on) = as_count(integers(depth)[0], "depth"), on_host(values).astype(float).ravel().tolist()
    is_on = ln.one_hot(indices.astype(ln.int64) % count, count, dtype=ln.bool)
    return ln.moveaxis(ln.where(is_on, on, off), -1, axis)
