"""A plan: what the passes make of a graph, and what a device's program runs."""

from dataclasses import dataclass

from lionet._engine.core import Spec, Strides, Value
from lionet._engine.graph.arena import Arena
from lionet._engine.graph.jobs import Buffer, Job


@dataclass(slots=True)
class PlanPort:
    """A tensor that comes into a program or leaves it."""

    spec: Spec  # and not its symbol, which would keep the whole graph alive
    strides: Strides
    buffer: Buffer
    is_updated: bool = False


@dataclass
class Plan:
    arguments: list[PlanPort]
    state: list[PlanPort]
    constants: list[tuple[PlanPort, Value]]
    outputs: list[PlanPort]
    prepack: list[Job]  # to run when state that the program only reads has changed
    prepacked: list[Buffer]  # what prepacking leaves for the main jobs
    prepack_arena: Arena
    jobs: list[Job]
    arena: Arena

    @property
    def nbytes(self) -> int:
        """The memory that a run needs, with all its inputs, outputs and state."""
        ports = [*self.arguments, *self.state, *(port for port, _ in self.constants), *self.outputs]
        outside = sum(buffer.nbytes for buffer in (*(port.buffer for port in ports), *self.prepacked))
        return outside + max(self.arena.nbytes, self.prepack_arena.nbytes)
