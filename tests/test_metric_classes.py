"""The metrics of a whole data set, against their definitions in plain loops."""

import numpy as np
import pytest

import lionet as ln
from lionet import metrics

RNG = np.random.default_rng(0)
LOGITS = RNG.integers(-2, 3, (23, 4, 2)).astype(np.float32)  # with many ties
LOGITS[:, 3] = -9  # a class that is neither predicted nor present
LABELS = RNG.choice([0, 1, 2, 255], (23, 2)).astype(np.uint8)
TAGS = RNG.choice([0, 1, 255], LOGITS.shape)
FORMULAS = {
    metrics.Precision: lambda tp, fp, fn: tp / max(tp + fp, 1),
    metrics.Recall: lambda tp, fp, fn: tp / max(tp + fn, 1),
    metrics.F1: lambda tp, fp, fn: 2 * tp / max(2 * tp + fp + fn, 1),
    metrics.IoU: lambda tp, fp, fn: tp / max(tp + fp + fn, 1),
}


def scored(metric, output, target):
    """In uneven batches, of which the last comes through another rank's totals."""
    metric.update(output[20:], target[20:])
    other = metric.totals
    metric.reset()
    for part in (slice(1), slice(1, 20)):
        metric.update(output[part], target[part])
    metric.merge(other)
    return metric.compute()


def cases(target, label):
    """For one class, each counted position's score, and whether the class is predicted and present there."""
    for sample, position in np.ndindex(23, 2):
        logits = LOGITS[sample, :, position].astype(np.float64)
        if target is TAGS and TAGS[sample, label, position] != 255:
            yield logits[label], logits[label] > 0, TAGS[sample, label, position] == 1
        elif target is LABELS and LABELS[sample, position] != 255:
            probability = np.exp(logits[label] - logits.max()) / np.sort(np.exp(logits - logits.max())).sum()
            yield probability, logits.argmax() == label, LABELS[sample, position] == label


def counts(target, label):
    pairs = [each[1:] for each in cases(target, label)]
    return [pairs.count(pair) for pair in ((True, True), (True, False), (False, True))]


@pytest.mark.parametrize("target", [LABELS, TAGS], ids=["labels", "multi-label"])
class TestClasses:
    @pytest.mark.parametrize("kind", FORMULAS)
    def test_ratios(self, kind, target):
        table = np.array([counts(target, label) for label in range(4)])
        each = np.array([FORMULAS[kind](*row) for row in table])
        wanted = {"none": each, "macro": each[table.any(1)].mean(), "micro": FORMULAS[kind](*table.sum(0))}
        for average, value in wanted.items():
            assert scored(kind(average=average, ignore_index=255), LOGITS, target) == pytest.approx(value, abs=1e-15)

    def test_auc_is_the_chance_that_a_positive_scores_higher(self, target):
        wanted = []
        for label in range(4):
            found = list(cases(target, label))
            wins = [np.sign(a - b) / 2 + 0.5 for a, _, yes in found if yes for b, _, other in found if not other]
            wanted.append(np.mean(wins) if wins else np.nan)
        np.testing.assert_allclose(scored(metrics.AUC(average="none", ignore_index=255), LOGITS, target), wanted)
        assert scored(metrics.AUC(ignore_index=255), LOGITS, target) == pytest.approx(np.nanmean(wanted))


def test_confusion_and_accuracy_of_labels():
    wanted, kept = np.zeros((4, 4), int), LABELS != 255
    np.add.at(wanted, (LABELS[kept], LOGITS.argmax(1)[kept]), 1)
    np.testing.assert_array_equal(scored(metrics.ConfusionMatrix(ignore_index=255), LOGITS, LABELS), wanted)
    assert scored(metrics.Accuracy(ignore_index=255), LOGITS, LABELS) == np.trace(wanted) / wanted.sum()
    top_two = (np.argsort(-LOGITS, 1, kind="stable")[:, :2] == LABELS[:, None]).sum() / kept.sum()
    assert scored(metrics.Accuracy(k=2, ignore_index=255), LOGITS, LABELS) == top_two


def test_confusion_and_accuracy_of_a_multi_label_target():
    matrices = scored(metrics.ConfusionMatrix(ignore_index=255), LOGITS, TAGS)
    assert [[each[1, 1], each[0, 1], each[1, 0]] for each in matrices] == [counts(TAGS, label) for label in range(4)]
    right = np.trace(matrices.sum(0)) / (TAGS != 255).sum()
    assert scored(metrics.Accuracy(ignore_index=255), LOGITS, TAGS) == right


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_a_single_output_is_a_yes_or_no(shape):
    f1 = metrics.F1(threshold=0.5)
    f1.update(ln.tensor([0.9, 0.6, 0.4, 0.1], ln.bfloat16).reshape(shape), ln.tensor([1, 0, 1, 1]))
    assert f1.compute() == 2 / 5


def test_regression_far_from_zero():
    target = 1e9 + RNG.standard_normal((23, 2))
    output = target + RNG.standard_normal((23, 2)) / 2
    errors = output - target
    assert scored(metrics.MAE(), output, target) == pytest.approx(np.abs(errors).mean())
    assert scored(metrics.RMSE(), output, target) == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scored(metrics.R2(), output, target) == pytest.approx(np.mean(1 - np.mean(errors**2, 0) / target.var(0)))
    assert np.isnan(scored(metrics.R2(), output[:, :1], np.full(23, 0.1)))
    assert scored(metrics.Mean(lambda a, b: np.mean(a - b)), output, target) == pytest.approx(errors.mean())


@pytest.mark.parametrize(
    ("metric", "output", "target", "error", "message"),
    [
        (metrics.IoU(), LOGITS, LABELS, ln.BoundsError, "label 255 for 4 classes; ignore_index"),
        (metrics.F1(), LOGITS, TAGS, ln.BoundsError, "zeros and ones, but it has 255"),
        (metrics.F1(), LOGITS, LABELS[:, 0], ln.ShapeError, r"labels of shape \(23, 2\)"),
        (metrics.F1(), LOGITS, LABELS / 2, ln.DTypeError, "integer labels"),
        (metrics.F1(threshold=1), LOGITS, LABELS, ln.ArgumentError, "threshold"),
        (metrics.AUC(), LOGITS * np.nan, LABELS, ln.DataError, "NaN"),
        (metrics.MAE(), LOGITS, LABELS, ln.ShapeError, "the output's shape"),
        (metrics.MAE(), (LOGITS, LOGITS), LABELS, ln.DTypeError, "one array"),
    ],
)
def test_mistakes_are_named(metric, output, target, error, message):
    with pytest.raises(error, match=message):
        metric.update(output, target)
    with pytest.raises(ln.DataError, match="no batch"):
        metric.compute()
