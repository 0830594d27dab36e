"""Detecting a folder of segmentation masks from its images, whatever its name."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lionet._data.images import read_image
from lionet._data.layouts.image_files import images_under
from lionet._engine.core import Array
from lionet._host.errors import DataError

_MAX_FOLDERS = 4  # a few kinds of inputs and of masks. More are classes
_COMPARED = 5  # pairs
_FEW_LEVELS = 8
_MASK_SHARE, _PHOTO_SHARE = 0.9, 0.7  # of the pixels that have one of those levels. JPEG blurs the edges of a mask
_LAST_WORD = re.compile(r"[-_ .][^\W\d_]+$")  # as in 0017_mask


def find(folders: Sequence[Path]) -> tuple[Path, Path] | None:
    """A folder of images and that of their masks.

    Classes often number their files alike, so the pairs must also agree in size, and be a photo and a few flat regions.
    """
    if len(folders) > _MAX_FOLDERS:
        return None
    files = {each: {name.rpartition(".")[0]: name for name in images_under(each, "")} for each in folders}
    for images, masks in itertools.permutations(folders, 2):
        stems = {stem: stem if stem in files[images] else _LAST_WORD.sub("", stem) for stem in files[masks]}
        pairs = [(files[images][own], files[masks][stem]) for stem, own in stems.items() if own in files[images]]
        if len(pairs) < max(2, 0.9 * len(stems)):
            continue
        sample = pairs[:: -(-len(pairs) // _COMPARED)]
        with contextlib.suppress(DataError):  # the loader reports or skips a damaged image
            if _are_masked([(images / image, masks / mask) for image, mask in sample]):
                return images, masks
    return None


def _are_masked(pairs: Sequence[tuple[Path, Path]]) -> bool:
    has_regions = False
    for paths in pairs:
        image, mask = map(read_image, paths)
        if image.shape != mask.shape or _flat_share(mask) < _MASK_SHARE or _flat_share(image) > _PHOTO_SHARE:
            return False
        has_regions |= bool((mask != mask[0, 0]).any())
    return has_regions


def _flat_share(image: Array) -> float:
    counts = np.bincount(image[..., 1].ravel())
    return float(np.sort(counts)[-_FEW_LEVELS:].sum() / counts.sum())
