"""Reading and writing by index, against NumPy with random keys."""

import numpy as np
import pytest
from support.compare import assert_gradients, assert_same
from support.drawing import draw, draw_shape, exact, scattered

import lionet as ln


def draw_key(rng, shape):
    """Any key that fits the shape, but for index arrays that do not broadcast."""
    key, axis, common = [], 0, draw_shape(rng, 0, 2)
    while axis < len(shape) and rng.random() < 0.85:
        length, kind = shape[axis], rng.choice(["integer", "slice", "slice", "array", "list", "mask", "new", "dots"])
        if kind == "new":
            key.append([None, None, True, np.False_][rng.integers(4)])
        elif kind == "dots" and not any(item is ... for item in key):
            left = int(rng.integers(len(shape) - axis + 1))
            key += [..., *draw_slices(rng, left)]
            break
        elif kind == "mask":
            key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
            axis += key[-1].ndim
        else:
            if kind == "integer" and length:
                key.append(int(rng.integers(-length, length)))
            elif kind in ("array", "list") and length:
                indices = np.asarray(rng.integers(-length, length, common if rng.random() < 0.7 else common[1:]))
                key.append(indices.tolist() if kind == "list" and indices.size else indices)
            else:
                key += draw_slices(rng, 1)
            axis += 1
    return key[0] if len(key) == 1 else tuple(key)


def draw_slices(rng, count):
    def bound():
        return None if rng.random() < 0.5 else int(rng.integers(-6, 7))

    return [slice(bound(), bound(), [None, None, 2, -1, -3][rng.integers(5)]) for _ in range(count)]


def with_tensors(rng, key):
    if isinstance(key, tuple):
        return tuple(with_tensors(rng, item) for item in key)
    return scattered(rng, key) if isinstance(key, np.ndarray) and rng.random() < 0.5 else key


def cases(seed, count, dtypes=(ln.float32, ln.int32, ln.bool)):
    rng = np.random.default_rng(seed)
    while count:
        x = draw(rng, draw_shape(rng), dtypes[rng.integers(len(dtypes))], -99, 99)
        key = draw_key(rng, x.shape)
        try:
            x[key]
        except IndexError:
            with pytest.raises((ln.ShapeError, ln.BoundsError)):
                exact(x, device="reference")[key]
        else:
            count -= 1
            yield rng, x, key


def test_reading(device, native):
    for rng, x, key in cases(0, 2000 if device == "reference" else 30):
        assert_same(scattered(rng, x)[with_tensors(rng, key)], x[key], f"{x.shape}[{key}]")


def test_writing(device, native):
    for rng, x, key in cases(1, 2000 if device == "reference" else 30):
        shape = np.shape(x[key])
        value = draw(rng, shape[rng.integers(len(shape) + 1) :], x.dtype, -99, 99)
        t, expected = scattered(rng, x), x.copy()
        before = t[...]
        expected[key] = np.broadcast_to(value, shape)
        t[with_tensors(rng, key)] = [value, scattered(rng, value)][rng.integers(2)]
        assert_same(t, expected, f"{x.shape}[{key}] = {value.shape}")
        assert_same(before, x)


def test_gradients_of_reading_and_writing(reference):
    for rng, x, key in cases(2, 150, [ln.float64]):

        def loss(x, value, key=key):
            written = x.copy()
            written[key] = value
            return (written * written).sum() + (x[key] * value).sum()

        arrays = [np.asarray(x / 99), np.asarray(rng.standard_normal(np.shape(x[key])))]
        xs = [exact(array, requires_grad=True) for array in arrays]
        assert_gradients(loss, arrays, ln.grad(loss(*xs), xs), rng, directions=1)


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        (3, ln.BoundsError, r"index 3 is out of range for axis 0 of shape \(3, 4\)"),
        ((0, -5), ln.BoundsError, "index -5"),
        (10**30, ln.BoundsError, "out of range"),
        ([0, 1, 7], ln.BoundsError, "index 7 at position 2 is out of range: it must be from -3 to 2"),
        (np.array([-(2**63)]), ln.BoundsError, "out of range"),
        ((0, 0, 0), ln.BoundsError, "too many indices"),
        ((..., ...), ln.BoundsError, "one ellipsis"),
        (np.ones(4, bool), ln.BoundsError, r"mask of shape \(4,\)"),
        (([0, 1], [0, 1, 2]), ln.ShapeError, "cannot broadcast"),
        (1.0, ln.DTypeError, "an index is"),
        ([0.5], ln.DTypeError, "an index is"),
        ("a", ln.DTypeError, "an index is"),
        (slice(0.5), ln.DTypeError, "a slice's bound"),
        (slice(0, 2, 0), ln.ArgumentError, "step cannot be 0"),
    ],
)
def test_bad_keys_are_refused_and_change_nothing(key, error, words, device, native):
    x = ln.ones((3, 4))
    with pytest.raises(error, match=words):
        x[key]
    with pytest.raises(error, match=words):
        x[key] = 0
    assert x.numpy().all()
