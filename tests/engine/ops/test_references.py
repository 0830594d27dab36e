"""The references that are not one NumPy call, against their definitions written as loops."""

import itertools

import numpy as np
import pytest
from support.compare import assert_close

import lionet as ln
from lionet._engine.core.layout import Layout
from lionet._engine.ops import conv, logic, norms, pool, views
from lionet._engine.ops.window import Window


def draw_window(rng):
    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    window = Window(pair(1, 3), stride=pair(1, 3), before=pair(0, 2), after=pair(0, 2), dilation=pair(1, 2))
    return window, pair(5, 8)


def taps(window, image):
    """Each output pixel, tap and input pixel that meet. The input pixel is None in the padding."""
    places = []
    for axis in (0, 1):
        last = image[axis] + window.after[axis] - 1 - (window.size[axis] - 1) * window.dilation[axis]
        places.append(list(enumerate(range(-window.before[axis], last + 1, window.stride[axis]))))
    for (i, top), (j, left) in itertools.product(*places):
        for row, column in np.ndindex(window.size):
            pixel = top + row * window.dilation[0], left + column * window.dilation[1]
            yield (i, j), (row, column), pixel if 0 <= pixel[0] < image[0] and 0 <= pixel[1] < image[1] else None


def pooled_size(window, image):
    return tuple(place + 1 for place in max(out for out, _, _ in taps(window, image)))


@pytest.mark.parametrize("seed", range(20))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    (window, image), (groups, ins, outs) = draw_window(rng), rng.integers(1, 4, 3).tolist()
    x, w = rng.standard_normal((2, groups * ins, *image)), rng.standard_normal((groups * outs, ins, *window.size))
    dy = rng.standard_normal((2, groups * outs, *pooled_size(window, image)))
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    for (out, tap, pixel), o, c in itertools.product(taps(window, image), range(len(w)), range(ins)):
        if pixel is not None:
            channel = o // outs * ins + c
            y[:, o, *out] += x[:, channel, *pixel] * w[o, c, *tap]
            dx[:, channel, *pixel] += dy[:, o, *out] * w[o, c, *tap]
            dw[o, c, *tap] += x[:, channel, *pixel] @ dy[:, o, *out]
    assert_close(conv.Conv(window, groups).reference(x, w), y)
    assert_close(conv.ConvInputGrad(window, groups, image).reference(dy, w), dx)
    assert_close(conv.ConvWeightGrad(window, groups).reference(x, dy), dw)


@pytest.mark.parametrize("seed", range(20))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    window, image = draw_window(rng)
    x = rng.integers(-3, 3, (2, 3, *image)).astype(float)  # with ties
    shape = (2, 3, *pooled_size(window, image))
    greatest, argmax, sums, counts = np.full(shape, -np.inf), np.zeros(shape, int), np.zeros(shape), np.zeros(shape)
    for (out, tap, pixel), image_and_channel in itertools.product(taps(window, image), np.ndindex(2, 3)):
        if pixel is not None:
            place, value = (*image_and_channel, *out), x[*image_and_channel, *pixel]
            sums[place] += value
            counts[place] += 1
            if value > greatest[place]:
                greatest[place], argmax[place] = value, tap[0] * window.size[1] + tap[1]
    np.testing.assert_array_equal(pool.MaxPool(window).reference(x), (greatest, argmax))
    assert_close(pool.AvgPool(window, ((0, 0), (0, 0))).reference(x), sums / np.maximum(counts, 1))
    assert_close(pool.AvgPool(window, (window.before, window.after)).reference(x), sums / window.taps)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_norms_against_torch(size):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, weight, bias = rng.standard_normal((3, 7, 2, 4)), rng.standard_normal(7), rng.standard_normal(7)
    functional, given = torch.nn.functional, [torch.from_numpy(array) for array in (x, weight, bias)]
    expected = functional.local_response_norm(given[0], size, 0.3, 0.7, 2.0)
    assert_close(norms.LocalResponseNorm(size, 0.3, 0.7, 2.0).reference(x), expected.numpy())
    expected = functional.batch_norm(given[0], None, None, *given[1:], training=True, eps=1e-3)
    assert_close(norms.BatchNorm(1e-3).reference(x, weight, bias)[0], expected.numpy())


def test_splitmix64_matches_its_definition():
    first_state = np.array([0x9E3779B97F4A7C15], np.uint64).astype(np.int64)
    assert logic.SplitMix64().reference(first_state).astype(np.uint64).item() == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("seed", range(10))
def test_strides_of_views_address_the_same_elements(seed):
    rng = np.random.default_rng(seed)
    memory = np.arange(2 * 3 * 4 * 6)
    for _ in range(30):
        x, layout = memory.reshape(2, 3, 4, 6), Layout((72, 24, 6, 1))
        for _ in range(4):
            divisor = int(rng.choice([d for d in range(1, x.size + 1) if x.size % d == 0]))
            region = tuple(range(n)[:: rng.choice([1, 1, 2, -1])] for n in x.shape)
            op = [
                views.Reshape((divisor, 1, x.size // divisor)),
                views.Transpose(tuple(rng.permutation(x.ndim).tolist())),
                views.Slice(region),
                views.Broadcast((2, *x.shape)),
            ][rng.integers(4)]
            x, layout = op.reference(x), op.restride(x.shape, layout)
            if layout is None:
                break
            np.testing.assert_array_equal(layout.offset + np.tensordot(layout.strides, np.indices(x.shape), 1), x)


def test_windows_that_cannot_be_used_are_refused():
    with pytest.raises(ln.ArgumentError, match="stride"):
        Window((3, 3), stride=(0, 1))
    with pytest.raises(ln.ArgumentError, match="padding"):
        Window((3, 3), before=(10**30, 0))
    with pytest.raises(ln.ShapeError, match="5x5 does not fit in an image of 4x9"):
        Window((5, 5)).output_size((4, 9))
