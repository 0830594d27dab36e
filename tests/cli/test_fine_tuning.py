"""`lionet train --pretrained`, `--weights` and `--freeze`."""

import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from support import colours
from support.colours import lionet
from support.hub import published, unpack_photos
from support.idx import easy_set, write_set

import lionet as ln
from lionet._training import plots

SMALL = ["--image-size", 8, "--epochs", 2, "--device", "reference"]


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@pytest.fixture
def photos(tmp_path):
    return colours.write_photos(tmp_path / "photos")


@pytest.fixture
def weights(tmp_path):
    """With as many classes as the photos have, and a head that must go all the same."""
    model = ln.zoo.create("resnet20", 3).to("reference")
    model(np.random.default_rng(0).standard_normal((4, 3, 8, 8), np.float32))
    model.fc.bias.assign(100)
    ln.save(tmp_path / "weights.safetensors", model)
    return tmp_path / "weights.safetensors"


def changed(weights, out):
    before, after = map(safetensors.numpy.load_file, (weights, out / "model.safetensors"))
    assert abs(after["fc.bias"]).max() < 1
    return {key for key in before if not np.array_equal(before[key], after[key])}


def test_freezing_keeps_weights_and_statistics(photos, weights, tmp_path):
    words = ["train", "resnet20", photos, "--weights", weights, *SMALL, "--out", tmp_path / "out"]
    last = lionet(*words, "--freeze").stdout.splitlines()[-1]
    assert changed(weights, tmp_path / "out") == {"fc.weight", "fc.bias"}
    assert lionet("eval", tmp_path / "out", photos, "--device", "reference").stdout.splitlines()[-1] == last
    assert "freeze was True and is now False" in lionet(*words, "--resume", status=1).stderr
    afresh = [word for word in words if word not in ("--weights", weights)]
    assert "first_weights was" in lionet(*afresh, "--resume", status=1).stderr
    lionet(*words, "--overwrite")
    assert changed(weights, tmp_path / "out") == set(ln.load(weights))


def test_grey_images_get_the_channels_and_the_scaling_of_the_weights(weights, tmp_path):
    grey = write_set(tmp_path / "grey", easy_set(train=12, test=6))
    lionet("train", "resnet20", grey, "--weights", weights, "--freeze", *SMALL, "--out", tmp_path / "out")
    card = json.loads(ln.load_metadata(tmp_path / "out" / "model.safetensors")["model"])
    assert card["input_shape"] == [3, 8, 8]
    assert card["preprocessing"][-1] == {
        "name": "Normalize",
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }


def test_a_run_passes_on_its_size_and_its_scaling(tmp_path):
    run = colours.train(tmp_path)
    grey = write_set(tmp_path / "grey", easy_set(train=12, test=6))
    lionet("train", "mlp", grey, "--weights", run, "--epochs", 1, "--device", "reference", "--out", tmp_path / "out")
    old, new = (json.loads(ln.load_metadata(out / "model.safetensors")["model"]) for out in (run, tmp_path / "out"))
    assert (new["input_shape"], new["preprocessing"][-1]) == (old["input_shape"], old["preprocessing"][-1])


def test_the_hubs_resnet_learns_new_classes_from_few_photos(tmp_path):
    published("timm/resnet18.a1_in1k")
    unpack_photos("imagenette-subset", tmp_path, every=10)
    flags = ["--pretrained", "--freeze", "--image-size", 128, "--epochs", 2, "--batch-size", 10]
    last = lionet("train", "resnet18", tmp_path / "imagenette", *flags).stdout.splitlines()[-1]
    assert float(last.removeprefix("test accuracy ").removesuffix("%")) > 60


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cnn --freeze", "needs --pretrained or --weights"),
        ("cnn --pretrained", "no pretrained weights for cnn"),
        ("--recipe singa --pretrained", "its own initialisation"),
        ("resnet18 --weights absent.safetensors", "cannot read absent.safetensors"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in lionet("train", *words.split(), status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--freeze"]])
@pytest.mark.parametrize("is_reordered", [False, True])
def test_a_run_keeps_its_head_and_its_preprocessing_for_its_own_classes(photos, tmp_path, flags, is_reordered):
    noise = np.random.default_rng(0).integers(256, size=(70, 200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "wide.png")
    lionet("pack", photos, "--out", tmp_path / "pack", "--image-size", 70)
    if is_reordered:
        manifest = tmp_path / "pack/manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"classes": ["green", "red", "blue"]}))
    lionet("train", "mlp", tmp_path / "pack", *SMALL, "--out", tmp_path / "first")
    words = ["--weights", tmp_path / "first", *flags, "--lr", 1e-9, *SMALL[2:], "--out", tmp_path / "second"]
    assert "last layer is kept" in lionet("train", "mlp", photos, *words).stdout
    assert "finished already" in lionet("train", "mlp", photos, *words, "--resume").stdout

    def by_name(run):
        (answer,) = json.loads(lionet("predict", run, tmp_path / "wide.png", "--json", "--device", "reference").stdout)
        return {each["label"]: each["probability"] for each in answer["predictions"]}

    assert by_name(tmp_path / "second") == pytest.approx(by_name(tmp_path / "first"), abs=1e-5)


def test_as_many_other_classes_get_a_new_head(tmp_path):
    run = colours.train(tmp_path)
    for split in ("train", "val"):
        (tmp_path / "photos" / split / "red").rename(tmp_path / "photos" / split / "pink")
    lionet("train", "mlp", tmp_path / "photos", "--weights", run, "--lr", 1e-9, *SMALL[2:], "--out", tmp_path / "out")
    assert abs(ln.load(tmp_path / "out/model.safetensors")["fc2.weight"].numpy()).max() < 1e-6
