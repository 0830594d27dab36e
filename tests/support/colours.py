"""A tiny run that tells colours apart, and its answers worked out in NumPy."""

import io
import json
from unittest import mock

import numpy as np
import safetensors.numpy
from click.testing import CliRunner
from PIL import Image
from support.photo_folders import write_picture

import lionet as ln
from lionet._cli import main
from lionet._training import plots

COLOURS = {"blue": (20, 20, 220), "green": (20, 220, 20), "red": (220, 20, 20)}


def lionet(*words, status=0):
    outcome = CliRunner().invoke(main, list(map(str, words)))
    assert outcome.exit_code == status, (outcome.output, outcome.exception)
    return outcome


def write_photos(folder):
    for split, count in (("train", 4), ("val", 2)):
        for name, colour in COLOURS.items():
            for number in range(count):
                write_picture(folder / split / name / f"{number}.png", tuple(np.add(colour, 5 * number)), (70, 80))
    return folder


def train(folder):
    flags = ["--image-size", 4, "--epochs", 6, "--device", "reference", "--out", folder / "run"]
    with mock.patch.object(plots, "draw", lambda _, path: path.write_bytes(b"curves")):  # which takes longer
        lionet("train", "mlp", write_photos(folder / "photos"), *flags)
    return folder / "run"


def probabilities(run, colour):
    """For an image of one colour, and any size."""
    weights = safetensors.numpy.load_file(run / "model.safetensors")
    scaling = json.loads(ln.load_metadata(run / "model.safetensors")["model"])["preprocessing"][-1]
    x = np.repeat((np.array(colour) / 255 - scaling["mean"]) / scaling["std"], 16)
    logits = (
        weights["fc2.weight"] @ np.maximum(weights["fc1.weight"] @ x + weights["fc1.bias"], 0) + weights["fc2.bias"]
    )
    return np.exp(logits) / np.exp(logits).sum()


def by_index(predictions):
    return [each["probability"] for each in sorted(predictions, key=lambda each: each["index"])]


def png(colour, size=(30, 20), mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, size, colour).save(file, "PNG")
    return file.getvalue()
