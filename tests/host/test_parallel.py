"""Mapping a function over threads."""

import threading

import pytest

from lionet._host.parallel import parallel_map


def test_items_run_at_the_same_time_and_keep_their_order():
    barrier = threading.Barrier(3, timeout=60)

    def square(number):
        barrier.wait()
        return number**2

    assert parallel_map(square, range(6), 3) == [0, 1, 4, 9, 16, 25]
    assert parallel_map(square, [], 3) == []


def test_an_error_reaches_the_caller_and_stops_the_rest():
    begun = []

    def invert(number):
        begun.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        parallel_map(invert, [1, 0, 2], 1)
    assert begun == [1, 0]
