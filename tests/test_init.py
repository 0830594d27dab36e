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
