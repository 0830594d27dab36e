import re
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.idx import easy_set, write_set

from lionet._cli import main
from lionet._engine.devices.cpu.codegen.target import Target

COMMAND = [sys.executable, "-m", "lionet", "train"]


def train(*words):
    return CliRunner().invoke(main, ["train", *map(str, words)])


def accuracy_in(output):
    return float(re.fullmatch(r"test accuracy (\d+\.\d)%", output.splitlines()[-1])[1])


@pytest.fixture
def folder(tmp_path):
    return write_set(tmp_path, easy_set(train=48, test=12, size=(16, 16)))


def test_the_bundled_slice_is_learnt(tmp_path):
    run = subprocess.run([*COMMAND, "mlp", "--epochs", "3"], capture_output=True, text=True, cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "")
    assert accuracy_in(run.stdout) > 75


@pytest.mark.parametrize("flags", ["", "--no-graph", "--optimizer SGD --lr 0.1 --schedule step --weight-decay 1e-4"])
def test_a_folder_is_learnt(folder, flags):
    outcome = train("cnn", folder, "--epochs", 5, "--batch-size", 8, *flags.split())
    assert outcome.exit_code == 0, outcome.output
    assert accuracy_in(outcome.stdout) == 100


def test_the_seed_decides_the_run(folder):
    first, again, other = (train("mlp", folder, "--epochs", 2, "--seed", seed).stdout for seed in (1, 1, 2))
    first, again, other = (re.findall(r"loss \S+", output) for output in (first, again, other))
    assert first == again != other


@pytest.mark.parametrize(
    ("helps", "flags", "mentions"), [(True, "", 1), (False, "", 0), (True, "--precision bfloat16", 0)]
)
def test_bfloat16_is_suggested_once_where_it_would_help(folder, helps, flags, mentions, monkeypatch):
    monkeypatch.setattr(Target, "is_faster_in_bfloat16", helps)
    outcome = train("mlp", folder, "--epochs", 2, *flags.split())
    assert outcome.exit_code == 0, outcome.output
    assert outcome.stdout.count("--precision bfloat16") == mentions


def test_the_device_flag_beats_the_setting(folder, device, monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "absent")
    outcome = train("mlp", folder, "--epochs", 1, "--device", device)
    assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("vgg", "no model 'vgg'; choose from"),
        ("cnn ./no-such-folder", "is not a file or folder, nor one of"),
        ("cnn --device tpu", "no device 'tpu'"),
        ("alexnet", "in .*pool"),
        ("mlp --optimizer sgd --lr 1e30", r"the loss is \w+ at step \d"),
    ],
)
def test_an_error_is_one_line(words, message):
    outcome = train(*words.split())
    assert outcome.exit_code == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", outcome.stderr)


def test_splits_of_different_sizes_are_refused(folder):
    write_set(folder, {key: array for key, array in easy_set().items() if key[0] == "test"})
    assert "train has <48 images of 1x16x16" in train("mlp", folder).stderr


@pytest.mark.parametrize("words", ["--epochs 0", "--lr nan", "--lr 0,1", "--batch-size -1", "--optimizer lion"])
def test_bad_flags_are_refused(words):
    outcome = train(*words.split())
    assert outcome.exit_code == 2
    assert words.split()[0] in outcome.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_run_cleanly():
    # A test run in the background would pass on its ignoring of the signal.
    program = "import runpy, signal; signal.signal(2, signal.default_int_handler); runpy.run_module('lionet')"
    command = [sys.executable, "-c", program, "train", "mlp", "--epochs", "10000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any(line.startswith("epoch") for line in run.stdout)
            run.send_signal(signal.SIGINT)
            _, errors = run.communicate(timeout=60)
        finally:
            run.kill()
    assert (run.returncode, errors.strip()) == (130, "Interrupted.")
