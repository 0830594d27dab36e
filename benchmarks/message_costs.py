"""What messages cost with nothing else running: an empty collective, and an all-reduce the size of ResNet-50.

lionet run -n 2 benchmarks/message_costs.py
"""

import statistics
import time

import numpy as np

from lionet._distributed.job import process_group

group = process_group()


def measure(elements, repeats):
    """The median seconds on the clock and of the processor."""
    array, times = np.zeros(elements, np.float32), []
    for _ in range(repeats):
        group.run("lines up", lambda: None)
        began, used = time.perf_counter(), time.process_time()
        group.run("sums", lambda: [group.all_reduce(part) for part in np.array_split(array, max(1, elements >> 21))])
        times.append((time.perf_counter() - began, time.process_time() - used))
    return map(statistics.median, zip(*times, strict=True))


print("4 bytes: {:.2f} ms, {:.2f} ms of processor".format(*(each * 1e3 for each in measure(1, 200))))
print("102 MB: {:.3f} s, {:.3f} s of processor".format(*measure(25_557_032, 5)))

began, used = time.perf_counter(), time.process_time()
time.sleep(3 * group.rank)
group.run("waits", lambda: None)
print(f"waiting: {(time.process_time() - used) / (time.perf_counter() - began):.1%} of a core")
