"""The fast path for ordinary JPEG files: libjpeg-turbo, straight into an array and outside the GIL."""

import functools
import re
from typing import Any, NamedTuple

from lionet._engine.core import Array

MAX_PIXELS_PER_BYTE = 512  # a block of 8x8 takes at least one bit
MAX_SCANS = 500  # each may take a few bytes of the file, and a pass over the whole image

_START = b"\xff\xd8"
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_METADATA = 0xE1  # EXIF or XMP, either of which may ask for a rotation
_APPLICATION = range(0xE0, 0xF0)
_SCAN, _END = 0xDA, 0xD9
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # of a segment, or of the end
_MAX_SEGMENTS = 1000
# libjpeg only warns of these and invents the missing pixels, and Pillow drops its warnings.
_LOST_PIXELS = ("premature end of data segment", "bad Huffman code", "bad arithmetic code", "instead of RST")


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    has_metadata: bool
    is_progressive: bool


def read_header(data: bytes) -> Header | None:
    """None if this is no JPEG file, or an unusual one."""
    if not data.startswith(_START):
        return None
    at, frame, has_metadata, is_progressive = 2, b"", False, False
    for _ in range(_MAX_SEGMENTS):
        if at + 10 > len(data) or data[at] != 0xFF:
            return None
        marker = data[at + 1]
        if marker == _SCAN:
            break
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            frame, is_progressive = data[at + 4 : at + 10], marker == _PROGRESSIVE
        has_metadata |= marker == _METADATA
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    else:
        return None
    if not frame:
        return None
    return Header(int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5]), frame[5], has_metadata, is_progressive)


def has_too_many_scans(data: bytes, header: Header | None) -> bool:
    may_have_many = data.startswith(_START) and (header is None or header.is_progressive)
    if not may_have_many or data.count(bytes([0xFF, _SCAN])) <= MAX_SCANS:
        return False
    scans, at = 0, 0  # those bytes also occur in metadata, and in whatever follows the image
    for _ in range(_MAX_SEGMENTS + 10 * MAX_SCANS):  # a scan may bring its own tables
        found = _MARKER.search(data, at)
        if found is None or found[0][1] == _END:
            return scans > MAX_SCANS
        scans += found[0][1] == _SCAN
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
    return True


def decode(data: bytes, header: Header, shrink: int) -> Array | None:
    """The RGB pixels, `shrink` times smaller.

    None if Pillow should judge the file, and a ValueError if pixels are certainly lost.
    """
    simplejpeg = _simplejpeg()
    if simplejpeg is None:
        return None
    height, width = -(-header.height // shrink), -(-header.width // shrink)
    least = {"min_height": height, "min_width": width} if shrink > 1 else {}
    try:
        pixels: Array = simplejpeg.decode_jpeg(data, "RGB", strict=True, **least)
    except ValueError as error:
        if any(sign in str(error) for sign in _LOST_PIXELS):
            raise
        return None
    # CMYK files are decoded only to find damage: Pillow knows their conventions.
    return pixels if header.channels != 4 and pixels.shape[:2] == (height, width) else None


def check_complete(data: bytes, max_pixels: int) -> Header | None:
    """A ValueError if pixels are lost from a file that Pillow is to decode, and otherwise its header.

    libjpeg stops at its first warning, so it is given the file without the harmless causes of those: metadata, stray
    bytes between segments, and a missing end.
    """
    segments, at = [_START], 0
    while (found := _MARKER.search(data, at)) and found[0][1] != _SCAN and len(segments) < _MAX_SEGMENTS:
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        segments.append(b"" if found[0][1] in _APPLICATION else data[found.start() : at])
    bare = b"".join([*segments, data[found.start() :] if found else b"", bytes([0xFF, _END])])
    if (header := read_header(bare)) and header.height * header.width <= max_pixels:
        decode(bare, header, shrink=8)
    return header


@functools.cache
def _simplejpeg() -> Any:
    try:
        import simplejpeg
    except ImportError:  # it has wheels for fewer platforms than Pillow, which can do the work alone
        return None
    return simplejpeg
