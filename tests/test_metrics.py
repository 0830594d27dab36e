import numpy as np
import pytest
from support.training import drawn

import lionet as ln
from lionet import metrics

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("k", [1, 3, 9])
@pytest.mark.parametrize("shape", [(40, 7), (3, 7, 5)])
def test_accuracy_agrees_with_sorting(wrap, k, shape):
    logits = drawn(*shape)
    labels = np.random.default_rng(0).integers(0, 7, (shape[0], *shape[2:]))
    wanted = (np.argsort(-logits, 1)[:, :k] == labels[:, None]).any(1).mean()
    assert wrap(metrics.accuracy)(logits, labels, k=k).item() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("row", "k", "wanted"),
    [
        ([0, 0, 0], 1, 0),
        ([1, 1, 0], 2, 1),
        ([np.nan, 0, 0], 3, 0),
        ([1, np.nan, 0], 1, 0),
        ([-np.inf, -np.inf, -np.inf], 1, 0),
        ([np.inf, 0, -np.inf], 1, 1),
    ],
)
def test_ties_and_nan_earn_nothing(row, k, wanted):
    assert metrics.accuracy(np.array([row], np.float32), [0], k=k).item() == wanted


def test_mistakes_are_named():
    with pytest.raises(ln.BoundsError, match="label 3 at position 1"):
        metrics.accuracy(np.zeros((2, 3)), [0, 3])
    with pytest.raises(ln.ShapeError, match=r"\(2, 1\)"):
        metrics.accuracy(np.zeros((2, 3)), [[0], [1]])
    with pytest.raises(ln.ArgumentError, match="k must be"):
        metrics.accuracy(np.zeros((2, 3)), [0, 1], k=0)
