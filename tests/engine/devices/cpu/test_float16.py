"""Conversions of float16, with the processor's instructions and without."""

import numpy as np
import pytest
from support import cpu

import lionet as ln
from lionet._engine.devices.cpu.codegen import target
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.codegen.machine import Machine

ALL = np.arange(1 << 16).astype(np.uint16).view(np.float16)
each_way = pytest.mark.parametrize("family", [None, target.SSE], ids=["this processor", "without F16C"])


def assert_cast_like_numpy(array, dtype, family):
    got = ln.tensor(array, device=cpu.cpu_device(family)).astype(dtype).numpy()
    with np.errstate(all="ignore"):
        expected = array.astype(dtype)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


@each_way
def test_every_number_is_widened_exactly(family):
    assert_cast_like_numpy(ALL, ln.float32, family)


@each_way
def test_every_tie_and_its_neighbours_are_rounded_rightly(family):
    exact = np.append(ALL[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (exact[:-1] + exact[1:]) / 2
    others = np.array([1e-45, 1e-30, 1e5, 3e38, np.inf, np.nan], np.float32)
    sizes = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), others])
    assert_cast_like_numpy(np.concatenate([sizes, -sizes]), ln.float16, family)


@pytest.mark.parametrize(("processor", "features"), [("nehalem", "-avx,-f16c"), ("sandybridge", "+avx,-f16c")])
def test_old_processors_need_no_helpers(processor, features, monkeypatch):
    monkeypatch.setattr(target, "host_features", lambda: features)
    monkeypatch.setattr(target, "is_x86", lambda: True)
    family = target.host_target()
    monkeypatch.undo()
    device, texts, add = cpu.cpu_device(family), [], Compiler.add
    cpu.clear_lowering_cache(monkeypatch)
    monkeypatch.setattr(Compiler, "add", lambda self, text, title="": texts.append(text) or add(self, text, title))
    ln.compile(lambda x: x + x)(ln.ones(37, ln.float16, device=device))
    (text,) = texts
    code = Machine("x86_64-unknown-linux-gnu", processor).object_file(text)
    assert b"__extend" not in code
    assert b"__trunc" not in code
