from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lionet as ln
from lionet._tools.bench import agreement, measure, timing, workloads
from lionet._tools.bench.benchmark import Benchmark, Setup
from lionet._tools.bench.lionet_benchmark import LionetBenchmark, write_setup
from lionet._tools.bench.process import WorkerProcess
from lionet._tools.bench.timing import Quartiles


class FakeWorker:
    """Stands for a process whose steps take a given time."""

    def __init__(self, seconds, log):
        self.seconds, self.log = seconds, log

    def call(self, name, steps):
        self.log.append((self.seconds, steps))
        return self.seconds


def test_timing_is_interleaved_and_short_steps_are_repeated():
    log = []
    times = timing.time_interleaved([FakeWorker(0.001, log), FakeWorker(2.0, log)], rounds=3, seconds=100)
    assert times == [[0.001] * 3, [2.0] * 3]
    short, long = (0.001, 100), (2.0, 1)
    assert log[-6:] == [short, long, long, short, short, long]


def test_slow_steps_still_get_some_rounds():
    (times,) = timing.time_interleaved([FakeWorker(9.0, [])], rounds=None, seconds=0)
    assert len(times) == timing.MIN_ROUNDS


def test_the_ratio_is_taken_round_by_round():
    drift = np.array([1, 5, 2, 9, 3])
    assert Quartiles.of_ratios(drift * [2, 2, 3, 1, 4], drift) == Quartiles(2, 2, 3)


def test_losses_may_differ_by_rounding():
    assert agreement.check_losses([2.0, 1.9001, 1.702], [2.0, 1.9, 1.7], "peer") == pytest.approx(1e-3)


@pytest.mark.parametrize(
    "ours",
    [[2.001, 1.9, 1.7], [2.0, 2.0, 2.0], [2.0, 1.9, 1.8], [2.0, 1.9, np.nan]],
    ids=["other model", "no update", "no momentum", "not a number"],
)
def test_other_losses_are_refused(ours):
    with pytest.raises(ln.LionetError, match="losses disagree"):
        agreement.check_losses(ours, [2.0, 1.9, 1.7], "peer")


def test_bfloat16_may_differ_by_its_rounding_and_no_more():
    assert agreement.check_losses([2.004, 1.89, 1.72], [2.0, 1.9, 1.7], "peer", "bfloat16") == pytest.approx(0.01)
    assert agreement.check_logits([[1, 10.1]], [[1, 10]], "peer", "bfloat16") == pytest.approx(0.01)
    for ours in ([2.02, 1.9, 1.7], [2.0, 2.0, 2.0], [2.0, 1.9, 1.8]):
        with pytest.raises(ln.LionetError, match="losses disagree"):
            agreement.check_losses(ours, [2.0, 1.9, 1.7], "peer", "bfloat16")


@pytest.mark.parametrize(("slowdown", "tried"), [(0.3, [True, True, False, False]), (40, [False, False])])
def test_pytorchs_autocast_is_tried_unless_it_is_hopeless(slowdown, tried, tmp_path, monkeypatch):
    def start(self, label, kind, environment=None, autocast=False, **_):
        process = SimpleNamespace(call=lambda name: slowdown)
        return SimpleNamespace(process=process, autocast=autocast, finish=lambda: 60 if autocast else 100)

    monkeypatch.setattr(measure._Measurement, "_start", start)
    setup = Setup(workloads.WORKLOADS["cnn"], tmp_path, 1, "bfloat16")
    peak, peers = measure._Measurement(setup, measure.BenchOptions(1, precision="bfloat16"), None)._torch_peers()
    assert ([peer.autocast for peer in peers], peak) == (tried, 60 if any(tried) else 100)


def test_pytorch_under_autocast_does_the_same_work(tmp_path, reference):
    torch = pytest.importorskip("torch")
    from lionet._tools.bench.torch_benchmark import DefaultTorch

    setup = Setup(workloads.WORKLOADS["mlp"].resized(4, 4), tmp_path, torch.get_num_threads(), "bfloat16")
    write_setup(setup)
    sides = LionetBenchmark(setup, False, None, True), DefaultTorch(setup, autocast=True), DefaultTorch(setup)
    *mixed, full = ([side.step().item() for _ in range(3)] for side in sides)
    for losses in mixed:
        assert agreement.check_losses(losses, full, "peer", "bfloat16") > 1e-6


@pytest.mark.parametrize("wrong", [10.01, np.nan])
def test_other_logits_are_refused(wrong):
    assert agreement.check_logits([[1, 10.0001]], [[1, 10]], "peer") == pytest.approx(1e-5)
    with pytest.raises(ln.LionetError, match="logits disagree"):
        agreement.check_logits([[1, wrong]], [[1, 10]], "peer")


def test_a_step_that_is_not_finite_is_not_timed():
    class Diverged(Benchmark):
        def step(self):
            return np.inf

    with pytest.raises(ln.LionetError, match="not finite"):
        Diverged().time_steps(2)


def test_a_process_that_dies_is_named():
    with WorkerProcess("the victim", {}) as process:
        process._child.kill()
        with pytest.raises(ln.LionetError, match="the process of the victim ended with status"):
            process.call("time_steps", steps=1)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of loaded libraries")
def test_lionet_runs_without_pytorch_or_its_allocator_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "0")
    setup = Setup(workloads.WORKLOADS["mlp"].resized(4, 4), tmp_path, threads=1)
    write_setup(setup)
    with WorkerProcess("Lionet", {}) as process:
        process.call("lionet_benchmark:LionetBenchmark", setup=setup, eager=False, memory_limit=None, dropout=True)
        _, losses = process.call("first_steps", count=3)
        facts = Path(f"/proc/{process._child.pid}")
        assert "libtorch" not in (facts / "maps").read_text()
        assert b"MALLOC_" not in (facts / "environ").read_bytes()
    assert losses[2] < losses[1] < losses[0]


def test_choosing_workloads():
    assert [each.name for each in workloads.choose((), "onnxruntime")] == ["resnet50-infer", "resnet18-infer"]
    assert workloads.choose(("mlp",), None)[0].input_shape == (64, 784)
    assert workloads.choose(("resnet50",), "torch")[0].resized(27, None).input_shape == (27, 3, 224, 224)


def test_varying_lengths_give_both_frameworks_the_same_batches(tmp_path, reference):
    torch = pytest.importorskip("torch")
    from lionet._tools.bench.torch_benchmark import DefaultTorch

    workload = replace(workloads.WORKLOADS["lengths"], batch_size=2, sample=(9,), shortest=3)
    setup = Setup(workload, tmp_path, torch.get_num_threads())
    write_setup(setup)
    lengths = [x.shape[1] for x, _ in setup.batches()]
    assert (len(lengths), min(lengths), max(lengths)) == (workloads.VARYING_STEPS, 3, 9)
    ours, theirs = (side.first_steps(3)[1] for side in (LionetBenchmark(setup, True, None, True), DefaultTorch(setup)))
    assert agreement.check_losses(ours, theirs, "PyTorch") < 1e-5


def test_norms_are_shifted_only_for_the_check(tmp_path, reference):
    setup = Setup(replace(workloads.WORKLOADS["resnet18-cifar"], sample=(3, 8, 8)).resized(2, 4), tmp_path, threads=1)
    write_setup(setup)
    timed, checked = (np.load(each.weights_file) for each in (setup, replace(setup, shifts_norms=True)))
    assert not timed["bn1.bias"].any()
    assert checked["bn1.bias"].min() >= 0.5
