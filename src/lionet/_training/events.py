"""Reports as TensorBoard's events: protobuf messages, each in a frame with its length and checksums.

The libraries that write these import PyTorch where it is installed, which takes seconds and 200 MB.
"""

import functools
import struct
import time

import numpy as np

from lionet._records import varints
from lionet._training.progress import Report

# The tags of the fields, each a number and a wire type: of an Event, of its Summary, and of a value in that.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = b"\x09", b"\x10", b"\x1a", b"\x2a"
_VALUE = b"\x0a"
_NAME, _NUMBER = b"\x0a", b"\x15"

_CASTAGNOLI = 0x82F63B78  # the polynomial of CRC-32C, which zlib lacks
_MASK = 0xA282EAD8
_ALL_ONES = 0xFFFFFFFF


def header() -> bytes:
    """The event that a file begins with."""
    return _framed(_FILE_VERSION + _sized(b"brain.Event:2"))


def encode(report: Report) -> bytes:
    """An event with each measurement under a name like `epoch/loss`."""
    values = (
        _NAME + _sized(f"{report.kind}/{name}".encode()) + _NUMBER + _float32(number)
        for name, number in vars(report).items()
        if name not in ("kind", "epoch", "step") and number is not None
    )
    summary = b"".join(_VALUE + _sized(value) for value in values)
    return _framed(_STEP + varints.encode(report.step) + _SUMMARY + _sized(summary))


def _float32(number: float) -> bytes:
    with np.errstate(over="ignore"):  # a float64 loss may become infinite
        return np.array(number).astype("<f4").tobytes()


def _sized(content: bytes) -> bytes:
    return varints.encode(len(content)) + content


def _framed(fields: bytes) -> bytes:
    event = _WALL_TIME + struct.pack("<d", time.time()) + fields
    length = struct.pack("<Q", len(event))
    return length + _masked_crc(length) + event + _masked_crc(event)


def _masked_crc(content: bytes) -> bytes:
    crc = _ALL_ONES
    for byte in content:
        crc = _crc_of_byte((crc ^ byte) & 0xFF) ^ (crc >> 8)
    crc ^= _ALL_ONES
    rotated = crc >> 15 | crc << 17
    return struct.pack("<I", (rotated + _MASK) & _ALL_ONES)


@functools.cache
def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (_CASTAGNOLI if crc & 1 else 0)
    return crc
