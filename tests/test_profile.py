"""The profile and the drawing of a compiled function."""

import json
import re

import numpy as np
import pytest

import lionet as ln
from lionet import zoo

X = np.zeros((8, 1, 28, 28), np.float32)


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    return ln.compile(zoo.create("cnn", 10))


def test_kernels_carry_their_layer_and_their_operations(compiled):
    profile = ln.profile(compiled, X)
    flops = {kernel.layer: kernel.flops for kernel in profile.kernels if re.fullmatch("matmul|conv[^:]*", kernel.name)}
    products = {"conv1": 20 * 24 * 24 * 25, "conv2": 50 * 8 * 8 * 500, "fc1": 500 * 800, "fc2": 10 * 500}
    assert flops == {layer: 2 * 8 * count for layer, count in products.items()}
    assert all(kernel.seconds > 0 for kernel in profile.kernels)
    assert all(word in str(profile) for word in ("GFLOP/s", "of peak", "conv2", "reference fallbacks: none"))


def test_a_fallback_is_visible():
    x = ln.tensor(np.ones((9, 9), np.int64), device="cpu")
    assert "reference fallbacks: MatMul" in str(ln.profile(ln.compile(lambda x: x @ x), x))


def test_the_trace_has_an_event_for_each_kernel(compiled, tmp_path):
    profile = ln.profile(compiled, X)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["layer"] for event in events] == [kernel.layer for kernel in profile.kernels]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.seconds * 1e6)


def test_the_drawing_joins_only_nodes_that_it_has(compiled, tmp_path):
    ln.draw(compiled, X, path=tmp_path / "step.dot")
    text = (tmp_path / "step.dot").read_text()
    nodes, edges = set(re.findall(r"^  (\w+) \[label", text, re.M)), re.findall(r"(\w+) -> (\w+)", text)
    assert {node for edge in edges for node in edge} == nodes
    assert "MaxPool" in text
    assert "conv2" in text


def test_a_plain_function_is_refused():
    with pytest.raises(TypeError, match=r"ln\.compile"):
        ln.profile(abs, X)
