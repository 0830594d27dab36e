"""`lionet train` on several labels an image, on masks, and on NumPy's files."""

import numpy as np
import pytest
from PIL import Image
from support.colours import lionet

from lionet._training import plots

pytestmark = pytest.mark.usefixtures("reference")

PIXELS = np.random.default_rng(0).integers(0, 2, (24, 8, 8, 3), np.uint8) * 255
QUICKLY = ("--epochs", 6, "--batch-size", 8, "--lr", 0.1, "--val-fraction", 0.25)


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@pytest.fixture
def models(tmp_path):
    (tmp_path / "models.py").write_text(
        "from lionet import nn\n"
        "def dense(classes): return nn.Conv2d(classes, 1)\n"
        "def flat(classes): return nn.Sequential(nn.Flatten(), nn.Linear(classes))\n"
    )
    return tmp_path / "models.py"


def test_masks_train_a_model_of_the_users(tmp_path, models):
    for folder in ("images", "masks"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    for number, image in enumerate(PIXELS):
        mask = image[..., 0] // 255
        mask[0] = 255
        Image.fromarray(image).save(tmp_path / f"set/images/{number}.png")
        Image.fromarray(mask).save(tmp_path / f"set/masks/{number}.png")
    command = ("train", f"{models}:dense", tmp_path / "set", *QUICKLY, "--augment", "flip", "--out", tmp_path / "run")
    result = lionet(*command, "--max-train", 20)
    assert "255 are ignored" in result.stdout and result.stdout.endswith("test mean IoU 1.000\n")
    assert "failed" not in result.stderr
    assert lionet(*command, "--max-train", 20, "--resume").stdout.endswith("test mean IoU 1.000\n")
    assert "unet.py:create" in lionet("train", "cnn", tmp_path / "set", status=1).stderr
    assert "gives (1, 2), and not (1, 2, 8, 8)" in lionet("train", f"{models}:flat", tmp_path / "set", status=1).stderr


def test_several_labels_train_a_sigmoid_for_each(tmp_path, models):
    labels = PIXELS[:, 0, 0] // 255
    images = np.broadcast_to(PIXELS[:, :1, :1], PIXELS.shape)
    np.savez(tmp_path / "set.npz", x=images, y=labels, classes=["red", "green", "blue"])
    result = lionet("train", f"{models}:flat", tmp_path / "set.npz", *QUICKLY, "--out", tmp_path / "run")
    assert result.stdout.endswith("test mean F1 1.000\n") and "failed" not in result.stderr
    assert "False negatives" in (tmp_path / "run/report.html").read_text("utf-8")
    scored = lionet("eval", tmp_path / "run", tmp_path / "set.npz", "--factory", f"{models}:flat")
    assert scored.stdout.endswith("validation mean F1 1.000\n")
    Image.new("RGB", (8, 8), "yellow").save(tmp_path / "yellow.png")
    shown = lionet("predict", tmp_path / "run", tmp_path / "yellow.png", "--factory", f"{models}:flat").stdout
    assert "100.0%  red" in shown and "100.0%  green" in shown and " 0.0%  blue" in shown
    assert "--balance needs" in lionet("train", "mlp", tmp_path / "set.npz", "--balance", status=1).stderr


def test_memory_mapped_images_train(tmp_path, models):
    np.save(tmp_path / "x.npy", np.broadcast_to(PIXELS[:, :1, :1], PIXELS.shape))
    np.save(tmp_path / "y.npy", PIXELS[:, 0, 0, 0] // 255)
    assert lionet("train", f"{models}:flat", tmp_path, *QUICKLY).stdout.endswith("test accuracy 100.0%\n")
