"""ONNX's own node tests. Each passes or is refused, and none gives a wrong value."""

import runpy
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.runner import Runner
from support.onnx_models import floats, model_of, node_cases

import lionet as ln
from lionet.onnx import backend

PASSING = 1955  # of the 2,228 in onnx 1.24


def unpacked(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def check(got, expected, case):
    assert len(got) == len(expected)
    for own, theirs in zip(got, unpacked(expected), strict=True):
        if isinstance(theirs, list):  # ONNX's runner cannot compare a sequence that holds a scalar
            check(own, theirs, case)
        else:
            Runner.assert_similar_outputs([theirs], [own], case.rtol, case.atol)


def count_passing(cases):
    passing, wrong = 0, {}
    for case in cases:
        try:
            prepared = backend.prepare(case.model)
            for inputs, expected in case.data_sets:
                check(prepared.run(unpacked(inputs)), expected, case)
            passing += 1
        except ln.UnsupportedError:
            pass
        except (AssertionError, ln.LionetError) as error:
            wrong[case.name] = str(error)
    assert wrong == {}
    return passing


def test_every_node_test_passes_or_is_refused():
    assert count_passing(node_cases()) >= PASSING


def test_windows_pass_on_generated_kernels(native):
    chosen = [
        case
        for case in node_cases()
        if case.name.endswith(("pool_2d_dilations", "convtranspose_dilations", "_asymmetric_padding"))
    ]
    assert count_passing(chosen) == len(chosen) > 3


def test_the_docs_hold_the_count_and_the_present_table():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/onnx_operators.py")
    text, _, table = script["PAGE"].read_text(encoding="utf-8").partition(script["MARK"])
    assert f"{PASSING:,} pass" in text
    assert table == script["operator_table"](), "run `make docs`"


def test_inputs_and_outputs_go_by_place_or_by_name(reference):
    model = model_of("g (float[2] a, float[2] b) => (float[2] less, float[2] more) {less = Sub(a, b) more = Add(a, b)}")
    a, b = floats(2), floats(2, seed=1)
    results = backend.run_model(model, {"b": b, "a": a})
    np.testing.assert_array_equal(results["less"], a - b)
    np.testing.assert_array_equal(results[1], backend.prepare(model).run([a, b])["more"])


def test_one_node_runs_with_the_meaning_of_its_opset(reference):
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), floats(2, 3, 4)
    np.testing.assert_allclose(backend.run_node(node, [x])[0].sum(2), 1, rtol=1e-6)
    np.testing.assert_allclose(backend.run_node(node, [x], opset_version=11)[0].sum((1, 2)), 1, rtol=1e-6)


def test_it_says_what_it_can_run(reference):
    assert backend.is_compatible(model_of("g (float[2] x) => (float[2] y) {y = Relu(x)}"))
    assert not backend.is_compatible(model_of("g (float[2,2] x) => (float y) {y = Det(x)}"))
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
