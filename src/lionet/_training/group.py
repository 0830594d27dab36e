"""What `ln.fit` does across the ranks of a data-parallel run. In a single process all of it costs nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lionet import distributed, optim
from lionet._array import streams
from lionet._data.loading.loader import pad_batches
from lionet._distributed.exchanges import GradientExchange, exchange_of
from lionet._distributed.job import process_group
from lionet._distributed.weight_averaging import Asynchronous
from lionet._engine.core.batch import batch_of
from lionet._host.errors import ArgumentError
from lionet._training.checkpoint import Checkpoint
from lionet._training.evaluation import count_samples
from lionet._training.progress import MetricSums
from lionet.data import Loader

_Item = TypeVar("_Item")

_ASYNCHRONOUS_STEPS = 32  # between all-reduces of the metrics, where ranks otherwise do not wait for one another


class TrainingGroup:
    gather_state = staticmethod(distributed.gather_state)
    scatter_state = staticmethod(distributed.scatter_state)

    def __init__(self, optimizer: optim.Optimizer, exchange: str | None) -> None:
        self._group = process_group()
        self.is_rank_zero = self._group.rank == 0
        self.is_single_process = self._group.size == 1
        if isinstance(optimizer, distributed.DistOpt):
            if exchange is not None:
                raise ArgumentError("a DistOpt has its exchange already, so fit takes none beside it")
        elif exchange is not None or not self.is_single_process:
            optimizer = distributed.DistOpt(optimizer, exchange or "plain")
        self.optimizer = optimizer
        self._exchange = exchange_of(optimizer)

    def settings(self) -> dict[str, Any]:
        """The number of ranks is not among them, since a run may resume with another."""
        return {} if self._exchange is None else {"exchange": self._exchange.name}

    @staticmethod
    @contextmanager
    def equal_steps(train: Loader, test: Loader | None) -> Iterator[None]:
        """Inside the block every rank gets a batch at every step, if need be a padding batch."""
        fewest = {test: 1, train: 2}  # batch norm cannot train on one sample
        sharded = [loader for loader in fewest if loader is not None and loader.shard and process_group().size > 1]
        try:
            for loader in sharded:
                pad_batches(loader, fewest[loader])
            yield
        finally:
            for loader in sharded:
                pad_batches(loader, 0)
        for loader in sharded:
            for damaged in process_group().all_gather("counts the damaged samples", dict(loader.damaged)):
                loader.damaged |= damaged

    @property
    def is_asynchronous(self) -> bool:
        return not self.is_single_process and isinstance(self._exchange, Asynchronous)

    def reduces_metrics_after(self, step: int) -> bool:
        return not self.is_asynchronous or step % _ASYNCHRONOUS_STEPS == 0

    def samples_behind_gradient(self, target: Any) -> int:
        """Those of all ranks' batches if their gradients are averaged, and otherwise this rank's."""
        if self.is_single_process or not isinstance(self._exchange, GradientExchange):
            return count_samples(target)
        batch = batch_of(target)
        return sum(self.all_gather("counts a batch's samples", batch.samples if batch else count_samples(target)))

    def require_equal_lengths(self, train: Loader) -> None:
        if len(set(lengths := self.all_gather("counts its batches", len(train)))) > 1:
            raise ArgumentError(f"every rank must have as many training batches, but they have {lengths}")

    def all_gather(self, doing: str, item: _Item) -> list[_Item]:
        return [item] if self.is_single_process else self._group.all_gather(doing, item)

    def all_reduce(self, doing: str, sums: MetricSums, signal: int | None = None) -> tuple[MetricSums, int | None]:
        """The sum of the ranks' metrics, with rank 0's times, and a signal if any of them has had one."""
        if self.is_single_process:
            return sums, signal
        by_rank, signals = zip(*self._group.all_gather(doing, (vars(sums), signal)), strict=True)
        total = MetricSums()
        for each in by_rank:
            total.merge(MetricSums(**each))
        total.load_seconds, total.compute_seconds = by_rank[0]["load_seconds"], by_rank[0]["compute_seconds"]
        return total, next(filter(None, signals), None)

    def synchronize(self) -> None:
        if isinstance(self.optimizer, distributed.DistOpt):
            self.optimizer.synchronize()

    def broadcast(self, doing: str, item: _Item) -> _Item:
        return item if self.is_single_process else self._group.broadcast(doing, item)

    def broadcast_checkpoint(self, found: Checkpoint | None) -> Checkpoint | None:
        """The one that rank 0 has found. The others get it without its states."""
        if self.is_single_process:
            return found
        text = self._group.broadcast("looks for a checkpoint", None if found is None else found.as_text())
        return found if self.is_rank_zero or text is None else Checkpoint.from_text(Path("rank 0's checkpoint"), *text)

    def random_states(self, own: dict[str, Any]) -> list[dict[str, Any]]:
        return self._group.all_gather("gathers the random states", own)

    def set_random_state(self, states: Sequence[dict[str, Any]]) -> None:
        """Restore this rank's state. If there is not one for each, they all branch off from the first."""
        if len(states) == self._group.size:
            streams.set_state(states[self._group.rank])
        else:
            streams.set_state(states[0])
            streams.branch(self._group.rank)
