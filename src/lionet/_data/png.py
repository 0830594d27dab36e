"""Checks and corrections that Pillow's PNG decoder lacks."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

_GREY, _RGB = 0, 2  # colour types
_CHANNELS = {_GREY: 1, _RGB: 3, 3: 1, 4: 2, 6: 4}
# The passes of an interlaced file: the first column and row, and the steps between columns and between rows.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_PIECE = 1 << 12  # bytes, which inflate to at most 4 MiB


def check_complete(data: bytes, loaded: Any) -> None:
    """A ValueError if rows are missing, which Pillow leaves black."""
    width, height, bits, colour_type, is_interlaced = _header(data)
    if not is_interlaced and np.asarray(loaded.crop((0, height - 1, width, height))).any():
        return  # the last row was written, which spares most files from being inflated twice
    missing = 0
    for left, top, across, down in _ADAM7 if is_interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(left, width, across)):
            missing += len(range(top, height, down)) * (1 + (columns * bits * _CHANNELS[colour_type] + 7) // 8)
    inflater = zlib.decompressobj()
    for chunk in _chunks(data, b"IDAT"):
        for at in range(0, len(chunk), _PIECE):
            if not inflater.eof:
                missing -= len(inflater.decompress(chunk[at : at + _PIECE], missing))
            if missing == 0:
                return
    raise ValueError(f"it has too few rows for {width}x{height} pixels")


def scale_transparent_colour(data: bytes, loaded: Any) -> None:
    """Pillow scales pixels of other depths to 8 bits, but not the colour that stands for transparent."""
    if "transparency" not in loaded.info:
        return
    _, _, bits, colour_type, _ = _header(data)
    stored = next(_chunks(data, b"tRNS"))
    if colour_type == _GREY and bits in (2, 4):
        loaded.info["transparency"] = stored[1] * 255 // (2**bits - 1)
    elif colour_type == _RGB and bits == 16:
        loaded.info["transparency"] = tuple(stored[:6:2])


def _header(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(">IIBBxxB", next(_chunks(data, b"IHDR")))


def _chunks(data: bytes, kind: bytes) -> Iterator[memoryview]:
    at = 8
    while at < len(data):
        length = int.from_bytes(data[at : at + 4])
        if data[at + 4 : at + 8] == kind:
            yield memoryview(data)[at + 8 : at + 8 + length]
        at += 12 + length
