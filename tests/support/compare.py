"""Comparing tensors with what NumPy says they should be."""

import numpy as np

import lionet as ln

# A few units in the last place of each type.
TOLERANCE = {ln.float16: 2e-3, ln.bfloat16: 1.6e-2, ln.float32: 2e-6, ln.float64: 1e-13}


def widened(x):
    """The elements of a tensor or an array, with floats as float64."""
    array = np.asarray(x)
    return array.astype(np.float64) if array.dtype in TOLERANCE else array


def assert_close(got, expected, *, tolerance=None, note=""):
    """Check shape and elements. Floats may be off by `tolerance`, relative to the largest one expected."""
    got, expected = np.asarray(got), widened(expected)
    assert got.shape == expected.shape, f"shape {got.shape}, expected {expected.shape} {note}"
    if got.dtype not in TOLERANCE:
        np.testing.assert_array_equal(got, expected, err_msg=note)
        return
    tolerance = TOLERANCE[got.dtype] if tolerance is None else tolerance
    scale = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    np.testing.assert_allclose(widened(got), expected, rtol=0, atol=tolerance * scale, err_msg=note)


def assert_same(got, expected, note=""):
    """Check shape, type and elements exactly."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{got.dtype}{got.shape} {note}"
    np.testing.assert_array_equal(widened(got), widened(expected), err_msg=note)


def assert_gradients(function, arrays, gradients, rng, *, directions=3, step=1e-6, tolerance=1e-6):
    """Check `gradients` of a function from float64 arrays to a number, by central differences.

    Each array is moved along random directions, which tests all its elements at once. None skips an array.
    """
    for place, gradient in enumerate(gradients):
        if gradient is None:
            continue
        assert gradient.shape == arrays[place].shape
        for _ in range(directions):
            direction = rng.standard_normal(gradient.shape)
            ahead, behind = (
                function(*arrays[:place], np.asarray(arrays[place] + sign * step * direction), *arrays[place + 1 :])
                for sign in (1, -1)
            )
            terms = np.asarray(gradient) * direction
            measured, scale = (ahead - behind) / (2 * step), 1 + np.abs(terms).sum()
            assert abs(terms.sum() - measured) <= tolerance * scale, f"input {place}: {terms.sum()}, not {measured}"
