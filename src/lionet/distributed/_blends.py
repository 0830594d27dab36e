"""The ways in which ranks that update by themselves keep their weights together."""

import mmap
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor
from lionet._host import system
from lionet._host.errors import DistributedError
from lionet.distributed._actions import Packing, on_host
from lionet.distributed._buckets import Filling
from lionet.distributed._exchanges import Exchange
from lionet.distributed._link import ANSWER, Link
from lionet.distributed._world import link, world


class Blend(Exchange):
    def blended(self, weights: dict[str, Tensor], bucket_size: int) -> dict[str, Tensor]:
        """What becomes of the weights after an update, in float32 or float64."""
        packing = Packing(weights)

        def blend(*arrays: Array) -> Array:
            flat = self._blend(packing.pack(arrays), packing, bucket_size)
            self._steps += 1
            return flat

        return packing.unpack(on_host(blend, Packing.inputs(weights), packing.spec))

    def _blend(self, flat: Array, packing: Packing, bucket_size: int) -> Array:
        raise NotImplementedError


class Partial(Blend):
    """At each step one bucket of weights is averaged, beginning with the last layers'."""

    def _blend(self, flat: Array, packing: Packing, bucket_size: int) -> Array:
        buckets: list[dict[str, slice]] = []
        filling: Filling[slice] = Filling(bucket_size, buckets.append)
        for name, span in reversed(packing.spans.items()):
            filling.add(name, span, span.stop - span.start)
        filling.flush()
        turn, own = int(self._memory.get("turn", 0)) % len(buckets), link()
        spans = buckets[turn].values()
        mean = np.concatenate([flat[span] for span in spans]) / own.size
        doing = f"averages the weights of step {self._steps + 1}"
        own.run(f"{doing}\nbucket {turn} of {len(buckets)}\n{packing.description}", lambda: own.reduce(mean))
        for span in spans:
            flat[span], mean = np.split(mean, [span.stop - span.start])
        self._memory["turn"] = np.array(turn + 1)
        return flat


class Asynchronous(Blend):
    """There is one central copy of the weights. A rank adds its share of what it has changed, and takes the result.

    Nobody waits for another's step, except at the first, which makes the central copy.
    """

    def __init__(self, name: str, every: float = 1) -> None:
        super().__init__(name)
        self._every = int(every)
        self._described = ""  # the weights that the central copy holds
        self._taken: Array = np.empty(0)

    def load(self, state: Mapping[str, Array]) -> None:
        self._described = ""

    def settled(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The central weights, once every rank has added all that it has changed."""
        packing = Packing(weights)
        if packing.description != self._described:
            return weights

        def settle(*arrays: Array) -> Array:
            flat = self._trade(packing.pack(arrays))
            link().run("waits for all ranks' updates", lambda: None)
            return self._trade(flat)

        return packing.unpack(on_host(settle, Packing.inputs(weights), packing.spec))

    def _blend(self, flat: Array, packing: Packing, bucket_size: int) -> Array:
        if packing.description == self._described:
            return flat if (self._steps + 1) % self._every else self._trade(flat)
        own = link()

        def begin() -> None:
            np.divide(flat, own.size, out=flat)
            own.reduce(flat)
            self._open(own, flat)
            own.swap([None] * own.size)  # no rank may add to a copy that is not ready

        own.run(f"begins asynchronous training\n{self.name}\n{packing.description}", begin)
        self._described, self._taken = packing.description, flat
        return flat

    def _trade(self, flat: Array) -> Array:
        self._taken = self._add((flat - self._taken) / link().size)
        return self._taken.copy()

    def _open(self, own: Link, flat: Array) -> None:
        """Make the central copy, together with the other ranks."""
        raise NotImplementedError

    def _add(self, change: Array) -> Array:
        """Add to the central copy, and give what it then holds."""
        raise NotImplementedError


class Downpour(Asynchronous):
    """Each rank's link is the server for one slice of the weights, and answers while the rank computes."""

    def _open(self, own: Link, flat: Array) -> None:
        held = np.array_split(flat, own.size)[own.rank].copy()
        self._topic = "downpour", own.new_topic()
        own.services[self._topic] = lambda rank, change: own.send(rank, ANSWER, np.add(held, change, out=held).copy())

    def _add(self, change: Array) -> Array:
        own = link()

        def push_and_pull() -> Array:
            for rank, part in enumerate(np.array_split(change, own.size)):
                own.send(rank, self._topic, part)
            return np.concatenate([own.receive(rank, ANSWER) for rank in range(own.size)])

        return own.privately("trades weights with the servers", push_and_pull)


class Hogwild(Asynchronous):
    """The central copy is in memory that the ranks share, and they add to it without locks."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if world().local_size != world().size:
            raise DistributedError("hogwild needs all ranks on one machine; across machines, use downpour")

    def _open(self, own: Link, flat: Array) -> None:
        with tempfile.NamedTemporaryFile(prefix="lionet-", dir=system.shared_memory_folder()) as file:
            if own.rank == 0:
                file.write(flat.data)  # written out, since a full folder would fault a mere mapping later
                file.flush()
            with Path(own.swap([file.name] * own.size)[0]).open("r+b") as shared:
                self._central = np.frombuffer(mmap.mmap(shared.fileno(), flat.nbytes), flat.dtype)
            own.swap([None] * own.size)  # then the name can go

    def _add(self, change: Array) -> Array:
        self._central += change
        return self._central.copy()
