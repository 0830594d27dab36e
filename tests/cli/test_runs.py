"""`lionet train` on folders of images and with an output folder, and `lionet eval` on what it saves."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support import public_keys, runs
from support.idx import easy_set, write_set

import lionet as ln
from lionet._checkpoint.card import Card
from lionet._cli import main
from lionet._data.datasets import Images
from lionet._tools.train import preprocessing
from lionet._tools.train.preprocessing import AugmentPolicy
from lionet._training import plots
from lionet.data import transforms

COLOURS = {"blue": (20, 20, 220), "green": (20, 220, 20), "red": (220, 20, 20)}
FACTORIES = """
from pathlib import Path
from lionet import nn

Path(__file__).with_name("ran").touch()

def net(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(8), nn.Tanh(), nn.Linear(classes))

def other(num_classes=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(8), nn.ReLU(), nn.Linear(num_classes))

def number():
    return 3

def needy(width, depth):
    pass
"""


def lionet(*words, status=0):
    outcome = CliRunner().invoke(main, list(map(str, words)))
    assert outcome.exit_code == status, (outcome.output, outcome.exception)
    return outcome.output


def write_classes(folder, size, splits=("train", "val")):
    rng = np.random.default_rng(0)
    for split in splits:
        for name, colour in COLOURS.items():
            (folder / split / name).mkdir(parents=True)
            for number in range(8 if split == "train" else 4):
                pixels = colour + rng.integers(-20, 20, (*size(number), 3))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / split / name / f"{number}.png")
    return folder


def card_in(out):
    return json.loads(ln.load_metadata(out / "model.safetensors")["model"])


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos", lambda number: (70 + number, 90 - number))


@pytest.fixture
def factories(tmp_path):
    (tmp_path / "nets.py").write_text(FACTORIES)
    return tmp_path / "nets.py"


def test_photos_are_learnt_and_eval_repeats_the_last_test(photos, tmp_path):
    out = tmp_path / "out"
    words = ["train", "mlp", photos, "--image-size", 14, "--epochs", 3, "--batch-size", 12, "--out", out]
    printed = lionet(*words)
    pattern = r"epoch  3  loss \S+  top-1 \S+  lr \S+  \S+ images/s  load \S+ s  compute \S+ s  \| test loss"
    assert re.search(pattern, printed)
    assert printed.endswith("\ntest accuracy 100.0%\n")
    card = card_in(out)
    assert (card["name"], card["classes"], card["input_shape"]) == ("mlp", list(COLOURS), [3, 14, 14])
    assert [step["name"] for step in card["preprocessing"]] == ["Resize", "CenterCrop", "Normalize"]
    for saved in (out, out / "model.safetensors", runs.checkpoints(out)[-1]):
        scores = public_keys.parsed("lionet eval", lionet("eval", saved, photos, "--json", "--batch-size", 12))
        assert (scores["samples"], scores["loss"]) == (12, runs.metrics(out)[-1]["test_loss"])

    assert "--resume" in lionet(*words, status=1)
    assert lionet(*words, "--resume").endswith("finished already\n" + "".join(printed.splitlines(True)[-3:]))
    assert "seed was 0 and is now 1" in lionet(*words, "--resume", "--seed", 1, status=1)
    without_epochs = [*words[:5], *words[7:]]
    assert "epochs was 3 and is now 10" in lionet(*without_epochs, "--resume", status=1)
    assert "step 6, to 4 epochs in place of 3\nepoch  4" in lionet(*without_epochs, "--resume", "--epochs", 4)

    for split in ("train", "val"):  # the classes that are left get other numbers
        shutil.rmtree(photos / split / "blue")
    assert lionet("eval", out, photos, "--batch-size", 12).endswith("\ntest accuracy 100.0%\n")
    assert "give the DATA" in lionet("eval", out, status=1)
    assert "train_data was 24 samples" in lionet(*words, "--resume", status=1)
    for split in ("train", "val"):
        (photos / split / "red").rename(photos / split / "pink")
    assert "not among the model's 3: pink" in lionet("eval", out, photos, status=1)


def test_a_saved_factory_model_runs_no_code_until_it_is_named(photos, factories, tmp_path):
    out = tmp_path / "out"
    last = lionet("train", f"{factories}:net", photos, "--image-size", 4, "--epochs", 2, "--out", out).splitlines()[-1]
    (tmp_path / "ran").unlink()
    assert "'nets.py:net', which is not in the zoo" in lionet("eval", out, photos, status=1)
    assert not (tmp_path / "ran").exists()
    assert lionet("eval", out, photos, "--factory", f"{factories}:net").splitlines()[-1] == last
    assert "was Tanh() and is now ReLU()" in lionet("eval", out, photos, "--factory", f"{factories}:other", status=1)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "name the function or class"),
        ("c:net", "no Python file"),
        (":absent", "has no function or class 'absent'"),
        (":number", "must give an nn.Layer or a PyTorch module, but gave int"),
        (":needy", "needs width, depth"),
    ],
)
def test_a_bad_factory_is_named(factories, suffix, message):
    assert message in lionet("train", f"{factories}{suffix}", status=1)


def test_what_fit_saves_of_a_zoo_model_is_scored_by_name(tmp_path):
    images = ln.data.fashion_mnist_slice("test")
    (epoch,) = ln.fit(ln.zoo.create("mlp"), images, images, epochs=1, out=tmp_path / "out", verbose=False)
    assert lionet("eval", tmp_path / "out").endswith(f"test accuracy {epoch.test_accuracy:.1%}\n")
    Image.fromarray(images.image(0)[..., 0]).save(tmp_path / "first.png")
    assert "Ankle boot" in lionet("predict", tmp_path / "out", tmp_path / "first.png", "--top", 10)
    smaller = write_set(tmp_path / "smaller", easy_set())
    assert "trained on inputs of shape (1, 28, 28)" in lionet("eval", tmp_path / "out", smaller, status=1)
    ln.save(tmp_path / "bare.safetensors", {"weight": np.ones(1)})
    assert "was not written by a training run" in lionet("eval", tmp_path / "bare.safetensors", status=1)


def test_eval_names_its_data_and_says_when_classes_count_in_order(photos, tmp_path):
    out = tmp_path / "out"
    lionet("train", "mlp", photos, "--image-size", 4, "--epochs", 1, "--no-graph", "--out", out)
    printed = lionet("eval", out, photos, "--no-graph")
    assert printed.startswith(f"mlp on 12 images of {photos}: ")
    assert json.loads(lionet("eval", out, photos, "--no-graph", "--json"))["data"] == str(photos)
    (photos / "list.txt").write_text("val/red/0.png 0\nval/blue/0.png 1\n")
    printed = lionet("eval", out, photos / "list.txt", "--split", "train", "--no-graph")
    assert "count in order: '0' as 'blue', '1' as 'green'" in printed
    (photos / "list.txt").write_text("val/red/0.png red\nval/blue/0.png blue\n")
    (tmp_path / "labels.txt").write_text("blue\nblue\nred\n")
    printed = lionet("eval", out, photos / "list.txt", "--labels", tmp_path / "labels.txt", status=1)
    assert "class 'blue', but several of the model's have that name" in printed


def test_eval_scores_all_of_unsplit_data_and_says_how_to_score_an_unfinished_run(photos, tmp_path):
    out = tmp_path / "out"
    lionet("train", "mlp", photos, "--image-size", 4, "--epochs", 2, "--no-graph", "--out", out)
    unsplit = (photos / "val").rename(tmp_path / "new")
    assert "no test split" in lionet("eval", out, unsplit, "--split", "test", status=1)
    printed = lionet("eval", out, unsplit, "--no-graph")
    assert "so all of it is scored" in printed
    assert "mlp on 12 images" in printed
    assert f"\naccuracy {runs.metrics(out)[-1]['test_accuracy']:.1%}\n" in printed
    assert "extended" not in printed
    runs.checkpoints(out)[-1].unlink()  # so the newest is from a run under way, as after one was extended
    assert f"extended; {runs.checkpoints(out)[-1]} is newer" in lionet("eval", out, unsplit, "--no-graph")
    (out / "model.safetensors").unlink()
    assert str(runs.checkpoints(out)[-1]) in lionet("eval", out, photos, status=1)


def test_images_too_small_for_alexnet_point_to_the_flag(tmp_path):
    printed = lionet("train", "alexnet", write_classes(tmp_path, lambda _: (32, 32)), status=1)
    assert "alexnet cannot take inputs of shape (3, 32, 32). --image-size" in printed


def test_singas_flags_are_aliases(photos, tmp_path):
    singa = "-epoch 2 -lr 0.01 -batchsize 6 -filesize 1280 -ntrain 12 -ntest 50000 -pfreq 1 -nthreads 2"
    ours = "--epochs 2 --lr 0.01 --batch-size 6 --max-train 12 --log-every 1"
    printed = lionet("train", "mlp", "-data", photos, *singa.split(), "--out", tmp_path / "singa")
    lionet("train", "mlp", photos, *ours.split(), "--out", tmp_path / "ours")
    assert "12 images, and 12 to test on" in printed
    assert len(runs.metrics(tmp_path / "singa")) == 6
    assert runs.weights(tmp_path / "singa") == runs.weights(tmp_path / "ours")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-epoch 2", ("singa", "imagenet_data", "alexnet_run", 10)),
        ("-data=. --out run --keep-every 3", ("singa", ".", "run", 3)),
        ("-epoch 2 cnn", (None, "fashion-mnist-slice", None, None)),
        ("--epochs 2", (None, "fashion-mnist-slice", None, None)),
    ],
)
def test_singas_flags_without_a_model_bring_singas_defaults(words, expected, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("lionet._tools.train.train", lambda *arguments: calls.append(arguments))
    monkeypatch.chdir(tmp_path)
    assert "'imagenet_data', which does not exist" in lionet("train", "-lr", "0.1", status=1)
    (tmp_path / "imagenet_data").mkdir()
    lionet("train", *words.split())
    ((request, options),) = calls
    assert (request.recipe, request.source, options.out, options.keep_every) == expected


def test_singas_recipe(photos, monkeypatch):
    class Reached(Exception):
        pass

    def stop(*arguments, **_):
        raise Reached(*arguments)

    monkeypatch.setattr("lionet._tools.train.run_training", stop)
    outcome = CliRunner().invoke(main, ["train", "-data", str(photos), "--image-size", "67"])
    model, batches, _, options = outcome.exception.args
    assert (options.total_epochs, batches.batch_size) == (90, 256)
    chosen = ln._training.defaults.choose(model, options.optimizer, options.lr, options.schedule, options.weight_decay)
    assert chosen == ("sgd", 0.01, "singa", 5e-4)
    assert 100 < next(iter(batches))[0].max() < 255
    layers = ["conv1", "conv2", "conv3", "conv4", "conv5", "ip6", "ip7", "ip8"]
    weights, biases = ([getattr(getattr(model, name), kind) for name in layers] for kind in ("weight", "bias"))
    assert [each.numpy().std() for each in weights] == pytest.approx([0.01] * 5 + [0.005] * 2 + [0.01], rel=0.03)
    assert [set(each.tolist()) for each in biases] == [{0}, {1}, {0}, {1}, {1}, {1}, {1}, {0}]
    assert {(each.lr_mult, each.decay_mult) for each in weights} == {(1, 1)}
    assert {(each.lr_mult, each.decay_mult) for each in biases} == {(2, 0)}
    assert "is for alexnet" in lionet("train", "cnn", "--recipe", "singa", status=1)


def test_a_mean_image_is_subtracted_before_the_crop_and_survives_saving():
    pixels = np.random.default_rng(0).integers(256, size=(1, 3, 256, 256), dtype=np.uint8)
    images = Images(pixels, np.zeros(1))
    images.mean_image = pixels[0].transpose(1, 2, 0) - np.float32(7)
    prepared = preprocessing.singa(images, None)
    card = Card("alexnet", 1, ("0",), {}, None, *transforms.to_config(prepared.test))
    card = Card.from_metadata(Path(), card.as_metadata())
    for transform in (prepared.train, transforms.from_config(card.preprocessing, card.arrays)):
        batch, _ = next(iter(ln.data.Loader(images, 1, transform=transform)))
        np.testing.assert_array_equal(batch, np.full((1, 3, 227, 227), 7))


def test_small_colour_images_are_augmented_and_grey_ones_are_not():
    colour = np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype=np.uint8)
    prepared = preprocessing.choose(Images(colour, np.zeros(20)), 224, None, AugmentPolicy())
    assert [step["name"] for step in transforms.to_config(prepared.train)[0]] == ["RandomCrop", "Normalize"]
    batch, _ = next(iter(ln.data.Loader(Images(colour, np.zeros(20)), 20, transform=prepared.test)))
    assert batch.shape == colour.shape
    np.testing.assert_allclose([batch.mean((0, 2, 3)), batch.std((0, 2, 3))], [[0] * 3, [1] * 3], atol=1e-3)
    assert preprocessing.choose(Images(colour[:, [0, 0, 0]], np.zeros(20)), 224, None, AugmentPolicy()).train is None


def test_a_damaged_image_is_named_or_skipped_and_a_test_split_is_optional(tmp_path):
    folder = write_classes(tmp_path, lambda _: (8, 8), splits=["train"])
    damaged = folder / "train" / "red" / "3.png"
    damaged.write_bytes(damaged.read_bytes()[:60])
    assert "3.png" in lionet("train", "mlp", folder, "--epochs", 1, status=1)
    printed = lionet("train", "mlp", folder, "--epochs", 2, "--skip-damaged")
    assert "skipped 1 damaged" in printed
    assert re.search(r"^training accuracy \S+%$", printed, re.MULTILINE)


def test_eval_refuses_a_table_with_its_columns_in_another_order(tmp_path):
    rows = [f"{number % 2},{number % 2 + 0.5},{number / 10}" for number in range(20)]
    for name, header in (("first", "label,width,height"), ("second", "label,height,width")):
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *rows]))
    lionet("train", "mlp", tmp_path / "first.csv", "--epochs", 1, "--out", tmp_path / "run")
    assert "accuracy" in lionet("eval", tmp_path / "run", tmp_path / "first.csv", "--split", "train")
    refusal = lionet("eval", tmp_path / "run", tmp_path / "second.csv", "--split", "train", status=1)
    assert "is the column 'width'" in refusal
