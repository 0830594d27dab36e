"""Fused ops whose settings are equal in Python, but give different results, share nothing."""

import numpy as np
import pytest

import lionet as ln
from lionet._engine.ops.composite import fused
from lionet.nn import functional as F

pytestmark = pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])


def test_the_sign_of_a_zero_counts(wrap):
    results = wrap(lambda x: [F.leaky_relu(x, slope) for slope in (0.0, -0.0)])(-ln.ones(5000))
    assert [set(np.signbit(y.numpy())) for y in results] == [{True}, {False}]


@fused
def _times(x, *, factors):
    return x * factors[0]


def test_the_type_of_a_number_counts(wrap):
    results = wrap(lambda x: [_times(x, factors=(one,)) for one in (True, 1, 1.0)])(ln.tensor([True, False]))
    assert [y.dtype for y in results] == [ln.bool, ln.int64, ln.float32]
