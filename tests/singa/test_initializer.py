import math

import numpy as np
import pytest
from support.singa_tensors import assert_holds, elements

import lionet as ln
from lionet.singa import initializer
from lionet.singa.tensor import Tensor

pytestmark = pytest.mark.usefixtures("reference")


def assert_spread(t, variance, is_uniform):
    values, std = elements(t), math.sqrt(variance)
    assert (values.mean(), values.std()) == pytest.approx((0, std), abs=0.03 * std)
    assert (abs(values).max() <= math.sqrt(3) * std * 1.0001) == is_uniform


@pytest.mark.parametrize(
    ("shape", "fans"), [((400, 50), (400, 50)), ((40, 60, 3, 3), (540, 360)), ((40000,), (200, 200))]
)
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_the_variance_follows_from_the_fans(shape, fans, kind):
    for family, variance in (("lecun", 1 / fans[0]), ("he", 2 / fans[0]), ("glorot", 2 / sum(fans))):
        t = Tensor(shape)
        assert getattr(initializer, f"{family}_{kind}")(t) is None
        assert_spread(t, variance, kind == "uniform")


@pytest.mark.parametrize(
    ("name", "fans", "variance"),
    [
        ("gaussian", (10, 30), 2 / 20),
        ("gaussian", (0, 8), 2 / 8),
        ("uniform", (4, 0), 1 / 4),
        ("xavier", (), 2 / 450),
        ("glorot", (), 2 / 450),
        ("msra", (), 2 / 400),
    ],
)
def test_the_older_forms(name, fans, variance):
    t = Tensor((400, 50))
    assert getattr(initializer, name)(t, *fans) is None
    assert_spread(t, variance, name in ("uniform", "xavier"))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_matrices(shape):
    initializer.eye(t := Tensor(shape))
    assert_holds(t, np.eye(*shape))
    initializer.orthogonal(t, gain=2)
    np.testing.assert_allclose(np.linalg.svd(elements(t)).S, 2, rtol=1e-5)
    with pytest.raises(ln.ShapeError, match="matrix"):
        initializer.eye(Tensor((*shape, 1)))
