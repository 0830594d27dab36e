"""`ln.fit` and the commands on several ranks."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import colours, jobs, public_keys, runs

import lionet as ln

pytestmark = [jobs.needs_mpi, pytest.mark.usefixtures("reference")]

RESUMED = ["plain", "topk", "powersgd", "partial", "divided", "averaged"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fit")


@pytest.fixture(scope="module")
def found(folder):
    return jobs.results(folder, "fit_cases", 3)


@pytest.fixture
def cases(monkeypatch):
    monkeypatch.setattr("lionet._training.plots.draw", None)  # so that it is put back
    from support import fit_cases

    runs.never_draw()
    return fit_cases


@pytest.mark.parametrize("case", ["uneven", "damaged", "accumulated", "normalised"])
def test_weights_and_metrics_are_those_of_one_process(found, cases, case):
    wanted = getattr(cases, f"case_{case}")()
    for each in found[case]:
        np.testing.assert_allclose(each["reports"], wanted["reports"], rtol=0, atol=1e-5)
        assert each["skipped"] == wanted["skipped"]
        for name, weight in wanted["weights"].items():
            np.testing.assert_allclose(each["weights"][name], weight, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", RESUMED)
def test_a_signal_to_one_rank_saves_the_run_and_it_resumes_bit_for_bit(found, folder, name):
    assert [path.name for path in runs.checkpoints(folder / f"{name}-stopped")] == ["step-00000003.safetensors"]
    straight, resumed = folder / f"{name}-straight", folder / f"{name}-resumed"
    assert runs.weights(resumed) == runs.weights(straight)
    assert runs.metrics(resumed) == runs.metrics(straight)
    assert not any(key.startswith("rank") for key in runs.weights(straight))


def test_a_loop_of_ones_own_resumes_bit_for_bit_from_one_file(found):
    for resumed, straight in found["own_loop"]:
        assert resumed == straight
    assert len({str(resumed["1.running_mean"]) for resumed, _ in found["own_loop"]}) == 3


def test_a_checkpoint_holds_what_differs_among_the_ranks_and_the_rest_once(found, folder):
    saved = safetensors.numpy.load_file(runs.checkpoints(folder / "topk-stopped")[0])
    assert {"model.rank2of3:2.running_mean", "optimizer.rank1of3:exchange:1.weight.residual"} <= saved.keys()
    assert not [key for key in saved if "of3:" in key and "running" not in key and "residual" not in key]


def test_checkpoints_load_at_other_world_sizes(found, folder, cases, tmp_path):
    for name in RESUMED:
        for size in (1, 2):
            shutil.copytree(folder / f"{name}-stopped", tmp_path / f"{name}-{size}")
        cases.train(tmp_path / f"{name}-1", resume=True, **cases.RESUMED[name])
    program = """
        from support import fit_cases
        for name, options in fit_cases.RESUMED.items():
            fit_cases.train(f"{name}-2", resume=True, **options)
    """
    job = jobs.run(tmp_path, program, 2)
    assert job.returncode == 0, job.stderr
    for name in RESUMED:
        straight = runs.metrics(folder / f"{name}-straight")
        for size in (1, 2):
            metrics = runs.metrics(tmp_path / f"{name}-{size}")
            assert [line["step"] for line in metrics] == [line["step"] for line in straight]
            assert metrics[-1]["test_loss"] == pytest.approx(straight[-1]["test_loss"], rel=0.1)


def test_the_metrics_of_asynchronous_ranks_are_those_of_the_model_that_they_end_with(found):
    for reported, measured in found["asynchronous"]:
        assert reported == measured > 0.95


def test_ranks_with_batches_of_their_own_train_one_model_and_stop_together(found):
    for step, tested, weight, refusal in found["own_batches"]:
        assert (step, tested, weight) == (3, 4 + 8 + 12, found["own_batches"][0][2])
        assert "as many training batches, but they have [4, 3, 2]" in refusal


def test_each_rank_draws_its_own_dropout(found):
    assert len(set(found["dropout"])) == 3


def stopped_after_an_epoch(command, folder):
    """What the command prints until then. It could not end by itself before the signal, however late that comes."""
    process, printed = jobs.start([*command, "--epochs", 5000], folder), ""
    for line in process.stdout:
        printed += line
        if line.startswith("epoch"):
            process.send_signal(signal.SIGTERM)
            break
    job = jobs.finish(process)
    assert job.returncode != 0
    assert job.stderr.count("--resume goes on from there") == 1, job.stderr
    return printed


def test_lionet_train_saves_on_a_signal_and_resumes_on_other_ranks(tmp_path):
    train = jobs.lionet("train", "mlp", "--max-train", 100, "--max-test", 50, "--batch-size", 50, "--out", "run")
    train += ["--split-linears", "--exchange", "half"]
    assert stopped_after_an_epoch([*train, "-n", 2], tmp_path).count("on 2 ranks\n") == 1
    before = runs.metrics(tmp_path / "run")

    resumed = stopped_after_an_epoch([jobs.MPIEXEC, "-n", 3, *train, "--resume"], tmp_path)
    assert resumed.count("on 3 ranks\n") == resumed.count("resuming after step") == 1
    after = runs.metrics(tmp_path / "run")
    assert len(after) > len(before) and after[: len(before)] == before
    assert [line["epoch"] for line in after] == list(range(1, len(after) + 1))
    assert safetensors.numpy.load_file(runs.checkpoints(tmp_path / "run")[-1])["model.fc1.weight"].shape == (100, 784)


def test_ranks_write_the_report_that_one_process_would(tmp_path):
    rows, table = np.random.default_rng(0).random((45, 2)), tmp_path / "rows.csv"
    table.write_text("\n".join(f"{a},{b},{index % 3}" for index, (a, b) in enumerate(rows)))
    train = jobs.lionet("train", "mlp", table, "--epochs", 1, "--val-fraction", 0.2, "--device", "reference")
    job = jobs.finish(jobs.start([*train, "--out", "run", "-n", 2], tmp_path))
    assert (job.returncode, job.stdout.count("wrote ")) == (0, 1), job.stderr
    colours.lionet("eval", tmp_path / "run", table, "--report", tmp_path / "alone.html")
    assert (tmp_path / "run/report.html").read_bytes() == (tmp_path / "alone.html").read_bytes()


def test_a_run_with_sync_bn_ends_as_that_of_one_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = "nn.Flatten(), nn.Linear(4, bias=False), nn.BatchNorm1d(), nn.Linear(classes)"
    Path("net.py").write_text(f"from lionet import nn\ndef make(classes):\n    return nn.Sequential({layers})")
    train = ["train", "net.py:make", "--epochs", 1, "--max-train", 41, "--max-test", 10, "--batch-size", 21]
    train += ["--optimizer", "sgd", "--device", "reference"]
    job = jobs.finish(jobs.start(jobs.lionet(*train, "--out", "ranks", "--sync-bn", "-n", 2), tmp_path))
    assert job.returncode == 0, job.stderr
    colours.lionet(*train, "--out", "alone")
    for name, wanted in safetensors.numpy.load_file("alone/model.safetensors").items():
        np.testing.assert_allclose(ln.load("ranks/model.safetensors")[name], wanted, rtol=0, atol=1e-5)


def test_lionet_run_divides_the_cores_and_shows_what_rank_0_prints(tmp_path):
    program = """
        from lionet._host import settings, topology
        import subprocess
        inner = [sys.executable, "-c", "import lionet; print(lionet.distributed.world().size)"]
        threads = distributed.all_gather(settings.threads()).tolist()
        print(threads, topology.usable_cores(), int(subprocess.check_output(inner)))
    """
    job = jobs.run(tmp_path, program, 2, by="lionet run", LIONET_THREADS="")
    threads, cores, inner_size = job.stdout.rsplit(maxsplit=2)
    assert json.loads(threads) == [max(1, int(cores) // 2)] * 2
    assert (job.returncode, job.stderr, inner_size) == (0, "", "1")


def test_lionet_bench_measures_ranks(tmp_path):
    job = jobs.finish(jobs.start(jobs.lionet("bench", "mlp", "-n", 2, "--rounds", 2, "--json"), tmp_path))
    assert job.returncode == 0, job.stderr
    (result,) = public_keys.parsed("lionet bench -n", job.stdout)["results"]
    assert (result["ranks"], result["rounds"]) == (2, 2)
    assert result["bytes_per_step"] == pytest.approx(4 * (785 * 100 + 101 * 10), rel=0.01)
    assert result["efficiency"]["median"] > 0
