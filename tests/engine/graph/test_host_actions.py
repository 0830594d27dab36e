"""Ops with effects on the host, and gradients that are announced as soon as they are whole."""

import gc
import weakref
from dataclasses import dataclass

import pytest

import lionet as ln
from lionet import nn
from lionet._engine.core import tape
from lionet._engine.core.value import Spec
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.host import HostAction
from lionet._engine.ops.scan import scan


@dataclass(frozen=True, eq=False)
class Tell(HostAction):
    listener: object

    def infer(self, x):
        return Spec(x.shape, x.dtype)

    def reference(self, x):
        self.listener(x.copy())
        return x


def test_actions_run_once_each_and_in_order(device):
    heard = []
    tell, weight = Tell(lambda x: heard.append((x.dtype, float(x)))), nn.State(ln.tensor(7.0))

    @ln.compile
    def step(x):
        tell(ln.tensor(1.0, ln.float16))  # constant, and its result is not used
        tell(weight)
        tell(weight)
        tell(x * 3)
        return tell(x) + 1

    step(ln.tensor(0.0))
    for number in (2.0, 5.0):
        heard.clear()
        assert step(ln.tensor(number)).item() == number + 1
        assert heard == [(ln.float16, 1), *((ln.float32, each) for each in (7, 7, 3 * number, number))]


def test_no_cache_keeps_an_action_and_what_it_holds():
    actions = weakref.WeakSet()

    def step(x):
        actions.add(tell := Tell(len))
        return tell(x)

    compiled = ln.compile(step)
    for length in (2, 3, 4, 5):
        compiled(ln.ones(length, device="cpu"))
    assert actions
    del compiled
    gc.collect()
    assert not actions


def test_an_action_that_fails_leaves_state_as_it_was(device):
    def refuse(_):
        raise ln.DistributedError("no answer")

    count, tell = nn.State(ln.tensor(0.0)), Tell(refuse)

    @ln.compile
    def step(x):
        count.assign(count + 1)
        tell(x)

    with pytest.raises(ln.DistributedError, match="no answer"):
        step(ln.ones(3))
    assert count.item() == 0


def test_an_action_cannot_hide_in_a_composite_or_a_loop(reference):
    hiding = Fused(lambda x: Tell(print)(x))
    for attempt in (lambda: hiding(ln.ones(2)), lambda: scan(hiding, [], [ln.ones((3, 2))])):
        with pytest.raises(ln.UnsupportedError, match="Tell has effects"):
            attempt()


def test_each_gradient_is_announced_once_it_is_whole(reference):
    first, shared, last, _ = targets = [ln.tensor(float(n), requires_grad=True) for n in (2, 3, 5, 7)]
    heard = []
    loss = first.square() * shared * shared * last
    gradients = tape.backpropagate(
        [loss], [ln.tensor(1.0)], targets, create_graph=False, ready=lambda index, dx: heard.append((index, dx.item()))
    )
    assert heard == [(2, 36), (1, 120), (0, 180)]
    assert gradients[3] is None
