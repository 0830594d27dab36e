"""`lionet train` and `eval` on several labels an image, on masks, and on NumPy's files."""

import numpy as np
import pytest
from PIL import Image
from support import public_keys
from support.colours import lionet

import lionet as ln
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


def write_masked(folder, masks):
    for name, images in {"images": PIXELS, "masks": masks}.items():
        (folder / name).mkdir(parents=True)
        for number, image in enumerate(images[: len(masks)]):
            Image.fromarray(image).save(folder / name / f"{number}.png")
    return folder


def test_masks_train_a_model_of_the_users(tmp_path, models):
    masks = PIXELS[..., 0] // 255
    masks[:, 0] = 255
    write_masked(tmp_path / "set", masks)
    command = ("train", f"{models}:dense", tmp_path / "set", *QUICKLY, "--augment", "flip", "--out", tmp_path / "run")
    result = lionet(*command, "--max-train", 20)
    assert "255 are ignored" in result.stdout and result.stdout.endswith("test mean IoU 1.000\n")
    assert "failed" not in result.stderr
    assert lionet(*command, "--max-train", 20, "--resume").stdout.endswith("test mean IoU 1.000\n")
    assert "Worst IoU first" in (tmp_path / "run/report.html").read_text("utf-8")
    scored = lionet("eval", tmp_path / "run", tmp_path / "set", "--factory", f"{models}:dense")
    assert scored.stdout.endswith("validation mean IoU 1.000\n")
    assert "unet.py:create" in lionet("train", "cnn", tmp_path / "set", status=1).stderr
    assert "gives (1, 2), and not (1, 2, 8, 8)" in lionet("train", f"{models}:flat", tmp_path / "set", status=1).stderr


def test_eval_scores_the_pixels_that_are_not_ignored(tmp_path, models):
    masks = np.random.default_rng(1).choice(np.uint8([0, 1, 2, 255]), (5, 8, 8))
    masks[4] = 255  # and it is alone in the last batch
    folder, model = write_masked(tmp_path / "set", masks), ln.nn.Conv2d(3, 1)
    ln.fit(model, (PIXELS.transpose(0, 3, 1, 2) / 255, PIXELS[..., 0] // 255), epochs=1, out=tmp_path / "run")
    (folder / "classes.txt").write_text("sky\nroad\ncar\n")
    (tmp_path / "three.py").write_text("from lionet import nn\ndef create(): return nn.Conv2d(3, 1)")
    command = ("eval", tmp_path / "run", folder, "--batch-size", 2, "--factory", tmp_path / "three.py:create")
    printed = lionet(*command, "--json", "--report", tmp_path / "page.html")
    found = public_keys.parsed("lionet eval", printed.stdout)

    logits = PIXELS[:5] / 255 @ model.weight.numpy()[..., 0, 0].T + model.bias.numpy()
    counted, answers = masks != 255, logits.argmax(-1)
    confusion = np.bincount(3 * masks[counted] + answers[counted], minlength=9).reshape(3, 3)
    ious = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
    losses = np.logaddexp.reduce(logits[counted], -1) - logits[counted][np.arange(counted.sum()), masks[counted]]
    assert found["confusion"] == confusion.tolist()
    assert [each["iou"] for each in found["per_class"]] == pytest.approx(ious)
    assert (found["metrics"]["iou"], found["loss"]) == pytest.approx((ious.mean(), losses.mean()), rel=1e-5)
    shares = ((answers != masks) & counted)[:4].sum((1, 2)) / counted[:4].sum((1, 2))
    worst = (tmp_path / "page.html").read_text("utf-8").split("<li>")[1]
    assert f"{shares.argmax()}.png" in worst and f"{shares.max():.1%}" in worst


def test_a_classifier_is_not_scored_on_masks(tmp_path):
    ln.fit(ln.zoo.create("mlp", 2), (PIXELS.transpose(0, 3, 1, 2) / 255, np.arange(24) % 2), epochs=1, out=tmp_path)
    folder = write_masked(tmp_path / "set", PIXELS[:2, ..., 0])
    assert "has masks, but" in lionet("eval", tmp_path, folder, status=1).stderr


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
