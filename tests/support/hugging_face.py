"""Tiny image classifiers of transformers, saved as people have them, and its pipeline as the oracle."""

import json

import numpy as np
import pytest
from PIL import Image
from support.colours import lionet

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PETS = ("cat", "dog", "eel")
REFERENCE = ("--device", "reference")


def save(folder, kind="resnet", classes=PETS, model_class="AutoModelForImageClassification", **settings):
    settings["id2label"] = dict(enumerate(classes))
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], **settings)
        processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16})
    else:
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        config = transformers.ViTConfig(image_size=8, patch_size=4, initializer_range=0.5, **sizes, **settings)
        processor = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    torch.manual_seed(0)
    getattr(transformers, model_class).from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def write_noise(path, size=(37, 52)):
    Image.fromarray(np.random.default_rng(1).integers(256, size=(*size, 3), dtype=np.uint8)).save(path)
    return path


def predicted(model, image, *flags):
    (result,) = json.loads(lionet("predict", model, image, "--json", *REFERENCE, *flags).stdout)
    return {each["label"]: each.get("probability", each.get("value")) for each in result["predictions"]}


def from_pipeline(folder, image):
    found = transformers.pipeline("image-classification", str(folder))(str(image))
    return pytest.approx({each["label"]: each["score"] for each in found}, abs=1e-5)
