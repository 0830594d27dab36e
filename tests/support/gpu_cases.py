"""Random attention, vector kernels and library calls on emulated CUDA, against NumPy in float64.

PYTHONPATH=tests python -m support.gpu_cases 0 500     to try many seeds
"""

import sys
import warnings

import numpy as np
import pytest
from support import attention, gpu, kernel_cases, nvidia
from support.compare import assert_close, assert_same
from support.drawing import as_view, exact

import lionet as ln
from lionet._engine.devices.gpu import library
from lionet._engine.devices.gpu.kernels import lowered
from lionet._engine.devices.gpu.kernels.attention import stored, tiles
from lionet.nn import functional as F


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _on_views(function, views, tensors):
    """The views are taken inside the compiled function, so that its kernels get their strides and offsets."""
    step = ln.compile(lambda *bases: function(*(view(base) for view, base in zip(views, bases, strict=True))))
    return [each.numpy() for each in step(*tensors)]


def check_attention(rng, patch):
    """Any form, with broadcast batches, strided operands, and NaNs in the keys that no query sees."""
    device = nvidia.device_with_libraries(patch)[0]
    patch.setattr(stored, "MANY_KEYS", _pick(rng, 0, stored.MANY_KEYS))
    if rng.random() < 0.3:
        patch.setattr(tiles, "choose_tile", lambda *_: tiles.FOR_CPUS)
    queries, keys = _pick(rng, 1, 3, 8, 9, 35), _pick(rng, 1, 2, 9, 32, 41)
    depth, width = _pick(rng, 1, 3, 8, 34), _pick(rng, 1, 5, 16, 33)
    dtype = _pick(rng, ln.float32, ln.float64, ln.float16, ln.bfloat16)
    batches = [_pick(rng, (2, 2), (2, 2), (1, 2), (2, 1), (2,), ()) for _ in range(3)]
    batches.append(np.broadcast_shapes(*batches))
    matrices = (queries, depth), (keys, depth), (keys, width), (queries, width)
    q, k, v, dy = (rng.standard_normal(a + b).astype(dtype) for a, b in zip(batches, matrices, strict=True))
    dy = (dy / np.sqrt(queries * width)).astype(dtype)  # the tolerances are for gradients whose terms add up to about 1

    scores = (*np.broadcast_shapes(*batches[:2]), queries, keys)
    padding, bias = rng.random(keys) < 0.6, rng.standard_normal(scores).astype(dtype)
    mask = _pick(rng, None, padding, padding, bias, rng.random(scores[-2:]) < 0.3, rng.random((queries, 1)) < 0.7)
    is_causal, dropout = _pick(rng, False, True), _pick(rng, 0, 0, 0.3)
    ln.seed(3)
    factors = F.dropout(ln.ones(scores, ln.float64, device="reference"), dropout).numpy()
    expected = attention.expected(q, k, v, dy, mask, is_causal=is_causal, factors=factors)

    if mask is padding:
        k[..., ~padding, :] = v[..., ~padding, :] = _pick(rng, np.nan, np.inf)
    bases, views = zip(*(as_view(rng, x) for x in (q, k, v, dy, mask) if x is not None), strict=True)
    tensors = [exact(x, device=device, requires_grad=place < 3) for place, x in enumerate(bases)]
    ln.seed(3)
    got = _on_views(lambda *xs: attention.with_gradients(*xs, is_causal=is_causal, dropout_p=dropout), views, tensors)
    attention.assert_all_close(got, expected)


def check_vectors(rng, patch):
    """Operands of any type are cut from longer rows, broadcast or scattered, and start at any address."""
    patch.setattr(lowered, "GENERIC_BELOW", 0)
    device, shape = (
        gpu.emulated_cuda_device(),
        (_pick(rng, 1, 2, 3), _pick(rng, 1, 2, 4), _pick(rng, 2, 3, 4, 8, 12, 16)),
    )

    def operand():
        """Its elements, the array that holds them, and the view."""
        own_shape = tuple(_pick(rng, length, length, length, 1) for length in shape)
        dtype = _pick(rng, ln.uint8, ln.int64, ln.float16, ln.bfloat16, ln.float32, ln.float64)
        before, after = _pick(rng, 0, 0, 1, 2, 4, 8), _pick(rng, 0, 0, 0, 1, 4, 8)
        rows = rng.integers(0, 5, (*own_shape[:-1], before + own_shape[-1] + after)).astype(dtype)
        columns = slice(before, before + own_shape[-1])
        base, view = (rows, lambda x: x) if rng.random() < 0.7 else as_view(rng, rows)
        return rows[..., columns].astype(np.float32), base, lambda x: view(x)[..., columns].astype(ln.float32)

    def at_any_address(array):
        skipped = _pick(rng, 0, 0, 1, 2)
        return exact(np.concatenate([np.ones(skipped, array.dtype), array.ravel()]), device=device)[skipped:]

    def results(*xs):
        products = [a * b - c for a, b, c in zip(xs[::3], xs[1::3], xs[2::3], strict=True)]
        return [*(y.astype(result_dtype) for y in products), *(y > 2 for y in products)]

    arrays, bases, views = zip(*(operand() for _ in range(12)), strict=True)
    result_dtype = _pick(rng, ln.bfloat16, ln.float32, ln.int64)
    got = _on_views(results, views, [at_any_address(base).reshape(base.shape) for base in bases])
    for y, expected in zip(got, results(*arrays), strict=True):
        assert_same(y, expected)


def check_libraries(rng, patch):
    """A matmul or a convolution in any layout, with work before and after it, through cuBLAS's or cuDNN's calls."""
    device, kinds = nvidia.device_with_libraries(patch)[0], kernel_cases.KINDS
    kind = _pick(rng, kernel_cases.Case.matmul, kernel_cases.Case.matmul, kernel_cases.Case.dense)
    patch.setattr(kernel_cases, "CHANNELS", (1, 2, 3, 8, 9))
    patch.setattr(kernel_cases, "LONG_SIDES", (12,))
    case = kernel_cases.Case(int(rng.integers(1 << 20)) * len(kinds) + kinds.index(kind))
    is_mixed = _pick(rng, False, True)

    def results(*arrays):
        with ln.autocast(dtype=ln.float16, enabled=is_mixed):
            return case(*arrays)

    got = ln.compile(results)(*(ln.tensor(array, device=device) for array in case.arrays))
    for y, expected in zip(got, results(*(ln.tensor(x, device="reference") for x in case.arrays)), strict=True):
        assert_close(y, expected.numpy(), note=f"{[array.shape for array in case.arrays]}\n{case.source}")


CHECKS = (check_attention, check_vectors, check_libraries)


def check(kind, seed):
    rng = np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("error", ".*has disabled")
        patch.setattr(lowered, "GENERIC_BELOW", _pick(rng, 0, 1 << 60))
        patch.setattr(lowered, "WIDE_FROM", _pick(rng, 0, lowered.WIDE_FROM))
        patch.setattr(library, "MIN_CALL_FLOPS", _pick(rng, 0, library.MIN_CALL_FLOPS))
        kind(rng, patch)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(seed, end=" ", flush=True)
        for kind in CHECKS:
            check(kind, seed)
