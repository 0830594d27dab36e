"""The reports of `fit` are the loss and accuracy of the whole data set, over the labels that count."""

import functools

import numpy as np
import pytest
from support.training import drawn

import lionet as ln
from lionet import losses, nn

LOGITS = drawn(12, 4, 3).astype(np.float32)  # (batch, classes, steps)
LABELS = np.random.default_rng(0).integers(4, size=(12, 3))
LABELS[:5], LABELS[7, 1:] = 0, 0  # so one batch has nothing that counts
WEIGHT = np.float32([0, 1, 2, 5])


class Scale(nn.Layer):
    def __init__(self):
        self.factor = nn.Parameter(1.0)

    def forward(self, x):
        return x * self.factor


def padded(logits, labels, **settings):
    return losses.cross_entropy(logits, labels, ignore_index=0, **settings)


def whole(weight):
    surprise = np.logaddexp.reduce(LOGITS.astype(np.float64), axis=1) - np.choose(LABELS, LOGITS.swapaxes(0, 1))
    return np.average(surprise, weights=weight[LABELS]), (LOGITS.argmax(1) == LABELS)[LABELS > 0].mean()


def reported(x, loss, graph):
    (epoch,) = ln.fit(Scale(), (x, LABELS), (x, LABELS), epochs=1, batch_size=5, lr=0, loss=loss, graph=graph)
    assert (epoch.loss, epoch.accuracy) == pytest.approx((epoch.test_loss, epoch.test_accuracy), rel=1e-6)
    return epoch.loss, epoch.accuracy


LOSSES = {
    "partial": functools.partial(losses.cross_entropy, ignore_index=0),
    "function": padded,
    "relabelled": lambda logits, y: losses.cross_entropy(logits, ln.where(y == 0, -100, y), ignore_index=-100),
    "two terms": lambda logits, y: 0.25 * padded(logits, y) + 0.75 * padded(logits + 1, y),
    "summed": lambda logits, y: padded(logits, y, reduction="sum") / (ln.asarray(y) != 0).sum().clip(1),
}


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("graph", [True, False])
class TestIgnoredLabels:
    @pytest.mark.parametrize("name", LOSSES)
    def test_they_count_for_neither_accuracy_nor_loss(self, name, graph):
        assert reported(LOGITS, LOSSES[name], graph) == pytest.approx(whole(WEIGHT > 0), rel=1e-6)

    def test_a_loss_may_flatten_sequences(self, graph):
        def loss(logits, y):
            return padded(logits.reshape(-1, 4), y.reshape(-1))

        assert reported(LOGITS.swapaxes(1, 2), loss, graph) == pytest.approx(whole(WEIGHT > 0), rel=1e-6)

    def test_class_weights_give_the_weighted_mean_of_the_whole_set(self, graph):
        loss = functools.partial(losses.cross_entropy, weight=WEIGHT)
        assert reported(LOGITS, loss, graph) == pytest.approx(whole(WEIGHT), rel=1e-6)
