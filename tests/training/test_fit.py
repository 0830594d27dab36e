import numpy as np
import pytest

import lionet as ln
from lionet import data, losses, nn, optim
from lionet._training import defaults
from lionet.data import transforms


def blobs(count, seed=0, spread=0.3):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    return (np.eye(3, 4)[y] + spread * rng.standard_normal((count, 4))).astype(np.float32), y


def loss_and_accuracy(model, x, y):
    state = {name: part.numpy().astype(np.float64) for name, part in model.state_dict().items()}
    logits = x @ state["weight"].T + state["bias"]
    each = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(y)), y]
    return each.mean(), (logits.argmax(1) == y).mean()


@pytest.mark.parametrize("graph", [True, False])
def test_metrics_are_exact_over_a_short_last_batch(graph):
    model, train, test = nn.Linear(3), blobs(23), blobs(17, seed=1, spread=2)
    (epoch,) = ln.fit(model, train, test, epochs=1, batch_size=10, lr=0, graph=graph, verbose=False)
    test_loss, accuracy = loss_and_accuracy(model, *test)
    assert epoch.loss == pytest.approx(loss_and_accuracy(model, *train)[0], rel=1e-5)
    assert epoch.test_loss == pytest.approx(test_loss, rel=1e-5)
    assert epoch.test_accuracy == accuracy


@pytest.mark.filterwarnings("error::lionet.RecompileWarning")
def test_it_learns_and_reports_each_epoch(capsys):
    model = nn.Sequential(nn.Linear(8), nn.BatchNorm1d(), nn.ReLU(), nn.Dropout(0.1), nn.Linear(3))
    history = ln.fit(model, blobs(100), blobs(50, seed=1), epochs=10, batch_size=16, lr=0.05)
    assert [epoch.epoch for epoch in history] == list(range(1, 11))
    assert history[-1].test_accuracy > 0.9
    assert capsys.readouterr().out.splitlines() == list(map(str, history))
    assert not model.training


@pytest.mark.parametrize("name", defaults.OPTIMIZERS)
def test_each_named_optimiser_lowers_the_loss(name):
    first, *_, last = ln.fit(nn.Linear(3), blobs(32), epochs=3, batch_size=16, optimizer=name, verbose=False)
    assert last.loss < first.loss
    assert last.test_loss is last.test_accuracy is None


@pytest.mark.parametrize(
    ("schedule", "at_start", "near_end"),
    [
        ("cosine", 0.2, 0),
        ("step", 0.2, 0.01),
        ("exponential", 0.2, 0.0105),
        ("constant", 1, 1),
        ("singa", 1, 0.01),
        ("multistep", 0.2, 0.01),
        ("linear", 0.2, 1 / 95),
        ("restarts", 0.2, 0.0126),
    ],
)
def test_schedules_span_the_run(schedule, at_start, near_end):
    sgd = defaults.OptimizerConfig("sgd", 1.0, schedule, 0).make_optimizer(nn.Linear(1), 50, 2)
    rates = []
    for steps in (0, 4, 99):
        sgd.load_state_dict(sgd.state_dict() | {"step": steps})
        rates.append(sgd.lr)
    assert rates == pytest.approx([at_start, 1, near_end], abs=3e-4)


def test_eager_and_compiled_runs_agree():
    def run(graph):
        ln.seed(5)
        return [epoch.loss for epoch in ln.fit(nn.Linear(3), blobs(20), epochs=3, batch_size=8, lr=0.1, graph=graph)]

    assert run(True) == pytest.approx(run(False), rel=1e-5)


def test_an_optimiser_loader_and_loss_of_your_own():
    x, _ = blobs(40)
    pairs, model = (x, x @ np.float32([[1], [-2], [0], [3]])), nn.Linear(1)
    sgd = optim.SGD(model, lr=0.2, momentum=0.8)
    history = ln.fit(model, data.Loader(pairs, 10), pairs, epochs=30, optimizer=sgd, loss=losses.mse, verbose=False)
    assert (sgd.steps, history[-1].test_accuracy) == (120, None)
    np.testing.assert_allclose(model.weight.numpy(), [[1, -2, 0, 3]], atol=0.05)


@pytest.mark.usefixtures("reference")
def test_samples_with_several_targets_count_the_same_in_a_short_last_batch():
    model, (x, y) = nn.Linear(3), blobs(7, spread=2)
    samples = [(row, {"label": label, "weight": 1.0}) for row, label in zip(x, y, strict=True)]

    def loss(logits, target):
        return losses.cross_entropy(logits, target["label"])

    (epoch,) = ln.fit(model, samples, samples, epochs=1, batch_size=5, lr=0, loss=loss, verbose=False)
    assert (epoch.loss, epoch.test_loss) == pytest.approx([loss_and_accuracy(model, x, y)[0]] * 2, rel=1e-5)


def test_testing_changes_no_statistics_and_no_modes():
    held, free = nn.BatchNorm1d().eval(), nn.BatchNorm1d(momentum=1.0)
    train, test = blobs(8), (blobs(8)[0] + 100, blobs(8)[1])
    ln.fit(nn.Sequential(held, free, nn.Linear(3)), train, test, epochs=2, lr=0, verbose=False)
    assert held.running_mean.tolist() == [0] * 4
    np.testing.assert_allclose(free.running_mean.numpy(), train[0].mean(0), atol=1e-4)


def test_batch_norm_never_gets_a_last_batch_of_one():
    model = nn.Sequential(nn.BatchNorm1d(), nn.Linear(3))
    sgd = optim.SGD(model, lr=0.1)
    ln.fit(model, blobs(9), epochs=1, batch_size=4, optimizer=sgd, verbose=False)
    assert sgd.steps == 2


def test_a_loss_that_is_not_a_number_stops_at_its_step():
    x, y = blobs(20)
    x[13] = np.nan
    with pytest.raises(ln.GradientError, match=r"the loss is nan at step 4 \(epoch 1\)"):
        ln.fit(nn.Linear(3), data.Loader((x, y), 4), verbose=False)
    with pytest.raises(ln.GradientError, match="the test loss is nan after step 1 "):
        ln.fit(nn.Linear(3), blobs(20), (x, y), verbose=False)


def test_mistakes_are_named():
    model, pairs = nn.Linear(3), blobs(4)
    with pytest.raises(ln.ArgumentError, match="no optimiser 'lion'; choose from adam"):
        ln.fit(model, pairs, optimizer="lion")
    with pytest.raises(ln.ArgumentError, match="no schedule 'cubic'"):
        ln.fit(model, pairs, schedule="cubic")
    with pytest.raises(ln.ArgumentError, match="go with an optimiser's name"):
        ln.fit(model, pairs, optimizer=optim.SGD(model), lr=0.1)
    with pytest.raises(ln.ArgumentError, match="epochs"):
        ln.fit(model, pairs, epochs=0)
    with pytest.raises(ln.DTypeError, match="compiles it by itself"):
        ln.fit(ln.compile(lambda x: model(x)), pairs)
    with pytest.raises(ln.ArgumentError, match="resume needs a folder"):
        ln.fit(model, pairs, resume=True)
    with pytest.raises(ln.ArgumentError, match="precision"):
        ln.fit(model, pairs, precision="int8")
    with pytest.raises(ln.DataError, match=r"a pair \(input, target\)"):
        ln.fit(model, *pairs)


def test_top_1_and_top_5_are_those_of_a_sort():
    rng = np.random.default_rng(0)
    logits, y = rng.standard_normal((50, 9)).astype(np.float32), rng.integers(9, size=50)
    model = nn.Linear(9, bias=False)
    model.load_state_dict({"weight": np.eye(9)})
    (epoch,) = ln.fit(model, (logits, y), (logits[:20], y[:20]), epochs=1, batch_size=16, lr=0, verbose=False)
    found = np.argsort(-logits, axis=1) == y[:, None]
    assert (epoch.accuracy, epoch.top5_accuracy) == (found[:, :1].sum() / 50, found[:, :5].sum() / 50)
    assert (epoch.test_accuracy, epoch.test_top5_accuracy) == (found[:20, :1].sum() / 20, found[:20, :5].sum() / 20)


@pytest.mark.usefixtures("reference")
def test_a_head_of_zeros_scores_as_if_it_chose_the_first_classes():
    model, y = nn.Linear(8, bias=False), np.array([0, 0, 4, 5, 7])
    model.load_state_dict({"weight": np.zeros((8, 2))})
    (epoch,) = ln.fit(model, (np.ones((5, 2), np.float32), y), epochs=1, verbose=False)
    assert (epoch.accuracy, epoch.top5_accuracy) == (2 / 5, 3 / 5)


def test_labels_that_the_loss_ignores_do_not_count():
    x, y = np.eye(3, dtype=np.float32), np.array([0, -100, 1])
    model = nn.Linear(3, bias=False)
    model.load_state_dict({"weight": np.eye(3)})
    (epoch,) = ln.fit(model, (x, y), epochs=1, lr=0, loss=lambda a, b: losses.cross_entropy(a, b, ignore_index=-100))
    assert epoch.accuracy == 0.5


def test_ten_crops_are_scored_by_their_mean_logits():
    images = data.fashion_mnist_slice("test")
    pairs = [(images.image(index), images.label(index)) for index in range(6)]
    model = nn.Sequential(nn.Flatten(), nn.Linear(10))
    train, test = (data.Loader(pairs, 6, transform=crop(24)) for crop in (transforms.CenterCrop, transforms.TenCrop))
    (epoch,) = ln.fit(model, train, test, epochs=1, verbose=False)
    crops, y = next(iter(test))
    assert epoch.test_loss == pytest.approx(loss_and_accuracy(model[1], crops.mean(1).reshape(6, -1), y)[0], rel=1e-5)


def test_a_zoo_model_has_its_own_default_learning_rate():
    assert defaults.choose(ln.zoo.create("alexnet"), None, None, None, None) == ("adam", 1.5e-4, "cosine", 0)
    assert defaults.choose(ln.zoo.create("resnet20"), None, None, None, None) == ("sgd", 0.1, "cosine", 5e-4)
    assert defaults.choose(ln.zoo.create("resnet20"), "adam", None, None, None) == ("adam", 3e-3, "cosine", 0)


@pytest.mark.parametrize("target", [[-0.5] * 4, [[0.5, 2.0]] * 4, [0.0, 1.0, 2.0, 1.0]])
def test_a_regression_without_its_loss_is_refused(target):
    with pytest.raises(ln.ArgumentError, match=r"astype\(int\).*loss=ln\.losses\.mse"):
        ln.fit(nn.Linear(2), (np.ones((4, 3)), np.array(target)))


def test_a_single_output_is_not_scored_as_the_only_class():
    def loss(logits, labels):
        return losses.binary_cross_entropy_with_logits(logits[:, 0], labels)

    samples = np.ones((4, 3)), np.array([0, 1, 0, 1])
    (epoch,) = ln.fit(nn.Linear(1), samples, samples, epochs=1, loss=loss, graph=False, verbose=False)
    assert (epoch.accuracy, epoch.test_accuracy) == (None, None)
