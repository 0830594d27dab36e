"""`lionet predict` and `eval` give what training saw: the same pixels, and the activation of its loss."""

import functools
import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from support import colours, public_keys, runs
from support.colours import by_index, lionet

import lionet as ln
from lionet import losses, nn
from lionet._training import plots
from lionet._training.activation import activation_of
from lionet.data import transforms

pytestmark = pytest.mark.usefixtures("reference")

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
TAGS = RNG.integers(2, size=(6, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


def card_in(run):
    return json.loads(ln.load_metadata(run / "model.safetensors")["model"])


def predictions(*words):
    (answer,) = public_keys.parsed("lionet predict", lionet("predict", *words, "--json").stdout)
    return answer["predictions"]


def outputs(run, image):
    """Those of an `mlp` in float64, for a prepared image of shape (height, width, channels)."""
    weights = safetensors.numpy.load_file(run / "model.safetensors")
    hidden = weights["fc1.weight"] @ np.float64(image).transpose(2, 0, 1).ravel() + weights["fc1.bias"]
    return weights["fc2.weight"] @ np.maximum(hidden, 0) + weights["fc2.bias"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def write_photos(folder, size, suffix):
    """Smooth ones, each with other colours in each part."""
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for name in "ab":
            (folder / split / name).mkdir(parents=True)
            for number in range(3):
                image = Image.fromarray(rng.integers(256, size=(3, 6, 3), dtype=np.uint8)).resize(size)
                image.save(folder / split / name / f"{number}.{suffix}")
    return folder


# From file to input


@pytest.mark.parametrize("how", ["", "--crop"])
@pytest.mark.parametrize("trainer", ["command", "subset", "fit", "singa", "unsaid"])
def test_a_photo_is_prepared_as_its_pack_prepared_it(tmp_path, how, trainer):
    photos, pack, run = write_photos(tmp_path / "photos", (240, 80), "png"), tmp_path / "pack", tmp_path / "run"
    lionet(
        "pack",
        photos,
        "--out",
        pack,
        "--image-size",
        80,
        "--quality",
        100,
        *([] if trainer == "singa" else how.split()),
    )
    if trainer == "singa":  # whose packs have no manifest
        for name in ("manifest.json", "train.index", "test.index"):
            (pack / name).unlink()
    if trainer == "unsaid":  # as in the first release
        manifest = json.loads((pack / "manifest.json").read_text())
        del manifest["resizing"]
        (pack / "manifest.json").write_text(json.dumps(manifest))
    if trainer == "fit":
        ln.fit(ln.zoo.create("mlp", 2), ln.data.open(pack), epochs=1, lr=1e-5, out=run, verbose=False)
    else:
        lionet(
            "train",
            "mlp",
            pack,
            "--epochs",
            1,
            "--lr",
            1e-5,
            "--out",
            run,
            "--max-train",
            5 if trainer == "subset" else 6,
        )
    assert card_in(run)["on_white"] == (trainer == "unsaid")
    steps, photo = transforms.from_config(card_in(run)["preprocessing"]), photos / "val/a/0.png"
    packed, raw = (steps(image) for image in (ln.data.open(pack, "test").image(0), ln.data.read_image(photo)))
    assert abs(np.float64(packed) - raw).mean() < 0.01 * np.ptp(packed)  # the pack's JPEG is lossy
    expected = softmax(outputs(run, raw / 255 if trainer == "fit" else raw))
    np.testing.assert_allclose(by_index(predictions(run, photo)), expected, atol=1e-5)
    if trainer == "command":
        assert json.loads(lionet("eval", run, pack, "--json").stdout)["loss"] == runs.metrics(run)[-1]["test_loss"]
        *first, _, normalize = steps._steps
        crops = transforms.Compose(*first, transforms.TenCrop(28), normalize)(ln.data.read_image(photo))
        expected = softmax(np.mean([outputs(run, crop) for crop in crops], axis=0))
        np.testing.assert_allclose(by_index(predictions(run, photo, "--ten-crop")), expected, atol=1e-5)


def test_a_run_of_the_first_release_keeps_its_white_background(tmp_path):
    icon = np.zeros((16, 16, 4), np.uint8)
    icon[4:9, 4:9] = (255, 255, 0, 255)  # which `read_image` lays on black
    flat = np.where(icon[..., 3:], icon[..., :3], 255).astype(np.uint8)
    for folder, pixels in (("icons", icon), ("flat", flat)):
        for name, image in (("a", pixels), ("b", pixels[::-1])):
            (tmp_path / folder / name).mkdir(parents=True)
            Image.fromarray(image).save(tmp_path / folder / name / "0.png")
    run, old = tmp_path / "run", tmp_path / "old.safetensors"
    lionet("train", "mlp", tmp_path / "flat", "--epochs", 1, "--lr", 1e-5, "--out", run)
    card = {key: value for key, value in card_in(run).items() if key != "on_white"} | {"version": 1}
    ln.save(old, ln.load(run / "model.safetensors"), metadata={"model": json.dumps(card)})
    lionet("convert", old, tmp_path / "converted.safetensors")

    expected = softmax(outputs(run, transforms.from_config(card["preprocessing"])(flat)))
    loss = json.loads(lionet("eval", run, tmp_path / "flat", "--json").stdout)["loss"]
    for model in (old, tmp_path / "converted.safetensors"):
        np.testing.assert_allclose(by_index(predictions(model, tmp_path / "icons/a/0.png")), expected, atol=1e-5)
        assert json.loads(lionet("eval", model, tmp_path / "icons", "--json").stdout)["loss"] == loss
    assert json.loads(lionet("eval", run, tmp_path / "icons", "--json").stdout)["loss"] != loss


def test_a_pack_of_a_pack_keeps_the_first_ones_resizing(tmp_path):
    lionet("pack", write_photos(tmp_path / "photos", (24, 8), "png"), "--out", tmp_path / "first", "--crop")
    lionet("pack", tmp_path / "first", "--out", tmp_path / "second", "--image-size", 8)
    assert json.loads((tmp_path / "second/manifest.json").read_text())["resizing"] == "crop"


def test_large_jpegs_get_the_stored_preprocessing_in_the_test_in_eval_and_in_predict(tmp_path):
    photos, run = write_photos(tmp_path / "photos", (301, 203), "jpg"), tmp_path / "run"
    lionet("train", "mlp", photos, "--epochs", 1, "--lr", 1e-4, "--out", run)
    steps, files = transforms.from_config(card_in(run)["preprocessing"]), sorted(photos.glob("val/*/*"))
    expected = np.array([softmax(outputs(run, steps(ln.data.read_image(file)))) for file in files])
    np.testing.assert_allclose([by_index(predictions(run, file)) for file in files], expected, atol=2e-6)
    loss = -np.log(expected[range(6), [0, 0, 0, 1, 1, 1]]).mean()
    assert runs.metrics(run)[-1]["test_loss"] == pytest.approx(loss, abs=2e-6)
    assert json.loads(lionet("eval", run, photos, "--json").stdout)["loss"] == pytest.approx(loss, abs=2e-6)


def fit(run, targets, loss, transform=None, inputs=PIXELS, count=None):
    loader = ln.data.Loader(
        list(zip(inputs, targets, strict=True)), 6, transform=transform or transforms.Resize((4, 4))
    )
    ln.fit(ln.zoo.create("mlp", count or targets.shape[1]), loader, epochs=1, loss=loss, out=run, verbose=False)
    return run


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "0.png")
    return tmp_path / "0.png"


def test_a_crop_without_a_resize_shows_the_part_that_it_showed_in_training(tmp_path):
    blocks = PIXELS.repeat(4, 1).repeat(4, 2)
    run = fit(tmp_path / "run", np.arange(6) % 2, losses.cross_entropy, transforms.CenterCrop(4), blocks, 2)
    for scale in (1, 2):
        image = Image.fromarray(blocks[0].repeat(scale, 0).repeat(scale, 1))
        image.save(tmp_path / "0.png")
        expected = softmax(
            outputs(run, np.asarray(image.resize((16, 16), Image.Resampling.BILINEAR))[6:10, 6:10] / 255)
        )
        np.testing.assert_allclose(by_index(predictions(run, tmp_path / "0.png")), expected, atol=1e-3)


def test_arrays_that_the_user_scaled_are_not_served_as_pixels(tmp_path, photo):
    inputs, run = np.float32(PIXELS / 127.5 - 1), tmp_path / "run"
    ln.fit(ln.zoo.create("mlp", 2), (inputs.transpose(0, 3, 1, 2), np.arange(6) % 2), epochs=1, out=run, verbose=False)
    assert "--scale, --mean and --std" in lionet("predict", run, photo, status=1).stderr
    found = predictions(run, photo, "--mean", 127.5, "--std", 127.5)
    np.testing.assert_allclose(by_index(found), softmax(outputs(run, inputs[0])), atol=1e-5)


def test_a_loader_that_changes_its_batches_leaves_the_preprocessing_unknown(tmp_path):
    class Centred(ln.data.Loader):
        def __iter__(self):
            return ((x - 0.5, y) for x, y in super().__iter__())

    loader = Centred(ln.data.open(write_photos(tmp_path / "photos", (4, 4), "png")), 6)
    ln.fit(ln.zoo.create("mlp", 2), loader, loader, epochs=1, out=tmp_path / "run", verbose=False)
    assert card_in(tmp_path / "run")["preprocessing"] is None


# From outputs to probabilities


def weighted(logits, tags):
    return losses.binary_cross_entropy_with_logits(logits, tags, pos_weight=np.float32([1, 2, 3]))


class Focal:
    def __call__(self, logits, tags):
        return ((logits.sigmoid() - tags) ** 2).mean()


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.cross_entropy, ("softmax", False)),
        (functools.partial(losses.cross_entropy, label_smoothing=0.1), ("softmax", False)),
        (lambda x, y: -(x.log_softmax() * y).sum(), ("softmax", False)),
        (weighted, ("sigmoid", False)),
        (lambda x, y: 2 * weighted(x, y), ("sigmoid", False)),
        (lambda x, y: losses.binary_cross_entropy(x.sigmoid(), y), ("sigmoid", False)),
        (Focal(), ("sigmoid", False)),
        (losses.binary_cross_entropy, ("sigmoid", True)),
        (functools.partial(losses.huber, delta=2), ("none", False)),
        (lambda x, y: losses.cross_entropy(x[:, :2], y[0]) + losses.mse(x[:, 2], y[1]), (None, False)),
        (lambda x, y: abs(x - y).mean(), (None, False)),
    ],
)
def test_a_loss_tells_its_activation(loss, expected):
    assert activation_of(loss) == expected


@pytest.mark.parametrize("loss", [losses.binary_cross_entropy_with_logits, weighted])
@pytest.mark.parametrize("form", ["run", "checkpoint", "onnx", "safetensors"])
def test_a_multi_label_model_gets_sigmoids(tmp_path, photo, loss, form):
    run = fit(tmp_path / "run", TAGS, loss)
    model = {"run": run, "checkpoint": runs.checkpoints(run)[-1]}.get(form, tmp_path / f"model.{form}")
    if not model.exists():
        pytest.importorskip("onnx")
        lionet("convert", "mlp", model, "--weights", run)
    np.testing.assert_allclose(by_index(predictions(model, photo)), sigmoid(outputs(run, PIXELS[0] / 255)), atol=1e-5)


def test_one_output_is_the_probability_of_yes(tmp_path, photo):
    run = fit(tmp_path / "run", TAGS[:, :1], losses.binary_cross_entropy_with_logits)
    (yes,) = sigmoid(outputs(run, PIXELS[0] / 255))
    np.testing.assert_allclose(by_index(predictions(run, photo)), [1 - yes, yes], atol=1e-5)
    (tmp_path / "labels.txt").write_text("dog\n")
    found = {
        each["label"]: each["probability"] for each in predictions(run, photo, "--labels", tmp_path / "labels.txt")
    }
    assert found == pytest.approx({"dog": yes, "not dog": 1 - yes}, abs=1e-5)
    (tmp_path / "list.txt").write_text("0.png 1\n0.png 1\n0.png 0\n")
    scores = json.loads(lionet("eval", run, tmp_path / "list.txt", "--json").stdout)
    assert scores["loss"] == pytest.approx(-np.log([yes, yes, 1 - yes]).mean(), abs=1e-5)
    assert scores["accuracy"] == pytest.approx(2 / 3 if yes > 0.5 else 1 / 3)


def test_one_output_for_two_folders_of_classes(tmp_path):
    photos, run = write_photos(tmp_path / "photos", (4, 4), "png"), tmp_path / "run"

    def loss(logits, labels):
        return losses.binary_cross_entropy_with_logits(logits[:, 0], labels * 1.0)

    ln.fit(ln.zoo.create("mlp", 1), ln.data.open(photos), epochs=1, loss=loss, out=run, verbose=False)
    (yes,) = sigmoid(outputs(run, ln.data.read_image(photos / "val/a/0.png") / 255))
    found = {each["label"]: each["probability"] for each in predictions(run, photos / "val/a/0.png")}
    assert found == pytest.approx({"a": 1 - yes, "b": yes}, abs=1e-5)


def test_a_model_that_ends_in_sigmoids_gets_no_second_one(tmp_path, photo):
    (tmp_path / "nets.py").write_text(
        "from lionet import nn\n\ndef net():\n    return nn.Sequential(nn.Flatten(), nn.Linear(3), nn.Sigmoid())\n"
    )
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(3), nn.Sigmoid()), np.float32(PIXELS.transpose(0, 3, 1, 2) / 255)
    ln.fit(model, (x, TAGS), epochs=1, loss=losses.binary_cross_entropy, out=tmp_path / "run", verbose=False)
    found = predictions(tmp_path / "run", photo, "--factory", f"{tmp_path / 'nets.py'}:net")
    np.testing.assert_allclose(by_index(found), model(x).numpy()[0], atol=1e-5)


@pytest.mark.parametrize("count", [1, 3])
def test_a_regression_gives_its_values(tmp_path, photo, count):
    run = fit(tmp_path / "run", 40 * TAGS[:, :count], losses.mse)
    expected = outputs(run, PIXELS[0] / 255)
    np.testing.assert_allclose([each["value"] for each in predictions(run, photo)], expected, atol=1e-5)
    assert float(lionet("predict", run, photo).stdout.splitlines()[1].split()[0]) == pytest.approx(
        expected[0], abs=1e-4
    )
    if count == 1:
        assert "is a regression" in lionet("eval", run, colours.write_photos(tmp_path / "photos"), status=1).stderr


def test_a_loss_that_does_not_tell_needs_the_flag(tmp_path, photo):
    run = fit(tmp_path / "run", TAGS, lambda x, y: abs(x - y).mean())
    assert "Give --activation" in lionet("predict", run, photo, status=1).stderr
    found = predictions(run, photo, "--activation", "sigmoid")
    np.testing.assert_allclose(by_index(found), sigmoid(outputs(run, PIXELS[0] / 255)), atol=1e-5)
