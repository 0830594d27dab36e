"""The validation split of `lionet train`, its best model, and rare classes."""

import json

import numpy as np
import pytest
from support import colours, runs
from support.colours import lionet

from lionet._training import plots

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.write_bytes(b"curves"))


@pytest.fixture
def table(tmp_path):
    """Two classes of 100 rows, and one of 4 that lies near one of them."""
    labels = np.repeat([0, 1, 2], [100, 100, 4])
    rows = np.array([[-1, 0], [1, 0], [1, 0.6]])[labels] + np.random.default_rng(0).normal(0, 0.1, (204, 2))
    lines = [f"{a},{b},{('left', 'right', 'rare')[label]}" for (a, b), label in zip(rows, labels, strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(["a,b,label", *lines]))
    return tmp_path / "rows.csv"


def test_a_rare_class_is_seen_to_fail_and_balance_cures_it(tmp_path, table):
    plain = lionet("train", "mlp", table, "--epochs", 5).stdout
    assert "holding out 21 samples" in plain and "rare is rare" in plain and "top-5" not in plain
    assert plain.endswith("lowest recall: rare 0% of 1\ntest accuracy 95.2%\n")
    balanced = lionet("train", "mlp", table, "--epochs", 5, "--balance", "--out", tmp_path / "run").stdout
    assert balanced.endswith("best.safetensors\ntest accuracy 100.0%\n")
    scores = json.loads(lionet("eval", tmp_path / "run/best.safetensors", table, "--json").stdout)
    assert scores["accuracy"] > 0.99


@pytest.mark.parametrize("flags", [["--val-fraction", 0], ["--max-train", 99]])
def test_it_is_off_on_request_and_for_little_data(table, flags):
    assert lionet("train", "mlp", table, "--epochs", 1, *flags).stdout.splitlines()[-1].startswith("training accuracy")
    assert "patience needs data" in lionet("train", "mlp", table, "--patience", 1, *flags, status=1).stderr


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_a_run_resumes_with_its_own_split(tmp_path, table, fraction):
    words = ["train", "mlp", table, "--schedule", "plateau", "--balance", "--ema", 0.9, "--accumulate", 2, "--resume"]
    lionet(*words, "--val-fraction", fraction, "--epochs", 2, "--out", tmp_path / "whole")
    lionet(*words, "--val-fraction", fraction, "--epochs", 1, "--out", tmp_path / "parts")
    words += ["--epochs", 2, "--out", tmp_path / "parts"]
    assert "val_fraction was" in lionet(*words, "--val-fraction", 0.5, status=1).stderr
    assert "balance was True" in lionet(*(word for word in words if word != "--balance"), status=1).stderr
    lionet(*words)
    assert runs.weights(tmp_path / "parts") == runs.weights(tmp_path / "whole")


def test_mixup_resumes_without_its_flag_and_the_best_model_is_tuned_further(tmp_path):
    photos = colours.write_photos(tmp_path / "photos")
    words = ["train", "mlp", photos, "--schedule", "constant", "--image-size", 4, "--resume"]
    lionet(*words, "--augment", "mix", "--epochs", 2, "--out", tmp_path / "whole")
    lionet(*words, "--augment", "mix", "--epochs", 1, "--out", tmp_path / "parts")
    assert (
        "train_mix was MixUp"
        in lionet(*words, "--augment", "strong", "--out", tmp_path / "parts", "--epochs", 2, status=1).stderr
    )
    lionet(*words, "--epochs", 2, "--out", tmp_path / "parts")
    assert runs.weights(tmp_path / "parts") == runs.weights(tmp_path / "whole")
    assert "accuracy" not in runs.metrics(tmp_path / "whole")[-1]  # its targets are probabilities
    tuned = lionet("train", "mlp", photos, "--weights", tmp_path / "whole/best.safetensors", "--epochs", 1)
    assert "the weights' last layer is kept" in tuned.stdout
