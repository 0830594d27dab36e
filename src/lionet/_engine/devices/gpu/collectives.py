"""All-reduce directly between the GPUs of a job's ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from lionet._engine.core import Spec
from lionet._engine.ops.host import HostAction


class Collectives(ABC):
    """A vendor's collective communication library. All ranks make the same calls, and a failure is a DeviceError."""

    name: str

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def new_unique_id(self) -> bytes:
        """Made by one rank, and broadcast to the others."""

    @abstractmethod
    def join(self, unique_id: bytes, rank: int, size: int) -> None: ...

    @abstractmethod
    def all_reduce(self, source: int, target: int, vector: Spec) -> None:
        """Enqueue a sum of float32 or float64 vectors, given by their addresses."""


@dataclass(frozen=True)
class QueuedAction(HostAction):
    """From one dense vector on a GPU to another. It gets their addresses, so nothing is copied or waited for."""

    enqueue: Callable[[int, int], None]

    def infer(self, vector: Spec) -> Spec:
        return Spec(vector.shape, vector.dtype)
