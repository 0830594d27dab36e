"""`--label`, and test splits without labels."""

import json

import pytest
from support import colours
from support.colours import lionet
from support.photo_folders import labels_of, write_picture

import lionet as ln
from lionet._training import plots

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@pytest.fixture
def listing(tmp_path):
    """Two columns that could be the labels."""
    rows = [f"{colour}/0.png,{colour},{'warm' if colour == 'red' else 'cold'}" for colour in colours.COLOURS]
    path = colours.write_photos(tmp_path / "photos") / "train/list.csv"
    path.write_text("\n".join(["file,hue,tone", *rows]))
    return path


@pytest.mark.parametrize("label", ["sick", "1", "-3"])
def test_resuming_and_eval_remember_the_column(tmp_path, label):
    table, run = tmp_path / "table.csv", tmp_path / "run"
    table.write_text(
        "\n".join(["age,sick,visits,label", *(f"{n / 9},{int(n < 4)},{n % 5},{n % 3}" for n in range(10))])
    )
    words = ["train", "mlp", table, "--out", run]
    assert "2 classes: 0 (6), 1 (4)" in lionet(*words, "--label", label, "--epochs", 1).stdout
    assert "2 classes: 0 (6), 1 (4)" in lionet(*words, "--resume", "--epochs", 2).stdout
    assert "cannot resume" in lionet(*words, "--resume", "--epochs", 2, "--label", "label", status=1).stderr
    remembered, given = (lionet("eval", run, table, "--json", *flags).stdout for flags in ([], ["--label", "sick"]))
    assert remembered == given


def test_a_model_of_a_list_is_scored_on_folders_too(listing, tmp_path):
    lionet("train", "mlp", listing, "--label", "hue", "--epochs", 1, "--out", tmp_path / "run")
    for source, samples in ((listing, 3), (tmp_path / "photos/val", 6)):
        assert json.loads(lionet("eval", tmp_path / "run", source, "--json").stdout)["samples"] == samples


@pytest.mark.parametrize("flags", [[], ["--train-list"]])
def test_pack(listing, tmp_path, flags):
    words = ["pack", *flags, listing, "--out", tmp_path / "pack", "--image-size", 8]
    assert "--label" in lionet(*words, status=1).stderr
    lionet(*words, "--label", "tone")
    packed = ln.data.open(tmp_path / "pack")
    assert sorted(packed.classes[label] for label in labels_of(packed)) == ["cold", "cold", "warm"]


def test_data_without_columns_takes_none():
    assert "--label is for a table or a list" in lionet("train", "--label", 0, status=1).stderr


def test_a_test_split_without_labels_is_no_test(tmp_path):
    for place in ("train/cat", "train/dog", "test/unknown"):
        write_picture(tmp_path / place / "0.png")
    printed = lionet("train", "mlp", tmp_path, "--epochs", 1).stdout
    assert printed.startswith("no test: ")
    assert "2 classes: cat (1), dog (1)" in printed
    assert printed.splitlines()[-1].startswith("training accuracy")
