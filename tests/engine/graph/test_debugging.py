"""LIONET_DEBUG shows each stage of the compiler, and the verifier notices a pass that breaks the graph."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lionet as ln
from lionet import nn, optim
from lionet._engine.core.device import get_device
from lionet._engine.core.ir import Symbol
from lionet._engine.core.layout import Layout
from lionet._engine.core.value import Spec
from lionet._engine.graph import planning
from lionet._engine.graph.arena import Arena


def run_step():
    device = get_device("cpu")
    device.backend.lowering_cache._entries.clear()  # as in a new process
    weight, bias, x = (nn.Parameter(ln.tensor(np.ones(shape), device=device)) for shape in ((32, 16), 32, (8, 16)))
    optimizer = optim.SGD([weight, bias], lr=0.5)
    ln.compile(lambda: optimizer.minimize(ln.relu((x @ weight.T + bias)[:, 1:]).square().sum()))()


def sections(text):
    return dict(re.findall(r"^== ([^,\n]*) ==\n((?:(?!== ).*\n)*)", text, re.MULTILINE))


def test_the_graph_after_each_pass_and_the_plan(monkeypatch, capsys):
    monkeypatch.setenv("LIONET_DEBUG", "passes,plan")
    run_step()
    found = sections(capsys.readouterr().err)
    passes = ["tracing", "simplify", "layouts", "inlining", "fusion and scheduling"]
    assert list(found) == [*(f"after {name}" for name in passes), "plan"]
    assert ["Sgd(" in found[f"after {name}"] for name in passes[:2]] == [True, False]
    assert "inlined" in found["after inlining"]
    assert re.search(r"group \d+, reading .*\n .* = MatMul\(.*\n .* = Add\(", found["after fusion and scheduling"])
    assert "float32[32, 16], updated in place" in found["plan"]
    assert re.search(r"matmul: .* -> .*M x N x K = (8 x 32|32 x 8) x 16 in blocks of .*MR x NR", found["plan"])


@pytest.mark.parametrize(
    ("channels", "groups", "expected"),
    [
        (3, 1, r"conv: .*im2col GEMM, M x N x K = 1568 x 3 x 27 in blocks of .*split-K 1"),
        (64, 1, r"conv, Winograd \dx\d: .*batched GEMM, M x N x K = \d+ x 64 x 64 in blocks of"),
        (64, 64, r"depthwise conv: .*stencil in blocks of \d+ rows x \d+ channels"),
    ],
)
def test_the_plan_names_a_convolutions_algorithm_and_blocking(channels, groups, expected, monkeypatch, capsys):
    monkeypatch.setenv("LIONET_DEBUG", "plan")
    shapes = (2, channels, 28, 28), (channels, channels // groups, 3, 3)
    x, weight = (ln.tensor(np.ones(shape, np.float32), device="cpu") for shape in shapes)
    ln.compile(lambda x, weight: nn.functional.conv2d(x, weight, padding=1, groups=groups))(x, weight)
    assert re.search(expected, sections(capsys.readouterr().err)["plan"])


def test_each_kernels_code_even_if_it_is_cached(monkeypatch, capsys):
    run_step()
    assert not capsys.readouterr().err
    monkeypatch.setenv("LIONET_DEBUG", "llvm,asm")
    run_step()
    found = sections(capsys.readouterr().err)
    assert "define void @kernel" in found["LLVM IR of matmul"]
    assert re.search(r"\b(vfmadd\w+|fmla)\b", found["assembly of the GEMM micro-kernel"])


def reorder(graph, *_):
    graph.nodes.reverse()


def retype(graph, *_):
    node = graph.nodes[0]
    node.outputs = (Symbol(Spec((3,), ln.int32), node.outputs[0].device),)
    node.outputs[0].node = node


def overreach(layouts, *_):
    view = next(iter(layouts.bases))
    layouts.of[view] = Layout(layouts.strides(view), 10_000)


def overlap(arena: Arena, *_):
    arena.offsets = dict.fromkeys(arena.offsets, 0)


@pytest.mark.parametrize(
    ("name", "corrupt", "words"),
    [
        ("simplify", reorder, "after simplify, .* not defined before it"),
        ("simplify", retype, r"after simplify, .* not \[int32\[3\]\]"),
        ("choose_layouts", overreach, "after layouts, a view .* reaches outside"),
        ("find_inlined", lambda inlined, graph, *_: inlined.update(graph.results), "after inlining, a result"),
        ("schedule", lambda groups, *_: groups.reverse(), "after fusion and scheduling, .* not stored"),
        ("place", overlap, "after memory planning, two live buffers overlap"),
    ],
)
def test_the_verifier_names_the_pass_that_went_wrong(name, corrupt, words, monkeypatch):
    right = getattr(planning, name)

    def wrong(*args, **kwargs):
        result = right(*args, **kwargs)
        corrupt(result, *args)
        return result

    monkeypatch.setattr(planning, name, wrong)
    with pytest.raises(AssertionError, match=words):
        run_step()


def test_the_manuals_excerpts_of_the_passes_are_real(tmp_path):
    page = (Path(__file__).parents[3] / "docs/architecture.md").read_text(encoding="utf-8")
    script = tmp_path / "step.py"
    script.write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    settings = os.environ | {"LIONET_DEBUG": "passes", "LIONET_DEVICE": "cpu"}
    found = sections(subprocess.run([sys.executable, script], env=settings, capture_output=True, text=True).stderr)
    excerpts = re.findall(r"```text\n== (after .*?) ==\n(.*?)```", page, re.DOTALL)
    assert len(excerpts) == 3
    for title, excerpt in excerpts:
        assert [line for line in excerpt.splitlines() if line.removesuffix("...") not in found[title]] == []
