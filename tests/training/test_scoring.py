"""The validation split, the metrics, the best epoch and early stopping."""

import functools

import numpy as np
import pytest
from support import runs
from support.training import assert_same_state, drawn

import lionet as ln
from lionet import data, losses, metrics, nn
from lionet._training.validation import hold_out

pytestmark = pytest.mark.usefixtures("reference", "no_drawing")

X, Y = drawn(13, 3).astype(np.float32), np.arange(13) % 3


def scored(x, y, model=nn.Identity, **options):
    """The report of a model whose output is `x`, in uneven batches."""

    class Unchanged(nn.Layer):
        def __init__(self):
            self.scale, self.last = nn.Parameter(ln.ones(())), model()

        def forward(self, x):
            return self.last(x * self.scale)

    return ln.fit(Unchanged(), (x, y), (x, y), epochs=1, batch_size=5, lr=0, verbose=False, **options)[0]


def whole(metric, output, target):
    metric.update(output, target)
    return metric.compute()


class TestTheSplit:
    LABELS = np.repeat(range(6), [50, 50, 50, 50, 4, 1])

    @pytest.mark.parametrize("form", [lambda *arrays: arrays, lambda *arrays: list(zip(*arrays, strict=True))])
    def test_it_is_stratified_and_has_the_rare_class_on_both_sides(self, form):
        ln.seed(1)
        train, held = (np.array(list(part)) for part in hold_out(form(np.arange(205), self.LABELS), 0.1))
        assert np.bincount(held[:, 1], minlength=6).tolist() == [5, 5, 5, 5, 1, 0]
        assert sorted([*train[:, 0], *held[:, 0]]) == list(range(205))
        ln.seed(2)
        assert hold_out((np.arange(205), self.LABELS), 0.1)[1].indices.tolist() == held[:, 0].tolist()

    @pytest.mark.parametrize("targets", [np.arange(100.0), np.arange(100) // 2, np.arange(100), np.ones((100, 2), int)])
    def test_other_targets_are_split_at_random(self, targets):
        held = hold_out((np.arange(100), targets), 0.1)[1].indices
        assert len(held) == 10 and np.ptp(held) > 50

    def test_fit_trains_on_the_rest_and_resumes_with_the_same(self, tmp_path):
        options = {"batch_size": 1, "metrics": ["confusion"], "out": tmp_path, "resume": True}
        (report,) = ln.fit(nn.Linear(3), (X, Y), val_fraction=0.25, epochs=1, **options)
        assert (report.step, np.sum(report.test_metrics["confusion"], 1).tolist()) == (10, [1, 1, 1])
        assert ln.fit(nn.Linear(3), (X, Y), val_fraction=0.25, epochs=2, **options)[0] == report
        with pytest.raises(ln.ArgumentError, match=r"val_fraction was 0\.25 and is now 0\.5"):
            ln.fit(nn.Linear(3), (X, Y), val_fraction=0.5, **options)


class TestMetrics:
    def test_names_objects_and_functions_are_exact_over_the_whole_set(self):
        def gap(output, target):
            return np.mean(output[:, 0] - target)

        given = ["f1", "confusion", metrics.AUC(), functools.partial(metrics.precision, average="none"), gap]
        report = scored(X, Y, metrics=given)
        assert report.test_metrics == {
            "f1": whole(metrics.F1(), X, Y),
            "confusion": whole(metrics.ConfusionMatrix(), X, Y).tolist(),
            "auc": whole(metrics.AUC(), X, Y),
            "precision": pytest.approx(metrics.precision(X, Y, average="none").tolist()),
            "gap": pytest.approx(gap(X, Y)),
        }
        assert " f1 " in str(report) and "confusion" not in str(report) and "top-5" not in str(report)

    def test_segmentation_reports_iou_without_the_labels_that_the_loss_ignores(self):
        logits, masks = drawn(7, 8, 2, 3).astype(np.float32), np.arange(42).reshape(7, 2, 3) % 8
        report = scored(logits, masks, loss=functools.partial(losses.cross_entropy, ignore_index=2))
        assert report.test_metrics == {"iou": whole(metrics.IoU(ignore_index=2), logits, masks)}
        assert "top-5" not in str(report)
        assert "top-5" in str(scored(logits[..., 0, 0], masks[:, 0, 0]))

    def test_multi_label_and_binary_runs(self):
        tags = (drawn(13, 3, seed=1) > 0).astype(np.float32)
        wanted = {"f1": whole(metrics.F1(), X, tags), "auc": whole(metrics.AUC(), X, tags)}
        assert scored(X, tags, loss=losses.binary_cross_entropy_with_logits).test_metrics == wanted
        assert scored(X, tags, nn.Sigmoid, loss=losses.binary_cross_entropy).test_metrics == wanted
        single = scored(X[:, :1], tags[:, :1], loss=losses.binary_cross_entropy_with_logits)
        assert single.test_scores["accuracy"] == np.mean((X > 0) == tags, 0)[0]

    def test_a_default_that_does_not_fit_a_later_batch_is_left_out(self):
        soft = np.float32([[0, 1, 1]] * 12 + [[0.5] * 3])
        assert scored(X, soft, loss=losses.binary_cross_entropy_with_logits).test_metrics == {}
        with pytest.raises(ln.BoundsError, match=r"the metric 'f1' cannot score .* it has 0\.5"):
            scored(X, soft, loss=losses.binary_cross_entropy_with_logits, metrics=["f1"])

    def test_regression(self):
        report = scored(X, X + 2, loss=losses.mse)
        assert report.test_metrics == pytest.approx({"mae": 2, "rmse": 2, "r2": np.mean(1 - 4 / X.var(0))})

    def test_one_hot_targets_are_labels_and_an_undefined_score_is_none(self):
        assert scored(X, np.eye(3)[Y], metrics=["f1"]).test_metrics == {"f1": whole(metrics.F1(), X, Y)}
        assert scored(X, 0 * Y, metrics=["auc"], monitor="auc").test_metrics == {"auc": None}


class Scripted(metrics.Metric):
    def __init__(self, *scores):
        self._scores = iter(scores)

    def measure(self, output, target):
        return (0,)

    def summarize(self, total):
        return next(self._scores)


class Epochs(ln.Callback):
    def __init__(self):
        self.states = []

    def on_epoch(self, run, report):
        assert run.reports[-1] is report and (run.epoch, run.step) == (report.epoch, report.step)
        self.states.append(run.model.state_dict())


class TestTheBestEpoch:
    def test_it_is_kept_and_patience_counts_from_it(self, tmp_path):
        def run(*scores, **options):
            given = {"epochs": 9, "metrics": [Scripted(*scores)], "monitor": "scripted", "callbacks": [seen]}
            return len(runs.train(tmp_path, keep_every=2, resume=True, **given, **options))

        seen = Epochs()
        assert run(1, 0, 5, 4, 3, patience=2) == run(patience=2) == 5
        for name, epoch in (("best", 3), ("model", 5), ("snapshots/epoch-0002", 2), ("snapshots/epoch-0004", 4)):
            assert_same_state(ln.load(tmp_path / f"{name}.safetensors"), seen.states[epoch - 1])
        assert run(patience=1) == 5
        assert run(6, 0, 0, 0, patience=3) == 9
        assert_same_state(ln.load(tmp_path / "best.safetensors"), seen.states[5])
        ln.fit(nn.Linear(3), (X, Y), epochs=1, out=tmp_path, overwrite=True)
        assert not [*tmp_path.glob("best*"), *tmp_path.glob("snapshots/*")]

    def test_a_function_may_have_the_name_of_a_default(self):
        assert scored(X, Y, metrics={"iou": lambda output, target: 0.5}).test_metrics == {"iou": 0.5}

    def test_a_tie_goes_to_the_lower_loss(self, tmp_path):
        samples = np.eye(3, dtype=np.float32), np.arange(3)
        reports = ln.fit(nn.Linear(3), samples, samples, epochs=5, lr=1, optimizer="sgd", patience=1, out=tmp_path)
        assert [each.test_accuracy for each in reports[2:]] == [1, 1, 1]
        assert runs.weights(tmp_path, "best") == runs.weights(tmp_path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"test": None, "patience": 2}, ln.ArgumentError, "patience needs data to score"),
        ({"test": None, "metrics": ["f1"]}, ln.ArgumentError, "metrics needs data to score"),
        ({"val_fraction": 0.2}, ln.ArgumentError, "and no test"),
        ({"test": None, "train": data.Loader((X, Y), seed=0), "val_fraction": 0.2}, ln.ArgumentError, "random_split"),
        ({"test": None, "val_fraction": 20}, ln.ArgumentError, "val_fraction must be from 0"),
        ({"metrics": ["f2"]}, ln.ArgumentError, "no metric 'f2'; choose from"),
        ({"metrics": "f1"}, ln.DTypeError, "a list or a dict"),
        ({"metrics": [metrics.F1]}, ln.DTypeError, r"such as metrics\.F1\(\)"),
        ({"metrics": ["f1", metrics.F1()]}, ln.ArgumentError, "'f1' .* is taken"),
        ({"monitor": "f1"}, ln.ArgumentError, "no score 'f1' to monitor"),
        ({"metrics": {"own": lambda a, b: 0}, "monitor": "own"}, ln.ArgumentError, "which way is better"),
        ({"metrics": [metrics.F1(average="none")], "monitor": "f1"}, ln.ArgumentError, "one number"),
        ({"keep_every": 1}, ln.ArgumentError, "needs a folder"),
        ({"callbacks": [print]}, ln.DTypeError, "subclass of ln.Callback"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        ln.fit(nn.Linear(3), **{"train": (X, Y), "test": (X, Y), "epochs": 1, **options})
