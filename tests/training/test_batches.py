"""Which of a loader's batches `fit` trains on, and what a batch that fails leaves behind."""

import numpy as np
import pytest
from support import runs
from support.training import assert_close, assert_same_state, drawn

import lionet as ln
from lionet import data, losses, nn, optim
from lionet._training.checkpoint import read_model

pytestmark = pytest.mark.usefixtures("reference", "no_drawing")

X, Y = drawn(9, 4).astype(np.float32), np.arange(9) % 3


def trained(make, batches, **options):
    ln.seed(0)
    net = make()
    ln.fit(net, batches, **{"epochs": 2, "verbose": False, **options})
    return net.state_dict()


def normed():
    return nn.Sequential(nn.Linear(5), nn.BatchNorm1d(), nn.Dropout(0.2), nn.Linear(3))


class Twice(data.Loader):
    """Each batch, and then a noisy copy of it."""

    fails_at = None

    def __iter__(self):
        for number, (x, y) in enumerate(super().__iter__()):
            if (self.epoch, number) == self.fails_at:
                raise OSError("the disk has gone")
            yield x, y
            yield x + ln.random.normal(x.shape), y

    def __len__(self):
        return 2 * super().__len__()


class TestASubclassesLoop:
    def test_its_batches_are_the_ones_that_train(self):
        class Negated(data.Loader):
            def __iter__(self):
                return ((-x, y) for x, y in super().__iter__())

        wanted = trained(normed, data.Loader((-X, Y), 3, shuffle=True, seed=1))
        assert_same_state(trained(normed, Negated((X, Y), 3, shuffle=True, seed=1)), wanted)

    def test_a_run_resumes_in_the_middle_of_it(self, tmp_path):
        def batches():
            return Twice((X, Y), 3, shuffle=True, seed=1)

        failing = batches()
        failing.fails_at = 2, 2
        with pytest.raises(OSError, match="disk"):
            trained(normed, failing, out=tmp_path, checkpoint_every=3)
        assert runs.checkpoints(tmp_path)[-1].stem == "step-00000009"
        assert_same_state(trained(normed, batches(), out=tmp_path, resume=True), trained(normed, batches()))

    def test_the_saved_model_does_not_claim_to_know_its_preprocessing(self, tmp_path):
        trained(normed, Twice((X, Y), 3), out=tmp_path)
        assert read_model(tmp_path / "model.safetensors", None)[0].preprocessing is None

    def test_more_batches_than_the_schedule_was_made_for_are_refused(self):
        class Unmeasured(Twice):
            __len__ = data.Loader.__len__

        with pytest.raises(ln.ArgumentError, match=r"more than the 3 batches .* Define __len__"):
            trained(normed, Unmeasured((X, Y), 3))
        assert ln.fit(normed(), Unmeasured((X, Y), 3), epochs=1, schedule="constant")[0].step == 6


class TestALastBatchOfOne:
    @pytest.mark.parametrize("shuffle", [True, False])
    def test_batch_norm_trains_as_with_drop_last(self, shuffle):
        given, dropping = (data.Loader((X, Y), 4, shuffle=shuffle, seed=1, drop_last=drops) for drops in (False, True))
        assert_same_state(trained(normed, given), trained(normed, dropping))
        assert len(given) == 3

    @pytest.mark.filterwarnings("error::lionet.RecompileWarning")
    @pytest.mark.parametrize("graph", [True, False])
    def test_it_is_left_out_for_any_model_that_cannot_take_it(self, graph):
        def make():
            return nn.Sequential(
                nn.Dropout(0.2), lambda x: nn.functional.batch_norm(x, None, None, training=True), nn.Linear(3)
            )

        given, dropping = (data.Loader((X, Y), 4, drop_last=drops) for drops in (False, True))
        options = {"epochs": 10, "schedule": "constant", "graph": graph}
        assert_same_state(trained(make, given, **options), trained(make, dropping, **options))

    def test_other_models_train_on_it(self):
        assert ln.fit(nn.Linear(3), data.Loader((X, Y), 4), epochs=1)[0].step == 3


@pytest.mark.parametrize("graph", [True, False])
class TestAFailedStep:
    @pytest.mark.parametrize(
        ("x", "y", "error"), [(X, Y + 1, ln.BoundsError), (np.where(X > 1, np.nan, X), Y, ln.GradientError)]
    )
    def test_it_moves_no_state(self, x, y, error, graph):
        net = normed()
        adam = optim.Adam(net)
        ln.fit(net, (X, Y), epochs=1, optimizer=adam, graph=graph)
        batches, parts = data.Loader((x, y)), (net, adam, ln.random)
        before = [part.state_dict() for part in parts]
        with pytest.raises(error):
            ln.fit(net, batches, optimizer=adam, graph=graph)
        for part, state in zip(parts, before, strict=True):
            assert_same_state(part.state_dict(), state)

    def test_a_first_one_leaves_the_weights_that_were_loaded_or_made(self, graph):
        net = normed()
        net.load_state_dict({"0.bias": np.arange(5.0)}, strict=False)
        with pytest.raises(ln.BoundsError):
            ln.fit(net, (X, Y + 1), graph=graph)
        assert (net[0].bias.tolist(), net[1].running_var.tolist()) == ([0, 1, 2, 3, 4], [1] * 5)


@pytest.mark.parametrize("graph", [True, False])
def test_float64_inputs_and_targets_stay_float64(graph):
    times = 1.7e9 + np.array([[0.0, 30], [5, 12], [7, 8]])
    net = nn.Sequential(nn.Flatten(), nn.Linear(1)).to(ln.float64)
    net.load_state_dict({"1.weight": np.array([[-1.0, 1]]), "1.bias": np.array([1e9])})
    samples = times, 1e9 + np.array([[29.0], [7], [3]])
    (epoch,) = ln.fit(net, samples, samples, epochs=1, lr=0, loss=losses.mse, graph=graph)
    assert_close([epoch.loss, epoch.test_loss], [5 / 3] * 2)
