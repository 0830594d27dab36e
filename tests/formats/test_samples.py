"""Files that earlier releases wrote must open for good. Add samples for a new version, and never write one again."""

import hashlib
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from support import runs, samples
from support.colours import by_index, lionet
from support.photo_folders import labels_of, origin, write_picture
from support.samples import FOLDER

import lionet as ln
from lionet import data, nn, optim
from lionet._checkpoint.card import Card
from lionet._checkpoint.layer_settings import differences, layer_settings
from lionet._checkpoint.singa import read_weights
from lionet._cli import main
from lionet._data.datasets import resizing_of
from lionet._training import plots
from lionet._training.checkpoint import Checkpoint
from lionet.data import records
from lionet.data import transforms as T

ROWS, ROW_LABELS = [[0.5, -2.0, 1e6], [0.1, 0.0, 3.0], [7.0, 8.0, 9.0]], [1, 0, 2]


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.touch())


def test_no_sample_has_changed():
    listed = dict(line.split()[::-1] for line in (FOLDER.parent / "SHA256SUMS").read_text().splitlines())
    files = (path for path in FOLDER.rglob("*") if path.is_file() and not path.name.startswith("."))
    found = {path.relative_to(FOLDER).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    assert found == listed


def test_tensors():
    path = FOLDER / "tensors-1.safetensors"
    tensors = ln.load(path)
    assert ln.load_metadata(path) == {"author": "Zoë", "empty": ""}
    assert (tensors.pop("scalar").item(), tensors.pop("empty").shape) == (0.1, (0, 2))
    assert {name: str(tensor.dtype) for name, tensor in tensors.items()} == {
        f"types.{name}": name for name in samples.TYPE_NAMES.values()
    }
    for tensor in tensors.values():
        assert tensor.tolist() == np.array([[0, 1, 2], [3, 4, 100]]).astype(tensor.dtype).tolist()


def test_the_checksum_is_still_as_documented(tmp_path):
    ln.save(tmp_path / "new", ln.load(FOLDER / "tensors-1.safetensors"), metadata={"b": "é", "a": "1"})
    text, body = samples.split((tmp_path / "new").read_bytes())
    header = json.loads(text)
    assert header["__metadata__"]["lionet.crc32"] == samples.checksum(header, body)


def pictures(dataset):
    return [origin(dataset.image(index)) for index in range(len(dataset))]


def test_pack():
    train, test = data.open(FOLDER / "pack-1"), data.open(FOLDER / "pack-1", "test")
    assert sorted(pictures(train)) == [(0, 0), (0, 1), (1, 0), (2, 0), (2, 1)]
    assert labels_of(train) == [place for place, _ in pictures(train)]
    assert (pictures(test), labels_of(test)) == ([(1, 0), (2, 0)], [1, 2])
    assert (train.classes, test.classes, train.image_shape) == (("ant", "café", "cow"), train.classes, (8, 8, 3))
    np.testing.assert_array_equal(train.mean_image, np.broadcast_to([80, 8, 128], (8, 8, 3)))
    ((_, mean),) = records.BinFileReader(FOLDER / "pack-1/mean.bin")
    np.testing.assert_allclose(records.decode_jpeg(mean)[0], train.mean_image, atol=2)


def test_a_pack_that_names_its_resizing():
    pack = data.open(FOLDER / "pack-1-cropped")
    assert (sorted(pictures(pack)), pack.classes) == ([(0, 0), (1, 0)], ("ant", "cow"))
    assert repr(resizing_of(pack)) == repr((T.Resize(8), T.CenterCrop(8)))


@pytest.mark.parametrize("content", ["images", "rows"])
@pytest.mark.parametrize("kind", ["bin", "lmdb"])
def test_records(kind, content):
    if kind == "lmdb":
        pytest.importorskip("lmdb")
    path = FOLDER / f"records-1/{content}.{kind}"
    keys, values = zip(*(records.LMDBReader if kind == "lmdb" else records.BinFileReader)(path), strict=True)
    assert keys == ("a", "b", "é")
    arrays, labels = zip(*map(records.decode_jpeg if content == "images" else records.decode_csv, values), strict=True)
    assert list(labels) == ROW_LABELS
    if content == "images":
        assert list(map(origin, arrays)) == pictures(data.open(path)) == [(1, 0), (0, 1), (2, 2)]
    else:
        np.testing.assert_array_equal(arrays, np.float32(ROWS))


def test_text_records():
    path = FOLDER / "records-1/rows.txt"
    assert list(records.TextReader(path)) == [("0", b"1,0.5,-2,1e+06"), ("1", b"0,0.1,0,3"), ("2", b"2,7,8,9")]
    np.testing.assert_array_equal(data.open(path).features, np.float32(ROWS))


@pytest.mark.parametrize("name", ["singa.bin", "singa1.model", "singa_states.zip", "singa.pickle"])
def test_weights_in_singas_formats(name):
    weights = {key: (array.dtype, array.tolist()) for key, array in read_weights(FOLDER / "singa" / name).items()}
    assert weights == {"w": (np.float32, [[0, 1, 2], [3, 4, 5]]), "n": (np.int32, [7, -1])}


def card_in(name):
    return Card.from_metadata(FOLDER / name, ln.load_metadata(FOLDER / name))


def every_transform():
    return T.Compose(
        T.ColorMode("BGR"),
        T.Resize(9),
        T.Resize((8, 7)),
        T.RandomResizedCrop(6, (0.5, 0.75), (1, 2)),
        T.RandomRotation((-5, 10)),
        T.ColorJitter(0.1, 0.2, 0.3, 0.4),
        T.RandomCrop((5, 4), 1),
        T.RandomFlip(horizontal=False, vertical=True),
        T.CenterCrop(3),
        T.TenCrop(2),
        T.SubtractMean(np.arange(12).reshape(2, 2, 3), scale=0.5),
        T.Normalize((0.1, 0.2, 0.3), 2),
    )


def every_layer():
    arguments = {
        (): "ELU GELU SELU BatchNorm1d BatchNorm2d Dropout Flatten GlobalAvgPool1d GlobalAvgPool2d GlobalMaxPool1d "
        "GlobalMaxPool2d Hardsigmoid Hardswish Identity LayerNorm LeakyReLU LogSoftmax PReLU ReLU ReLU6 SiLU Sigmoid "
        "Softmax Softplus Tanh",
        (3,): "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool1d AvgPool2d GRU "
        "GroupNorm LRN LSTM Linear MaxPool1d MaxPool2d MultiheadAttention RNN Upsample",
        (2, 3): "Conv1d Conv2d ConvTranspose1d ConvTranspose2d Embedding SeparableConv2d TransformerBlock",
    }
    return nn.Sequential(*(getattr(nn, name)(*given) for given, names in arguments.items() for name in names.split()))


def test_a_card_with_every_transform_and_layer():
    card = card_in("card-1.safetensors")
    assert (card.name, card.num_classes, card.classes, card.input_shape) == ("nets.py:all", 3, ("a", "é"), (3, 2, 2))
    image = np.random.default_rng(0).integers(256, size=(12, 10, 3), dtype=np.uint8)
    stored, made = T.from_config(card.preprocessing, card.arrays), every_transform()
    assert repr(stored) == repr(made)
    np.testing.assert_array_equal(*(each(image, rng=np.random.default_rng(0)) for each in (stored, made)))
    present = layer_settings(every_layer())
    assert card.layers.keys() <= present.keys()
    assert differences(card.layers, present) == []


def test_a_card_of_version_2():
    card = card_in("card-2.safetensors")
    assert (card.num_classes, card.classes, card.label, card.image_size) == (1, ("no", "é"), "-1", (4, 5))
    assert (card.activation, card.ends_in_activation) == ("sigmoid", True)


@pytest.mark.usefixtures("reference")
def test_a_card_of_version_1_gets_the_activation_of_its_runs_loss(tmp_path):
    weights = {name: tensor.numpy() for name, tensor in ln.load(FOLDER / "tags-1/model.safetensors").items()}
    hidden = np.maximum(weights["fc1.weight"] @ [1, 0, 1] + weights["fc1.bias"], 0)
    expected = 1 / (1 + np.exp(-weights["fc2.weight"] @ hidden - weights["fc2.bias"]))
    lionet("convert", FOLDER / "tags-1", tmp_path / "alone.safetensors")
    for model in (FOLDER / "tags-1", tmp_path / "alone.safetensors"):
        outcome = lionet("predict", model, write_picture(tmp_path / "photo.png", (255, 0, 255)), "--json")
        np.testing.assert_allclose(by_index(json.loads(outcome.stdout)[0]["predictions"]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["fresh", "tuned"])
def test_a_run_of_the_first_releases_command_resumes_as_it_began(tmp_path, name):
    """With random crops and flips, and in fine-tuning with the high rate of a new last layer."""
    folder = FOLDER / "command-1"
    samples.copied(f"command-1/{name}-checkpoint.safetensors", tmp_path / "checkpoints/step-00000001.safetensors")
    flags = "--image-size 2 --optimizer sgd --schedule constant --device reference --epochs 3 --resume"
    weights = ["--weights", folder / "fresh-finished.safetensors"] if name == "tuned" else []
    lionet("train", "mlp", folder / "photos", *flags.split(), *weights, "--out", tmp_path)
    assert_close(ln.load(tmp_path / "model.safetensors"), ln.load(folder / f"{name}-finished.safetensors"), 1e-6)
    card = card_in(tmp_path / "model.safetensors")
    assert (card.version, card.activation) == (2, "softmax")
    assert card.preprocessing == card_in(f"command-1/{name}-finished.safetensors").preprocessing


def test_a_run_of_the_command_with_a_validation_split_and_a_sampler_resumes(tmp_path):
    folder = FOLDER / "command-1"
    samples.copied("command-1/held-out-checkpoint.safetensors", tmp_path / "checkpoints/step-00000001.safetensors")
    flags = "--image-size 2 --optimizer sgd --schedule constant --device reference --epochs 2 --resume"
    flags += " --val-fraction 0.5 --balance"
    printed = lionet("train", "mlp", folder / "photos", *flags.split(), "--out", tmp_path).stdout
    assert re.findall(r"^epoch +(\d)", printed, re.MULTILINE) == ["2"]
    assert_close(ln.load(tmp_path / "model.safetensors"), ln.load(folder / "held-out-finished.safetensors"), 1e-6)


def test_a_layer_may_gain_a_setting_but_not_change_or_lose_one():
    def is_same(present):
        return not differences({"layer": "Pool(kernel=(2, 3), stride=None)"}, {"layer": present})

    assert is_same("Pool(stride=None, new=(1, 1), kernel=(2, 3))")
    assert not is_same("Pool(kernel=(2, 4), stride=None)")
    assert not is_same("Pool(kernel=(2, 3), stride=2)")
    assert not is_same("Pool(kernel=(2, 3))")
    assert not is_same("Other(kernel=(2, 3), stride=None)")
    assert differences({"optimizer": "SGD(lr=1)"}, {"optimizer": "SGD(lr=1, momentum=0.9)"})


@pytest.mark.usefixtures("reference")
def test_a_model_of_the_command_is_scored():
    card = card_in("table-model-1.safetensors")
    assert (card.name, card.classes, card.columns) == ("mlp", ("high", "low"), ("width", "height"))
    words = ["eval", FOLDER / "table-model-1.safetensors", FOLDER / "table.csv", "--split", "train", "--json"]
    outcome = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    table, weights = data.open(FOLDER / "table.csv"), ln.load(FOLDER / "table-model-1.safetensors")
    hidden = np.maximum(table.features @ weights["fc1.weight"].numpy().T + weights["fc1.bias"].numpy(), 0)
    logits = hidden @ weights["fc2.weight"].numpy().T + weights["fc2.bias"].numpy()
    expected = np.mean(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(table)), table.labels])
    assert json.loads(outcome.output)["loss"] == pytest.approx(expected, rel=1e-5)


OPTIMIZERS = {
    "SGD": {"momentum": 0.9},
    **{name: {} for name in ("AdaDelta", "AdaGrad", "Adam", "AdamW", "Adamax", "RMSProp")},
}


def descend(name, steps, state=None):
    """The weights and the optimiser, after some steps down a bowl from a fixed start or from `state`."""
    layer = nn.Linear(2)
    layer.load_state_dict(state["model"] if state else {"weight": np.eye(2), "bias": np.ones(2)})
    optimizer = getattr(optim, name)(layer, lr=0.1, **OPTIMIZERS[name])
    if state:
        optimizer.load_state_dict(state["optimizer"])
    for _ in range(steps):
        optimizer.minimize((layer(np.float32([[1, -3]])) ** 2).sum())
    return {"model": layer.state_dict(), "optimizer": optimizer.state_dict()}


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_goes_on_from_its_state(name):
    state = {"model": {}, "optimizer": {}}
    for key, tensor in ln.load(FOLDER / "optimizers-1.safetensors").items():
        owner, part, rest = key.split(".", 2)
        if owner == name:
            state[part][rest] = tensor
    assert_close(descend(name, 1, state)["model"], descend(name, 3)["model"], 1e-6)


def assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name].numpy(), expected[name].numpy(), atol=tolerance, err_msg=name)


def test_a_checkpoint_resumes(tmp_path):
    """The checkpoint is from step 3 of this run, and the model from its end."""
    samples.copied("checkpoint-1.safetensors", tmp_path / "checkpoints/step-00000003.safetensors")
    runs.train(tmp_path, epochs=1, optimizer="sgd", resume=True, seed=7)
    assert_close(ln.load(tmp_path / "model.safetensors"), ln.load(FOLDER / "model-1.safetensors"), 1e-5)
    card = card_in("model-1.safetensors")
    assert (card.name, card.input_shape, card.layers["layer 4"]) == ("Sequential", (1, 4, 4), "Dropout(p=0.2)")
    assert repr(T.from_config(card.preprocessing)) == "Compose(CenterCrop(size=(4, 4)))"


@pytest.mark.usefixtures("reference")
def test_the_folder_of_a_stopped_run_resumes(tmp_path):
    """It was stopped at step 9 of 12, and has a loss scale, reports, and settings that a resume must match."""
    out, options = samples.copied("run-1", tmp_path / "run"), {"optimizer": "sgd", "precision": "float16", "epochs": 2}
    before = runs.metrics(out)
    with pytest.raises(ln.ArgumentError, match=r"was 4 and is now 8"):
        runs.train(out, resume=True, batch_size=8, **options)
    with pytest.raises(ln.ArgumentError, match=r"ema was None and is now 0\.9"):  # which its release did not have
        runs.train(out, resume=True, ema=0.9, **options)
    runs.train(out, resume=True, seed=7, **options)
    assert [(line["kind"], line["step"]) for line in before] == [("step", 4), ("epoch", 6), ("step", 8)]
    assert runs.metrics(out)[:3] == before
    assert_close(ln.load(out / "model.safetensors"), ln.load(FOLDER / "run-1-finished.safetensors"), 1e-3)


@pytest.mark.usefixtures("reference")
def test_a_checkpoint_with_an_average_a_best_epoch_and_a_callback_resumes(tmp_path):
    """It is from step 5 of 6."""
    path = samples.copied("averaged-checkpoint-1.safetensors", tmp_path / "checkpoints/step-00000005.safetensors")
    found = Checkpoint.read(path, None).run
    assert (found.progress.best_epoch, list(found.callbacks)) == (1, ["ReduceLROnPlateau"])
    options = {"optimizer": "sgd", "schedule": "plateau", "accumulate": 2, "ema": 0.5, "metrics": ["f1"]}
    assert "f1" in runs.train(tmp_path, resume=True, seed=7, epochs=2, **options)[0].test_metrics
    expected = ln.load(FOLDER / "averaged-checkpoint-1-finished.safetensors")
    assert_close(ln.load(tmp_path / "model.safetensors"), expected, 1e-5)


@pytest.mark.usefixtures("reference")
def test_a_checkpoint_of_two_ranks_resumes_in_one_process(tmp_path):
    path = samples.copied("ranks-checkpoint-1.safetensors", tmp_path / "checkpoints/step-00000009.safetensors")
    found = Checkpoint.read(path, None)
    assert (len(found.run.random_states), found.run.progress.step, found.run.progress.position) == (2, 9, 3)
    assert "rank1of2:2.running_mean" in found.states["model"]
    runs.train(tmp_path, resume=True, seed=7, optimizer="sgd", epochs=2)
    expected = ln.load(FOLDER / "ranks-checkpoint-1-finished.safetensors")
    assert_close(ln.load(tmp_path / "model.safetensors"), expected, 1e-5)


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("key", ["lionet.format", "model", "run"])
def test_a_newer_checkpoint_is_refused_and_kept(tmp_path, key):
    def newer(text):
        return "99" if text == "1" else json.dumps(json.loads(text) | {"version": 99})

    older = samples.copied("checkpoint-1.safetensors", tmp_path / "checkpoints/step-00000003.safetensors")
    older.with_name("step-00000004.safetensors").write_bytes(samples.with_metadata(older.read_bytes(), key, newer))
    before = runs.files(tmp_path / "checkpoints")
    with pytest.raises(ln.DataError, match=r"00004\.safetensors has version 99 .* upgrade Lionet"):
        runs.train(tmp_path, epochs=1, optimizer="sgd", resume=True)
    assert runs.files(tmp_path / "checkpoints") == before


def test_a_newer_pack_is_refused_whatever_else_it_holds(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": "lionet.pack", "version": 2, "classes": 7}')
    with pytest.raises(ln.DataError, match=r"manifest\.json has version 2 .* upgrade Lionet"):
        data.open(tmp_path)
