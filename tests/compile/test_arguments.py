"""Arguments reach a compiled function with all that the eager one would get."""

import numpy as np
import pytest
from support.training import counted

import lionet as ln
from lionet import nn

pytestmark = pytest.mark.usefixtures("device")

TIMES = np.array([[1_700_000_000.0, 1_700_000_030.0]])  # equal in float32


def difference(dtype=ln.float64):
    layer = nn.Linear(1, bias=False).to(dtype)
    layer.load_state_dict({"weight": np.array([[-1.0, 1.0]])})
    return layer


@pytest.mark.parametrize("keys", [(1, True, 1.0), ((1,), (True,), (1.0,)), (0.0, -0.0)])
def test_keys_that_compare_equal_are_told_apart(keys):
    same = ln.compile(lambda items: dict(items))
    assert [repr(*same({key: ln.ones(1)})) for key in keys * 2] == list(map(repr, keys * 2))


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_float64_keeps_its_digits_on_the_way_to_float64_weights(is_lazy, is_nested):
    layer = difference()
    if not is_lazy:
        layer(ln.zeros((1, 2), ln.float64))
    inner = ln.compile(lambda x: layer((x - 1.7e9) / 10))
    step = ln.compile(lambda: inner(TIMES)) if is_nested else lambda: inner(TIMES)
    assert [step().item() for _ in range(2)] == [3, 3]


def test_a_model_of_both_types_gives_each_part_its_own():
    narrow, wide = difference(ln.float32), difference()
    narrow(ln.zeros((1, 2))), wide(ln.zeros((1, 2), ln.float64))
    step, captures = counted(lambda x, times: (narrow(x), wide(times.reshape(1, 2))))
    for shift in (0, 7):
        first, second = step(np.array([[1.0, 2.0]]), TIMES[0] + [0, shift])
        assert (first.dtype, first.item(), second.dtype, second.item()) == (ln.float32, 1, ln.float64, 30 + shift)
    assert captures() == 1


def test_float64_keeps_its_digits_beside_a_float64_tensor():
    start = ln.tensor(TIMES[0, 0], ln.float64)
    assert ln.compile(lambda x: (x + 1) - start)(TIMES).tolist() == [[1, 31]]
    assert ln.compile(lambda x, start: (x + 1) - start)(TIMES, start).tolist() == [[1, 31]]


def test_float64_becomes_float32_for_a_model_that_is_not_set_up_yet():
    layer = nn.Linear(1)
    optimizer = ln.optim.SGD(layer)
    ln.compile(lambda x: optimizer.minimize(layer(x).sum()))(TIMES)
    assert layer.weight.dtype == ln.float32
