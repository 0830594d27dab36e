"""Fine-tuning an ONNX classifier with `lionet train`."""

import json

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper
from support import colours
from support.colours import by_index, lionet

from lionet._training import plots

REFERENCE = ("--device", "reference")
SCALED = ("--scale", "1/255", *REFERENCE)
node = helper.make_node
POOLED = [node("GlobalAveragePool", ["features"], ["pooled"]), node("Flatten", ["pooled"], ["flat"])]
HEADS = {
    "gemm": [*POOLED, node("Gemm", ["flat", "dense", "bias"], ["z"], alpha=2.0), node("Softmax", ["z"], ["y"])],
    "matmul": [*POOLED, node("MatMul", ["flat", "dense"], ["z"]), node("Add", ["bias", "z"], ["y"])],
    "conv": [node("Conv", ["features", "pointwise", "bias"], ["z"]), node("GlobalAveragePool", ["z"], ["y"])],
    "none": [*POOLED, node("Tanh", ["flat"], ["y"])],
}


@pytest.fixture(autouse=True)
def _files(monkeypatch, tmp_path):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.touch())
    monkeypatch.chdir(tmp_path)
    colours.write_photos(tmp_path / "photos")
    (tmp_path / "photo.png").write_bytes(colours.png((200, 90, 30)))


def write_model(head, batch="batch", classes=3):
    rng = np.random.default_rng(0)
    shapes = {"filters": (4, 3, 3, 3), "dense": (4, classes), "pointwise": (classes, 4, 1, 1), "bias": (classes,)}
    arrays = {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    graph = helper.make_graph(
        [node("Conv", ["x", "filters"], ["features"]), *HEADS[head]],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, 3, 6, 6])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "net.onnx")
    return arrays


def predicted(*words):
    (result,) = json.loads(lionet("predict", *words, "photo.png", "--json", *REFERENCE).stdout)
    return by_index(result["predictions"])


@pytest.mark.parametrize(("head", "batch"), [("gemm", "batch"), ("matmul", 1), ("conv", 5)])
def test_a_new_head_learns_and_the_run_opens_again(head, batch):
    arrays = write_model(head, batch, classes=7)
    words = ["train", "net.onnx", "photos", *SCALED, "--out", "run"]
    assert "the last layer is new" in lionet(*words, "--epochs", 2).stdout
    assert lionet(*words, "--epochs", 4, "--resume").stdout.endswith("test accuracy 100.0%\n")
    state = safetensors.numpy.load_file("run/model.safetensors")
    assert set(state) == {"net.filters", "head.weight", "head.bias"}
    assert 0 < abs(state["net.filters"] - arrays["filters"]).max() < 0.01

    logits = state["head.weight"] @ state["net.filters"].sum((2, 3)) @ [200, 90, 30] / 255 + state["head.bias"]
    wanted = pytest.approx(np.exp(logits) / np.exp(logits).sum(), abs=1e-5)
    assert "--factory FILE.onnx" in lionet("predict", "run", "photo.png", status=1).stderr
    assert predicted("run", "--factory", "net.onnx") == wanted
    lionet("convert", "run", "tuned.onnx", "--factory", "net.onnx")
    assert predicted("tuned.onnx") == wanted
    if batch == 5:
        return  # that file ends in a Slice, so its head is never kept
    again = ["train", "tuned.onnx", "photos", "--epochs", 1, "--lr", 1e-9, *REFERENCE, "--out", "again"]
    assert "last layer is kept" in lionet(*again).stdout
    assert predicted("again", "--factory", "tuned.onnx") == wanted


@pytest.mark.parametrize("head", ["gemm", "matmul", "conv"])
def test_the_head_is_kept_for_the_same_classes(tmp_path, head):
    arrays = write_model(head)
    for folder in list(tmp_path.glob("photos/*/*")):
        folder.rename(folder.with_name(str(list(colours.COLOURS).index(folder.name))))
    lionet("train", "net.onnx", "photos", *SCALED, "--epochs", 1, "--lr", 1e-9, "--freeze", "--out", "run")
    assert predicted("run", "--factory", "net.onnx") == pytest.approx(predicted("net.onnx", *SCALED), abs=1e-5)
    np.testing.assert_array_equal(
        safetensors.numpy.load_file("run/model.safetensors")["net.filters"], arrays["filters"]
    )


def test_refusals():
    write_model("gemm")
    assert "does not say how pixels are scaled" in lionet("train", "net.onnx", "photos", status=1).stderr
    assert "are for ONNX and Hugging Face" in lionet("train", "cnn", "photos", *SCALED, status=1).stderr
    write_model("none")
    assert "(Tanh), and not from a Gemm" in lionet("train", "net.onnx", "photos", *SCALED, status=1).stderr
