"""The manual's recipe for an average of the weights, run as it is written, on a net with batch norm."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.training import assert_close, drawn

import lionet as ln

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    source = re.search(r"## A custom training loop.*?```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)

    def run(count):
        y = np.arange(count) % 3
        x = 5 * np.eye(3, 8)[y] + drawn(count, 8) + 20  # far from the statistics that batch norm starts with
        names = {"ln": ln, "nn": ln.nn, "optim": ln.optim, "losses": ln.losses, "x": x, "y": y}
        exec(source, names)
        return names

    return run


def test_it_begins_as_the_mean_of_weights_and_statistics(recipe, monkeypatch):
    states = []  # after each epoch, which is one update
    monkeypatch.setattr(ln, "save", lambda _, parts: states.append(parts["net"].state_dict()))
    average = recipe(10)["average"].state_dict()
    assert any(name.endswith("running_var") for name in average)
    for name, value in average.items():
        assert_close(value, np.mean([state[name].numpy() for state in states], 0, np.float64), 1e-5)


def test_the_average_predicts_as_well_as_the_net(recipe):
    names = recipe(900)
    for model in (names["net"].eval(), names["average"]):
        assert ln.metrics.accuracy(model(names["x"]), names["y"]).item() > 0.95
