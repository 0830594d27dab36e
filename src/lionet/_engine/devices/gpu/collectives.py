"""All-reduce directly between the GPUs of a job's ranks."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from lionet._engine.core import Spec
from lionet._engine.devices.gpu.library import VendorLibrary
from lionet._engine.ops.host import HostAction


class Collectives(VendorLibrary):
    """A vendor's collective communication library. All ranks make the same calls, and a failure is a DeviceError."""

    @abstractmethod
    def new_unique_id(self) -> bytes:
        """Made by one rank, and broadcast to the others."""

    @abstractmethod
    def join(self, unique_id: bytes, rank: int, size: int) -> None: ...

    @abstractmethod
    def all_reduce(self, address: int, vector: Spec) -> Callable[[], object]:
        """Sum a float32 or float64 vector in place, on a stream of its own, after all that the device has queued.

        Gives a function that makes the device's queue wait for this sum and all earlier ones.
        """


@dataclass(frozen=True)
class QueuedAction(HostAction):
    """It gets the addresses of its dense inputs and of its result on a GPU, so nothing is copied or waited for."""

    enqueue: Callable[..., None]
    result: Spec

    def infer(self, *inputs: Spec) -> Spec:
        return self.result
