"""A lowered fusion: its kernel launches, and the temporary buffers between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, cast

from lionet._engine.core import DType, Shape, dtypes
from lionet._engine.core.layout import dense_strides
from lionet._engine.core.sizes import Size, maximum
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.compiler import Code, Compiler
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE, Target
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register
from lionet._engine.devices.planned.rounding import round_up
from lionet._engine.devices.planned.storage import ARENA
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access
from lionet._engine.graph.packed_layout import PackedLayout

FAULT_WORDS = ARENA  # the table begins with a fault: the arguments of the launch that found it, a value, a position


@dataclass(frozen=True)
class CpuOptions:
    target: Target
    threads: int  # affects how work is partitioned, but never the order in which numbers are added
    winograd: bool  # and with it space-to-depth and group merging, which also add terms that the op lacks


@dataclass(frozen=True)
class BufferAddress:
    """An argument that becomes two words: an entry of the address table, and an offset from the address there."""

    slot: int


Argument: TypeAlias = int | Code | BufferAddress


@dataclass(frozen=True, eq=False)
class Launch(Work):
    code: Code
    arguments: tuple[Argument, ...]
    scratch_bytes: int
    explain_fault: Callable[[int, int], Exception] | None

    @property
    def identity(self) -> Hashable:
        return self.code, self.tasks, self.arguments


class Kernel(IRBuilder):
    """A function that does one task: void (task, arguments, table, scratch)."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.task = self.integer_parameter()
        self._words = self.pointer_parameter(dtypes.int64)
        self._table = self.pointer_parameter(dtypes.int64)
        self._scratch = self.pointer_parameter(dtypes.uint8)
        self.arguments: list[Argument] = []
        self.reads: dict[int, set[int]] = {}  # by slot, the bytes of each access
        self.writes: dict[int, set[int]] = {}
        self.scratch_bytes = 0
        self.explain_fault: Callable[[int, int], Exception] | None = None
        self.blocking = ""  # in words, for LIONET_DEBUG=plan
        self.packed_layout: PackedLayout | None = None
        self.is_generic = False  # whether strides are arguments, so that one kernel serves many shapes
        self._known: dict[Hashable, Register] = {}
        self._length = 0

    def _next_word(self) -> Register:
        self._length += 1
        return (self._words + (self._length - 1)).load(invariant=True)

    def argument(self, number: int | Code, key: Hashable = None) -> Register:
        """A number that is not built into the code. Asking again with the same `key` gives the same register."""
        if key is None or key not in self._known:
            self.arguments.append(number)
            self._known[key] = self._next_word()
        return self._known[key]

    def dynamic(self, size: Size) -> Register:
        return self.argument(cast(int, size), key=size)

    def look_up(self, table: Sequence[int], index: Index) -> Index:
        if len(set(table)) == 1:
            return table[0]
        first = self._length
        self.arguments += table
        self._length += len(table)
        return self._words.moved(first, index).load(invariant=True)

    def buffer(self, slot: int, dtype: DType, nbytes: int, *, written: bool = False) -> Pointer:
        """The start of a buffer, of which all tasks together read or write `nbytes`."""
        (self.writes if written else self.reads).setdefault(slot, set()).add(nbytes)
        key = BufferAddress(slot)
        if key not in self._known:
            self.arguments.append(key)
            self._known[key] = (self._table + self._next_word()).load(invariant=True) + self._next_word()
        return self.pointer(self._known[key], dtype)

    def scratch(self, count: int, dtype: DType) -> Pointer:
        """Thread-local memory, which is uninitialised at the start of each task."""
        start = self.scratch_bytes
        self.scratch_bytes += round_up(count * dtype.itemsize, CACHE_LINE)
        return (self._scratch + start).to(dtype)

    def task_parts(self, *counts: Index) -> list[Index]:
        """The task's number as one index for each count. The last changes fastest."""
        return unravel(self.task, counts)

    def record_fault(self, value: Register, position: Index, explain: Callable[[int, int], Exception]) -> None:
        """Stop the program after this kernel; `explain` gets the value and position and makes the error."""
        self.explain_fault = explain
        for word, content in enumerate((self._words.address(), value, position)):
            (self._table + word).store(content)


class Lowered:
    def __init__(self, options: CpuOptions, compiler: Compiler, slots: int) -> None:
        self.options = options
        self.target = options.target
        self.compiler = compiler
        self.works: list[Work] = []
        self.temporaries: list[int] = []
        self._first_temporary = slots

    def temporary(self, nbytes: int) -> int:
        """The slot of a buffer that this fusion's launches share."""
        self.temporaries.append(nbytes)
        return self._first_temporary + len(self.temporaries) - 1

    def dense_temporary(self, shape: Shape, dtype: DType) -> Access:
        return Access(self.temporary(math.prod(shape) * dtype.itemsize), dtype, dense_strides(shape))

    @contextmanager
    def kernel(self, name: str, tasks: int, flops: int = 0) -> Iterator[Kernel]:
        k = Kernel(self.target)
        yield k
        nbytes = sum(maximum(*accesses) for accesses in (*k.reads.values(), *k.writes.values()))
        work = name, tasks, tuple(k.reads), tuple(k.writes), flops, nbytes
        code, arguments = self.compiler.add(k.text(), name), tuple(k.arguments)
        launch = code, arguments, k.scratch_bytes, k.explain_fault
        self.works.append(Launch(*work, *launch, blocking=k.blocking, packed_layout=k.packed_layout))


def unravel(flat: Index, lengths: Sequence[Index]) -> list[Index]:
    """A position in row-major order, as an index for each of `lengths`."""
    index: list[Index] = []
    for axis in reversed(range(len(lengths))):
        length = lengths[axis]
        if isinstance(length, int) and length == 1:
            index.append(0)
        elif all(isinstance(outer, int) and outer == 1 for outer in lengths[:axis]):
            index.append(flat)
        else:
            index.append(flat % length)
            flat = flat // length
    return index[::-1]
