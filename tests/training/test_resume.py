import errno
import itertools
import json
import os
import shutil
import signal
import struct
import sys

import numpy as np
import pytest
from support import runs

import lionet as ln
from lionet import nn, optim
from lionet._host import stopping
from lionet._training import evaluation, step, writer

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture
def interrupted(monkeypatch):
    """Run until Ctrl-C comes during the nth batch, those of the test included."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    def run(out, batch, **options):
        counts, batch_metrics = itertools.count(1), evaluation.batch_metrics

        def counted(*arguments):
            if next(counts) == batch:
                signal.raise_signal(signal.SIGINT)
            return batch_metrics(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            for module in (evaluation, step):
                patch.setattr(module, "batch_metrics", counted)
            runs.train(out, resume=True, **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    yield run
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "options", [{}, {"graph": False}, {"precision": "float16"}, {"precision": "bfloat16", "optimizer": "sgd"}], ids=str
)
def test_a_run_continues_bit_for_bit(tmp_path, interrupted, options):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    history = runs.train(whole, **options)
    interrupted(broken, 3, **options)
    assert runs.checkpoints(broken)[-1].stem == "step-00000003"
    for batch in (3, 1, 5):  # an epoch's last step, its test, and the next epoch; under a seed that must not count
        interrupted(broken, batch, seed=batch, **options)
    resumed = runs.train(broken, resume=True, seed=9, **options)
    assert runs.weights(broken) == runs.weights(whole)
    assert runs.metrics(broken) == runs.metrics(whole)
    assert [epoch.loss for epoch in resumed] == [epoch.loss for epoch in history]
    ends = [ln.load(runs.checkpoints(out)[-1]) for out in (broken, whole)]
    assert all(np.array_equal(ends[0][name], ends[1][name]) for name in ends[1] if name != "reports")


class Noisy(ln.Callback):
    """State of every kind, which reaches the weights."""

    def __init__(self, stops_at=None):
        self.stops_at = stops_at
        self.state = {"sum": np.float32(0), "losses": [], "array": np.zeros(2), "tensor": ln.zeros(())}

    def on_step(self, run):
        state = self.state
        state["losses"].append(run.loss)
        state.update(sum=state["sum"] + run.loss, array=state["array"] + run.loss, tensor=state["tensor"] + run.loss)
        change = float(state["sum"]) + sum(state["losses"]) + state["array"][0] + state["tensor"].item()
        run.optimizer.lr *= 1 + change % 1e-3
        if run.step == self.stops_at:
            run.stop()

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        assert {key: type(item) for key, item in state.items()} == {key: type(item) for key, item in self.state.items()}
        self.state = state


NEW_STATE = {
    "accumulation": lambda: {"accumulate": 4, "precision": "float16", "log_every": 1},
    "average": lambda: {"ema": 0.5, "keep_every": 2, "metrics": ["f1", "auc"]},
    "plateau and patience": lambda: {"schedule": "plateau", "lr": 0.3, "epochs": 30, "patience": 5, "monitor": "loss"},
    "callbacks": lambda: {"schedule": "constant", "callbacks": [Noisy(), Noisy(stops_at=9)]},
}


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("name", NEW_STATE)
def test_a_run_that_is_interrupted_again_and_again_ends_as_a_whole_one(tmp_path, interrupted, name):
    broken, whole, options = tmp_path / "broken", tmp_path / "whole", NEW_STATE[name]
    history = runs.train(whole, **options())
    for batch in (3, 4, 4, 1) + (9,) * (len(history) - 3):  # in steps, and in tests
        interrupted(broken, batch, seed=batch if broken.exists() else 0, **options())
    for _ in range(2):  # the second finds it finished
        runs.train(broken, resume=True, seed=9, **options())
        assert runs.metrics(broken) == runs.metrics(whole)
        for file in ("model", "best", *(f"snapshots/{path.stem}" for path in whole.glob("snapshots/*"))):
            assert runs.weights(broken, file) == runs.weights(whole, file)
    if name == "plateau and patience":
        assert len(history) < 30 and history[-1].lr < 0.3


@pytest.mark.usefixtures("reference")
def test_a_kill_between_a_checkpoint_and_its_models_loses_neither(tmp_path, monkeypatch):
    options = {"epochs": 1, "keep_every": 1, "ema": 0.5}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(writer.RunWriter, "save_model", lambda *_: sys.exit())
        runs.train(tmp_path, **options)
    runs.train(tmp_path, resume=True, **options)
    assert runs.weights(tmp_path, "best") == runs.weights(tmp_path, "snapshots/epoch-0001") == runs.weights(tmp_path)


def test_a_finished_run_resumes_to_the_same_files(tmp_path):
    history, before = runs.train(tmp_path, resume=True), runs.weights(tmp_path)
    lines = (tmp_path / "metrics.jsonl").read_text()
    assert runs.train(tmp_path, resume=True) == history
    assert (runs.weights(tmp_path), (tmp_path / "metrics.jsonl").read_text()) == (before, lines)


@pytest.mark.usefixtures("reference")
def test_a_finished_run_trains_further_as_a_longer_one_would(tmp_path):
    longer, whole = tmp_path / "longer", tmp_path / "whole"
    runs.train(whole, epochs=3, schedule="constant")
    runs.train(longer, epochs=1, schedule="constant")
    runs.train(longer, epochs=3, schedule="constant", resume=True)
    assert (runs.weights(longer), runs.metrics(longer)) == (runs.weights(whole), runs.metrics(whole))


@pytest.mark.usefixtures("reference")
def test_another_number_of_epochs_stretches_the_schedule_but_undoes_nothing(tmp_path, interrupted):
    runs.train(tmp_path, epochs=1, lr=0.1)
    interrupted(tmp_path, 1, epochs=100, lr=0.1)
    before = runs.files(tmp_path)
    with pytest.raises(ln.ArgumentError, match="as far as epoch 2, so it cannot end after 1"):
        runs.train(tmp_path, epochs=1, lr=0.1, resume=True)
    assert runs.files(tmp_path) == before
    history = runs.train(tmp_path, epochs=3, lr=0.1, resume=True)
    cosine = 0.05 * (1 + np.cos(np.pi * np.array([5 / 6, 11 / 18, 17 / 18])))
    assert [epoch.lr for epoch in history] == pytest.approx(cosine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.1}, "lr was 0.003 and is now 0.1"),
        ({"batch_size": 8}, "train_batch_size was 4 and is now 8"),
        ({"precision": "float16"}, "precision was float32 and is now float16"),
        ({"ema": 0.9}, "ema was None and is now 0.9"),
        ({"accumulate": 2}, "accumulate was 1 and is now 2"),
        ({"monitor": "loss"}, "monitor was None and is now loss"),
        ({"samples": runs.images(24, 5)}, "train_data was 24 samples with checksum"),
        ({"model": lambda: runs.network(0.5)}, r"layer 4 was Dropout\(p=0.2\) and is now Dropout\(p=0.5\)"),
    ],
)
def test_a_changed_setting_is_named_and_nothing_is_touched(tmp_path, interrupted, change, message):
    interrupted(tmp_path, 2)
    before = runs.files(tmp_path)
    with pytest.raises(ln.ArgumentError, match=f"cannot resume .*{message}"):
        runs.train(tmp_path, resume=True, **change)
    assert runs.files(tmp_path) == before


def test_one_changed_number_in_an_array_and_an_optimiser_of_your_own_are_noticed(tmp_path):
    def run(x, momentum):
        model = nn.Linear(2)
        sgd = optim.SGD(model, lr=0.1, momentum=momentum)
        ln.fit(model, (x, np.arange(500) % 2), epochs=1, batch_size=500, optimizer=sgd, out=tmp_path, resume=True)

    x = np.zeros((500, 2), np.float32)
    run(x, 0.9)
    run(x, 0.9)
    with pytest.raises(ln.ArgumentError, match=r"momentum=0\.9.* and is now .*momentum=0\.5"):
        run(x, 0.5)
    x[3, 1] = 1
    with pytest.raises(ln.ArgumentError, match="train_data was"):
        run(x, 0.9)


def test_output_is_overwritten_only_when_asked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    runs.train(tmp_path)
    before = runs.files(tmp_path)
    with pytest.raises(ln.ArgumentError, match="holds the output of a run"):
        runs.train(tmp_path)
    assert runs.files(tmp_path) == before
    with pytest.raises(ln.GradientError) as caught:  # some steps into a run that never gets to save
        runs.train(tmp_path, overwrite=True, lr=1e30, optimizer="sgd", log_every=1)
    assert "checkpoint" not in caught.value.message
    assert runs.files(tmp_path) == before
    runs.train(tmp_path, epochs=1, overwrite=True)
    assert [line["step"] for line in runs.metrics(tmp_path)] == [4, 6]
    assert '"epochs": 1,' in (tmp_path / "settings.json").read_text()
    assert [path.stem for path in runs.checkpoints(tmp_path)] == ["step-00000006"]
    assert (tmp_path / "notes.txt").read_text() == "mine"
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(ln.ArgumentError, match=r"model\.safetensors, but no checkpoint"):
        runs.train(tmp_path, epochs=1, resume=True)


@pytest.mark.parametrize("name", ["metrics.jsonl", "settings.json", "checkpoints"])
def test_another_programs_file_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ln.ArgumentError, match=name):
        runs.train(tmp_path, resume=True)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:-10],
        lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]),
        lambda whole: whole.replace(b'position\\": 0', b'position\\": 1'),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_previous_one_is_used(tmp_path, capsys, damage):
    runs.train(tmp_path)
    expected, (older, newer) = runs.weights(tmp_path), runs.checkpoints(tmp_path)
    newer.write_bytes(damage(newer.read_bytes()))
    runs.train(tmp_path, resume=True)
    assert f"{newer} is damaged" in capsys.readouterr().err
    assert runs.weights(tmp_path) == expected
    for path in (older, newer):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ln.DataError, match=f"{newer.name} is damaged"):
        runs.train(tmp_path, resume=True)


def test_an_untrusted_checkpoint_runs_no_code_and_allocates_nothing(tmp_path):
    path, trace = tmp_path / "checkpoints" / "step-00000001.safetensors", tmp_path / "trace"
    path.parent.mkdir()
    header = json.dumps({"w": {"dtype": "F32", "shape": [1 << 40], "data_offsets": [0, 4 << 40]}}).encode()
    for contents in (b"\x80\x02cos\nmkdir\n(V%b\ntR." % bytes(trace), struct.pack("<Q", len(header)) + header):
        path.write_bytes(contents)
        with pytest.raises(ln.DataError, match=path.name):
            runs.train(tmp_path, resume=True)
    assert not trace.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 2}', "has version 2 of the metadata 'run'"), ('{"version": 1}', "is damaged"), ("[", "is damaged")],
)
def test_a_checkpoint_of_another_form_is_refused(tmp_path, interrupted, text, message):
    interrupted(tmp_path, 1)
    (path,) = runs.checkpoints(tmp_path)
    ln.save(path, ln.load(path), metadata=ln.load_metadata(path) | {"run": text})
    with pytest.raises(ln.DataError, match=f"{path.name} {message}"):
        runs.train(tmp_path, resume=True)


def test_a_disk_that_fills_at_any_save_loses_nothing(tmp_path, monkeypatch):
    broken, whole, sync = tmp_path / "broken", tmp_path / "whole", os.fsync
    runs.train(whole)
    for name in ("step-00000006", "step-00000018", "model"):

        def full(descriptor, name=name):
            if any(broken.rglob(f".{name}*.partial")):
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(ln.DataError, match=f"{name}.safetensors: No space left"):
            patch.setattr(os, "fsync", full)
            runs.train(broken, resume=True)
    runs.train(broken, resume=True)
    assert (runs.weights(broken), runs.metrics(broken)) == (runs.weights(whole), runs.metrics(whole))


def test_nan_stops_the_run_and_the_last_good_checkpoint_stays(tmp_path):
    x, y = np.ones((20, 2), np.float32), np.arange(20) % 2
    x[13] = np.nan
    with pytest.raises(ln.GradientError, match=r"nan at step 4 .* last good checkpoint is .*step-00000003"):
        ln.fit(nn.Linear(2), ln.data.Loader((x, y), 4), out=tmp_path, checkpoint_every=1)
    assert all(np.isfinite(tensor.numpy()).all() for tensor in ln.load(runs.checkpoints(tmp_path)[-1]).values())
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize("has_folder", [True, False])
def test_weights_that_break_under_a_finite_loss_are_never_saved(tmp_path, has_folder):
    def steep(output, _):
        return (output * 0).sum().sqrt()

    with pytest.raises(ln.GradientError, match="the model's weight is not finite after step 1 "):
        ln.fit(nn.Linear(1), (np.ones((2, 2)), np.ones(2)), epochs=1, loss=steep, out=tmp_path if has_folder else None)
    assert not runs.checkpoints(tmp_path)


def test_a_batch_that_damage_cuts_to_one_sample_is_left_out():
    class FirstIsDamaged(list):
        def __getitem__(self, index):
            if index == 0:
                raise ln.DataError("damaged")
            return np.float32([index, 1]), index % 3

    def fit(count):
        batches = ln.data.Loader(FirstIsDamaged(range(count)), 2, skip_damaged=True)
        return ln.fit(runs.network(), batches, epochs=1, graph=False, verbose=False)

    assert fit(6)[-1].step == 2
    with pytest.raises(ln.DataError, match="no batch has two"):
        fit(2)


@pytest.mark.usefixtures("interrupted")  # for its handler of Ctrl-C
def test_a_second_ctrl_c_stops_at_once_unless_it_follows_within_a_second(monkeypatch):
    monkeypatch.setattr(stopping, "_ECHO_SECONDS", 1e9)
    with stopping.StopRequests() as stops:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert stops.pending == signal.SIGINT
        monkeypatch.setattr(stopping, "_ECHO_SECONDS", -1.0)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
