"""Batches that do not come from a `data.Loader`."""

import numpy as np
import pytest
from support import runs
from support.training import assert_same_state, drawn

import lionet as ln
from lionet import data, losses, nn

pytestmark = pytest.mark.usefixtures("reference", "no_drawing")

X, Y = drawn(12, 4).astype(np.float32), np.arange(12) % 3


def trained(train, test=None, **options):
    ln.seed(0)
    net = runs.network()
    reports = ln.fit(net, train, test, epochs=2, verbose=False, **options)
    return net.state_dict(), [(each.loss, each.test_loss, each.test_accuracy) for each in reports]


class Shuffled:
    """Its order depends on the epoch alone."""

    def __init__(self, fails_at=None):
        self.fails_at = fails_at

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 3

    def __iter__(self):
        for number, rows in enumerate(np.random.default_rng(self.epoch).permutation(12).reshape(3, 4)):
            if (self.epoch, number) == self.fails_at:
                raise OSError("the disk has gone")
            yield X[rows], Y[rows]


def test_pytorchs_loader_and_a_list_train_as_a_loader_does():
    torch = pytest.importorskip("torch")
    samples = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    own = data.Loader((X, Y), 5, seed=0)
    wanted, wanted_reports = trained(own, own)
    for batches, options in ((torch.utils.data.DataLoader(samples, 5), {}), (list(own), {"batch_size": None})):
        weights, reports = trained(batches, batches, **options)
        assert_same_state(weights, wanted)
        assert reports == wanted_reports


def test_several_targets_and_a_last_batch_of_one_from_pytorch():
    torch = pytest.importorskip("torch")
    batches = torch.utils.data.DataLoader([(x, (y, 0.5)) for x, y in zip(X[:9], Y, strict=False)], 4)
    (report,) = ln.fit(runs.network(), batches, epochs=1, loss=lambda out, target: losses.cross_entropy(out, target[0]))
    assert report.step == 2


def test_it_resumes_in_mid_epoch_and_says_what_it_can_promise(tmp_path, capsys):
    with pytest.raises(OSError, match="disk"):
        trained(Shuffled(fails_at=(1, 2)), out=tmp_path, checkpoint_every=1)
    assert_same_state(trained(Shuffled(), out=tmp_path, resume=True)[0], trained(Shuffled())[0])
    assert "the batches are the Shuffled's own" in capsys.readouterr().err
    with pytest.raises(ln.ArgumentError, match="train_data was 3 batches of a Shuffled"):
        trained([(X, Y)], batch_size=None, out=tmp_path, resume=True)


def test_a_resumed_run_says_so_if_its_sampler_is_foreign(tmp_path, capsys):
    for name, sampler in {"list": [0, 1, 2, 3], "foreign": dict.fromkeys(range(4))}.items():
        for resume in (False, True):
            loader = ln.data.Loader((X, Y), 2, sampler=sampler)
            ln.fit(nn.Linear(3), loader, epochs=1 + resume, out=tmp_path / name, resume=resume)
        assert ("is not a data.Sampler" in capsys.readouterr().err) == (name == "foreign")
    with pytest.raises(ln.ArgumentError, match="train_sampler was list of 4 samples"):
        ln.fit(nn.Linear(3), ln.data.Loader((X, Y), 2, sampler=[3, 2, 1, 0]), out=tmp_path / "list", resume=True)


def test_what_cannot_give_every_epoch_is_refused():
    class Once(Shuffled):
        def __iter__(self):
            return super().__iter__() if self.epoch == 0 else iter(())

    with pytest.raises(ln.DTypeError, match=r"len\(\) and a new loop for each epoch, unlike a generator"):
        ln.fit(nn.Linear(3), ((X, Y) for _ in range(2)))
    with pytest.raises(ln.DataError, match="the Once gave no batch in epoch 2"):
        trained(Once())
