"""Partial writes to state touch only their part, and nothing can tell."""

import importlib

import numpy as np
import pytest
from support import gpu, programs
from support.interpreted import interpreting_device

import lionet as ln

TABLE = np.arange(4 * 600 * 6, dtype=np.float32).reshape(4, 600, 6)
ROWS = np.array([3, 1, -1])


def by_rows(table, rows):
    table[rows] = 7


def along_an_inner_axis(table, rows):
    table[1:, rows] -= 2


def along_two_axes(table, rows):
    table[rows, :3, rows] = 2 * table[0, :3, :3]


def by_slices(table, rows):
    table[:, 5:7] = -table[:, 4:6]
    table[2, ::-100] += 1


WRITES = [by_rows, along_an_inner_axis, along_two_axes, by_slices]


def address(tensor):
    return tensor._value.data.address


def passes_over(table, step, *arguments):
    return [each.name for each in ln.profile(step, *arguments, runs=1).kernels if _spans(each, table)]


def _spans(kernel, table):
    return kernel.nbytes >= table.nbytes and "rows" not in kernel.name  # those count the table as their traffic


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("kind", ["cpu", "opencl"])
def test_a_write_is_in_place_unless_the_old_value_is_held(kind, write, compiled):
    device = gpu.opencl_device() if kind == "opencl" else kind
    table, expected = ln.tensor(TABLE, device=device), TABLE.copy()
    step = (ln.compile if compiled else lambda function: function)(lambda rows: write(table, rows))
    for holds in (None, ln.Tensor.detach, None, lambda x: x[1], None):
        old, held, before = expected.copy(), holds and holds(table), address(table)
        step(ROWS)
        write(expected, ROWS)
        np.testing.assert_array_equal(table, expected)
        if holds:
            np.testing.assert_array_equal(held, old if held.ndim == 3 else old[1])
        del held
    assert address(table) == before
    if compiled:
        assert passes_over(table, step, ROWS) == []


def test_a_write_leaves_what_the_tape_saved_alone():
    weight, x = ln.nn.Parameter(TABLE), ln.tensor(np.ones_like(TABLE), requires_grad=True)
    loss = (weight * x).sum()
    weight[ROWS] = 0
    np.testing.assert_array_equal(ln.grad(loss, x), TABLE)


def test_packed_weights_follow_an_eager_write():
    weight, x = ln.tensor(TABLE.reshape(120, 120)), np.eye(120, dtype=np.float32)
    forward = ln.compile(lambda x: x @ (weight * 2))
    for row in range(3):
        weight[row] = -1
        np.testing.assert_array_equal(forward(x), 2 * weight.numpy())


def test_a_check_of_what_was_written_rolls_the_writes_back():
    table, other, count = ln.tensor(TABLE), ln.tensor(TABLE), ln.tensor(0)

    @ln.compile
    def step(rows, index):
        table[:, rows] = index
        table[0, :2] += 1
        other[rows] = 0
        count.assign(count + 1)
        return ln.arange(10)[table[1, 1, 1].astype(ln.int64)]

    with pytest.raises(ln.BoundsError, match="index 10 is out of range"):
        step(ROWS, np.array(10))
    assert ln.array_equal(table, TABLE) and ln.array_equal(other, TABLE) and count == 0
    assert step(ROWS, np.array(4)) == 4 and count == 1
    expected = TABLE.copy()
    expected[:, ROWS] = 4
    expected[0, :2] += 1
    np.testing.assert_array_equal(table, expected)
    assert passes_over(table, step, ROWS, np.array(4)) == []


@pytest.mark.parametrize("seed", range(100, 160))
def test_random_writes_in_compiled_steps(seed):
    programs.check_program(seed, interpreting_device(), style="rows", squeezed=seed % 5 == 0)


@pytest.mark.parametrize("seed", range(200, 220))
def test_random_eager_writes(seed, monkeypatch):
    monkeypatch.setattr(importlib.import_module("lionet._engine.devices.planned.device"), "IN_PLACE_FROM", 0)
    programs.check_program(seed, interpreting_device(), style="rows", compiled=False)


def test_the_number_of_rows_may_change_from_call_to_call():
    table, expected = ln.tensor(TABLE), TABLE.copy()

    @ln.compile
    def step(rows):
        along_an_inner_axis(table, rows)
        return ln.topk(table[1, rows, 0], 2)[1]

    for count in (3, 5, 40, 7, 300, 11):
        rows = np.random.default_rng(count).permutation(600)[:count]
        along_an_inner_axis(expected, rows)
        np.testing.assert_array_equal(step(rows), np.argsort(-expected[1, rows, 0], kind="stable")[:2])
        np.testing.assert_array_equal(table, expected)
