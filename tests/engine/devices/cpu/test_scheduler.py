"""The work-stealing scheduler, with kernels that only count. Pools have processes of their own: threads never end."""

import sys

import pytest
from support import scripts

PREAMBLE = "from support.scheduling import *\n"


def run(script):
    return scripts.run(PREAMBLE + script)


def test_each_task_runs_once_and_after_the_launch_before():
    """With far more threads than cores, which fall asleep at all moments, and some of which never start."""
    script = """
import random
random.seed(0)
for threads, spins, startable in [(1, 9, 1), (2, 0, 2), (7, 0, 7), (7, 300, 3), (70, 2000, 70), (131, 0, 131)]:
    pool = impatient_pool(threads, spins, startable)
    for _ in range(30):
        tasks = [random.choice([1, 2, 3, threads, threads + 1, random.randint(1, 400)]) for _ in range(12)]
        assert ran_once_in_order(pool, tasks), (threads, tasks)
print("done")
"""
    assert run(script) == "done"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_signals_neither_wake_nor_lose_a_sleeping_thread():
    script = """
signal.signal(signal.SIGUSR1, lambda *_: None)
pool = impatient_pool(5, spins=0)
for _ in range(20):
    meet(pool, 5)
    for thread in helpers():
        signal.pthread_kill(thread.ident, signal.SIGUSR1)
print(ran_once_in_order(pool, [5, 50]))
"""
    assert run(script) == "True"


def test_a_launch_involves_only_as_many_threads_as_it_has_tasks():
    script = """
pool = impatient_pool(40, spins=0)
meet(pool, 3)
print(len(helpers()))
meet(pool, 40)
wait_until_asleep(pool, 39)
print(max(threads_that_run(pool, [3] * 500)) <= 2)
"""
    assert run(script).split() == ["2", "True"]


def test_the_cost_of_a_launch_is_linear_in_its_team():
    """Every member takes part in every launch, which also shows that all sleepers are woken."""
    script = "print(*(operations_per_launch(threads, launches=10) / threads for threads in (4, 16, 64, 128)))"
    assert all(5 < float(each) < 30 for each in run(script).split())
