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


@pytest.mark.parametrize("k", [1, 2])
def test_ties_go_to_the_lower_class_as_in_argmax(k):
    logits, labels = drawn(200, 4).round(), np.arange(200) % 4
    wanted = (np.argsort(-logits, 1, kind="stable")[:, :k] == labels[:, None]).any(1).mean()
    assert metrics.accuracy(logits, labels, k=k).item() == pytest.approx(wanted)
    assert metrics.accuracy(np.zeros((200, 4)), labels, k=k).item() == k / 4


@pytest.mark.parametrize(
    ("row", "k", "wanted"),
    [
        ([np.nan, 0, 0], 10**30, 0),
        ([1, np.nan, 0], 1, 0),
        ([1, np.nan, 0], 2, 1),
        ([-np.inf, -np.inf, -np.inf], 1, 1),
        ([np.inf, 0, -np.inf], 1, 1),
    ],
)
def test_nan_counts_against_the_label(row, k, wanted):
    assert metrics.accuracy(np.array([row], np.float32), [0], k=k).item() == wanted


def test_mistakes_are_named():
    with pytest.raises(ln.BoundsError, match="label 3 at position 1"):
        metrics.accuracy(np.zeros((2, 3)), [0, 3])
    with pytest.raises(ln.ShapeError, match=r"\(2, 1\)"):
        metrics.accuracy(np.zeros((2, 3)), [[0], [1]])
    with pytest.raises(ln.ArgumentError, match="k must be"):
        metrics.accuracy(np.zeros((2, 3)), [0, 1], k=0)


def counted_shares(whole, other, average):
    """From a set of (sample, class) pairs on each side."""
    if average == "micro":
        return len(whole & other) / len(whole)
    own = [{pair for pair in whole if pair[1] == each} for each in range(5)]
    shares = np.array([len(pairs & other) / max(len(pairs), 1) for pairs in own])
    return shares if average == "none" else shares[sorted({each for _, each in whole | other})].mean()


@pytest.mark.parametrize("average", ["macro", "micro", "none"])
@pytest.mark.parametrize("several", [False, True], ids=["labels", "zeros and ones"])
def test_precision_and_recall_agree_with_counting(average, several):
    logits = drawn(30, 5) - [0, 0, 0, 99, 99]  # class 3 is never predicted, and class 4 not present either
    if several:
        target, options = drawn(30, 5, seed=1) > [0, 0, 0, 0, 99], {"threshold": 0.3}
        predicted, present = (set(zip(*np.nonzero(each), strict=True)) for each in (logits > 0.3, target))
    else:
        target, options = np.arange(30) % 4, {}
        predicted, present = set(enumerate(logits.argmax(1))), set(enumerate(target))

    def both(logits, target):
        return [metric(logits, target, average=average, **options) for metric in (metrics.precision, metrics.recall)]

    wanted = counted_shares(predicted, present, average), counted_shares(present, predicted, average)
    for function in (both, ln.compile(both)):
        np.testing.assert_allclose(function(logits, target), wanted, rtol=1e-6)


def test_precision_and_recall_of_one_class_of_nothing_and_of_nan():
    assert metrics.precision([2, 1, -1, 3, 4], [1, 0, 1, 0, 0]).item() == 0.25
    assert metrics.recall([2, 1, -1, 3, 4], [1, 0, 1, 0, 0]).item() == 0.5
    assert metrics.recall(np.zeros((0, 3)), np.zeros(0, int)).item() == 0
    assert metrics.recall([[np.nan, 0], [0, 1]], [0, 1], average="none").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: metrics.recall([1, 2, 0], [1, 2, 0]), "zeros and ones.* 2 at position 1"),
        (lambda: metrics.recall([1, 2], [1, 0.5]), "zeros and ones"),
        (lambda: metrics.recall(np.zeros((2, 3)), [0, 3]), "label 3"),
        (lambda: metrics.recall(np.zeros((2, 1)), [0, 0]), "always the greatest"),
        (lambda: metrics.precision(np.zeros((2, 3)), [0, 1], threshold=0.5), "a threshold needs"),
        (lambda: metrics.precision(np.zeros((2, 3)), [0, 1], average="weighted"), "average must be"),
    ],
)
def test_mistakes_with_precision_and_recall(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()


@pytest.mark.parametrize("ignored", [0, -100, 255])
def test_ignored_labels_are_left_out(ignored, reference):
    rng = np.random.default_rng(0)
    logits, labels, counts = rng.standard_normal((40, 4)), rng.integers(1, 4, size=40), rng.random(40) < 0.6
    padded, predicted, present = np.where(counts, labels, ignored), logits[counts].argmax(1), labels[counts]
    assert metrics.accuracy(logits, padded, ignore_index=ignored).item() == pytest.approx((predicted == present).mean())
    hits = np.bincount(present[predicted == present], minlength=4)
    for metric, whole in ((metrics.precision, predicted), (metrics.recall, present)):
        shares = metric(logits, padded, average="none", ignore_index=ignored)
        np.testing.assert_allclose(shares, hits / np.bincount(whole, minlength=4).clip(1), rtol=1e-6)


def test_ignored_entries_of_a_target_of_zeros_and_ones_are_left_out(reference):
    logits, target = np.array([1.0, 1, 1, -1, -1]), np.array([1, 0, -1, 1, -1])
    assert [metric(logits, target, ignore_index=-1).item() for metric in (metrics.precision, metrics.recall)] == [
        0.5,
        0.5,
    ]
