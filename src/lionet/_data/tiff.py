"""Checks that Pillow's TIFF decoder lacks."""

from typing import Any

import numpy as np

from lionet._data import jpeg

BITS_PER_SAMPLE = 258
_SAMPLES_PER_PIXEL, _PLANAR_CONFIGURATION, _JPEG_TABLES = 277, 284, 347
_STRIP_OFFSETS, _STRIP_BYTE_COUNTS = 273, 279
_TILE_WIDTH, _TILE_LENGTH, _TILE_OFFSETS, _TILE_BYTE_COUNTS = 322, 323, 324, 325


def tile_pixels(image: Any) -> int:
    """A tile is decoded whole, even if it is larger than the image."""
    sides = image.tag_v2.get(_TILE_WIDTH), image.tag_v2.get(_TILE_LENGTH)
    return int(sides[0] * sides[1]) if all(isinstance(side, int) for side in sides) else 0


def check_complete(data: bytes, unloaded: Any) -> None:
    """A ValueError if rows are missing. libtiff reports those itself for LZW, Deflate and PackBits."""
    tags, pixels = unloaded.tag_v2, unloaded.width * unloaded.height
    lengths = tags.get(_STRIP_BYTE_COUNTS) or tags.get(_TILE_BYTE_COUNTS, ())
    if not unloaded.use_load_libtiff:  # Pillow reads the strips that are listed, each to its full height
        planes = len(unloaded.getbands()) if tags.get(_PLANAR_CONFIGURATION) == 2 else 1
        found = sum((right - left) * (bottom - top) for _, (left, top, right, bottom), *_ in unloaded.tile) // planes
        if any(lengths):  # some writers leave them at 0
            bits = int(np.min(tags.get(BITS_PER_SAMPLE, 1))) * tags.get(_SAMPLES_PER_PIXEL, 1)
            found = min(found, sum(lengths) * 8 // bits)
    elif unloaded.info["compression"] == "jpeg" and lengths:
        found, tables = 0, tags.get(_JPEG_TABLES, b"")[:-2]  # without the marker of their end
        for at, length in zip(tags.get(_STRIP_OFFSETS) or tags[_TILE_OFFSETS], lengths, strict=True):
            header = jpeg.check_complete(tables + data[at : at + length], max(pixels, tile_pixels(unloaded)))
            found += pixels if header is None else header.height * header.width
    else:
        return
    if found < pixels:
        raise ValueError(f"it has too few rows for {unloaded.width}x{unloaded.height} pixels")
