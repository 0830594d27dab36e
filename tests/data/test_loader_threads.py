"""The loader's threads: how far they run ahead, and every way that a loop can end."""

import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest
from support import scripts

import lionet as ln
from lionet import data
from lionet.data.transforms import RandomFlip

SLOW = """
        class Slow:
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(0.002)
                return index
"""


class Calls:
    def __init__(self, count, make=lambda index: index):
        self.count, self.make, self.asked, self.threads = count, make, [], set()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.asked.append(index)
        self.threads.add(threading.current_thread())
        return self.make(index)


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "lionet-loader"]


@pytest.mark.parametrize("prefetch", [0, 1, 3])
def test_threads_run_ahead_by_the_prefetch_and_no_further(prefetch):
    dataset = Calls(100)
    batches = iter(data.Loader(dataset, 4, threads=3, prefetch=prefetch))
    for taken in (1, 2):
        next(batches)
        deadline = time.monotonic() + 30
        while len(dataset.asked) < 4 * (taken + prefetch) and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(0.05)
        assert sorted(dataset.asked) == list(range(4 * (taken + prefetch)))


def test_threads_share_one_batch():
    meeting = threading.Barrier(4, timeout=30)
    (batch,) = data.Loader(Calls(4, lambda _: meeting.wait()), 4, threads=4)
    assert sorted(batch) == [0, 1, 2, 3]


def test_a_class_of_the_user_gets_one_call_at_a_time_unless_asked():
    default, inline = Calls(200), Calls(200)
    list(data.Loader(default, 50))
    list(data.Loader(inline, 50, threads=0))
    assert (default.asked, len(default.threads)) == (list(range(200)), 1)
    assert inline.threads == {threading.current_thread()} != default.threads


def test_plain_arrays_need_no_thread():
    for dataset in ((np.arange(9),), np.arange(9), data.fashion_mnist_slice("test")):
        assert not any(loader_threads() for _ in data.Loader(dataset, 500))


@pytest.mark.parametrize("threads", [0, 1, 4])
@pytest.mark.parametrize("kind", [KeyError, SystemExit])
def test_an_error_comes_at_its_batch_and_ends_the_threads(threads, kind):
    def make(index):
        if index >= 9:
            raise kind(index)
        return index

    got = []
    with pytest.raises(kind) as caught:
        for batch in data.Loader(Calls(40, make), 4, threads=threads, skip_damaged=True):
            got += batch.tolist()
    assert (got, loader_threads()) == (list(range(8)), [])
    if kind is KeyError:
        assert (caught.value.args, caught.value.__notes__) == ((9,), ["while loading sample 9"])


def test_a_class_of_the_user_can_mark_damage():
    def make(index):
        if index == 2:
            raise ln.DataError("the scan is blank")
        return index

    with pytest.raises(ln.DataError, match="sample 2: the scan is blank"):
        list(data.Loader(Calls(4, make)))
    loader = data.Loader(Calls(4, make), skip_damaged=True)
    assert ([batch.tolist() for batch in loader], len(loader.damaged)) == ([[0, 1, 3]], 1)


def test_leaving_a_loop_ends_its_threads():
    loader = data.Loader(Calls(100), 4, threads=3)
    for _ in loader:
        assert len(loader_threads()) == 3
        break
    assert not loader_threads()
    with pytest.raises(ZeroDivisionError):
        for _ in loader:
            raise ZeroDivisionError
    assert not loader_threads()
    assert [a.tolist() == b.tolist() for a, b in zip(loader, loader, strict=True)] == [True] * 25
    assert not loader_threads()


def test_a_loop_works_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert np.concatenate(list(data.Loader(Calls(10), 3, threads=2))).tolist() == list(range(10))


@pytest.mark.parametrize(("seconds", "left"), [(0.05, "1"), (1000, "3")])
def test_ctrl_c_ends_the_wait_even_for_a_sample_that_blocks(seconds, left):
    process = scripts.start(f"""
        if {seconds} > 1:
            from lionet._data.loading import prefetch
            prefetch._STOP_SECONDS = 0.1
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Waiting:
            def __len__(self):
                return 100_000
            def __getitem__(self, index):
                if index >= 4:
                    time.sleep({seconds})
                return index
        try:
            for number, _ in enumerate(ln.data.Loader(Waiting(), 4, threads=2)):
                if number == 0:
                    print("ready", flush=True)
        except KeyboardInterrupt:
            print(threading.active_count())
    """)
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert scripts.finish(process) == (left, "")


def test_a_program_may_exit_in_the_middle_of_a_loop():
    script = """
        import atexit
        atexit.register(lambda: print(threading.active_count()))
        batches = iter(ln.data.Loader(Slow(), 4, threads=3))
        next(batches)
        sys.exit(3)
    """
    assert scripts.finish(scripts.start(SLOW + script), status=3) == ("1", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_both_sides_of_a_fork_can_go_on_with_the_loop():
    script = """
        loader = ln.data.Loader(Slow(), 4, threads=3)
        batches = iter(loader)
        next(batches)
        child = os.fork()
        assert np.concatenate(list(batches)).tolist() == list(range(4, 40))
        assert np.concatenate(list(loader)).tolist() == list(range(40))
        if child:
            print(os.waitpid(child, 0)[1], threading.active_count())
    """
    assert scripts.run(SLOW + script) == "0 1"


class Refilled:
    """Writes each sample into the next of its buffers, and is slow to return it."""

    def __init__(self, form=lambda image, label: (image, label), buffers=1):
        self.form, self.turns = form, itertools.cycle(range(buffers))
        self.images, self.labels = np.zeros((buffers, 2, 2, 1), np.uint8), np.zeros((buffers, 1), np.int64)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        turn = next(self.turns)
        self.images[turn] = self.labels[turn] = index
        time.sleep(0.001)
        return self.form(self.images[turn], self.labels[turn])


def assert_numbered(batches, scale=1):
    x, y = (np.concatenate(parts).reshape(24, -1) for parts in zip(*batches, strict=True))
    assert np.rint(x[:, 0] * scale).tolist() == y[:, 0].tolist() == list(range(24))


@pytest.mark.parametrize("threads", [None, 0, 4])
@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize("size", [1, 8])
def test_a_data_set_may_reuse_its_buffers(threads, buffers, size):
    assert_numbered(data.Loader(Refilled(buffers=buffers), size, threads=threads))
    assert_numbered(data.Loader(Refilled(buffers=buffers), size, threads=threads, transform=RandomFlip()), 255)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_data_set_may_reuse_a_dict_a_list_or_a_tensor(threads):
    torch = pytest.importorskip("torch")
    sample, label = {}, [0]

    def refill(index):
        sample["x"] = label[0] = index
        sample["y"] = label
        time.sleep(0.001)
        return sample

    assert_numbered(batch.values() for batch in data.Loader(Calls(24, refill), 8, threads=threads))
    assert_numbered(data.Loader(Refilled(lambda *parts: [*map(torch.from_numpy, parts)]), 8, threads=threads))


def test_two_loops_at_once_and_a_class_of_images_may_share_a_buffer():
    dataset = Refilled()
    for batches in zip(*zip(data.Loader(dataset, 4), data.Loader(dataset, 4), strict=True), strict=True):
        assert_numbered(batches)

    class Scans(data.ImageDataset):
        __len__, label = dataset.__len__, int

        def image(self, index):
            return dataset[index][0]

    assert_numbered(data.Loader(Scans(), 8, threads=4), 255)


def test_threads_go_on_reading_at_once_where_samples_are_rows_of_one_array():
    rows, meeting = np.arange(48).reshape(24, 2), threading.Barrier(4, timeout=30)
    (batch,) = data.Loader(Calls(24, lambda index: (meeting.wait(), rows[index])[1]), 24, threads=4)
    np.testing.assert_array_equal(batch, rows)
