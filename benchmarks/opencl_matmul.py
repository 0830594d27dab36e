"""The generated float32 matmul compared with CLBlast's, on one OpenCL device.

    python benchmarks/opencl_matmul.py [DEVICE]

Both run as compiled functions on tensors that are already on the device. They alternate, and the median is shown.
"""

import math
import sys
import time

import numpy as np

import lionet as ln
from lionet._engine.core.device import get_device

SHAPES = ((256, 256, 256), (512, 512, 512), (1024, 1024, 1024), (1000, 1000, 1000), (64, 800, 500))
ROUNDS = 9


def seconds(function, a, b):
    start = time.perf_counter()
    function(a, b)
    a.device.synchronize()
    return time.perf_counter() - start


def main():
    device = get_device(sys.argv[1] if len(sys.argv) > 1 else "opencl")
    (library,) = device.driver.libraries
    print(f"{device.driver.description}\n{'M, K, N':22}{'generated':>12}{'CLBlast':>12}   GFLOP/s")
    rng = np.random.default_rng(0)
    for m, k, n in SHAPES:
        a, b = (ln.tensor(rng.standard_normal(shape), device=device) for shape in ((m, k), (k, n)))
        functions = []
        for library.min_flops in (math.inf, 0):
            functions.append(ln.compile(lambda a, b: a @ b))
            np.testing.assert_allclose(functions[-1](a, b), a.numpy() @ b.numpy(), atol=1e-3)
        assert ln.profile(functions[1], a, b, runs=1).kernels[0].name == "matmul, CLBlast", "CLBlast is not in use"
        times = np.median([[seconds(function, a, b) for function in functions] for _ in range(ROUNDS)], axis=0)
        ours, theirs = 2 * m * k * n / times / 1e9
        print(f"{f'{m}, {k}, {n}':22}{ours:12.1f}{theirs:12.1f}{ours / theirs:9.2f}x", flush=True)


if __name__ == "__main__":
    main()
