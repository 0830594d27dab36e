"""`lionet doctor`. Its op table runs on the GPU devices in engine/devices/gpu."""

import sys

import numpy as np
from click.testing import CliRunner

from lionet._cli import main
from lionet._engine.devices import reference
from lionet._engine.ops.functions import Tanh
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.pool import Unpool
from lionet._host.errors import DeviceError


def doctor(*words):
    return CliRunner().invoke(main, ["doctor", *words], catch_exceptions=False)


def test_it_describes_the_machine_and_checks_a_device(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", None)
    (tmp_path / "file").touch()
    monkeypatch.setenv("LIONET_CACHE", str(tmp_path / "file" / "cache"))
    outcome = doctor("--device", "reference")
    lines = dict(line.split(maxsplit=1) for line in outcome.stdout.splitlines() if line)
    assert outcome.exit_code == 0 and lines["reference"] == "passed."
    assert {"Processor", "bfloat16", "Threads", "MPI", "Attention", "Training"} <= lines.keys()
    assert "cannot be written" in lines["Cache"] and 'pip install ".[cuda]"' in lines["cuda"]
    agreed, _, count = lines["Ops"].split()[:3]
    assert agreed == count and int(count) > 500


def test_it_names_what_is_wrong(monkeypatch):
    class Faulty(reference.ReferenceDevice):
        name = "faulty"

        def run(self, op, inputs, results):
            if isinstance(op, Unpool):
                raise DeviceError("the kernel did not start")
            outputs = inputs if isinstance(op, CheckRange) else super().run(op, inputs, results)
            return [self.upload(np.array(outputs[0].data * 1.01, results[0].dtype))] if op == Tanh() else outputs

    monkeypatch.setattr("lionet._tools.doctor.report.get_device", lambda _: Faulty())
    outcome = doctor()
    assert outcome.exit_code == 1 and "faulty FAILED." in outcome.stdout
    assert "Tanh of (3, 37) in float32 gives" in outcome.stdout
    assert "Unpool of (2, 19, 4, 3) and (2, 19, 4, 3) in float32 fails: the kernel did not start" in outcome.stdout
    assert "Training   the kernel did not start" in outcome.stdout


def test_an_unknown_device():
    outcome = doctor("--device", "tpu")
    assert outcome.exit_code == 1 and "no device 'tpu'" in outcome.stderr
