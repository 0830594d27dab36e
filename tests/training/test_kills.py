"""Real processes are killed, signalled and starved of disk, and must end as an unbroken run does."""

import random
import re
import signal
import sys
import time
from contextlib import contextmanager

import pytest
from support import runs, scripts

import lionet as ln

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits"),
    pytest.mark.usefixtures("no_drawing"),
]


@contextmanager
def training(out, before="", **options):
    script = [
        "from support import runs",
        "signal.signal(signal.SIGINT, signal.default_int_handler)",  # a test run in the background ignores it
        "runs.never_draw()",
        before,
        f"runs.train({str(out)!r}, resume=True, verbose=True, **{options!r})",
    ]
    with scripts.start("\n".join(script)) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_steps(process, count):
    for _ in range(count):
        assert any(line.startswith("  step") for line in process.stdout), process.stderr.read()


def assert_ends_as_unbroken(out, **options):
    unbroken = out.with_name("unbroken")
    runs.train(out, resume=True, **options)
    runs.train(unbroken, **options)
    assert runs.weights(out) == runs.weights(unbroken)
    assert runs.metrics(out) == runs.metrics(unbroken)
    names = [[re.sub(r"tfevents\.\d+", "", name) for name in sorted(runs.files(each))] for each in (out, unbroken)]
    assert names[0] == names[1]


def test_kills_at_random_moments_change_nothing(tmp_path):
    out, options = tmp_path / "out", {"epochs": 40, "log_every": 1, "checkpoint_every": 1}
    seed = random.randrange(1 << 32)
    print("seed of the moments:", seed)
    moments = random.Random(seed)
    for _ in range(5):
        with training(out, **options) as process:
            wait_for_steps(process, moments.randint(1, 9))
            time.sleep(moments.uniform(0, 0.01))
            process.kill()
            assert process.wait() == -signal.SIGKILL
    assert runs.checkpoints(out)
    assert_ends_as_unbroken(out, **options)


DIE_WHILE_SAVING = """
import safetensors.numpy
whole = safetensors.numpy.save_file

def half(arrays, path, notes):
    whole(arrays, path, notes)
    if {name!r} in path.name:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

safetensors.numpy.save_file = half
"""


def test_a_kill_during_a_save_leaves_the_previous_checkpoint_intact(tmp_path):
    out = tmp_path / "out"
    for name, last in [("step-00000010", "step-00000008"), ("model", "step-00000018")]:
        with training(out, DIE_WHILE_SAVING.format(name=name), checkpoint_every=2) as process:
            scripts.finish(process, -signal.SIGKILL)
        assert runs.checkpoints(out)[-1].stem == last
        assert all(map(ln.load, runs.checkpoints(out)))
        assert not (out / "model.safetensors").exists()
    assert_ends_as_unbroken(out, checkpoint_every=2)


def test_a_kill_while_saving_loses_neither_the_average_nor_the_best_model(tmp_path):
    out, options = tmp_path / "out", {"ema": 0.5, "accumulate": 4, "keep_every": 2, "checkpoint_every": 1}
    with training(out, DIE_WHILE_SAVING.format(name="best"), **options) as process:
        scripts.finish(process, -signal.SIGKILL)
    assert_ends_as_unbroken(out, **options)
    assert runs.weights(out, "best") == runs.weights(out.with_name("unbroken"), "best")


FILL_THE_DISK = """
import resource
from lionet._training.folder import RunFolder
add = RunFolder.add_checkpoint

def add_to_a_filling_disk(folder, checkpoint, **options):
    if checkpoint.run.progress.step == 9:
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    return add(folder, checkpoint, **options)

RunFolder.add_checkpoint = add_to_a_filling_disk
"""


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    out = tmp_path / "out"
    with training(out, FILL_THE_DISK, checkpoint_every=3) as process:
        _, errors = scripts.finish(process, 1)
    assert f"DataError: cannot write {out}/checkpoints/step-00000009.safetensors: " in errors
    assert sorted(path.stem for path in (out / "checkpoints").iterdir()) == ["step-00000003", "step-00000006"]
    assert_ends_as_unbroken(out, checkpoint_every=3)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", -2)])
def test_a_signal_saves_a_checkpoint_of_the_current_step(tmp_path, name, status):
    out, options = tmp_path / "out", {"schedule": "constant", "log_every": 1}
    with training(out, epochs=100_000, **options) as process:
        wait_for_steps(process, 2)
        process.send_signal(getattr(signal, name))
        _, errors = scripts.finish(process, status)
    assert f"saved {runs.checkpoints(out)[-1]}" in errors
    assert runs.checkpoints(out)[-1].stem == f"step-{runs.metrics(out)[-1]['step']:08}"
    assert_ends_as_unbroken(out, epochs=runs.metrics(out)[-1]["epoch"] + 1, **options)


def test_a_run_locks_its_folder_until_it_dies(tmp_path):
    with training(tmp_path, epochs=100_000) as process:
        wait_for_steps(process, 1)
        for wish in ({}, {"resume": True}, {"overwrite": True}):
            with pytest.raises(ln.ArgumentError, match="another run is writing"):
                runs.train(tmp_path, **wish)
    assert len(runs.train(tmp_path, overwrite=True)) == 3
