"""`lionet convert`."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from PIL import Image
from support import runs
from support.caffe_files import CAFFE, DATA, header, in_opencv, layer, needs_shared, write_model
from support.compare import assert_close
from support.exported import Exported, drawn

import lionet as ln
from lionet import singa
from lionet._checkpoint.singa import snapshots
from lionet._cli import main

pytestmark = pytest.mark.usefixtures("reference")

FACTORY = "from support.runs import network\ndef net(): return network()"


def lionet(*words, status=0):
    outcome = CliRunner().invoke(main, list(map(str, words)))
    assert outcome.exit_code == status, (outcome.output, outcome.exception)
    return outcome.stdout if status == 0 else outcome.output


def predictions(folder, *model):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)).save(folder / "a.png")
    return lionet("predict", *model, folder / "a.png")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("lionet._training.plots.draw", lambda _, path: path.write_bytes(b""))
    runs.train(tmp_path / "run", epochs=1)
    (tmp_path / "net.py").write_text(FACTORY)
    return tmp_path / "run"


def test_a_run_keeps_its_classes_and_preprocessing(run, tmp_path):
    factory = ("--factory", f"{tmp_path / 'net.py'}:net")
    assert "--factory" in lionet("convert", run, tmp_path / "run.onnx", status=1)
    lionet("convert", run, tmp_path / "run.onnx", *factory)
    net = runs.network().eval()
    net.load_state_dict(ln.load(run / "model.safetensors"))
    Exported(tmp_path / "run.onnx").check(net, drawn(5, 1, 4, 4))
    expected = predictions(tmp_path, run, *factory)
    assert predictions(tmp_path, tmp_path / "run.onnx") == expected

    lionet("convert", tmp_path / "run.onnx", tmp_path / "back.safetensors")
    assert predictions(tmp_path, tmp_path / "back.safetensors", *factory) == expected


def test_a_checkpoint_becomes_a_model_without_running_code(run, tmp_path):
    lionet("convert", runs.checkpoints(run)[-1], tmp_path / "model.safetensors")
    assert runs.weights(tmp_path) == runs.weights(run)
    assert json.loads(ln.load_metadata(tmp_path / "model.safetensors")["model"])["input_shape"] == [1, 4, 4]


def test_a_zoo_name_with_weights(tmp_path):
    net = ln.zoo.create("resnet20")
    net(drawn(2, 3, 32, 32))
    ln.save(tmp_path / "weights.safetensors", net)
    weights = ("--weights", tmp_path / "weights.safetensors")
    lionet("convert", "resnet20", tmp_path / "net.onnx", *weights)
    assert predictions(tmp_path, tmp_path / "net.onnx") == predictions(tmp_path, "resnet20", *weights)


@needs_shared
def test_caffe_to_both_formats(tmp_path):
    files, x = (CAFFE / "lenet.prototxt", CAFFE / "lenet.caffemodel"), drawn(3, 1, 28, 28)
    lionet("convert", files[1], tmp_path / "lenet.onnx")
    assert_close(Exported(tmp_path / "lenet.onnx")(x)[0], in_opencv(*files, x), tolerance=1e-5)

    lionet("convert", files[0], tmp_path / "lenet.safetensors")
    net = ln.caffe.load(files[0])
    net.load_state_dict(safetensors.numpy.load_file(tmp_path / "lenet.safetensors"))
    assert_close(net(x), in_opencv(*files, x), tolerance=1e-5)

    words = "convert", CAFFE / "definitions" / "lenet_train_test.prototxt", tmp_path / "ip1.onnx", "--weights", files[1]
    assert "give --shape" in lionet(*words, status=1)
    lionet(*words, "--shape", "1x1x28x28", "--output", "ip1")
    assert Exported(tmp_path / "ip1.onnx").outputs == {"ip1": ["batch", 500]}


@needs_shared
def test_an_old_onnx_model_is_brought_up_to_date(tmp_path):
    source, x = DATA / "onnx" / "squeezenet_fp16.onnx", 50 * drawn(2, 3, 224, 224).astype(np.float16)
    lionet("convert", source, tmp_path / "new.onnx")
    assert_close(Exported(tmp_path / "new.onnx")(x)[0][1:], Exported(source)(x[1:])[0], tolerance=1e-2)


@needs_shared
def test_singas_weights(tmp_path):
    golden = DATA.parent / "singa" / "golden"
    for name in ("snapshot_v1.model", "snapshot_v5"):
        lionet("convert", golden / name, tmp_path / "out.safetensors")
        assert_close(ln.load(tmp_path / "out.safetensors")["conv1_bias"], [0.5, -1.5, 0.001])
    assert "no network" in lionet("convert", golden / "convnet_states.zip", tmp_path / "out.onnx", status=1)


@needs_shared
@pytest.mark.parametrize(("source", "target"), [("v1.model", "v5.bin"), ("v5.bin", "v1.model")])
def test_snapshots_are_written_as_singa_wrote_them(source, target, tmp_path):
    golden, made = DATA.parent / "singa" / "golden", tmp_path / f"snapshot_{target}"
    lionet("convert", golden / f"snapshot_{source}", made)
    for path in (made, made.with_suffix(".desc")):
        assert path.read_bytes() == (golden / path.name).read_bytes()
    assert "write to another file" in lionet("convert", made.with_suffix(""), made, status=1)


def test_a_snapshot_of_a_run_computes_the_same_in_singas_layers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lionet._training.plots.draw", lambda _, path: path.write_bytes(b""))
    monkeypatch.setattr(singa.layer, "engine", "singacpp")
    layers = "nn.Conv2d(2, 3), nn.BatchNorm2d(eps=1e-6), nn.Flatten(), nn.Linear(8)"  # square, so a transpose would fit
    Path("net.py").write_text(f"from lionet import nn\ndef net(): return nn.Sequential({layers})")
    model, images = runpy.run_path("net.py")["net"](), drawn(8, 3, 4, 4)
    ln.fit(model, (images, np.arange(8)), epochs=1, out="run")
    lionet("convert", "run", "snapshot.bin", "--factory", "net.py:net")

    classic = singa.net.FeedForwardNet()
    classic.add(singa.layer.Conv2D("0", 2, 3, border_mode="valid", input_sample_shape=(3, 4, 4)))
    for added in (singa.layer.BatchNormalization("1"), singa.layer.Flatten("2"), singa.layer.Dense("3", 8)):
        classic.add(added)
    classic.load("snapshot")
    assert "missing" not in capsys.readouterr().out
    assert_close(singa.tensor.to_numpy(classic.forward(False, singa.tensor.from_numpy(images))), model(images))


@pytest.mark.parametrize("separator", ["_", "/"])
def test_a_snapshot_loads_back_into_its_zoo_model(separator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ln.zoo.create("resnet20", 3)
    model(drawn(2, 3, 8, 8))
    ln.save("first.safetensors", model)
    lionet("convert", "resnet20", "snapshot.bin", "--weights", "first.safetensors")
    stored = snapshots.read(Path("snapshot.bin"))
    snapshots.write("snapshot", {separator.join(name.rsplit("_", 1)): array for name, array in stored.items()})

    lionet("convert", "resnet20", "back.safetensors", "--weights", "snapshot.bin")
    first, back = ln.load("first.safetensors"), ln.load("back.safetensors")
    assert first.keys() == back.keys() and all(np.array_equal(first[key], back[key]) for key in first)
    assert "does not hold the weights of cnn" in lionet("convert", "cnn", "a.onnx", "--weights", "snapshot", status=1)
    with pytest.raises(ln.DataError, match="is a snapshot"):
        ln.load("snapshot.bin")


def test_mere_weights_keep_their_names_and_numbers_in_a_snapshot(tmp_path):
    source, target = tmp_path / "in.safetensors", tmp_path / "out.bin"
    ln.save(source, {"a/weight": ln.full((1, 2), 1.5, ln.bfloat16), "count": np.int64(-7)})
    lionet("convert", source, target)
    stored = {name: (array.dtype, array.tolist()) for name, array in snapshots.read(target).items()}
    assert stored == {"SINGA_VERSION": ("i4", [5100]), "a/weight": ("f4", [[1.5, 1.5]]), "count": ("i4", [-7])}
    assert "readers would take it" in lionet("convert", source, tmp_path / "out.model", status=1)
    ln.save(source, {"count": np.int64(2**31)})
    assert "count has values beyond int32" in lionet("convert", source, target, status=1)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("net.prototxt out.pt", 1, "must end in .onnx or .safetensors"),
        ("old.onnx old.onnx", 1, "write to another file"),
        ("old.onnx out.safetensors", 1, "old.onnx"),
        ("absent old.onnx", 1, "not a file or folder"),
        ("notes.txt old.onnx", 1, "none of SINGA's files"),
        ("net.prototxt old.onnx --factory net.py:net", 1, "--factory is only for"),
        ("net.prototxt old.onnx --output absent", 1, "no blob 'absent'"),
        ("net.prototxt old.onnx --shape 1,9", 1, "--shape sets others"),
        ("net.prototxt old.onnx --shape 1,-3", 2, "not a shape"),
        ("net.prototxt absent/out.onnx", 2, "folder that exists"),
    ],
)
def test_errors_name_their_cause_and_change_nothing(words, status, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path, header(1, 3) + layer("InnerProduct", "inner_product_param { num_output: 2 }"))
    for name in ("old.onnx", "notes.txt"):
        (tmp_path / name).write_text("old")
    before = runs.files(tmp_path)
    assert cause in lionet("convert", *words.split(), status=status)
    assert runs.files(tmp_path) == before
