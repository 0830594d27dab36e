"""Copies, waits and NCCL's stream, in Lionet's CUDA driver over a stand-in for CuPy that defers all work."""

import numpy as np
import pytest
from support import deferred_cuda, gpu
from support.compare import assert_close, assert_same

import lionet as ln
from lionet import nn, optim
from lionet._engine.core import Spec
from lionet._engine.devices.gpu import transfers
from lionet._engine.devices.gpu.all_reduce import AllReduceQueue

NUMBERS = np.arange(5000, dtype=np.float32)


@pytest.fixture
def cuda():
    return deferred_cuda.device()


def uploads_of_one_array(device, count):
    array, tensors = NUMBERS.copy(), []
    for _ in range(count):
        tensors.append(ln.tensor(array, device=device))
        array += 1
    return tensors


def assert_counts_up(tensors):
    for place, tensor in enumerate(tensors):
        assert_same(tensor, NUMBERS + place)


def test_an_upload_does_not_wait_and_its_array_can_be_reused(cuda, monkeypatch):
    monkeypatch.setattr(transfers, "MAX_BUFFER_BYTES", 8192)  # so that each has three pieces
    for _ in range(2):
        cuda.driver.cuda.counts.clear()
        tensors = uploads_of_one_array(cuda, 4)
        assert cuda.driver.cuda.counts["waits"] == 0
        assert_counts_up(tensors)
    assert len(cuda.driver.cuda.pinned) == 4 * 3  # which the second round has used again


def test_an_upload_on_opencl_leaves_its_array_free_too(opencl):
    assert_counts_up(uploads_of_one_array(opencl, 2 * transfers.MAX_IN_FLIGHT))


def test_pinned_memory_is_bounded(cuda):
    assert_counts_up(uploads_of_one_array(cuda, 2 * transfers.MAX_IN_FLIGHT))
    assert len(cuda.driver.cuda.pinned) == transfers.MAX_IN_FLIGHT


def test_uploads_work_without_pinned_memory(cuda):
    def refuse(_):
        raise cuda.driver.cuda.CUDARuntimeError("out of memory")

    cuda.driver.cuda.PinnedMemory = refuse
    assert_counts_up(uploads_of_one_array(cuda, 2))


@gpu.needs_compiler
def test_a_step_of_fit_waits_once_and_not_for_its_backward_pass(cuda, monkeypatch):
    class Count(ln.Callback):
        def on_step(self, run):
            steps.append((cuda.driver.cuda.counts.pop("waits", 0), len(cuda.driver.stream.waiting)))

    def fit(device, callbacks=()):
        ln.seed(0)
        net = nn.Linear(3)
        net(ln.tensor(x, device="reference"))
        sgd = optim.SGD(net.to(device), lr=0.1)
        (report,) = ln.fit(net, (x, y), epochs=1, batch_size=8, optimizer=sgd, callbacks=callbacks, verbose=False)
        return report, net.weight

    rng, steps = np.random.default_rng(0), []
    x, y = rng.standard_normal((48, 512), np.float32), rng.integers(0, 3, 48)
    (got, weight), (expected, expected_weight) = fit(cuda, [Count()]), fit("reference")
    assert [waits for waits, _ in steps[3:]] == [1, 1, 1]  # for the checks of the labels and the loss
    assert all(queued for _, queued in steps[3:])
    assert (got.loss, got.accuracy, got.lr) == pytest.approx((expected.loss, expected.accuracy, expected.lr), rel=1e-5)
    assert_close(weight, expected_weight.numpy())


@gpu.needs_compiler
def test_outputs_that_come_early_are_right_however_late_they_are_read(cuda):
    state = nn.State(ln.tensor(np.zeros((2, 3)), device=cuda))

    @ln.compile
    def step(x):
        before, mixed = state.detach(), (state + x).T
        state.assign(state + x[0] @ mixed @ x[:, 1])
        return before, mixed

    x, expected, results = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((2, 3), np.float32), []
    for _ in range(3):
        results += zip(step(x), (expected, (expected + x).T), strict=True)
        expected = expected + x[0] @ (expected + x).T @ x[:, 1]
    last, wanted = results.pop()
    assert_same(last, wanted)
    assert cuda.driver.stream.waiting  # the update, for which that has not waited
    last.numpy().fill(0)
    state.assign(last.T)
    step(x)
    for got, each in [*results, (last, wanted)]:
        assert_same(got, each)


def doubled_by_nccl(device, abandons=False):
    """A sum of two equal ranks, while the device's queue overwrites the source and takes more memory."""
    nccl = device.driver.add_nccl(lambda vector: np.multiply(vector, 2, out=vector))
    nccl.join(b"token", 0, 2)
    queue, vector = AllReduceQueue(device.context, nccl), Spec(NUMBERS.shape, NUMBERS.dtype)
    source, target = device.upload(NUMBERS), device.upload(-NUMBERS)
    if abandons:
        queue.start(source.data.address, vector)
    pending = queue.start(source.data.address, vector)
    device.context.write(source.data.address, -NUMBERS, (1,))
    other = device.upload(NUMBERS)
    queue.finish(pending, target.data.address)
    assert device.driver.cuda.counts["waits"] == 0
    return np.array_equal(device.download(target), 2 * NUMBERS) and np.array_equal(device.download(other), NUMBERS)


@pytest.mark.parametrize("abandons", [False, True])
@pytest.mark.parametrize("is_early", [False, True])
def test_nccl_is_right_however_its_stream_is_scheduled(is_early, abandons):
    assert doubled_by_nccl(deferred_cuda.device(urgent_streams_run_at_once=is_early), abandons)


@pytest.mark.parametrize("careless", [0, 1], ids=["the device's stream", "NCCL's stream"])
def test_the_stand_in_catches_a_missing_wait(careless, monkeypatch):
    wait = deferred_cuda.Stream.wait_event
    monkeypatch.setattr(
        deferred_cuda.Stream, "wait_event", lambda self, event: self.ptr == careless or wait(self, event)
    )
    assert not doubled_by_nccl(deferred_cuda.device(urgent_streams_run_at_once=careless == 1))
