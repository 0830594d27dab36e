"""Max pooling and its gradients. Average pooling is a depthwise convolution."""

import math

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Register, Type
from lionet._engine.devices.cpu.kernels import elements, formulas
from lionet._engine.devices.cpu.kernels.bands import Band, Bands, Tap, channels_last
from lionet._engine.devices.cpu.kernels.pointwise import in_parts
from lionet._engine.devices.cpu.kernels.recipe import Recipe
from lionet._engine.devices.cpu.kernels.sweep import sweeps_of
from lionet._engine.graph.formula import Fusion
from lionet._engine.ops.pool import MaxPool, PickWinners, Unpool


def max_pool(recipe: Recipe, op: MaxPool, fusion: Fusion) -> None:
    x, y = channels_last(fusion.operands[0]), channels_last(fusion.epilogue)
    bands = Bands(recipe, x, sweeps_of(op.window, x.shape[1:3]))
    with in_parts(recipe, y, bands.parts) as y, bands.kernel(recipe, "max pool", y.size * op.window.taps) as band:
        k = band.k
        band.load(x, padding=-math.inf)
        band.clear_sums(y)
        for at, taps in band.own_windows():
            best = k.variable(band.constant(-math.inf))
            winner = k.variable(k.constant(0, Type.of(dtypes.int32, at.lanes)))
            for tap in taps():
                pixel, so_far = tap.pixel.load(at.lanes), best.get()
                wins = ~(pixel <= so_far) & so_far.equals(so_far)  # the first NaN wins, and stays
                best.set(k.select(wins, pixel, so_far))
                winner.set(k.select(wins, _number(band, tap), winner.get()))
            formulas.write(k, y, at, [best.get(), elements.convert(winner.get(), op.winner_dtype)], band.part)


def unpool(recipe: Recipe, op: Unpool, fusion: Fusion) -> None:
    pooled, winners, x = map(channels_last, (*fusion.operands, fusion.epilogue))
    bands = Bands(recipe, x, sweeps_of(op.window, op.size), backwards=True)
    flops = pooled.size * op.window.taps
    with in_parts(recipe, x, bands.parts) as x, bands.kernel(recipe, "max pool gradient", flops) as band:
        k = band.k
        for at, taps in band.reaching_windows():
            value, winner = formulas.read(k, pooled, at), elements.convert(formulas.read(k, winners, at), dtypes.int32)
            for tap in taps():
                pixel = tap.pixel.load(at.lanes)
                tap.pixel.store(k.select(winner.equals(_number(band, tap)), pixel + value, pixel))
        band.store(x)


def pick_winners(recipe: Recipe, op: PickWinners, fusion: Fusion) -> None:
    x, winners, y = map(channels_last, (*fusion.operands, fusion.epilogue))
    bands = Bands(recipe, x, sweeps_of(op.window, x.shape[1:3]))
    with in_parts(recipe, y, bands.parts) as y, bands.kernel(recipe, "pick winners", y.size * op.window.taps) as band:
        k = band.k
        band.load(x, padding=0)
        band.clear_sums(y)
        for at, taps in band.own_windows():
            picked, winner = k.variable(band.constant(0)), elements.convert(formulas.read(k, winners, at), dtypes.int32)
            for tap in taps():
                picked.set(k.select(winner.equals(_number(band, tap)), tap.pixel.load(at.lanes), picked.get()))
            formulas.write(k, y, at, [picked.get()], band.part)


def _number(band: Band, tap: Tap) -> Register:
    return band.k.index(tap.number).converted("trunc", dtypes.int32)
