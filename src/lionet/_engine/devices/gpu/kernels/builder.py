"""Builds the C source of one kernel. Expressions are strings, and the C compiler folds what is constant."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

MAX_SCALARS = 32  # arguments; OpenCL promises only 1,024 bytes for them and the buffers


class GpuKernel:
    """A function that `threads` threads run in each work-group (CUDA's thread block). `idx` is its index type."""

    def __init__(self, threads: int, *, is_generic: bool, is_wide: bool) -> None:
        self.threads = threads
        self.is_generic = is_generic  # whether sizes and strides are arguments, so that it serves many shapes
        self.index_type = "i64" if is_wide else "i32"
        self.buffers: list[int] = []  # slots, in the order of the parameters
        self.scalars: list[tuple[str, int]] = []  # each with its type
        self.reads: dict[int, int] = {}  # bytes, by slot
        self.writes: dict[int, int] = {}
        self.blocking = ""  # in words, for LIONET_DEBUG=plan
        self._shared: list[str] = []
        self._lines: list[str] = []
        self._known: dict[int, str] = {}
        self._depth = 1
        self._count = 0

    def text(self, name: str) -> str:
        parameters = [f"BUFFER(b{place})" for place in range(len(self.buffers))]
        parameters += [f"{kind} n{place}" for place, (kind, _) in enumerate(self.scalars)]
        head = [f"KERNEL({self.threads}) {name}({', '.join(parameters)}) {{", f"  typedef {self.index_type} idx;"]
        return "\n".join([*head, *self._shared, *self._lines, "}\n"])

    # Arguments

    def argument(self, number: int, kind: str | None = None) -> str:
        """A scalar argument, or a literal if there is no room for another."""
        kind = kind or self.index_type
        if len(self.scalars) == MAX_SCALARS:
            return f"(({kind}){number})"
        self.scalars.append((kind, number))
        return f"n{len(self.scalars) - 1}"

    def number(self, number: int) -> str:
        """A size or a stride. Large kernels are specialised on it, which turns divisions into multiplications."""
        if number not in self._known:
            is_argument = self.is_generic and number not in (0, 1)
            self._known[number] = self.argument(number) if is_argument else f"({number})"
        return self._known[number]

    def buffer(self, slot: int, kind: str, nbytes: int, *, written: bool = False) -> str:
        """A pointer to the start of a buffer, of which all threads together read or write `nbytes`."""
        traffic = self.writes if written else self.reads
        traffic[slot] = max(traffic.get(slot, 0), nbytes)
        if slot not in self.buffers:
            self.buffers.append(slot)
        return f"((GLOBAL {kind}*)START(b{self.buffers.index(slot)}))"

    # Statements

    def do(self, statement: str) -> None:
        self._line(f"{statement};")

    def barrier(self) -> None:
        """All threads must reach it. One needs none, and PoCL 3.1 aborts the process over some conditional ones."""
        if self.threads > 1:
            self.do("SYNC()")

    def let(self, expression: str, kind: str = "idx") -> str:
        """A new variable."""
        name = self._new_name()
        self.do(f"{kind} {name} = {expression}")
        return name

    def declare(self, kind: str) -> str:
        """A new variable that has no value yet."""
        return self.array(kind)

    def array(self, kind: str, *lengths: int, shared: bool = False) -> str:
        """An array in private memory or, if `shared`, in the work-group's local memory."""
        name = self._new_name()
        declaration = f"{kind} {name}{''.join(f'[{length}]' for length in lengths)}"
        if shared:
            self._shared.append(f"  SHARED {declaration};")
        else:
            self.do(declaration)
        return name

    def vector_type(self, kind: str, lanes: int, nbytes: int) -> str:
        """A type that is loaded and stored in one instruction. Its elements are `.lane[i]`."""
        name = self._new_name()
        self.do(f"typedef struct ALIGNED({nbytes}) {{ {kind} lane[{lanes}]; }} {name}")
        return name

    def otherwise(self) -> AbstractContextManager[None]:
        """Straight after the block of a `when`."""
        return self._block("else ")

    def when(self, *conditions: str) -> AbstractContextManager[None]:
        return self._block(f"if ({' && '.join(conditions)}) " if conditions else "")

    @contextmanager
    def loop(self, stop: int | str, start: int | str = 0, step: int | str = 1, unroll: int = False) -> Iterator[str]:
        """`unroll` is True for the whole loop, or a number of iterations. By default the compiler decides."""
        name = self._new_name()
        if unroll:
            self._line("#pragma unroll" if unroll is True else f"#pragma unroll {unroll}")
        with self._block(f"for (idx {name} = {start}; {name} < {stop}; {name} += {step}) "):
            yield name

    @contextmanager
    def traverse(self, first: str, successors: str) -> Iterator[str]:
        """A loop over a linked list of indices, which a negative one ends."""
        name = self._new_name()
        with self._block(f"for (idx {name} = {first}; {name} >= 0; {name} = {successors}[{name}]) "):
            yield name

    @contextmanager
    def each(self, count: int) -> Iterator[str]:
        """Give each of `count` threads its number."""
        flat = self.let(f"(idx)GROUP * {self.threads} + (idx)THREAD")
        with self.when(f"{flat} < {self.argument(count)}"):
            yield flat

    def unravel(self, flat: str, lengths: Sequence[int]) -> list[str]:
        """A position in row-major order, as an index for each of `lengths`. The code does not depend on the first."""
        index = ["0"] * len(lengths)
        long = [axis for axis, length in enumerate(lengths) if length > 1]
        for axis in reversed(long[1:]):
            index[axis] = self.let(f"{flat} % {self.number(lengths[axis])}")
            flat = self.let(f"{flat} / {self.number(lengths[axis])}")
        if long:
            index[long[0]] = flat
        return index

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._line(header + "{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"
