"""Turning the pixel values of segmentation masks into class numbers. What they mean is told from all training masks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lionet._data.datasets import numbered_classes
from lionet._data.layouts import columns, labelling
from lionet._data.layouts.number_parsing import parse_number
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.text import delimiter_of, line_error, read_rows, split_cells

COLOURS_FILE, NAMES_FILE = "class_dict.csv", "classes.txt"
WHITE = 255  # the foreground of a binary mask, and in other masks the pixels to ignore

_HINT = f"give each class's colour in {COLOURS_FILE} beside the masks' folder, with the columns name,r,g,b"
_CHANNELS = ("red", "green", "blue")
_MAX_SPARSE = 40  # values up to this are class numbers even with gaps. Higher ones may be shades of grey
_DARK, _BRIGHT = 32, 224  # soft edges lie between these
_MAX_EDGES = 0.25  # as a share of the foreground
_MAX_VALUE = (1 << 16) - 1


class Histogram(NamedTuple):
    """Of one mask."""

    name: str
    counts: dict[int, int]
    is_palette: bool = False
    is_lossy: bool = False

    @classmethod
    def of(cls, name: str, pixels: Array, is_palette: bool = False, is_lossy: bool = False) -> "Histogram":
        _check_values(pixels, name)
        counts = np.bincount(pixels.ravel().astype(np.intp))
        return cls(name, {int(value): int(counts[value]) for value in counts.nonzero()[0]}, is_palette, is_lossy)


class MaskCode(NamedTuple):
    """The class number of each pixel value, or of each colour as 0xRRGGBB."""

    classes: tuple[str, ...]
    values: Array  # sorted
    numbers: Array
    ignore_index: int | None = None
    has_colours: bool = False

    def decode(self, pixels: Array, name: str) -> Array:
        """int64 (height, width)."""
        if self.has_colours:
            pixels = pixels @ np.array([1 << 16, 1 << 8, 1])
        else:
            _check_values(pixels, name)
        places = self.values.searchsorted(pixels).clip(max=len(self.values) - 1)
        if (unknown := pixels[self.values[places] != pixels]).size:
            if self.has_colours:
                raise DataError(f"{name} has the colour #{unknown[0]:06x}, which is not in {COLOURS_FILE}")
            raise DataError(f"{name} has the value {unknown[0]}, which is not a class of the training masks")
        numbers: Array = self.numbers[places]
        return numbers


def _check_values(pixels: Array, name: str) -> None:
    if pixels.ndim == 3:
        raise DataError(f"{name} is a segmentation mask in colours, which do not say what class they are; {_HINT}")
    if pixels.dtype.kind not in "biu" or pixels.min() < 0 or pixels.max() > _MAX_VALUE:
        raise DataError(f"{name} is no mask of classes: its values should be whole numbers from 0 to {_MAX_VALUE}")


def infer(histograms: Iterable[Histogram], source: Path, names: Sequence[str] = ()) -> MaskCode:
    """For grey or palette masks. `names` are those of the classes, if they are known."""
    masks = list(histograms)
    counts: Counter[int] = Counter()
    for mask in masks:
        counts.update(mask.counts)
    if len(counts) < 2:
        raise DataError(f"the masks in {source} have only one value, so there is nothing to learn")
    has_ignored = max(counts) == WHITE
    values = sorted(counts.keys() - {WHITE} if has_ignored else counts)
    is_lossy, is_palette = any(mask.is_lossy for mask in masks), all(mask.is_palette for mask in masks)
    is_dense = values[-1] < max(_MAX_SPARSE, 2 * len(values), len(names)) and not _BRIGHT <= values[-1] < WHITE
    if values == [0]:
        return MaskCode(_named(names, 2, source), np.array([0, WHITE]), np.arange(2))
    if is_lossy or not (is_dense or (is_palette and len(values) < _BRIGHT)):
        if not _is_soft_binary(counts, is_lossy):
            shown = ", ".join(map(str, sorted(counts)[:8])) + (", ..." if len(counts) > 8 else "")
            raise DataError(
                f"the masks in {source} have the values {shown}, which may be shades of grey and not class numbers; "
                f"save them as PNG with the values 0, 1, 2, ..., or {_HINT}"
            )
        return MaskCode(_named(names, 2, source), np.arange(WHITE + 1), np.arange(WHITE + 1) // 128)
    if has_ignored and not any(WHITE in mask.counts and mask.counts.keys() - {0, WHITE} for mask in masks):
        white = next(mask.name for mask in masks if WHITE in mask.counts)
        raise DataError(
            f"{white} has the value {WHITE} and no class, but other masks have class numbers. {WHITE} may be a class "
            "or pixels to ignore; save all masks alike"
        )
    classes = _named(names, values[-1] + 1, source)
    ignores = len(classes) <= WHITE
    known = np.array([*range(len(classes)), *([WHITE] if ignores else [])])
    return MaskCode(classes, known, known, WHITE if ignores else None)


def _is_soft_binary(counts: Counter[int], is_lossy: bool) -> bool:
    """Black and white, with edges that JPEG or antialiasing has blurred."""
    edges = sum(count for value, count in counts.items() if _DARK <= value < _BRIGHT)
    foreground = sum(count for value, count in counts.items() if value >= _BRIGHT)
    has_many_shades = is_lossy or len(counts) > _MAX_SPARSE
    return has_many_shades and max(counts) <= WHITE and edges < _MAX_EDGES * foreground


def _named(names: Sequence[str], count: int, source: Path) -> tuple[str, ...]:
    if 0 < len(names) < count:
        raise DataError(
            f"the masks in {source} have {count} classes, but {NAMES_FILE} names {len(names)}. "
            "Its first line is for the value 0, which is usually the background."
        )
    return tuple(names) or numbered_classes(count)


def read_colours(path: Path) -> MaskCode:
    """A table of name, r, g and b, as CamVid and DeepGlobe have. Its order numbers the classes."""
    lines = list(read_rows(path))
    delimiter = delimiter_of(lines)
    rows = [(line.number, split_cells(line.text, delimiter)) for line in lines]
    first = next((at for at, (_, cells) in enumerate(rows[:-1]) if _colour_columns(cells)), None)
    if first is None:
        raise DataError(f"{path} should have the header name,r,g,b and a row for each class")
    (_, header), *body = rows[first:]
    indices = _colour_columns(header)
    names: dict[int, str] = {}
    for number, cells in body:
        text, *channels = (cells[index] if index < len(cells) else "" for index in indices)
        levels = [int(level) for level in map(parse_number, channels) if level is not None and level in range(256)]
        if len(cells) > len(header) or not text or len(levels) != 3:
            raise line_error(path, number, "it should have a name, and three whole numbers from 0 to 255")
        name, colour = labelling.normalised(text), int.from_bytes(bytes(levels))
        if colour in names or name in names.values():
            raise line_error(path, number, "an earlier line has the same name or the same colour")
        names[colour] = name
    return MaskCode(tuple(names.values()), np.sort(list(names)), np.argsort(list(names)), has_colours=True)


def _colour_columns(header: Sequence[str]) -> list[int]:
    """Those of the name, red, green and blue. Empty unless each is there once."""
    headings = [columns.normalize_heading(cell) for cell in header]
    channels = [[at for at, heading in enumerate(headings) if heading in (word, word[0])] for word in _CHANNELS]
    others = [at for at in range(len(header)) if [at] not in channels]
    found = [[at for at in others if headings[at].endswith("name")] or others, *channels]
    return [each[0] for each in found] if all(len(each) == 1 for each in found) else []
