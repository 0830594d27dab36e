"""The process group: collectives and point-to-point messages among all ranks. This base class is a group of one."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from lionet._distributed import messages
from lionet._engine.core import Array
from lionet._engine.core.batch import BatchInfo
from lionet._host.errors import DistributedError

_Result = TypeVar("_Result")

REPLY = "reply"  # the topic of what a handler sends back, as it does even after its rank has left


class ProcessGroup:
    """A *collective* is work that all ranks do together, in the order in which they ask for it.

    Its `what` says in one line what the rank does, and in further lines what the ranks must agree on. The methods
    for use "inside work" are called only by the work that `submit` or `run_p2p` was given. An *item* is plain data
    and arrays, as `messages` has them.
    """

    rank = 0
    size = 1

    def __init__(self) -> None:
        self.bytes_sent = 0
        self.weights = np.ones(self.size)  # inside work, each rank's number of samples, scaled to a mean of 1
        self.handlers: dict[Hashable, Callable[[int, Any], None]] = {}  # by topic, what responds to a message at once
        self.new_topic = itertools.count().__next__
        self._mailbox: dict[tuple[int, Hashable], deque[Any]] = defaultdict(deque)

    def submit(
        self, what: str, work: Callable[[], _Result], batch: BatchInfo | None = None, *, is_awaited: bool = False
    ) -> Future[_Result]:
        """Begin a collective. The ranks' `batch` sets `weights`; if any rank has none, all count the same.

        If it `is_awaited`, the caller has nothing to overlap with it, and this may return only once it is done.
        """
        future: Future[_Result] = Future()
        future.set_result(work())
        return future

    def run_p2p(self, what: str, work: Callable[[], _Result]) -> _Result:
        """Do work that only sends and receives point-to-point messages."""
        return work()

    def run(self, what: str, work: Callable[[], _Result], batch: BatchInfo | None = None) -> _Result:
        return self.submit(what, work, batch, is_awaited=True).result()

    def all_gather(self, what: str, item: _Result) -> list[_Result]:
        """The item of every rank."""
        return self.run(what, lambda: self.all_to_all([item] * self.size))

    def broadcast(self, what: str, item: _Result, root: int = 0) -> _Result:
        def work() -> _Result:
            data = messages.encode(item if self.rank == root else None)
            length = np.array([data.size])
            self.broadcast_array(length, root)
            data = data if self.rank == root else np.empty(length[0], np.uint8)
            self.broadcast_array(data, root)
            return item if self.rank == root else messages.decode(data)

        return self.run(what, work)

    def post(self, what: str, rank: int, topic: Hashable, item: object) -> None:
        """`send`, outside work."""
        self.run_p2p(what, lambda: self.send(rank, topic, item))

    def fetch(self, what: str, rank: int, topic: Hashable) -> Any:
        """`receive`, outside work."""
        return self.run_p2p(what, lambda: self.receive(rank, topic))

    def leave(self) -> None:
        """Tell the others, and go on responding to them until all have left."""

    def wait_for_rank_zero(self, seconds: float) -> None:
        """Leave without a check of any kind, and give rank 0 that long to end its program."""

    # Inside work

    def all_reduce(self, array: Array) -> None:
        """Replace a contiguous array by its sum over the ranks."""

    def broadcast_array(self, array: Array, root: int) -> None:
        """Replace a contiguous array by the root's."""

    def all_to_all(self, items: Sequence[Any]) -> list[Any]:
        """Give an item to each rank, and get one from each."""
        for rank in (*range(self.rank + 1, self.size), *range(self.rank)):  # not all to one at once
            self.send(rank, "all-to-all", items[rank])
        return [items[rank] if rank == self.rank else self.receive(rank, "all-to-all") for rank in range(self.size)]

    def send(self, rank: int, topic: Hashable, item: object) -> None:
        """This does not wait for the receiver. Messages between two ranks keep their order."""
        self._deliver(self.rank, topic, item)

    def receive(self, rank: int, topic: Hashable) -> Any:
        if (rank, topic) not in self._mailbox:
            raise DistributedError(f"rank {rank} waits for a message from itself, which it has not sent")
        waiting = self._mailbox[rank, topic]
        if len(waiting) == 1:
            del self._mailbox[rank, topic]
        return waiting.popleft()

    def _deliver(self, source: int, topic: Hashable, item: object) -> None:
        if topic in self.handlers:
            self.handlers[topic](source, item)
        else:
            self._mailbox[source, topic].append(item)
