"""A builder for one LLVM function, in which generated loops and branches read like Python's own.

    for row in k.loop(rows):              # the body runs once, in Python, and writes the loop's code
        with k.when(row < limit):
            (target + row).store((source + row).load() * 2)

Arithmetic is emitted once, in the outermost block that has its operands. So the builder itself does
common-subexpression elimination and loop-invariant code motion.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lionet._engine.core import DType, dtypes
from lionet._engine.core.sizes import Size, is_static
from lionet._engine.devices.cpu.codegen.values import (
    INDEX,
    CodeBlock,
    Index,
    InstructionBuilder,
    IRType,
    Mask,
    Pointer,
    PrefixMask,
    Register,
    Variable,
)

FUNCTION_NAME = "kernel"


class IRBuilder(InstructionBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._parameters: list[str] = []
        self._stack: list[str] = []

    def text(self) -> str:
        """The finished module. LLVM declares the intrinsics that it calls by itself."""
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        head = f"define void @{FUNCTION_NAME}({', '.join(self._parameters)}) {attributes} {{"
        return "\n".join([head, *self._stack, *self._blocks[0].lines, "ret void", "}"])

    def call(self, address: Register, *arguments: Register | Pointer | int, result: IRType | None = None) -> Register:
        """Call the function at an address."""
        listed = ", ".join(str(self.index(each) if isinstance(each, int) else each) for each in arguments)
        target = self.pointer(address, dtypes.uint8).name
        if result is None:
            self.write(f"call void {target}({listed})")
            return self.index(0)
        return self.effect(f"call {result.text} {target}({listed})", result)

    # Values

    def integer_parameter(self) -> Register:
        parameter = Register(self, self._name(), INDEX)
        self._parameters.append(str(parameter))
        return parameter

    def pointer_parameter(self, dtype: DType) -> Pointer:
        parameter = Pointer(self, self._name(), dtype)
        self._parameters.append(str(parameter))
        return parameter

    def ramp(self, lanes: int, step: int = 1, dtype: DType = dtypes.int32) -> Register:
        """0, step, 2 * step, ... as a vector."""
        element = IRType.of(dtype, 1).text
        return Register(
            self, f"<{', '.join(f'{element} {lane * step}' for lane in range(lanes))}>", IRType.of(dtype, lanes)
        )

    def pointer(self, address: Register, dtype: DType) -> Pointer:
        cast = self.pure(f"inttoptr {address} to ptr", INDEX, address)
        return Pointer(self, cast.name, dtype, cast.depth)

    def variable(self, initial: Register) -> Variable:
        slot = Pointer(self, self._name(), dtypes.uint8)
        self._stack.append(f"{slot.name} = alloca {initial.type.text}")
        variable = Variable(slot, initial.type)
        variable.set(initial)
        return variable

    # Arithmetic that also takes Python integers, and is then constant-folded

    def min(self, a: Index, b: Index) -> Index:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.intrinsic("smin", self.index(a), b)

    def max(self, a: Index, b: Index) -> Index:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.intrinsic("smax", self.index(a), b)

    def first_lanes(self, count: Index, lanes: int) -> Register:
        """The mask of the first `count` lanes. It may be more than there are."""
        if isinstance(count, int):
            return PrefixMask(self, min(max(count, 0), lanes), lanes)
        return self.ramp(lanes) < self.index(self.min(count, lanes)).converted("trunc", dtypes.int32)

    # Control flow

    @contextmanager
    def _block(self) -> Iterator[list[str]]:
        """Collect what is written inside; the caller then adds it to the enclosing block."""
        self._blocks.append(CodeBlock())
        yield self._blocks[-1].lines
        self._blocks.pop()

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._serial)}" for _ in range(count)]

    @contextmanager
    def when(self, condition: Register | None, *, unlikely: bool = False) -> Iterator[None]:
        """A block that runs if the condition holds; with None, always. An `unlikely` one is kept out of line."""
        if condition is None:
            yield
            return
        inside, end = self._labels(2)
        with self._block() as lines:
            yield
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000000000}' if unlikely else ""
        self._blocks[-1].lines += [f"br {condition}, label %{inside}, label %{end}{weights}", f"{inside}:", *lines]
        self._blocks[-1].lines += [f"br label %{end}", f"{end}:"]

    @contextmanager
    def while_true(self) -> Iterator[Callable[[Register], None]]:
        """A block that repeats. It gives a function that leaves the loop if a condition holds."""
        inside, end = self._labels(2)

        def break_if(condition: Register) -> None:
            (onward,) = self._labels(1)
            self.write(f"br {condition}, label %{end}, label %{onward}\n{onward}:")

        with self._block() as lines:
            yield break_if
        self._blocks[-1].lines += [f"br label %{inside}", f"{inside}:", *lines, f"br label %{inside}", f"{end}:"]

    def loop(self, first: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Index]:
        """A loop with the arguments of `range`. The step is positive."""
        start, stop = (0, first) if stop is None else (first, stop)
        is_known = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
        if is_known and stop - start <= step:
            if start < stop:
                yield start
            return
        counter = self.variable(self.index(start))
        with self.when(None if is_known else self.index(start) < stop), self.while_true() as break_if:
            index = counter.get()
            yield index
            counter.set(index + step)
            break_if(index + step >= stop)

    def vectors(self, count: Index, lanes: int, tail: int | None = None) -> Iterator[tuple[Index, Mask]]:
        """A loop over `count` elements, a vector at a time: its first element, and its mask.

        The body is written twice, the second time for a last, partial vector. Give as `tail` how long that is if
        there is one, or 0 if there never is: a known length needs no masked instructions, which can be very slow.
        """
        tail = tail if is_static(tail) else None
        left_over = 0 if tail == 0 else count % lanes
        whole = count - left_over
        for start in self.loop(0, whole, lanes):
            yield start, None
        if isinstance(left_over, int):
            if left_over:
                yield whole, self.first_lanes(left_over, lanes)
            return
        with self.when(self.index(left_over) > 0):
            yield self.pinned(whole), self.first_lanes(tail or left_over, lanes)

    def wide_vectors(self, count: Index, lanes: int, tail: int | None, width: int) -> Iterator[tuple[Index, int, Mask]]:
        """Like `vectors`, but `width` of them make one for as long as they fit. It also gives the lanes of each."""
        done = count - count % (width * lanes) if width > 1 else 0
        for start in self.loop(0, done, width * lanes):
            yield start, width * lanes, None
        for start, mask in self.vectors(count - done, lanes, tail):
            yield done + start, lanes, mask

    def pinned(self, index: Index) -> Index:
        """The same index, as if it were computed in the current block: nothing that uses it is hoisted out."""
        index = self.index(index) if isinstance(index, Size) else index
        return Register(self, index.name, index.type, len(self._blocks) - 1) if isinstance(index, Register) else index
