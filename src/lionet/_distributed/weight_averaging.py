"""Exchanges in which each rank updates by itself, and weights are averaged: local SGD, Downpour and Hogwild."""

from collections.abc import Mapping

import numpy as np

from lionet._distributed import shared_memory
from lionet._distributed.exchanges import Exchange
from lionet._distributed.gradient_all_reduce import Bucketer
from lionet._distributed.host_ops import FlatLayout, on_host
from lionet._distributed.job import process_group, world
from lionet._distributed.process_group import REPLY, ProcessGroup
from lionet._engine.core import Array, Tensor
from lionet._host.errors import DistributedError


class WeightExchange(Exchange):
    def averaged(self, weights: dict[str, Tensor], bucket_size: int) -> dict[str, Tensor]:
        """The averaged weights after an update, in float32 or float64."""
        layout = FlatLayout(weights)

        def average(*arrays: Array) -> Array:
            flat = self._average(layout.pack(arrays), layout, bucket_size)
            self._steps += 1
            return flat

        return layout.unpack(on_host(average, FlatLayout.inputs(weights), layout.spec))

    def _average(self, flat: Array, layout: FlatLayout, bucket_size: int) -> Array:
        raise NotImplementedError


class Partial(WeightExchange):
    """At each step one bucket of weights is averaged, beginning with the last layers'."""

    def _average(self, flat: Array, layout: FlatLayout, bucket_size: int) -> Array:
        buckets: list[dict[str, slice]] = []
        bucketer: Bucketer[slice] = Bucketer(bucket_size, buckets.append)
        for name, span in reversed(layout.spans.items()):
            bucketer.add(name, span, span.stop - span.start)
        bucketer.flush()
        turn, group = int(self._memory.get("turn", 0)) % len(buckets), process_group()
        spans = buckets[turn].values()
        mean = np.concatenate([flat[span] for span in spans]) / group.size
        doing = f"averages the weights of step {self._steps + 1}"
        group.run(f"{doing}\nbucket {turn} of {len(buckets)}\n{layout.description}", lambda: group.all_reduce(mean))
        for span in spans:
            flat[span], mean = np.split(mean, [span.stop - span.start])
        self._memory["turn"] = np.array(turn + 1)
        return flat


class Asynchronous(WeightExchange):
    """There is one central copy of the weights. A rank pushes 1/N of its change, and pulls the result.

    No rank waits for another's step, except at the first, which makes the central copy.
    """

    def __init__(self, name: str, every: float = 1) -> None:
        super().__init__(name)
        self._every = int(every)
        self._description = ""  # the weights that the central copy holds
        self._pulled: Array = np.empty(0)

    def load(self, state: Mapping[str, Array]) -> None:
        self._description = ""

    def synchronized(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The central weights, once every rank has added all that it has changed."""
        layout = FlatLayout(weights)
        if layout.description != self._description:
            return weights

        def synchronize(*arrays: Array) -> Array:
            flat = self._push_and_pull(layout.pack(arrays))
            process_group().run("waits for all ranks' updates", lambda: None)
            return self._push_and_pull(flat)

        return layout.unpack(on_host(synchronize, FlatLayout.inputs(weights), layout.spec))

    def _average(self, flat: Array, layout: FlatLayout, bucket_size: int) -> Array:
        if layout.description == self._description:
            return flat if (self._steps + 1) % self._every else self._push_and_pull(flat)
        group = process_group()

        def begin() -> None:
            np.divide(flat, group.size, out=flat)
            group.all_reduce(flat)
            self._open(group, flat)
            group.all_to_all([None] * group.size)  # no rank may add to a copy that is not ready

        group.run(f"begins asynchronous training\n{self.name}\n{layout.description}", begin)
        self._description, self._pulled = layout.description, flat
        return flat

    def _push_and_pull(self, flat: Array) -> Array:
        self._pulled = self._add((flat - self._pulled) / process_group().size)
        return self._pulled.copy()

    def _open(self, group: ProcessGroup, flat: Array) -> None:
        """Make the central copy, together with the other ranks."""
        raise NotImplementedError

    def _add(self, change: Array) -> Array:
        """Add to the central copy, and give what it then holds."""
        raise NotImplementedError


class Downpour(Asynchronous):
    """Each rank's communication thread is the parameter server for one slice of the weights."""

    def _open(self, group: ProcessGroup, flat: Array) -> None:
        held = np.array_split(flat, group.size)[group.rank].copy()
        self._topic = "downpour", group.new_topic()
        group.handlers[self._topic] = lambda rank, step: group.send(rank, REPLY, np.add(held, step, out=held).copy())

    def _add(self, change: Array) -> Array:
        group = process_group()

        def push_and_pull() -> Array:
            for rank, part in enumerate(np.array_split(change, group.size)):
                group.send(rank, self._topic, part)
            return np.concatenate([group.receive(rank, REPLY) for rank in range(group.size)])

        return group.run_p2p("exchanges weights with the parameter servers", push_and_pull)


class Hogwild(Asynchronous):
    """The central copy is in memory that the ranks share, and they add to it without locks."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if world().local_size != world().size:
            raise DistributedError("hogwild needs all ranks on one machine; across machines, use downpour")

    def _open(self, group: ProcessGroup, flat: Array) -> None:
        self._central = shared_memory.share(group, flat)

    def _add(self, change: Array) -> Array:
        self._central += change
        return self._central.copy()
