"""Registers and pointers of a function that is being built. Their operators write LLVM instructions."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from lionet._engine.core import DType, dtypes
from lionet._engine.core.sizes import Size

INT16: DType = np.dtype(np.int16)

_NAMES = {  # in an instruction, and in the name of an intrinsic
    dtypes.bool_: ("i1", "i1"),
    dtypes.uint8: ("i8", "i8"),
    INT16: ("i16", "i16"),
    dtypes.int32: ("i32", "i32"),
    dtypes.int64: ("i64", "i64"),
    dtypes.float16: ("half", "f16"),
    dtypes.bfloat16: ("bfloat", "bf16"),
    dtypes.float32: ("float", "f32"),
    dtypes.float64: ("double", "f64"),
}


class IRType:
    """A scalar, or a vector of `lanes` elements. Get one from `IRType.of`."""

    __slots__ = ("dtype", "is_float", "is_signed", "lanes", "suffix", "text")

    def __init__(self, dtype: DType, lanes: int) -> None:
        name, suffix = _NAMES[dtype]
        self.dtype = dtype
        self.lanes = lanes
        self.text = f"<{lanes} x {name}>" if lanes > 1 else name
        self.suffix = f"v{lanes}{suffix}" if lanes > 1 else suffix
        self.is_float = dtype.kind == "f"
        self.is_signed = dtype.kind == "i"

    @staticmethod
    @functools.cache
    def of(dtype: DType, lanes: int) -> IRType:
        return IRType(dtype, lanes)

    def with_dtype(self, dtype: DType) -> IRType:
        return IRType.of(dtype, self.lanes)

    def literal(self, number: float) -> str:
        if self.is_float:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", float(self.dtype.type(number))).hex()
        else:
            text = str(int(number))
        return f"splat ({_NAMES[self.dtype][0]} {text})" if self.lanes > 1 else text


INDEX = IRType.of(dtypes.int64, 1)


@dataclass
class CodeBlock:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Register] = field(default_factory=dict)  # for common-subexpression elimination


class InstructionBuilder:
    """Emits straight-line code, which is all that values need. `IRBuilder` adds the function and its control flow."""

    def __init__(self) -> None:
        self._blocks = [CodeBlock()]  # nested: the innermost is last
        self._serial = itertools.count()

    def _name(self) -> str:
        return f"%v{next(self._serial)}"

    def write(self, line: str) -> None:
        self._blocks[-1].lines.append(line)

    def effect(self, instruction: str, type: IRType) -> Register:
        """An instruction with side effects, which is never hoisted or shared."""
        name = self._name()
        self.write(f"{name} = {instruction}")
        return Register(self, name, type, len(self._blocks) - 1)

    def pure(self, instruction: str, type: IRType, *operands: Register | Pointer) -> Register:
        """An instruction that depends on its operands alone. It is emitted once, and hoisted as far as they allow."""
        depth = max([operand.depth for operand in operands])
        block = self._blocks[depth]
        if instruction not in block.known:
            name = self._name()
            block.lines.append(f"{name} = {instruction}")
            block.known[instruction] = Register(self, name, type, depth)
        return block.known[instruction]

    def intrinsic(self, name: str, first: Register, *others: Number) -> Register:
        """One of LLVM's functions whose operands and result all have one type."""
        operands = self.unify(first, *others)
        kind = operands[0].type
        return self.pure(
            f"call {kind.text} @llvm.{name}.{kind.suffix}({', '.join(map(str, operands))})", kind, *operands
        )

    def constant(self, number: float, type: IRType) -> Register:
        return Register(self, type.literal(number), type)

    def index(self, index: Index) -> Register:
        if isinstance(index, Size):
            return self.dynamic(index)
        return index if isinstance(index, Register) else Register(self, str(index), INDEX)

    def dynamic(self, size: Size) -> Register:
        """The argument that holds a size. Only kernels take such."""
        raise NotImplementedError

    def unify(self, *operands: Number) -> list[Register]:
        """The operands in one type: numbers become constants, and scalars fill the lanes of any vector."""
        operands = tuple([self.dynamic(x) if isinstance(x, Size) else x for x in operands])
        registers = [operand for operand in operands if isinstance(operand, Register)]
        kind = max((register.type for register in registers), key=lambda each: each.lanes, default=INDEX)
        return [x.splat(kind.lanes) if isinstance(x, Register) else self.constant(x, kind) for x in operands]

    def select(self, condition: Register, chosen: Number, otherwise: Number) -> Register:
        a, b = self.unify(chosen, otherwise)
        lanes = max(a.type.lanes, condition.type.lanes)
        condition, a, b = condition.splat(lanes), a.splat(lanes), b.splat(lanes)
        return self.pure(f"select {condition}, {a}, {b}", a.type, condition, a, b)

    def fma(self, a: Register, b: Number, c: Number) -> Register:
        """a * b + c, in one instruction where the processor has it."""
        return self.intrinsic("fmuladd", a, b, c)


class Register:
    """A value in the generated code. `depth` is that of the innermost block on which it depends."""

    __slots__ = ("depth", "k", "name", "type")

    def __init__(self, k: InstructionBuilder, name: str, type: IRType, depth: int = 0) -> None:
        self.k = k
        self.name = name
        self.type = type
        self.depth = depth

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until the kernel runs; use k.when or k.select")

    def binary(self, instruction: str, other: Number) -> Register:
        a, b = self.k.unify(self, other)
        return self.k.pure(f"{instruction} {a}, {b.name}", a.type, a, b)

    def _arithmetic(self, instruction: str, other: Number) -> Register:
        return self.binary("f" + instruction if self.type.is_float else instruction, other)

    def _is_integer(self, other: Number, value: int) -> bool:
        return isinstance(other, int) and other == value and not self.type.is_float

    def __add__(self, other: Number) -> Register:
        return self if self._is_integer(other, 0) else self._arithmetic("add", other)

    def __sub__(self, other: Number) -> Register:
        return self if self._is_integer(other, 0) else self._arithmetic("sub", other)

    def __mul__(self, other: Number) -> Register:
        if self._is_integer(other, 0):
            return self.k.constant(0, self.type)
        return self if self._is_integer(other, 1) else self._arithmetic("mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Register:
        return self.k.unify(other, self)[0] - self

    def __neg__(self) -> Register:
        return self.k.pure(f"fneg {self}", self.type, self) if self.type.is_float else 0 - self

    def __truediv__(self, other: Number) -> Register:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Register:
        return self.k.constant(other, self.type) / self

    def __floordiv__(self, other: Index) -> Register:
        """For indices: neither may be negative, and the divisor must be above zero wherever the kernel runs."""
        return self if self._is_integer(other, 1) else self.binary("udiv", other)

    def __mod__(self, other: Index) -> Register:
        return self.k.constant(0, self.type) if self._is_integer(other, 1) else self.binary("urem", other)

    def __rfloordiv__(self, other: int) -> Register:
        return self.k.index(other) // self

    def __rmod__(self, other: int) -> Register:
        return self.k.index(other) % self

    def __and__(self, other: Number) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Number) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Number) -> Register:
        return self.binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Number) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Number) -> Register:
        return self.binary("ashr" if self.type.is_signed else "lshr", other)

    def _compare(self, relation: str, other: Number) -> Register:
        a, b = self.k.unify(self, other)
        if a.type.is_float:
            instruction = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if a.type.is_signed else "u"
            instruction = f"icmp {sign}{relation}"
        return self.k.pure(f"{instruction} {a}, {b.name}", a.type.with_dtype(dtypes.bool_), a, b)

    def __lt__(self, other: Number) -> Register:
        return self._compare("lt", other)

    def __le__(self, other: Number) -> Register:
        return self._compare("le", other)

    def __gt__(self, other: Number) -> Register:
        return self._compare("gt", other)

    def __ge__(self, other: Number) -> Register:
        return self._compare("ge", other)

    def equals(self, other: Number) -> Register:
        return self._compare("eq", other)

    def differs(self, other: Number) -> Register:
        return self._compare("ne", other)

    def converted(self, instruction: str, dtype: DType) -> Register:
        wanted = self.type.with_dtype(dtype)
        return self.k.pure(f"{instruction} {self} to {wanted.text}", wanted, self)

    def bits_as(self, dtype: DType) -> Register:
        return self.converted("bitcast", dtype)

    def reinterpreted(self, dtype: DType) -> Register:
        """The same bits, in as many lanes of `dtype` as they fill."""
        wanted = IRType.of(dtype, self.type.lanes * self.type.dtype.itemsize // dtype.itemsize)
        return self.k.pure(f"bitcast {self} to {wanted.text}", wanted, self)

    def or_zero(self, condition: Register | None) -> Register:
        """Zero unless the condition holds. As a bit mask it is hoisted out of loops, which a select is not."""
        if condition is None:
            return self
        bits = np.dtype(f"i{self.type.dtype.itemsize}") if self.type.is_float else self.type.dtype
        return (self.bits_as(bits) & condition.converted("sext", bits)).bits_as(self.type.dtype)

    def is_finite(self) -> Register:
        return self.k.intrinsic("fabs", self) < math.inf

    def any(self, mask: Mask = None) -> Register:
        """Whether a condition holds in any lane of the mask."""
        lanes = self if mask is None else self & mask
        return self.k.pure(
            f"call i1 @llvm.vector.reduce.or.{lanes.type.suffix}({lanes})", IRType.of(dtypes.bool_, 1), lanes
        )

    def sum(self) -> Register:
        """Of the lanes of a vector of integers."""
        element = IRType.of(self.type.dtype, 1)
        return self.k.pure(f"call {element.text} @llvm.vector.reduce.add.{self.type.suffix}({self})", element, self)

    def as_bits(self) -> Register:
        """A condition of 64 lanes as an integer, with the first lane in its lowest bit."""
        return self.k.pure(f"bitcast {self} to i64", INDEX, self)

    def trailing_zeros(self) -> Register:
        """Of an integer that is not zero."""
        return self.k.pure(f"call {self.type.text} @llvm.cttz.{self.type.suffix}({self}, i1 true)", self.type, self)

    def splat(self, lanes: int) -> Register:
        """A scalar in every lane. A vector stays as it is."""
        if self.type.lanes == lanes:
            return self
        vector = IRType.of(self.type.dtype, lanes)
        first = self.k.pure(f"insertelement {vector.text} poison, {self}, i32 0", vector, self)
        return self.k.pure(
            f"shufflevector {first}, {vector.text} poison, <{lanes} x i32> zeroinitializer", vector, first
        )

    def lane(self, index: int) -> Register:
        return self.k.pure(f"extractelement {self}, i32 {index}", IRType.of(self.type.dtype, 1), self)

    def shuffled(self, other: Register, picks: Sequence[int]) -> Register:
        """A vector of lanes picked from this one and `other`, whose lanes are numbered on from this one's."""
        text = ", ".join(f"i32 {pick}" for pick in picks)
        result = IRType.of(self.type.dtype, len(picks))
        return self.k.pure(f"shufflevector {self}, {other}, <{len(picks)} x i32> <{text}>", result, self, other)


class PrefixMask(Register):
    """The mask of the first `count` lanes."""

    __slots__ = ("count",)

    def __init__(self, k: InstructionBuilder, count: int, lanes: int) -> None:
        bits = ", ".join(f"i1 {int(lane < count)}" for lane in range(lanes))
        super().__init__(k, f"<{bits}>", IRType.of(dtypes.bool_, lanes))
        self.count = count


Index: TypeAlias = Register | int
Number: TypeAlias = Register | float
Mask: TypeAlias = Register | None  # the lanes that count; None means all


def both(first: Mask, second: Mask) -> Mask:
    return second if first is None else first if second is None else first & second


class Pointer:
    """The address of elements of `dtype`. Adding an index moves it by that many elements."""

    __slots__ = ("depth", "dtype", "k", "name")

    def __init__(self, k: InstructionBuilder, name: str, dtype: DType, depth: int = 0) -> None:
        self.k = k
        self.name = name
        self.dtype = dtype
        self.depth = depth

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, index: Index) -> Pointer:
        if isinstance(index, int) and index == 0:
            return self
        offset = self.k.index(index)
        moved = self.k.pure(f"getelementptr {_NAMES[self.dtype][0]}, {self}, {offset}", INDEX, self, offset)
        return Pointer(self.k, moved.name, self.dtype, moved.depth)

    def moved(self, *terms: Index) -> Pointer:
        """Add outer loops' terms first and constants last, which leaves the least to do in the innermost loop."""
        pointer = self
        for term in sorted((term for term in terms if isinstance(term, Register)), key=lambda term: term.depth):
            pointer += term
        return pointer + sum(term for term in terms if not isinstance(term, Register))

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.k, self.name, dtype, self.depth)

    def address(self) -> Register:
        return self.k.pure(f"ptrtoint {self} to i64", INDEX, self)

    def load(self, lanes: int = 1, mask: Mask = None, *, invariant: bool = False) -> Register:
        """Lanes outside the mask are not touched, and read as 0. An `invariant` load may be hoisted out of loops."""
        kind, align = IRType.of(self.dtype, lanes), self.dtype.itemsize
        if isinstance(mask, PrefixMask) and mask.count == 1:
            return self.load(invariant=invariant).splat(lanes).or_zero(mask)
        if isinstance(mask, PrefixMask) and mask.count:
            part = self.load(mask.count, invariant=invariant)
            return part.shuffled(self.k.constant(0, part.type), [min(lane, mask.count) for lane in range(lanes)])
        if mask is None:
            text = f"load {kind.text}, {self}, align {align}"
        else:
            arguments = f"ptr align {align} {self.name}, {mask}, {kind.text} zeroinitializer"
            text = f"call {kind.text} @llvm.masked.load.{kind.suffix}.p0({arguments})"
        if invariant:
            return self.k.pure(text, kind, self, *([] if mask is None else [mask]))
        return self.k.effect(text, kind)

    def store(self, value: Number, mask: Mask = None) -> None:
        value = value if isinstance(value, Register) else self.k.constant(value, IRType.of(self.dtype, 1))
        align = self.dtype.itemsize
        if isinstance(mask, PrefixMask) and mask.count:
            self.store(value.shuffled(value, range(mask.count)) if mask.count > 1 else value.lane(0))
        elif mask is None:
            self.k.write(f"store {value}, {self}, align {align}")
        else:
            self.k.write(
                f"call void @llvm.masked.store.{value.type.suffix}.p0({value}, ptr align {align} {self.name}, {mask})"
            )

    def _lane_pointers(self, offsets: Register, mask: Mask) -> tuple[str, Register]:
        lanes = offsets.type.lanes
        pointers = self.k.pure(f"getelementptr {_NAMES[self.dtype][0]}, {self}, {offsets}", offsets.type, self, offsets)
        mask = self.k.constant(1, IRType.of(dtypes.bool_, lanes)) if mask is None else mask
        return f"<{lanes} x ptr> align {self.dtype.itemsize} {pointers.name}", mask

    def gather(self, offsets: Register, mask: Mask) -> Register:
        kind = offsets.type.with_dtype(self.dtype)
        pointers, mask = self._lane_pointers(offsets, mask)
        name = f"@llvm.masked.gather.{kind.suffix}.v{kind.lanes}p0"
        return self.k.effect(f"call {kind.text} {name}({pointers}, {mask}, {kind.text} zeroinitializer)", kind)

    def scatter(self, offsets: Register, value: Register, mask: Mask) -> None:
        pointers, mask = self._lane_pointers(offsets, mask)
        self.k.write(
            f"call void @llvm.masked.scatter.{value.type.suffix}.v{value.type.lanes}p0({value}, {pointers}, {mask})"
        )

    def prefetch(self, *, to_write: bool = False, to_l1: bool = False) -> None:
        """Prefetch this address's cache line. Any address will do: a prefetch never faults."""
        self.k.write(f"call void @llvm.prefetch.p0({self}, i32 {int(to_write)}, i32 {3 if to_l1 else 2}, i32 1)")


@dataclass(frozen=True)
class Variable:
    """A mutable value: a stack slot, which LLVM promotes to a register."""

    slot: Pointer
    type: IRType

    def get(self) -> Register:
        return self.slot.k.effect(f"load {self.type.text}, {self.slot}", self.type)

    def set(self, value: Number) -> None:
        k = self.slot.k
        value = value.splat(self.type.lanes) if isinstance(value, Register) else k.constant(value, self.type)
        k.write(f"store {value}, {self.slot}")
