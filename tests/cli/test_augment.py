"""What `lionet train` does to training images, and what it says and checks before it starts."""

import json

import numpy as np
import pytest
from PIL import Image
from support import colours, runs
from support.colours import lionet
from support.idx import easy_set, write_set

import lionet as ln
from lionet._training import plots
from lionet.data import transforms

pytestmark = pytest.mark.usefixtures("reference")

CIFAR_10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


def write_classes(folder, names, pixels):
    for name in names:
        (folder / name).mkdir(parents=True)
        Image.fromarray(pixels).save(folder / name / "0.png")
    return folder


def noise(*size):
    return np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)


def training_steps(out, *words):
    lionet("train", "mlp", *words, "--epochs", 1, "--out", out)
    steps = json.loads((out / "settings.json").read_text())["lionet"]["train_transform"]
    return [] if steps == "none" else steps


def names(steps):
    return [step["name"] for step in steps]


@pytest.mark.parametrize("size", [(32, 32), (80, 120)])
@pytest.mark.parametrize("weights", [None, "plain", "run"])
def test_default_augmentation_keeps_direction_shape_size_and_place(tmp_path, size, weights):
    pixels, (top, left) = np.zeros((*size, 3), np.uint8), (size[0] // 4, size[1] // 2 - size[0] // 4)
    pixels[top : top + size[0] // 4, left : left + size[0] // 8] = (255, 0, 0)
    words = [write_classes(tmp_path / "data", "ab", pixels), "--image-size", 32]
    if weights:
        training_steps(tmp_path / "run", *words)
        ln.save(tmp_path / "plain", ln.load(tmp_path / "run/model.safetensors"))
    if weights == "plain":  # for which `mlp` gets grey images
        ln.save(tmp_path / "plain", ln.load(tmp_path / "plain") | {"fc1.weight": np.zeros((100, 32 * 32), np.float32)})
    out = tmp_path / "out"
    train = transforms.from_config(training_steps(out, *words, *(["--weights", tmp_path / weights] if weights else [])))
    test = transforms.from_config(json.loads(ln.load_metadata(out / "model.safetensors")["model"])["preprocessing"])

    def box(image):
        red = image[..., 0]
        rows, columns = np.nonzero(red > (red.min() + red.max()) / 2)
        return np.array([rows.min(), columns.min()]), (np.ptp(rows), np.ptp(columns))

    corner, extent = box(test(pixels))
    for seed in range(30):
        found_corner, found_extent = box(train(pixels, rng=np.random.default_rng(seed)))
        assert found_extent == extent
        assert abs(found_corner - corner).max() <= 32 / 16


@pytest.mark.parametrize(
    ("size", "flags", "expected"),
    [
        ((16, 16), "--augment none", "Resize Normalize"),
        ((16, 16), "--augment crop", "Resize RandomCrop Normalize"),
        ((16, 16), "--augment", "Resize RandomCrop RandomFlip Normalize"),
        ((16, 16), "--augment strong", "Resize RandomCrop RandomFlip RandAugment Normalize RandomErasing"),
        ((70, 70), "--augment mix", "RandomResizedCrop RandomFlip RandAugment Normalize RandomErasing"),
        ((70, 70), "--augment none", "Resize CenterCrop Normalize"),
        ((70, 70), "--augment crop", "RandomResizedCrop Normalize"),
        ((70, 70), "--augment flip", "RandomResizedCrop RandomFlip Normalize"),
    ],
)
def test_levels(tmp_path, size, flags, expected):
    folder = write_classes(tmp_path / "data", "ab", noise(*size))
    assert names(training_steps(tmp_path / "out", folder, *flags.split())) == expected.split()


@pytest.mark.parametrize("words", ["--augment mlp DATA", "mlp --augment DATA", "--augment FLIP mlp DATA"])
def test_the_flag_may_come_before_the_model_or_the_data(tmp_path, words):
    folder = write_classes(tmp_path / "data", "ab", noise(16, 16))
    words = [folder if word == "DATA" else word for word in words.split()]
    assert "random crops and flips" in lionet("train", *words, "--epochs", 1).stdout


def test_small_grey_images_are_augmented_only_on_request(tmp_path):
    folder = write_set(tmp_path / "data", easy_set(train=12, test=6, size=(16, 16)))
    assert training_steps(tmp_path / "plain", folder) == []
    assert names(training_steps(tmp_path / "asked", folder, "--augment")) == ["RandomCrop", "RandomFlip"]


@pytest.mark.parametrize("classes", [CIFAR_10, ["n01440764", "n02102040"], None])
def test_recognised_sets_are_mirrored(tmp_path, classes):
    folder = tmp_path / "data"
    if classes is None:  # CIFAR's own files, without the one that names its classes
        folder.mkdir()
        rows = np.concatenate([np.arange(10, dtype=np.uint8)[:, None], noise(10, 1024).reshape(10, -1)], axis=1)
        rows.tofile(folder / "data_batch_1.bin")
    else:
        write_classes(folder, classes, noise(32, 32))
    assert "RandomFlip" in names(training_steps(tmp_path / "out", folder, "--max-train", 8))
    assert "RandomFlip" not in names(training_steps(tmp_path / "asked", folder, "--augment", "shift"))


def test_a_run_resumes_with_its_own_augmentation(tmp_path):
    words = ["train", "mlp", colours.write_photos(tmp_path / "photos"), "--schedule", "constant", "--image-size", 4]
    lionet(*words, "--augment", "--epochs", 2, "--out", tmp_path / "whole")
    resume = [*words, "--resume", "--out", tmp_path / "parts"]
    lionet(*resume, "--augment", "--epochs", 1)
    assert "train_transform was" in lionet(*resume, "--epochs", 2, "--augment", "none", status=1).stderr
    assert "train_transform was" in lionet(*resume, "--epochs", 2, "--image-size", 5, status=1).stderr
    lionet(*resume, "--epochs", 2)
    assert runs.weights(tmp_path / "parts") == runs.weights(tmp_path / "whole")


def test_the_classes_are_counted_before_training(tmp_path):
    photos = colours.write_photos(tmp_path / "photos")
    (photos / "train/red/0.png").unlink()
    printed = lionet("train", "mlp", photos, "--epochs", 1).stdout
    assert printed.index("\n3 classes: blue (4), green (4), red (3)\n") < printed.index("\nepoch")
    many = write_classes(tmp_path / "many", [f"c{number:03}" for number in range(103)], noise(2, 2))
    assert "c099 (1), and 3 more (1 to 1 each)\n" in lionet("train", "mlp", many, "--epochs", 1).stdout


def test_one_class_is_refused(tmp_path):
    write_classes(tmp_path, ["cat"], noise(8, 8))
    (tmp_path / "list.txt").write_text("cat/0.png 3\ncat/0.png 3\n")
    assert "have the class '3'" in lionet("train", "mlp", tmp_path / "list.txt", status=1).stderr
    assert "raise --max-train" in lionet("train", "mlp", "--max-train", 1, status=1).stderr
