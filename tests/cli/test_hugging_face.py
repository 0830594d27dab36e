"""Hugging Face classifiers in the commands, against transformers' pipeline."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
from support import colours
from support.colours import lionet
from support.hugging_face import PETS, REFERENCE, change, from_pipeline, predicted, save, transformers, write_noise
from support.samples import FOLDER

import lionet as ln
from lionet._training import plots

SHORT = ("--epochs", 1, *REFERENCE)


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.touch())


@pytest.fixture(autouse=True)
def downloads(monkeypatch, tmp_path):
    """The repositories that were asked for, of a hub that has the models in tmp_path/hub."""
    asked = []

    def download(repository, file):
        asked.append(repository)
        return str((tmp_path / "hub" / repository / file).resolve(strict=True))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return asked


@pytest.fixture
def image(tmp_path):
    return write_noise(tmp_path / "noise.jpg")


@pytest.fixture
def photos(tmp_path):
    return colours.write_photos(tmp_path / "photos")


def weights_of(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("kind", "problem"), [("resnet", None), ("vit", "multi_label_classification"), ("vit", "regression")]
)
def test_predictions_are_the_pipelines(tmp_path, image, kind, problem):
    folder = save(tmp_path / "model", kind, problem_type=problem)
    wanted = from_pipeline(folder, image)
    assert predicted(folder, image) == wanted
    lionet("convert", folder, "model.safetensors")
    assert predicted("model.safetensors", image) == wanted


def test_a_stored_card_still_opens(tmp_path):
    """The numbers are the pipeline's, for the model that the sample was converted from."""
    (tmp_path / "photo.png").write_bytes(colours.png((200, 90, 30)))
    found = predicted(FOLDER / "card-2-transformers.safetensors", "photo.png")
    assert found == pytest.approx({"cat": 0.827519, "eel": 0.123377, "dog": 0.049104}, abs=1e-5)


def test_open_model_and_onnx(tmp_path, image, reference):
    folder = save(tmp_path / "model", "vit")
    wanted, opened = from_pipeline(folder, image), ln.open_model(folder)
    assert dict(zip(opened.classes, opened.predict(image), strict=True)) == wanted
    lionet("convert", folder, "model.onnx")
    assert predicted("model.onnx", image) == wanted


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_run_stands_alone_and_loads_back_into_transformers(tmp_path, photos, image, kind, downloads):
    folder = save(tmp_path / "model", kind, classes=PETS if kind == "resnet" else PETS[:2])
    printed = lionet("train", folder, photos, *SHORT, "--out", "run").stdout
    assert "the last layer is new" in printed
    module = transformers.AutoModelForImageClassification.from_pretrained(
        folder, id2label=dict(enumerate(colours.COLOURS)), ignore_mismatched_sizes=True
    )
    before = {key: value.detach().numpy().copy() for key, value in module.named_parameters()}
    module.load_state_dict(safetensors.torch.load_file("run/model.safetensors"))
    module.save_pretrained(folder)
    wanted = from_pipeline(folder, image)
    shutil.rmtree(folder)
    assert predicted("run", image) == wanted
    assert lionet("eval", "run", photos, *REFERENCE).stdout.splitlines()[-1] == printed.splitlines()[-1]
    after = weights_of(tmp_path / "run")
    assert all(abs(after[key] - before[key]).max() < 0.01 for key in before if "classifier" not in key)
    assert not downloads


def test_resuming_gives_the_same_weights(tmp_path, photos):
    words = ["train", save(tmp_path / "model", "vit", hidden_dropout_prob=0.2), photos, "--schedule", "constant"]
    lionet(*words, *REFERENCE, "--epochs", 2, "--out", "whole")
    lionet(*words, *SHORT, "--out", "parts")
    first = weights_of(tmp_path / "parts")
    lionet(*words, *REFERENCE, "--epochs", 2, "--out", "parts", "--resume")
    np.testing.assert_equal(weights_of(tmp_path / "parts"), weights_of(tmp_path / "whole"))
    key = "vit.embeddings.cls_token"
    assert not np.array_equal(first[key], weights_of(tmp_path / "parts")[key])
    change(tmp_path / "model/config.json", hidden_dropout_prob=0.5)
    assert "first_weights" in lionet(*words, *REFERENCE, "--epochs", 3, "--out", "parts", "--resume", status=1).stderr


def test_a_head_for_the_same_classes_is_kept_and_freezing_keeps_the_rest(tmp_path, photos, image):
    folder = save(tmp_path / "model", classes=("red", "blue", "green"))
    words = ["train", folder, photos, *SHORT, "--freeze"]
    assert "last layer is kept" in lionet(*words, "--lr", 1e-9, "--out", "still").stdout
    assert predicted("still", image) == from_pipeline(folder, image)
    lionet(*words, "--out", "run")
    before, after = weights_of(folder), weights_of(tmp_path / "run")
    changed = {key for key in before if not np.array_equal(before[key], after[key])}
    assert changed == {"classifier.1.weight", "classifier.1.bias"}
    lionet(*words, "--weights", "run", "--lr", 1e-9, "--out", "again")
    assert predicted("again", image) == pytest.approx(predicted("run", image), abs=1e-6)


def test_a_backbone_can_be_trained_but_does_not_predict(tmp_path, photos, image):
    folder = save(tmp_path / "model", "vit", classes=colours.COLOURS, model_class="AutoModel")
    assert "has no trained last layer" in lionet("predict", folder, image, status=1).stderr
    assert "the last layer is new" in lionet("train", folder, photos, *SHORT).stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"auto_map": {"AutoConfig": "own.Config"}}, "never runs code"),
        ({"model_type": "gpt2"}, "has no image classifier"),
        ({"model_type": "timm_wrapper"}, "is a model of timm"),
        ({"quantization_config": {"quant_method": "eetq"}}, "is quantised"),
        ({"num_hidden_layers": 2}, "do not fit its configuration"),
        ({"hidden_size": "wide"}, "transformers cannot load"),
    ],
)
def test_bad_configurations(tmp_path, photos, image, settings, message):
    folder = save(tmp_path / "model", "vit")
    (folder / "own.py").write_text("open('ran', 'w')")
    change(folder / "config.json", **settings)
    assert message in lionet("predict", folder, image, status=1).stderr
    assert message in lionet("train", folder, photos, status=1).stderr
    assert not (tmp_path / "ran").exists()


def test_a_size_that_the_model_cannot_take(tmp_path, photos, image):
    folder = save(tmp_path / "model", "vit")
    for words in (["predict", folder, image], ["train", folder, photos]):
        assert "(12*12)" in lionet(*words, "--image-size", 12, *REFERENCE, status=1).stderr


def test_a_card_cannot_name_code(tmp_path, image):
    lionet("convert", save(tmp_path / "model", "vit"), "good.safetensors")
    card = json.loads(ln.load_metadata("good.safetensors")["model"])

    def forged(**settings):
        text = json.dumps(card | {"transformers_config": card["transformers_config"] | settings})
        ln.save("forged.safetensors", ln.load("good.safetensors"), metadata={"model": text})
        return "forged.safetensors"

    assert "never runs code" in lionet("predict", forged(auto_map={"AutoModel": "own.Model"}), image, status=1).stderr
    unknown = dict.fromkeys(["attn_implementation", "_attn_implementation", "_attn_implementation_internal"], "none")
    assert predicted(forged(**unknown, architectures=["pipeline"]), image) == predicted("good.safetensors", image)


@pytest.mark.parametrize("name", ["resnet81", "runs/first", "google/model.onnx", "./google/vit", "microsoft/typo"])
def test_a_typing_error_is_not_sent_to_the_hub(tmp_path, image, downloads, name):
    (tmp_path / "microsoft").mkdir()
    for words in (["predict", name, image], ["train", name], ["convert", name, "out.onnx"]):
        said = lionet(*words, status=1).stderr
        assert (f"hf://{name}" in said) == (name in ("runs/first", "microsoft/typo"))
    assert not downloads


def test_names_on_the_hub(tmp_path, image, downloads):
    folder = save(tmp_path / "hub/google/tiny")
    shutil.copytree(folder, tmp_path / "hub/someone/tiny")
    assert predicted("google/tiny", image) == predicted("hf://someone/tiny", image) == predicted(folder, image)
    assert set(downloads) == {"google/tiny", "someone/tiny"}
    assert "cannot download config.json of google/absent" in lionet("predict", "google/absent", image, status=1).stderr
