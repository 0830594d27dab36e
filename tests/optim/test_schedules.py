import numpy as np
import pytest
from support.training import assert_close, counted, exact

import lionet as ln
from lionet import nn, optim

pytestmark = pytest.mark.usefixtures("device")


class Inverse(optim.Schedule):
    def rate(self, step):
        return 1 / (1 + step)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.StepDecay(2, 3, gamma=0.5), [2, 2, 2, 1, 1, 1, 0.5]),
        (optim.ExponentialDecay(2, 0.5), [2, 1, 0.5, 0.25]),
        (optim.CosineDecay(5, 3, final=1), [5, 4, 2, 1, 1, 1]),
        (optim.Warmup(2, 4), [0.5, 1, 1.5, 2, 2]),
        (optim.Warmup(2, 0), [2, 2]),
        (optim.Warmup(optim.CosineDecay(4, 2), 2), [2, 4, 4, 2, 0, 0]),
        (Inverse(), [1, 1 / 2, 1 / 3]),
    ],
    ids=repr,
)
def test_one_graph_follows_the_schedule(schedule, rates):
    assert_close(schedule(np.arange(len(rates))), rates)
    weight = nn.Parameter(exact(0.0))
    optimizer = optim.SGD(weight, lr=schedule)
    step, captures = counted(lambda: optimizer.minimize(-weight))
    for rate, total in zip(rates, np.cumsum(rates), strict=True):
        assert_close(optimizer.lr, rate)
        step()
        assert_close(weight, total)
    assert (captures(), optimizer.steps) == (1, len(rates))


def test_changing_or_replacing_a_schedule_takes_effect():
    weight, schedule = nn.Parameter(0.0), optim.StepDecay(1, 100)
    optimizer = optim.SGD(weight, lr=schedule)
    step = ln.compile(lambda: optimizer.minimize(-weight))
    step()
    schedule.lr = 10
    step()
    optimizer.lr = 100
    step()
    optimizer.lr = optim.Warmup(1000, 1)
    step()
    assert weight.item() == 1111
