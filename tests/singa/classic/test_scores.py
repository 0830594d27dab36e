"""The classic losses and metrics, against NumPy."""

import numpy as np
import pytest

import lionet as ln
from lionet.singa import loss, metric, tensor

X = np.array([[0.9, 0.2, -1.0, 0.4], [0.1, -0.5, 2.0, 0.3], [0.3, 0.8, 0.1, 0.7]])
IDS = np.array([0, 3, 1])
HOT = np.array([[1, 0, 1, 1], [0, 1, 0, 0], [0, 1, 0, 1]])
SOFTMAX, SIGMOID = np.exp(X) / np.exp(X).sum(1, keepdims=True), 1 / (1 + np.exp(-X))
SHARES = HOT / HOT.sum(1, keepdims=True)
BY_ID = -np.log(SOFTMAX[range(3), IDS]), SOFTMAX - np.eye(4)[IDS]


@pytest.mark.parametrize(
    ("kind", "y", "terms", "gradient"),
    [
        (loss.SoftmaxCrossEntropy, IDS, *BY_ID),
        (loss.SoftmaxCrossEntropy, IDS[:, None] * 1.0, *BY_ID),
        (loss.SoftmaxCrossEntropy, HOT, -(SHARES * np.log(SOFTMAX)).sum(1), SOFTMAX - SHARES),
        (loss.SigmoidCrossEntropy, HOT, -np.log(np.where(HOT, SIGMOID, 1 - SIGMOID)).mean(1), SIGMOID - HOT),
        (loss.SquaredError, HOT * 1.0, (X - HOT) ** 2 / 2, X - HOT),
    ],
)
def test_a_loss_and_its_gradient(kind, y, terms, gradient):
    measure, x, y = kind(), tensor.from_numpy(X), tensor.from_numpy(y)
    assert measure.evaluate(False, x, y) == pytest.approx(terms.mean(), rel=1e-5)
    with pytest.raises(ln.GradientError, match="forward in training"):
        measure.backward()
    found = tensor.to_numpy(measure.forward(True, x, y))
    np.testing.assert_allclose(found, terms.astype("f4"), rtol=1e-5, strict=True)
    np.testing.assert_allclose(tensor.to_numpy(measure.backward()), gradient, atol=1e-6)
    with pytest.raises(ln.ShapeError):
        measure.forward(True, x, tensor.from_numpy(HOT[:1]))


def test_epsilon_bounds_the_binary_loss():
    x, y = tensor.from_numpy(np.array([[200.0]])), tensor.zeros((1, 1))
    assert loss.SigmoidCrossEntropy(1e-3).evaluate(False, x, y) == pytest.approx(-np.log(1e-3))


@pytest.mark.parametrize(
    ("measure", "y", "values"),
    [
        (metric.Accuracy(), IDS, [1, 0, 1]),
        (metric.Precision(top_k=2), HOT, [1, 0, 1]),
        (metric.Precision(3), HOT, [2 / 3, 0, 2 / 3]),
        (metric.Recall(2), HOT, [2 / 3, 0, 1]),
        (metric.Recall(2), HOT * 0, [0, 0, 0]),
    ],
)
def test_a_metric(measure, y, values):
    x, y = tensor.from_numpy(X), tensor.from_numpy(y)
    np.testing.assert_allclose(tensor.to_numpy(measure.forward(x, y)), np.float32(values), rtol=1e-6, strict=True)
    assert measure.evaluate(x, y) == pytest.approx(np.mean(values))


@pytest.mark.parametrize("label", [4, -1, 0.5])
def test_a_bad_label_is_named(label):
    x, y = tensor.from_numpy(X), tensor.from_numpy(np.array([0, label, 1]))
    with pytest.raises(ln.BoundsError, match=f"label {label} at position 1"):
        metric.Accuracy().evaluate(x, y)
    with pytest.raises(ln.BoundsError, match=f"label {label} at position 1"):
        loss.SoftmaxCrossEntropy().forward(True, x, y)
