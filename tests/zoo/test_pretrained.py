import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from support.hub import published, unpack_photos
from support.photo_folders import shared

import lionet as ln
from lionet import zoo
from lionet._zoo import hub

X = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)


def logits_of(model):
    with ln.no_grad():
        return model.eval()(X).numpy()


@pytest.fixture
def saved(tmp_path, reference):
    model = zoo.create("resnet20", num_classes=4)
    model(X)
    ln.save(tmp_path / "weights.safetensors", model)
    return model, tmp_path / "weights.safetensors"


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_hubs_resnets_match_pytorch_and_name_real_photos(name, tmp_path):
    from support import networks

    weights = safetensors.numpy.load_file(published(f"timm/{name}.a1_in1k"))
    photos = unpack_photos("imagenet-250", tmp_path, every=32)
    x = np.stack([zoo.preprocessing(name)(ln.data.read_image(photo)).transpose(2, 0, 1) for photo in photos])
    model = ln.compile(zoo.create(name, pretrained=True).eval())
    with ln.no_grad():
        logits = np.concatenate([model(each[None]).numpy() for each in x])
    np.testing.assert_allclose(logits, networks.logits(networks.resnet, weights, x), atol=1e-3, rtol=0)
    ids = [line.split()[0] for line in shared("data/imagenet/synset.txt").read_text().splitlines()]
    assert sum(ids[best] == photo.parent.name for best, photo in zip(logits.argmax(1), photos, strict=True)) >= 6


def test_imagenets_names_are_those_of_the_synsets():
    published("microsoft/resnet-50", "config.json")
    lines = shared("data/imagenet/synset.txt").read_text().splitlines()
    assert zoo.imagenet_classes() == [line.partition(" ")[2] for line in lines]


def test_preprocessing_is_what_the_weights_were_trained_with():
    orange = np.asarray(Image.new("RGB", (400, 300), (255, 102, 0)))
    expected = {
        "resnet18": (224, (np.array([1, 0.4, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        "inception_v3": (299, [1, -0.2, -1]),
        "googlenet": (224, [-104, 102 - 117, 255 - 123]),
    }
    for name, (side, pixel) in expected.items():
        np.testing.assert_allclose(zoo.preprocessing(name)(orange), np.broadcast_to(pixel, (side, side, 3)), atol=1e-4)
    assert zoo.preprocessing("resnet18")(orange[..., 1]).shape == (224, 224, 3)


def test_a_file_brings_its_head_unless_the_classes_differ(saved):
    model, path = saved
    for options in ({"pretrained": path}, {"pretrained": str(path), "num_classes": 4}):
        np.testing.assert_array_equal(logits_of(zoo.create("resnet20", **options)), logits_of(model))
    other = zoo.create("resnet20", 7, pretrained=path)
    assert logits_of(other).shape == (2, 7)
    assert other.fc.weight.numpy().any()
    np.testing.assert_array_equal(other.layer3[2].bn2.running_var, model.layer3[2].bn2.running_var)


def test_half_precision_weights_become_float32(saved):
    model, path = saved
    ln.save(path, {key: value.numpy().astype(np.float16) for key, value in model.state_dict().items()})
    loaded = zoo.create("resnet20", pretrained=path)
    assert {value.dtype for value in loaded.state_dict().values()} == {ln.float32}
    np.testing.assert_allclose(logits_of(loaded), logits_of(model), atol=0.01)


def test_weights_that_do_not_fit_are_refused(saved):
    model, path = saved
    with pytest.raises(
        ln.DataError, match=r"weights.safetensors does not hold the weights of resnet18: it lacks layer"
    ):
        zoo.create("resnet18", pretrained=path)
    ln.save(path, {key: value for key, value in model.state_dict().items() if not key.startswith("fc.")})
    assert logits_of(zoo.create("resnet20", 2, pretrained=path)).shape == (2, 2)
    with pytest.raises(ln.DataError, match=r"it lacks fc\."):
        zoo.create("resnet20", pretrained=path)
    ln.save(path, {**model.state_dict(), "fc2.bias": np.ones(1)})
    with pytest.raises(ln.DataError, match=r"it also has fc2\.bias"):
        zoo.create("resnet20", pretrained=path)
    with pytest.raises(ln.DataError, match=r"cannot read absent\.safetensors"):
        zoo.create("resnet20", pretrained="absent.safetensors")
    with pytest.raises(ln.DTypeError, match="True, False or the path"):
        zoo.create("resnet20", pretrained=3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "cannot read .*model.safetensors"),  # which is past the check
        ({"mean": [0.485, 0.456, 0.406]}, r"its mean is \[0.485, 0.456, 0.406\], not \[0.5\]"),
        ({"std": [1, 1, 1]}, "its std is"),
        ({"input_size": [3, 224, 224]}, "its input_size is"),
        ({"std": None}, "does not say what input"),
    ],
)
def test_weights_for_another_input_are_refused(change, words, tmp_path, monkeypatch):
    stated = {"mean": [0.5] * 3, "std": [0.5] * 3, "input_size": [3, 299, 299]} | change
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": stated}))
    monkeypatch.setattr(hub, "fetch", lambda _, file: tmp_path / file)
    with pytest.raises(ln.DataError, match=words):
        zoo.create("xception", pretrained=True)


def test_a_failed_download_names_the_repository(monkeypatch):
    client = pytest.importorskip("huggingface_hub")

    def fail(*_):
        raise ConnectionError("no route\nand a page of advice")

    monkeypatch.setattr(client, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(client, "hf_hub_download", fail)
    with pytest.raises(ln.DataError) as raised:
        hub.fetch("timm/resnet34.a1_in1k", "model.safetensors")
    assert raised.value.message.endswith("of timm/resnet34.a1_in1k from the Hugging Face hub: no route")
