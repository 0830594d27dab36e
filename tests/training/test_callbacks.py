import numpy as np
import pytest
from support import runs

import lionet as ln
from lionet import nn, optim

pytestmark = pytest.mark.usefixtures("reference", "no_drawing")


class Counter(ln.Callback):
    def __init__(self, stops_at=None, state=None):
        self.stops_at, self.state, self.seen = stops_at, state or {}, []

    def on_step(self, run):
        self.seen.append((run.epoch, run.step, run.loss))
        if run.step == self.stops_at:
            run.stop()

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_it_sees_each_step_and_a_stop_still_ends_the_epoch_properly(tmp_path, capsys):
    counter = Counter(stops_at=8)
    first, second = runs.train(tmp_path, callbacks=[counter], verbose=True)
    assert [each[:2] for each in counter.seen] == [(1 + (step > 6), step) for step in range(1, 9)]
    assert (second.step, second.loss) == (8, pytest.approx(np.mean([loss for _, _, loss in counter.seen[6:]])))
    assert second.test_loss is not None and "since a callback asked for it" in capsys.readouterr().out
    assert runs.train(tmp_path, resume=True) == [first, second]
    assert [each.step for each in runs.train(tmp_path, resume=True, epochs=4)] == [6, 8, 14, 20]


def test_state_is_never_lost_or_changed_silently(tmp_path):
    for state in ({"pairs": [(1, 2)]}, {"by_step": {1: 2}}, {"file": tmp_path}):
        counter = Counter(state=state)
        with pytest.raises(ln.DTypeError, match="in the state of Counter cannot be saved"):
            runs.train(tmp_path, callbacks=[counter])
        assert not counter.seen
    runs.train(tmp_path, epochs=1, callbacks=[Counter(state={"count": 1})])
    with pytest.raises(ln.ArgumentError, match="state of the callback Counter, which is not given"):
        runs.train(tmp_path, resume=True)


def test_replacing_the_schedule_is_refused_where_a_resume_would_undo_it(tmp_path):
    class Halve(ln.Callback):
        def on_epoch(self, run, report):
            run.optimizer.lr /= 2

    with pytest.raises(ln.ArgumentError, match="schedule='constant'"):
        runs.train(tmp_path, callbacks=[Halve()])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda run: run.model[1].freeze(), "1.weight was frozen and is now trainable"),
        (lambda run: run.model[2].eval(), "the mode of layer 2 was eval"),
        (lambda run: setattr(run.model[4], "p", 0.5), "4.p was 0.5 and is now 0.2"),
        (lambda run: setattr(run.optimizer, "weight_decay", 0.5), "weight_decay was 0.5"),
    ],
)
def test_a_resume_needs_the_changes_that_a_callback_has_made(tmp_path, change, named):
    class Forgetful(ln.Callback):
        def on_epoch(self, run, report):
            if run.epoch == 1:
                change(run)

    class Careful(Forgetful):
        def on_start(self, run):
            if run.epoch > 1:
                change(run)

    runs.train(tmp_path / "whole", epochs=2, schedule="constant", callbacks=[Forgetful()])
    runs.train(tmp_path / "run", epochs=1, schedule="constant", callbacks=[Forgetful()])
    options = {"epochs": 2, "schedule": "constant", "resume": True}
    with pytest.raises(ln.ArgumentError, match=f"cannot resume.*{named}.*on_start"):
        runs.train(tmp_path / "run", callbacks=[Forgetful()], **options)
    runs.train(tmp_path / "run", callbacks=[Careful()], **options)
    assert runs.weights(tmp_path / "run") == runs.weights(tmp_path / "whole")


def test_a_callback_that_evaluates_the_model_does_not_leave_it_in_eval_mode(tmp_path):
    class Preview(ln.Callback):
        def on_epoch(self, run, report):
            run.model.eval()(np.ones((1, 1, 4, 4), np.float32))

    def partly_in_eval_mode():
        model = runs.network()
        model[2].eval()
        return model

    for name, callbacks in (("plain", []), ("previewed", [Preview()])):
        runs.train(tmp_path / name, model=partly_in_eval_mode, epochs=2, callbacks=callbacks)
    assert runs.weights(tmp_path / "previewed") == runs.weights(tmp_path / "plain")


def test_a_plateau_of_the_training_loss_lowers_your_optimisers_rate():
    sgd = optim.SGD(net := nn.Linear(1), lr=1)
    plateau = optim.ReduceLROnPlateau(sgd, factor=0.5, patience=1)
    samples = np.ones((2, 2)), np.ones(2)
    reports = ln.fit(net, samples, epochs=6, optimizer=sgd, loss=lambda a, _: a.sum() * 0 + 1, callbacks=[plateau])
    assert [each.lr for each in reports] == [1, 1, 1, 0.5, 0.5, 0.25]
