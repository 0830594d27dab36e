"""Flash attention and its gradients against NumPy in float64, with each tiling, between guard pages."""

import numpy as np
import pytest
from support import cpu, kernel_cases
from support.attention import (
    DEPTH,
    MASKS,
    TOLERANCES,
    WIDTH,
    assert_all_close,
    bias,
    check,
    computed,
    drawn,
    expected,
    padding,
    with_gradients,
)
from support.compare import assert_close, assert_same, widened
from support.drawing import exact

import lionet as ln
from lionet._engine.devices.cpu.codegen.target import Target
from lionet._engine.devices.cpu.codegen.units import PORTABLE_BF16
from lionet._engine.devices.cpu.kernels.attention.tiles import COLUMNS, ROWS, WIDEST_PANEL
from lionet.nn import functional as F

each_tiling = pytest.mark.parametrize("family", kernel_cases.TARGETS, ids=lambda family: family.name)


def fenced(monkeypatch, family=None, *, at_end=True):
    device = cpu.cpu_device(family)
    cpu.fence_buffers(monkeypatch, device, at_end=at_end)
    return device


@each_tiling
def test_every_remainder_of_a_panel(family, monkeypatch):
    """Each of the lengths takes every remainder of the vectors, the panels and the micro-kernel's rows."""
    device = fenced(monkeypatch, family)
    for extra in range(WIDEST_PANEL if family.vector_bytes == 64 else 24):
        check(device, *drawn(2 + extra, ROWS + 20 - extra), is_causal=False)


LENGTHS = [(COLUMNS + 37, ROWS + 1), (ROWS - 1, 2 * COLUMNS + 3), (2 * ROWS, 2 * ROWS), (7, 3)]


@each_tiling
@pytest.mark.parametrize("kind", MASKS)
def test_each_kind_of_mask(kind, family, monkeypatch):
    device = fenced(monkeypatch, family, at_end=kind != "causal")
    for queries, keys in LENGTHS:
        mask, is_causal = MASKS[kind](queries, keys)
        check(device, *drawn(queries, keys), mask, is_causal=is_causal)


@each_tiling
def test_one_query_against_a_long_cache(family, monkeypatch):
    device = fenced(monkeypatch, family)
    for keys in (2, ROWS, 7 * ROWS + 5):
        check(device, *drawn(1, keys, depth=19, width=17), padding(keys))


@pytest.mark.parametrize("dtype", [ln.bfloat16, ln.float16, ln.float64], ids=str)
def test_other_types(dtype, monkeypatch):
    mask = bias(70, 110).astype(dtype)
    check(fenced(monkeypatch), *drawn(70, 110, dtype, depth=16, width=21), mask, is_causal=True)


def test_odd_masks_and_axes_that_broadcast(monkeypatch, native):
    device = fenced(monkeypatch)
    q, k, v, dy = drawn(40, 50)
    arrays = q[0], k[:1, :1], v, dy, np.arange(40)[:, None] % 3 > 0
    assert_all_close(computed(device, *arrays, prepare=lambda eager: eager), expected(*arrays))
    check(device, *drawn(1, 9, batch=()), is_causal=True)


def test_a_query_behind_a_finite_mask_keeps_its_gradient():
    """Its log-sum-exp, as a single float32, would be the mask's own number."""
    q, k, v, dy = drawn(7, 30)
    lowest = np.full((2, 7, 30), np.finfo(np.float32).min)
    y, _, _, dv = computed(cpu.cpu_device(), q, k, v, dy, lowest, is_causal=True)
    wanted = expected(0 * q, k, v, dy, is_causal=True)
    assert_all_close([y, dv], [wanted[0], wanted[3]])


def test_slices_of_one_projection_in_groups_of_heads(monkeypatch):
    def step(joined, dy):
        heads = joined.reshape(2, 45, 8, DEPTH).swapaxes(1, 2)
        y = F.scaled_dot_product_attention(heads[:, :4], heads[:, 4:6], heads[:, 6:], is_causal=True, enable_gqa=True)
        return y, ln.grad((y * dy).sum(), joined)

    device, rng = fenced(monkeypatch), np.random.default_rng(0)
    joined, dy = (rng.standard_normal(shape, np.float32) for shape in ((2, 45, 8 * DEPTH), (2, 4, 45, DEPTH)))
    got = ln.compile(step)(exact(joined, device=device, requires_grad=True), exact(dy, device=device))
    heads, groups = joined.reshape(2, 45, 8, DEPTH).swapaxes(1, 2), (2, 2, -1, 45, DEPTH)
    y, *gradients, _ = expected(*(x.reshape(groups) for x in (*np.split(heads, [4, 6], 1), dy)), is_causal=True)
    gradient = np.concatenate([each.reshape(2, -1, 45, DEPTH) for each in gradients], 1).swapaxes(1, 2)
    assert_all_close([x.numpy() for x in got], [y.reshape(dy.shape), gradient.reshape(joined.shape)])


@pytest.mark.parametrize("queries", [1, ROWS + 9])
def test_dropout_keeps_the_weights_that_the_function_dropout_would(queries, monkeypatch):
    arrays = drawn(queries, 2 * ROWS + 1)
    ln.seed(3)
    factors = F.dropout(ln.ones((2, 2, queries, 2 * ROWS + 1), ln.float64, device="reference"), 0.3).numpy()
    for device in ("reference", fenced(monkeypatch)):
        ln.seed(3)
        assert_all_close(computed(device, *arrays, dropout_p=0.3), expected(*arrays, factors=factors))


def test_a_mask_can_be_trained():
    def step(q, k, v, dy, mask):
        return ln.grad((F.scaled_dot_product_attention(q, k, v, mask, is_causal=True) * dy).sum(), mask)

    arrays = *drawn(7, 30), bias(7, 30)
    got = ln.compile(step)(*(exact(x, device=cpu.cpu_device(), requires_grad=x is arrays[-1]) for x in arrays))
    assert_close(got, expected(*arrays, is_causal=True)[-1].sum(0), tolerance=TOLERANCES[ln.float32])


@pytest.mark.parametrize("spoilt", [np.nan, np.inf])
@pytest.mark.parametrize("queries", [1, 50])
def test_a_masked_key_or_value_changes_no_bit(queries, spoilt):
    device, (q, k, v, dy), seen = cpu.cpu_device(), drawn(queries, 120), padding(120) & (np.arange(120) % 5 > 0)
    clean = computed(device, q, k, v, dy, seen)
    k, v = (np.where(seen.mT, x, spoilt) for x in (k, v))
    for got, wanted in zip(computed(device, q, k, v, dy, seen), clean, strict=True):
        assert_same(got, wanted)
    assert_close(F.scaled_dot_product_attention(exact(q, device="reference"), k, v, seen), clean[0])


@pytest.mark.parametrize("operand", [1, 2], ids=["key", "value"])
def test_a_nan_reaches_just_the_queries_that_see_it(operand):
    device, arrays = cpu.cpu_device(), drawn(120, 120)
    clean = computed(device, *arrays, is_causal=True)
    arrays[operand][..., 100, :] = np.nan
    for got, wanted in zip(computed(device, *arrays, is_causal=True)[:2], clean, strict=False):
        assert_same(got[..., :100, :], wanted[..., :100, :])
        assert np.isnan(got[..., 100:, :]).all()


def test_the_same_bits_on_any_number_of_threads():
    arrays = drawn(300, 300)
    one, several = (computed(cpu.cpu_device(thread_count=count), *arrays, is_causal=True) for count in (1, 3))
    for got, wanted in zip(several, one, strict=True):
        assert_same(got, wanted)


def test_new_lengths_and_batch_sizes_need_no_new_code(monkeypatch):
    cpu.clear_lowering_cache(monkeypatch)
    device, texts = cpu.cpu_device(), set()
    add = device.backend.compiler.add

    def noting(text, title=""):
        texts.update([text] if title.startswith("attention") else [])
        return add(text, title)

    monkeypatch.setattr(device.backend.compiler, "add", noting)
    for batch, queries, keys in ((2, 30, 30), (3, 8, 301), (40, 129, 2)):
        computed(device, *drawn(queries, keys, batch=(batch, 2)), is_causal=True)
    assert len(texts) == 3  # the result, the gradients, and the sum of the parts of dq


def test_heads_of_new_depths_and_widths():
    device = cpu.cpu_device()
    for depth, width in ((DEPTH, WIDTH), (4, 12), (12, 12)):
        arrays = drawn(130, 130, depth=depth, width=width)
        assert_all_close(computed(device, *arrays, prepare=lambda function: function), expected(*arrays))


def test_memory_is_linear_in_the_length():
    arrays = [exact(x, device=cpu.cpu_device(), requires_grad=True) for x in drawn(2048, 2048, batch=(2, 2))]
    step = ln.compile(lambda *xs: with_gradients(*xs, is_causal=True), memory_limit=8 << 20)  # the scores have 64 MiB
    assert np.isfinite(step(*arrays)[1].numpy()).all()


# On pairs of bfloat16: by the host's unit if it has one, and by the portable one, which has the same packing and tiles.


@pytest.fixture
def on_pairs(monkeypatch):
    def with_pairs(target, dtype):
        return next((unit for unit in target.units(dtype) if unit.interleave > 1), PORTABLE_BF16)

    cpu.clear_lowering_cache(monkeypatch)
    monkeypatch.setattr(Target, "fastest_unit", with_pairs)


@pytest.mark.parametrize(
    ("kind", "family"), [*zip(("causal", "padding", "window"), kernel_cases.TARGETS, strict=True)], ids=range(3)
)
def test_masks_and_odd_lengths_on_pairs(kind, family, on_pairs, monkeypatch):
    device = fenced(monkeypatch, family)
    for queries, keys in LENGTHS:
        mask, is_causal = MASKS[kind](queries, keys)
        check(device, *drawn(queries, keys, ln.bfloat16), mask, is_causal=is_causal)


def test_keys_after_the_last_causal_query_get_no_gradient_on_pairs(on_pairs, monkeypatch):
    device = fenced(monkeypatch, kernel_cases.TARGETS[0])
    for queries in (3, 8, 9, 21):  # the last ends in either vector of a panel
        check(device, *drawn(queries, 40, ln.bfloat16), is_causal=True)


def test_a_masked_nan_changes_no_bit_on_pairs(on_pairs):
    device, (q, k, v, dy) = cpu.cpu_device(), drawn(51, 121, ln.bfloat16)
    seen = padding(121) & (np.arange(121) % 5 > 0)
    clean = computed(device, q, k, v, dy, seen)
    k, v = (np.where(seen.mT, x, np.nan).astype(ln.bfloat16) for x in (k, v))
    for got, wanted in zip(computed(device, q, k, v, dy, seen), clean, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("depth", [16, 24], ids=["a scale of 1/4", "a scale that would round q"])
def test_pairs_are_as_accurate_as_pytorchs_autocast(depth, on_pairs):
    """Both round the weights and the scores' gradient, so the errors of y and dq differ only by chance."""
    torch = pytest.importorskip("torch")
    arrays = drawn(300, 300, ln.bfloat16, depth=depth, width=depth)
    *leaves, dy = (torch.tensor(x.astype(np.float32), requires_grad=True) for x in arrays)
    with torch.autocast("cpu", torch.bfloat16):
        y = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True).float()
    theirs = [x.detach().numpy() for x in (y, *torch.autograd.grad(y, leaves, dy))]
    ours = computed(cpu.cpu_device(), *arrays, is_causal=True)
    for got, peer, wanted in zip(ours, theirs, expected(*arrays, is_causal=True), strict=False):
        assert np.linalg.norm(widened(got) - wanted) <= 1.02 * np.linalg.norm(peer - wanted)
