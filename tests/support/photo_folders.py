"""Folders of small pictures whose colour tells them apart, and the files that SINGA wrote."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SHARED = Path(__file__).parents[3] / "shared"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}")
    return SHARED / name


def write_picture(path, colour=(200, 100, 50), size=(12, 10), kind=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, kind)
    return path


def write_classes(folder, counts):
    """Picture n of the class at place c has the colour (80 c, 20 n, 128)."""
    for place, (name, count) in enumerate(counts.items()):
        for number in range(count):
            write_picture(folder / name / f"{number}.png", (80 * place, 20 * number, 128))
    return folder


def origin(image):
    """The (c, n) of such a picture, also after JPEG has changed its colour a little."""
    red, green, _ = np.mean(image, axis=(0, 1))
    return round(red / 80), round(green / 20)


def labels_of(dataset):
    return [int(dataset[index][1]) for index in range(len(dataset))]
