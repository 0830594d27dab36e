import numpy as np
import pytest

import lionet as ln
from lionet import init, nn

FAN_IN, FAN_OUT = 20 * 9, 60 * 9


def test_constants_fill_a_parameter_in_place():
    weight = nn.Parameter(ln.zeros(2, ln.float16))
    assert init.constant(weight, 2.5) is weight
    assert (weight.tolist(), weight.dtype, weight.requires_grad) == ([2.5, 2.5], ln.float16, True)
    assert init.ones(weight).tolist() == [1, 1]
    assert init.zeros(weight).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("fill", "settings", "mean", "std"),
    [
        (init.uniform, {"low": 1, "high": 3}, 2, 3**-0.5),
        (init.normal, {"mean": -1, "std": 0.5}, -1, 0.5),
        (init.xavier_uniform, {}, 0, (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        (init.xavier_normal, {"gain": 3}, 0, 3 * (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        (init.kaiming_uniform, {"negative_slope": 5**0.5}, 0, (3 * FAN_IN) ** -0.5),
        (init.kaiming_normal, {"mode": "fan_out"}, 0, (2 / FAN_OUT) ** 0.5),
    ],
)
def test_distributions(fill, settings, mean, std):
    scores = (fill(ln.zeros((60, 20, 3, 3)), **settings).numpy() - mean) / std
    assert abs(scores.mean()) < 0.04
    assert abs(scores.std() - 1) < 0.03
    assert (np.abs(scores).max() < 1.7321) == ("uniform" in fill.__name__)


def test_mistakes_are_named():
    with pytest.raises(ln.ShapeError, match="fan-in"):
        init.kaiming_normal(ln.zeros(3))
    with pytest.raises(ln.DTypeError, match="not Linear"):
        init.zeros(nn.Linear(3))
    with pytest.raises(ln.ArgumentError, match="fan_out"):
        init.kaiming_normal(ln.zeros((3, 3)), mode="out")


@pytest.mark.parametrize(
    ("mean", "std", "a", "b"), [(0, 0.02, -2, 2), (1, 2, -2, 2), (0, 1, -0.1, 0.3), (0, 1, 9, 20), (3, 0.5, -9, 1)]
)
def test_truncated_normal(mean, std, a, b):
    values = np.sort(init.trunc_normal(ln.zeros(5000, ln.float64), mean, std, a, b).numpy())
    places = np.linspace(a, b, 100_001)
    cdf = np.cumsum(np.exp(-(((places - mean) / std) ** 2) / 2))
    assert a <= values[0] and values[-1] <= b
    assert np.abs(np.interp(values, places, cdf / cdf[-1]) - np.linspace(0, 1, 5000)).max() < 0.03  # Kolmogorov's test


@pytest.mark.parametrize("shape", [(3, 2, 2, 2), (7, 3), (4, 4)])
def test_orthogonal(shape):
    matrix = init.orthogonal(nn.Parameter(ln.zeros(shape)), gain=2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-6)


@pytest.mark.parametrize("fill", [init.trunc_normal, init.orthogonal])
def test_draws_on_the_host_follow_the_seed(fill):
    ln.seed(1)
    first, second = (fill(ln.zeros((2, 2))).tolist() for _ in range(2))
    ln.seed(1)
    assert fill(ln.zeros((2, 2))).tolist() == first != second
