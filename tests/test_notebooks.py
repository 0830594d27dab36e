"""The notebooks run from top to bottom in a real kernel, on smaller settings."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import lionet as ln

NOTEBOOKS = Path(__file__).parents[1] / "examples" / "notebooks"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A function that runs a notebook in an empty folder, with other parameters, and gives its outputs."""
    monkeypatch.chdir(tmp_path)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that the user's own profile and kernels play no part
        monkeypatch.setenv(name, str(tmp_path))

    def run(name, **parameters):
        notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
        for cell in notebook.cells:
            if "parameters" in cell.metadata.get("tags", ()):
                cell.source += f"\nglobals().update({parameters})"
        NotebookClient(notebook, timeout=300).execute()
        return [output for cell in notebook.cells for output in cell.get("outputs", ())]

    return run


def printed(outputs):
    return "".join(output.text for output in outputs if output.output_type == "stream")


def test_they_are_listed_and_stored_without_output():
    listed = re.findall(r"notebooks/(\w+\.ipynb)", (NOTEBOOKS.parent / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))
    cells = [cell for name in listed for cell in nbformat.read(NOTEBOOKS / name, as_version=4).cells]
    assert cells and not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_first_steps_learns_and_its_mistake_has_a_short_traceback(run):
    outputs = run("first_steps.ipynb")
    assert float(re.search(r"test accuracy ([\d.]+)%", printed(outputs))[1]) > 75
    (error,) = (output for output in outputs if output.output_type == "error")
    shown = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
    assert "----> 1 net(" in shown and "ShapeError: in 0 (Conv2d)" in shown
    assert "File " not in shown


def test_fine_tuning_starts_from_the_weights_and_moves_them_a_little(run, reference):
    first = ln.zoo.create("resnet18")
    first(np.random.default_rng(0).random((2, 3, 16, 16)))
    ln.save("first.safetensors", first)
    outputs = run("fine_tuning.ipynb", WEIGHTS="first.safetensors", SIZE=16, PER_CLASS=1, EPOCHS=1)
    shares = re.findall(r"^(?:boot|sandal|sneaker): ([\d.]+)%", printed(outputs), re.MULTILINE)
    assert sum(map(float, shares)) == pytest.approx(100, abs=0.2)
    assert 0 < abs(ln.load("tuned.safetensors")["conv1.weight"] - first.conv1.weight).max() < 2e-4


def test_faster_pytorch_trains_the_same_model_as_pytorch(run, reference):
    pytest.importorskip("torch")
    text = printed(run("faster_pytorch.ipynb", WIDTH=4, BLOCKS=1, BATCH_SIZE=4, STEPS=3))
    in_torch, in_lionet = np.array(re.findall(r"loss from ([\d.]+) to ([\d.]+)", text), float)
    assert in_lionet == pytest.approx(in_torch, abs=2e-4)
    assert float(re.search(r"differ by at most (\S+)", text)[1]) < 1e-5
