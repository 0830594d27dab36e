"""Max pooling and its gradients, with a thread for each result. Average pooling is a depthwise convolution."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lionet._engine.devices.gpu.kernels import elements, formulas
from lionet._engine.devices.gpu.kernels.builder import Kernel
from lionet._engine.devices.gpu.kernels.recipe import Recipe
from lionet._engine.devices.gpu.kernels.windows import Backwards, under
from lionet._engine.graph.formula import Formula, Fusion
from lionet._engine.ops.pool import MaxPool, PickWinners, Unpool


def max_pool(recipe: Recipe, op: MaxPool, fusion: Fusion) -> None:
    (x,), y, window = fusion.operands, fusion.epilogue, op.window
    lowest = elements.literal(-math.inf, x.dtype)
    with _each_pixel(recipe, "max pool", y, y.size * window.taps) as (k, index):
        best, winner = k.let(lowest, elements.kind(x.dtype)), k.let("0")
        with k.loop(k.number(window.size[0])) as row, k.loop(k.number(window.size[1])) as column:
            pixel = under(k, window, x.shape[2:], index[2:], [row, column])
            with k.when(*pixel.conditions):
                value = formulas.read(k, x, [*index[:2], *pixel.at])
                with k.when(f"!({value} <= {best})", f"{best} == {best}"):  # the first NaN wins, and stays
                    k.do(f"{best} = {value}")
                    k.do(f"{winner} = {row} * {k.number(window.size[1])} + {column}")
        formulas.write(k, y, index, [best, winner])


def unpool(recipe: Recipe, op: Unpool, fusion: Fusion) -> None:
    (pooled, winners), x, back = fusion.operands, fusion.epilogue, Backwards(op.window, op.size)
    with _each_pixel(recipe, "max pool gradient", x, pooled.size * op.window.taps) as (k, index):
        total = k.let("0", elements.kind(pooled.dtype))
        with k.loop(k.number(back.turns[0])) as row, k.loop(k.number(back.turns[1])) as column:
            tap = back.tap(k, index[2:], [row, column])
            place = back.place(k, index[2:], tap)
            with k.when(*place.conditions):
                source = [*index[:2], *place.at]
                number = f"{tap.at[0]} * {k.number(op.window.size[1])} + {tap.at[1]}"
                with k.when(f"{formulas.read(k, winners, source)} == {number}"):
                    k.do(f"{total} += {formulas.read(k, pooled, source)}")
        formulas.write(k, x, index, [total])


def pick_winners(recipe: Recipe, op: PickWinners, fusion: Fusion) -> None:
    (x, winners), y, window = fusion.operands, fusion.epilogue, op.window
    with _each_pixel(recipe, "pick winners", y, y.size) as (k, index):
        winner = k.let(formulas.read(k, winners, index))
        pixel = under(k, window, x.shape[2:], index[2:], k.unravel(winner, window.size))
        exists = [f"{winner} >= 0 && {winner} < {k.number(window.taps)}", *pixel.conditions]
        value = formulas.read_if(k, exists, x.dtype, partial(formulas.read, k, x, [*index[:2], *pixel.at]))
        formulas.write(k, y, index, [value])


@contextmanager
def _each_pixel(recipe: Recipe, name: str, images: Formula, flops: int) -> Iterator[tuple[Kernel, list[str]]]:
    batch, channels, height, width = images.shape
    with recipe.each(name, images.size, flops) as (k, flat):
        image, row, column, channel = k.unravel(flat, [batch, height, width, channels])
        yield k, [image, channel, row, column]
