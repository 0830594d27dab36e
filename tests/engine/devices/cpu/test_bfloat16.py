"""GEMMs on pairs of bfloat16. The portable unit has the packing and tiles of the real ones, and runs on any host."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import cpu
from support.compare import assert_same, widened
from support.kernel_cases import KINDS, TARGETS, Case
from support.non_finite import LAYERS, Layer

import lionet as ln
from lionet._engine.devices.cpu.codegen import target
from lionet._engine.devices.cpu.codegen.machine import Machine
from lionet._engine.devices.cpu.codegen.target import AVX512, NEON, host_target
from lionet._engine.devices.cpu.codegen.units import ARM_BF16, AVX512_BF16
from lionet._engine.devices.cpu.kernels import bfloat16
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.gemm.cost_model import GemmProblem, OperandInfo
from lionet._engine.devices.cpu.kernels.gemm.microkernel import UNROLL, MicroKernel, PrefetchRate, mr_by_width
from lionet._engine.devices.cpu.kernels.lowered import Kernel

GEMM_KINDS = (Case.dense, Case.stem, Case.narrow_groups, Case.long_strides, Case.matmul)


def pairs_are_cheapest(problem):
    return -problem.unit.interleave


def prefer_pairs(monkeypatch):
    cpu.clear_lowering_cache(monkeypatch)
    cpu.set_costs(monkeypatch, pairs_are_cheapest)


def in_bfloat16(arrays, device):
    return [ln.tensor(array, ln.bfloat16, device) for array in arrays]


def check_exactly(function, arrays, family, rng, monkeypatch):
    """Between guard pages and without Winograd's algorithm. Sums of small whole numbers are exact in any order."""
    device = cpu.cpu_device(cpu.with_tiny_caches(family) if rng.random() < 0.5 else family)
    expected = function(*in_bfloat16(arrays, "reference"))
    cpu.fence_buffers(monkeypatch, device, at_end=rng.random() < 0.7)
    cpu.choose_blockings_at_random(monkeypatch, rng)
    prefer_pairs(monkeypatch)
    for got, wanted in zip(ln.compile(function)(*in_bfloat16(arrays, device)), expected, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("seed", [seed for seed in range(3000, 3033) if KINDS[seed % len(KINDS)] in GEMM_KINDS])
def test_convolutions_and_matmul_on_pairs_are_exact(seed, monkeypatch):
    case = Case(seed)
    if seed % 2:
        case.spoil()
    check_exactly(lambda *tensors: case(*tensors)[:1], case.arrays, TARGETS[seed % 3], case.rng, monkeypatch)


@pytest.mark.parametrize("seed", range(12))
def test_the_padding_of_an_odd_k_spreads_no_nan(seed, monkeypatch):
    """An infinity is the last term of a sum and the first of the next row, and x / x is NaN in the lanes beyond K."""
    rng = np.random.default_rng(seed)
    k = (1, 7, 67)[seed % 3]
    a, b = (rng.choice([-2, -1, 1, 2], shape).astype(np.float32) for shape in ((13, k), (k, 37)))
    a[3, -1] = a[5, 0] = b[-1, 4] = b[0, 9] = np.inf
    transposes_a, transposes_b, is_fused = seed & 1, seed & 2, seed >= 8

    def product(a, b):
        a, b = a.T if transposes_a else a, b.T if transposes_b else b
        return [(a / a if is_fused else a) @ b]

    arrays = a.T if transposes_a else a, b.T if transposes_b else b
    check_exactly(product, arrays, TARGETS[seed // 4], rng, monkeypatch)


def test_pairs_with_dynamic_lengths(monkeypatch):
    """After the first shapes, M, N and K are arguments of the kernels, and may be odd."""
    rng, device = np.random.default_rng(0), cpu.cpu_device(replace(host_target(), name="with a cache of its own"))
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    cpu.set_costs(monkeypatch, pairs_are_cheapest)
    products = ln.compile(lambda a, b: (a.T @ b, a @ b.T))
    for shape in [(20, 36), (26, 40), (30, 44), (33, 37), (21, 67)]:
        arrays = rng.integers(-3, 4, (2, *shape))
        results = products(*in_bfloat16(arrays, device))
        for got, wanted in zip(results, products(*in_bfloat16(arrays, "reference")), strict=True):
            assert_same(got, wanted)
    assert device.backend.lowering_cache._templates._templates


# The host's own unit, if it has one. `scripts/arm_python.sh` runs these on Arm's.


@pytest.mark.parametrize("name", ["3x3", "stem"])
def test_the_hosts_unit_convolves_exactly_in_three_directions(name, monkeypatch):
    layer, rng = LAYERS[name], np.random.default_rng(0)
    arrays = [np.round(array) for array in layer.drawn(rng)]
    arrays[0][0, 1, 2, 3], arrays[2][1, 4, 0, 0] = np.inf, np.nan
    check_exactly(layer.three_directions, arrays, host_target(), rng, monkeypatch)


@pytest.mark.parametrize("rows", [1, 29])
def test_the_hosts_unit_sums_in_float32(rows, monkeypatch):
    prefer_pairs(monkeypatch)
    rng = np.random.default_rng(0)
    a, b = in_bfloat16([rng.standard_normal(shape) for shape in ((rows, 601), (75, 601))], "cpu")
    got = ln.compile(lambda a, b: a @ b.T)(a, b)
    np.testing.assert_allclose(widened(got), widened(a) @ widened(b).T, rtol=2**-8, atol=1e-4)


def test_no_bit_of_a_1d_gradient_depends_on_a_nan_outside_its_window(monkeypatch):
    """What the NaN reaches through padding is computed again. Terms cancel here, so another order would show."""
    prefer_pairs(monkeypatch)
    layer, rng = Layer((4, 9, 1, 40), 15, (1, 3), before=(0, 2), after=(0, 0)), np.random.default_rng(0)
    x, weight, dy = layer.drawn(rng)
    weight[:2], dy[:, 0], dy[:, 1] = 1 << 12, 1 << 12, -1 << 12
    weight[:2, :, :, 1:] = 0
    gradient = ln.compile(lambda *tensors: layer.three_directions(*tensors)[1])
    before = widened(gradient(*in_bfloat16([x, weight, dy], "cpu")))
    weight[5, :, 0, 0] = np.nan
    after = widened(gradient(*in_bfloat16([x, weight, dy], "cpu")))
    assert np.isnan(after[..., :-2]).all()
    np.testing.assert_array_equal(after[..., -2:], before[..., -2:])


def test_sums_under_split_k_are_rounded_before_the_epilogue(monkeypatch):
    prefer_pairs(monkeypatch)
    monkeypatch.setattr(blocking, "_k_candidates", lambda problem: [(128, 2)])
    rng = np.random.default_rng(0)
    arrays = rng.integers(0, 4, (512, 5)), rng.integers(0, 4, (512, 19))
    step = ln.compile(lambda a, b: (a.T @ b - 1000).relu())
    assert_same(step(*in_bfloat16(arrays, "cpu")), step(*in_bfloat16(arrays, "reference")))


def test_every_tie_and_its_neighbours_are_rounded_rightly():
    """Of normal numbers, since kernels may flush denormals. A NaN with only low bits must not become an infinity."""
    bits = np.arange(0x80, 0x8000, dtype=np.uint32)[:, None] << 16 | np.array([0, 1, 0x7FFF, 0x8000, 0x8001], np.uint32)
    numbers = np.concatenate([bits, bits | 1 << 31]).view(np.float32)
    with np.errstate(all="ignore"):
        assert_same(ln.tensor(numbers, device="cpu").astype(ln.bfloat16), numbers.astype(ln.bfloat16))


# What is chosen for other processors, and their code, which is only read


@pytest.mark.parametrize(
    ("features", "rows", "expected"),
    [
        ("+avx,+f16c", 1, "portable"),
        ("+avx,+f16c", 512, "FMA"),
        ("+avx512bw", 512, "FMA"),
        ("+avx512bw,+avx512bf16", 1, "AVX512-BF16"),
        ("+avx512bw,+avx512bf16", 512, "AVX512-BF16"),
        ("+avx512bw,+avx512bf16,+amx-bf16", 1, "AVX512-BF16"),
        ("+avx512bw,+avx512bf16,+amx-bf16", 512, "FMA"),
        ("+neon", 512, "FMA"),
        ("+neon,+bf16", 512, "Arm BF16"),
    ],
)
def test_the_cost_model_chooses_the_unit_for_a_dense_layer(features, rows, expected, monkeypatch):
    monkeypatch.setattr(target, "host_features", lambda: features)
    monkeypatch.setattr(target, "is_x86", lambda: "avx" in features)
    family = host_target()
    x, weight = OperandInfo(2, rows * 2048), OperandInfo(6, 2048 * 2048, is_invariant=True)
    lanes, y = family.lanes(ln.float32), OperandInfo(4, rows * 4096)
    problems = (
        GemmProblem(1, 1, rows, 2048, 1024, lanes, unit, x, weight, y, False, False, family)
        for unit in family.units(ln.bfloat16)
    )
    assert min(problems, key=blocking.cost).unit.name == expected
    assert rows == 1 or family.is_faster_in_bfloat16 == (expected != "FMA")


def inner_loop(assembly, instruction):
    """The lines of the basic block that has the most of an instruction."""
    blocks = re.split(r"^\.LBB\w+:|^\s+(?:j[a-z]+|b\.\w+)\s.*$", assembly, flags=re.MULTILINE)
    return max(blocks, key=lambda block: block.count(instruction)).splitlines()


@pytest.mark.parametrize(
    ("family", "unit", "machine", "instruction"),
    [
        (AVX512, AVX512_BF16, ("x86_64-unknown-linux-gnu", "znver5"), "vcvtneps2bf16"),
        (NEON, ARM_BF16, ("aarch64-unknown-linux-gnu", "generic", "+bf16"), "bfcvtn"),
    ],
    ids=["Zen 5", "Arm"],
)
@pytest.mark.parametrize("width", [1, 2])
def test_vectors_of_either_width_are_rounded_by_the_processor(width, family, unit, machine, instruction):
    """Which width an element falls in depends on the blocking, and software would round denormal numbers otherwise."""
    k = Kernel(replace(family, bfloat16_unit=unit.name))
    numbers = k.scratch(64, ln.float32)
    numbers.store(bfloat16.rounded(numbers.load(width * family.lanes(ln.float32))))
    assert Machine(*machine).assembly(k.text()).count(instruction) >= width


@pytest.mark.parametrize(
    ("family", "unit", "machine", "instruction"),
    [
        (AVX512, AVX512_BF16, ("x86_64-unknown-linux-gnu", "znver5"), "vdpbf16ps"),
        (AVX512, AVX512_BF16, ("x86_64-unknown-linux-gnu", "sapphirerapids"), "vdpbf16ps"),
        (NEON, ARM_BF16, ("aarch64-unknown-linux-gnu", "generic", "+bf16"), "bfdot"),
    ],
    ids=["Zen 5", "Sapphire Rapids", "Arm"],
)
def test_micro_kernels_spill_nothing_and_load_each_operand_once(family, unit, machine, instruction):
    machine, lanes = Machine(*machine), family.lanes(ln.float32)
    for vectors, mr in mr_by_width(family, unit).items():
        kernel = MicroKernel(unit, lanes, mr, vectors, (544, 1), vectors * lanes, PrefetchRate(0, 0, 0, 0))
        loop = inner_loop(machine.assembly(kernel.text()), instruction)
        products = [line for line in loop if instruction in line]
        loads = [line for line in loop if re.search(r"\(%|\[x", line)]
        assert len(products) == UNROLL * mr * vectors
        assert len(loads) <= UNROLL * (mr + vectors)
        assert not [line for line in loop if re.search(r"%rsp|\bsp\b", line)]
        # Arm needs an addition for each address of A.
        others = [line for line in loop if line.strip() and line not in products + loads]
        assert len(others) <= UNROLL * mr + 4, "\n".join(loop)
