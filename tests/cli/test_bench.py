import sys

import pytest
from click.testing import CliRunner
from support import public_keys

from lionet._cli import main
from lionet._cli.parameters import byte_size


def bench(words):
    return CliRunner().invoke(main, ["bench", *words.split()])


def only_result(words):
    outcome = bench(f"{words} --json --threads 1")
    assert outcome.exit_code == 0, outcome.output
    (result,) = public_keys.parsed("lionet bench", outcome.stdout)["results"]
    return result


def test_alone_as_json():
    result = only_result("mlp --batch-size 5 --image-size 6 --rounds 2 --no-graph")
    assert (result["workload"]["input_shape"], result["rounds"], result["peer"]) == ([5, 36], 2, None)
    assert result["samples_per_second"] == pytest.approx(5 / result["step_seconds"]["median"])
    assert result["first_step_seconds"].keys() == result["peak_memory"].keys() == {"cold", "warm"}


def test_beside_pytorch_as_text():
    pytest.importorskip("torch")
    outcome = bench("cnn --vs torch --batch-size 4 --rounds 1")
    assert outcome.exit_code == 0, outcome.output
    for expected in ("cnn: training on 4x1x28x28", "tuned PyTorch (", "losses within", "x (quartiles", "images/s"):
        assert expected in outcome.output


def test_beside_onnxruntime():
    for package in ("torch", "onnx", "onnxruntime"):
        pytest.importorskip(package)
    result = only_result("resnet18-infer --vs onnxruntime --batch-size 2 --image-size 32 --rounds 1")
    peer = result["peer"]
    assert peer["difference"] < 1e-4
    assert peer["speedup"]["median"] == pytest.approx(peer["step_seconds"]["median"] / result["step_seconds"]["median"])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = bench("mlp --vs torch")
    assert outcome.exit_code == 1
    assert "needs the torch package" in outcome.output and "[bench]" in outcome.output


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("vgg", 1, "no workload 'vgg'"),
        ("cnn --image-size 4", 1, "conv1"),
        ("mlp --no-graph --profile", 1, "need a compiled step"),
        ("mlp cnn --trace out.json", 2, "name one workload"),
        ("mlp --dot no/such/folder/out.dot", 2, "folder that exists"),
        ("mlp --memory-limit lots", 2, "like 900MB"),
        ("mlp --memory-limit 1,5GB", 2, "like 900MB"),
        ("mlp --seconds nan", 2, "finite"),
    ],
)
def test_mistakes_are_named(words, status, message):
    outcome = bench(words)
    assert outcome.exit_code == status
    assert message in outcome.output


def test_sizes():
    sizes = {"900MB": 900_000_000, "1.5 GiB": 3 << 29, "2g": 2_000_000_000, "4096": 4096, "12 B": 12, "3kB": 3000}
    assert {text: byte_size(text) for text in sizes} == sizes
