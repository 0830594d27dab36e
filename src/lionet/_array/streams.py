"""The counter-based random number generator.

The generator is a counter kept in a tensor, so a compiled step draws afresh at each call, and every device and
any number of threads give the same numbers. Python threads share one stream, and a forked child gets a new one.
"""

import itertools
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lionet._array.creation import tensor
from lionet._engine.core import Array, Device, DeviceLike, Tensor, get_device
from lionet._engine.core.context import changed, eagerly
from lionet._engine.core.state import Persistent
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.random_bits import STEP
from lionet._host import system

WORDS = 4  # that `as_words` gives
_BRANCH_STRIDE = 0x632BE59BD9B4E019  # sets branches of a stream far apart


class _Stream:
    """A sequence of keys, each the start of one tensor's random bits."""

    def __init__(self, seed: int) -> None:
        self.counters: dict[Device, Tensor] = {}
        self.restart(seed)

    def restart(self, seed: int | list[int]) -> None:
        self.seeds = np.random.default_rng(seed)  # for streams of their own, drawn on the host
        self.start = self.next_seed()
        self.resumed: dict[str, int] = {}  # by the name of a device, where its counter starts instead
        self.forks = itertools.count(1)
        self.reset_counters()

    def reset_counters(self) -> None:
        for device, counter in list(self.counters.items()):
            counter.assign(self.resumed.get(str(device), self.start))

    def next_seed(self) -> int:
        return int(self.seeds.integers(1 << 63))

    def counter(self, device: Device) -> Tensor:
        with device.lock:
            if device not in self.counters:
                with eagerly():
                    self.counters[device] = Persistent(tensor(self.resumed.get(str(device), self.start), device=device))
            return self.counters[device]

    def next_key(self, device: Device) -> Tensor:
        with device.lock:  # which compiled steps hold too, while they advance the counter
            counter = self.counter(device)
            counter.assign(counter + STEP)
            return SplitMix64()(counter)


_shared = _Stream(secrets.randbits(64))


class _Current(threading.local):
    stream = _shared
    child_seed: list[int]  # for the process that this thread is about to fork


_current = _Current()


def _choose_child_seed() -> None:
    """It follows from the parent's seed and the number of earlier forks, and takes nothing from the parent's stream."""
    counters = [counter % (1 << 64) for counter in (_shared.start, *_shared.resumed.values())]
    _current.child_seed = [next(_shared.forks), *counters]


def _reseed_child() -> None:
    with changed(recorder=None, paused=None):
        _shared.restart(_current.child_seed)


system.around_fork(_choose_child_seed, lambda: None, _reseed_child)


def restart(seed: int) -> None:
    _current.stream.restart(seed)


def start() -> int:
    """Where the counters of the shared stream began. Two processes with the same start draw the same tensors."""
    return _current.stream.start


def next_key(device: DeviceLike) -> Tensor:
    return _current.stream.next_key(get_device(device))


def counter(device: Device) -> Tensor:
    """The state that `next_key` advances."""
    return _current.stream.counter(device)


def next_seed() -> int:
    """A seed for something that keeps a stream of its own, such as a layer or a loader."""
    return _current.stream.next_seed()


def get_state() -> dict[str, Any]:
    """Where the shared stream stands, as data for JSON."""
    stream = _current.stream
    counters = stream.resumed | {str(device): int(counter) for device, counter in stream.counters.items()}
    return {"seeds": stream.seeds.bit_generator.state, "start": stream.start, "counters": counters}


def set_state(state: dict[str, Any]) -> None:
    stream = _current.stream
    stream.seeds.bit_generator.state = state["seeds"]
    stream.start, stream.resumed = int(state["start"]), dict(state["counters"])
    stream.reset_counters()


def as_words(seeds: dict[str, Any]) -> Array:
    """The state of the generator of seeds, in int64. It draws only whole words, so it holds no half of one back."""
    halves = [half for name in ("state", "inc") for half in divmod(seeds["state"][name], 1 << 64)]
    return np.array(halves, np.uint64).view(np.int64)


def from_words(words: Array) -> dict[str, Any]:
    state, increment = (high << 64 | low for high, low in words.view(np.uint64).reshape(2, 2).tolist())
    return {"bit_generator": "PCG64", "state": {"state": state, "inc": increment}, "has_uint32": 0, "uinteger": 0}


def branch(number: int) -> None:
    """Draw other tensors from here on than the stream's other branches do. Branch 0 is the stream itself."""

    def apart(counter: int) -> int:
        return (counter + number * _BRANCH_STRIDE) % (1 << 63)

    if number:
        state = get_state()
        counters = {device: apart(counter) for device, counter in state["counters"].items()}
        set_state(state | {"start": apart(state["start"]), "counters": counters})


@contextmanager
def own_stream(seed: int, counter: Tensor | None = None) -> Iterator[None]:
    """Draw from a stream of its own inside the block, which leaves the shared one as it is.

    With a `counter`, tensors on its device follow from that, so a graph can take its seed as an argument.
    """
    previous, _current.stream = _current.stream, _Stream(seed)
    if counter is not None:
        _current.stream.counters[counter.device] = counter.copy()
    try:
        yield
    finally:
        _current.stream = previous
