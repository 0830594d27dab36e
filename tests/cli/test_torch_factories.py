"""`file.py:factory` that returns a PyTorch module, against PyTorch."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from support import colours
from support.colours import lionet
from support.hugging_face import REFERENCE, predicted, torch, write_noise

import lionet as ln
from lionet._training import plots

SOURCE = """
from torch import nn


def create(num_classes=3):
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, num_classes))


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = create()

    def forward(self, x):
        return self.body(x), x
"""
SHORT = ("--image-size", 4, "--schedule", "constant", *REFERENCE)


@pytest.fixture(autouse=True)
def _files(monkeypatch, tmp_path):
    monkeypatch.setattr(plots, "draw", lambda _, path: path.touch())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)
    colours.write_photos(tmp_path / "photos")
    write_noise("noise.png", (4, 4))


def probabilities(module, pixels):
    with torch.no_grad():
        return module.eval()(torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]).softmax(1)[0].tolist()


def test_a_run_repeats_resumes_and_loads_back(reference):
    words = ["train", "net.py:create", "photos", *SHORT]
    last = lionet(*words, "--epochs", 2, "--out", "run").stdout.splitlines()[-1]
    lionet(*words, "--epochs", 1, "--out", "parts")
    lionet(*words, "--epochs", 2, "--out", "parts", "--resume")
    state = safetensors.numpy.load_file("run/model.safetensors")
    np.testing.assert_equal(safetensors.numpy.load_file("parts/model.safetensors"), state)
    assert lionet("eval", "run", "photos", "--factory", "net.py:create").stdout.splitlines()[-1] == last
    assert "--factory" in lionet("predict", "run", "noise.png", status=1).stderr

    create = runpy.run_path("net.py")["create"]
    module, opened = create(), ln.open_model("run", factory=create)
    module.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    wanted = dict(zip(colours.COLOURS, probabilities(module, opened.transform(Image.open("noise.png"))), strict=True))
    assert predicted("net.py:create", "noise.png", "--weights", "run") == pytest.approx(wanted, abs=1e-5)


def test_a_state_dict_with_flags(tmp_path):
    module = runpy.run_path("net.py")["create"](2)
    torch.save(module.state_dict(), "net.pt")
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    flags = ["--weights", "net.pt", "--labels", "labels.txt", "--image-size", 4]
    assert "does not say how images" in lionet("predict", "net.py:create", "noise.png", *flags, status=1).stderr
    cat, dog = probabilities(module, (np.asarray(Image.open("noise.png")) / 255 - 0.5) / 0.25)
    found = predicted("net.py:create", "noise.png", *flags, "--mean", 0.5, "--std", 0.25)
    assert found == pytest.approx({"cat": cat, "dog": dog}, abs=1e-5)


def test_a_module_must_return_logits():
    assert "returns a tuple" in lionet("train", "net.py:Pair", "photos", *SHORT, status=1).stderr


def test_the_commands_do_not_import_pytorch():
    check = (
        "import sys, lionet._cli.train, lionet._cli.predict; assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
