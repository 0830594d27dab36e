"""Protobuf's integers of variable length: seven bits a byte, lowest first, and ten bytes for a negative one."""

import numpy as np

from lionet._engine.core.dtypes import Array

_LONGEST = 10


def encode(number: int) -> bytes:
    number %= 1 << 64
    groups = bytearray()
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


def read(value: bytes, place: int) -> tuple[int, int]:
    """The number at `place`, and where it ends. ValueError if it does not."""
    number = 0
    for count, byte in enumerate(value[place : place + _LONGEST]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            signed = (number + (1 << 63)) % (1 << 64) - (1 << 63)
            return signed, place + count + 1
    raise ValueError("it is cut short")


def encode_all(numbers: Array) -> bytes:
    """A vector of integers, one after the other."""
    rest: Array = numbers.astype(np.int64).view(np.uint64)
    groups = np.zeros((len(numbers), _LONGEST), np.uint8)
    used = np.ones(groups.shape, bool)
    for place in range(_LONGEST):
        used[:, place] = rest != 0 if place else True
        groups[:, place] = rest & 0x7F | (rest > 0x7F).astype(np.uint64) << 7
        rest = rest >> 7
    return bytes(groups[used])


def read_all(content: bytes) -> Array:
    """The int64 numbers that `content` consists of. ValueError if it does not."""
    octets = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(octets < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.sum() != len(octets) or lengths.max(initial=0) > _LONGEST:
        raise ValueError("it is cut short")
    starts, numbers = ends - lengths, np.zeros(len(ends), np.int64)
    for place in range(lengths.max(initial=0)):
        longer = lengths > place
        numbers[longer] |= (octets[starts[longer] + place] & 0x7F).astype(np.int64) << 7 * place
    return numbers
