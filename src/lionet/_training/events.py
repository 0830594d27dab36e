"""Reports as TensorBoard's events: protobuf messages, each in a frame with its length and checksums.

The libraries that write these import PyTorch where it is installed, which takes seconds and 200 MB.
"""

import functools
import struct
import time

from lionet._host.protobuf import Schema
from lionet._training.progress import Report, curve_points

_SCHEMA = Schema(
    "tensorboard",
    {
        "Event": "1 wall_time double; 2 step int64; 3 file_version string; 5 summary Summary",
        "Summary": "1 value Value[]",
        "Value": "1 tag string; 2 simple_value float",
    },
)

_CASTAGNOLI = 0x82F63B78  # the polynomial of CRC-32C, which zlib lacks
_MASK = 0xA282EAD8
_ALL_ONES = 0xFFFFFFFF


def header() -> bytes:
    """The event that a file begins with."""
    return _framed(file_version="brain.Event:2")


def encode(report: Report) -> bytes:
    """An event with each measurement under a name like `epoch/loss`."""
    values = [{"tag": f"{report.kind}/{name}", "simple_value": x} for name, x in curve_points(report).items()]
    return _framed(step=report.step, summary={"value": values})


def _framed(**fields: object) -> bytes:
    event: bytes = _SCHEMA["Event"](wall_time=time.time(), **fields).SerializeToString()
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
