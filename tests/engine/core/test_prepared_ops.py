"""The caches behind eager ops: a hit gives what a miss would."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest
from support.compare import assert_close

import lionet as ln
from lionet._engine.core import dispatch
from lionet._engine.ops.arithmetic import Add


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    monkeypatch.setattr(dispatch, "_prepared_ops", {})


def test_shapes_are_inferred_once_and_errors_every_time(monkeypatch):
    seen, infer = [], Add.infer
    monkeypatch.setattr(Add, "infer", lambda op, *inputs: seen.append(inputs[1].shape) or infer(op, *inputs))
    for number in range(3):
        assert (ln.tensor([1, number]) + ln.tensor([2, 2])).tolist() == [3, number + 2]
        with pytest.raises(ln.ShapeError, match=r"cannot broadcast shapes \(2,\) and \(3,\)"):
            ln.tensor([1, 2]) + ln.tensor([1, 2, 3])
    assert seen == [(2,), (3,), (3,), (3,)]


def test_inputs_that_differ_only_in_strides_type_or_storage_are_told_apart():
    array = np.arange(128 * 128, dtype=np.float32).reshape(128, 128)
    small, pooled = ln.tensor(array[:4, :4]), ln.tensor(array)
    views = [(small, array[:4, :4]), (small.T, array[:4, :4].T), (small.astype(ln.int64), array[:4, :4])]
    views += [(pooled[:4, :4], array[:4, :4]), (pooled[4:8, 8:12], array[4:8, 8:12])]
    views += [(pooled[0, :16].reshape(4, 4), array[0, :16].reshape(4, 4)), (pooled, array), (pooled.T, array.T)]
    for x, expected in views * 2:
        for function in (lambda x: x[1], lambda x: x[::-2, None, 1:], lambda x: x.reshape(-1), lambda x: x + x):
            np.testing.assert_array_equal(function(x).numpy(), function(expected))


def test_keys_that_are_equal_in_python_index_differently():
    x = ln.arange(6).reshape(3, 2)
    assert (x[1].shape, x[True].shape, x[(0, 1, None)].shape, x[((0, 1),)].shape) == ((2,), (1, 3, 2), (1,), (2, 2))
    assert x[:1].shape == (1, 2)
    for key in (1.0, slice(1.0)):
        with pytest.raises(ln.DTypeError, match="integer"):
            x[key]


def test_no_input_is_kept():
    x = ln.tensor(np.ones((64, 100), np.float32))
    elements = weakref.ref(x._value.data.array(x._value))
    x[1], x[1] + 1, x + x, x.T.reshape(-1)
    del x
    gc.collect()
    assert elements() is None


def test_threads_share_a_cache_that_keeps_overflowing(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_PREPARED_OPS", 5)
    x, sums, interval = ln.arange(40).reshape(20, 2), [], sys.getswitchinterval()

    def work():
        sums.append([(x[row] * 2).sum().item() for row in range(20)])

    threads = [threading.Thread(target=work) for _ in range(6)]
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert sums == [[8 * row + 2 for row in range(20)]] * 6
    assert len(dispatch._prepared_ops) <= 5 + len(threads)


def interrupt_next_run(monkeypatch, device, handler):
    """Call `handler` where a signal's might run: once the next program has bound its arguments."""
    allocate, waiting = device.memory.allocate, [handler]

    def interrupted(*args, **options):
        if waiting:
            waiting.pop()()
        return allocate(*args, **options)

    monkeypatch.setattr(device.memory, "allocate", interrupted)


def test_a_signal_handler_may_run_the_op_that_it_interrupts(monkeypatch):
    ones, fives, inner = ln.tensor(np.ones(9000)), ln.tensor(np.full(9000, 5.0)), []
    interrupt_next_run(monkeypatch, ones.device, lambda: inner.append(fives + fives))
    assert set((ones + ones).tolist()) == {2}
    assert set(inner[0].tolist()) == {10}


def test_a_signal_handler_cannot_run_the_step_that_it_interrupts(monkeypatch):
    total = ln.zeros(3)

    @ln.compile
    def step():
        total.assign(total + 1)
        return total * 2

    step()
    interrupt_next_run(monkeypatch, total.device, step)
    with pytest.raises(ln.DeviceError, match="called again while it was running"):
        step()
    assert step().tolist() == [4, 4, 4]


def test_the_callers_numpy_error_state_is_neither_used_nor_changed():
    with np.errstate(all="raise"):
        assert (ln.tensor([1.0]) / 0).item() == np.inf
        assert np.geterr()["divide"] == "raise"


@pytest.mark.parametrize("wanted", ["x", "w", "b", "xb", "xwb"])
@pytest.mark.parametrize("batch", [(), (0,), (2, 3), (2, 500)], ids=str)
def test_a_dense_layers_gradients_as_one_op(batch, wanted):
    rng = np.random.default_rng(0)
    x, w, b, dy = (rng.standard_normal(shape) for shape in ((*batch, 5), (4, 5), (4,), (*batch, 4)))
    rows = dy.reshape(-1, 4)
    expected = {"x": dy @ w, "w": rows.T @ x.reshape(-1, 5), "b": rows.sum(0)}
    tensors = {name: ln.tensor(each, requires_grad=True) for name, each in zip("xwb", (x, w, b), strict=True)}
    loss = (ln.nn.functional.linear(*tensors.values()) * dy).sum()
    for name, gradient in ln.grad(loss, {name: tensors[name] for name in wanted}).items():
        assert_close(gradient, expected[name])
