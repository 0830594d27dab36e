"""Gradient accumulation and the weight average of `fit`."""

import numpy as np
import pytest
from support import runs
from support.training import assert_close, assert_same_state, drawn

import lionet as ln
from lionet import data, losses, nn, optim
from lionet._training.checkpoint import read_model

pytestmark = [pytest.mark.usefixtures("reference", "no_drawing"), pytest.mark.filterwarnings("error")]

X, Y = drawn(22, 4).astype(np.float32), np.arange(22) % 3


def trained(batch_size, y=Y, **options):
    ln.seed(0)
    net = nn.Sequential(nn.Linear(5), nn.Tanh(), nn.Linear(3))
    sgd = optim.SGD(net, lr=optim.CosineDecay(0.5, 9), momentum=0.9, clip_norm=0.5)
    reports = ln.fit(net, data.Loader((X, y), batch_size), epochs=3, optimizer=sgd, verbose=False, **options)
    return net.state_dict(), [(each.step, each.lr, each.loss, each.accuracy) for each in reports]


class TestAccumulation:
    @pytest.mark.parametrize("graph", [True, False])
    def test_it_equals_a_large_batch_also_with_a_short_last_one(self, graph):
        (weights, reports), (wanted, wanted_reports) = trained(3, accumulate=3, graph=graph), trained(9)
        assert_same_state(weights, wanted, 1e-6)
        assert_close(reports, wanted_reports, 1e-6)

    def test_batches_count_by_the_labels_that_are_not_ignored(self):
        def loss(logits, labels):
            return losses.cross_entropy(logits, labels, ignore_index=9, weight=np.float32([1, 2, 5]))

        y = np.where(np.isin(np.arange(22), [0, 1, 2, 4, 18, 19, 20, 21]), 9, Y)  # a whole batch, and a whole step
        assert_same_state(trained(3, y, accumulate=3, loss=loss)[0], trained(9, y, loss=loss)[0], 1e-6)

    def test_a_named_schedule_spans_the_updates(self):
        last = ln.fit(nn.Linear(3), (X, Y), epochs=2, batch_size=4, accumulate=4, lr=1, schedule="linear")[-1]
        assert (last.step, last.lr) == (4, 1 / 4)

    def test_a_batch_with_nan_makes_no_update(self):
        net, x = nn.Linear(3), np.where(np.arange(22)[:, None] == 5, np.nan, X)
        sgd = optim.SGD(net)
        with pytest.raises(ln.GradientError, match="the loss is nan at step 1 "):
            ln.fit(net, data.Loader((x, Y), 4), optimizer=sgd, accumulate=3)
        assert sgd.steps == 0

    def test_a_parameter_that_no_batch_of_a_step_reaches_is_left_alone(self):
        class Heads(nn.Layer):
            def __init__(self):
                self.short, self.long = nn.Linear(3), nn.Linear(3)

            def forward(self, x):
                return (self.short if len(x) == 2 else self.long)(x)

        adam = optim.Adam(net := Heads())
        batches = [(X[:size], Y[:size]) for size in (2, 3, 3, 3, 3, 3)]
        ln.fit(net, batches, batch_size=None, epochs=1, optimizer=adam, accumulate=2)
        assert [adam.state_dict()[f"{head}.bias.step"].item() for head in ("short", "long")] == [1, 3]


class Recorder(ln.Callback):
    def __init__(self):
        self.states = []

    def on_step(self, run):
        self.states.append(run.model.state_dict())


class TestTheAverage:
    @pytest.mark.parametrize("options", [{}, {"graph": False}, {"accumulate": 2}], ids=str)
    def test_it_covers_statistics_and_is_what_is_scored_saved_and_left(self, tmp_path, options):
        def run(**more):
            ln.seed(0)
            net, recorder = runs.network(), Recorder()
            reports = ln.fit(net, (X, Y), (X, Y), epochs=12, batch_size=11, callbacks=[recorder], **options, **more)
            return net, recorder, reports[-1]

        (net, recorder, last), (_, plain, _) = run(lr=0.1, ema=0.5, out=tmp_path), run(lr=0.1)
        assert_same_state(recorder.states[-1], plain.states[-1])  # training is as without it
        wanted = dict.fromkeys(recorder.states[0], 0.0)
        for done, state in enumerate(recorder.states):
            decay = min(0.5, done / (done + 9))
            wanted = {name: decay * wanted[name] + (1 - decay) * state[name].numpy() for name in wanted}
        assert "2.running_var" in wanted
        assert_same_state(net.state_dict(), wanted, 1e-5)
        for path in (tmp_path / "model.safetensors", runs.checkpoints(tmp_path)[-1]):
            assert_same_state(read_model(path, None)[1], net.state_dict())
        assert losses.cross_entropy(net(X), Y).item() == pytest.approx(last.test_loss, rel=1e-5)

    def test_tied_weights_masks_and_counters_survive(self, tmp_path):
        class Tied(nn.Layer):
            def __init__(self):
                self.weight = self.again = nn.Parameter(ln.ones((4, 3)))
                self.mask, self.calls = nn.State(ln.tensor([0, -np.inf, 0])), nn.State(ln.tensor(0))

            def forward(self, x):
                self.calls.assign(self.calls + 1)
                return (x @ self.weight + x @ self.again) * self.mask.exp()

        ln.fit(net := Tied(), (X, Y), epochs=3, ema=0.9, out=tmp_path)
        assert (net.mask.tolist(), net.calls.item()) == ([0, -np.inf, 0], 3)
        ln.fit(again := Tied(), (X, Y), epochs=3, ema=0.9, out=tmp_path, resume=True)
        assert_same_state(again.state_dict(), net.state_dict())

    def test_mistakes_are_named(self):
        with pytest.raises(ln.ArgumentError, match=r"ema, a decay such as 0\.999"):
            ln.fit(nn.Linear(3), (X, Y), ema=True)
        with pytest.raises(ln.DTypeError, match="cannot average weight in bfloat16"):
            ln.fit(nn.Linear(3).to(ln.bfloat16), (X, Y), ema=0.9)
