"""Finding the images that a list names, with their suffix or without."""

import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lionet._data.layouts import disk, folder_names
from lionet._data.layouts.image_files import is_image_name
from lionet._host.errors import DataError


class ImageLookup:
    """For the list at `path`, whose names start from `folder`, or else from a folder near the list."""

    def __init__(self, path: Path, folder: Path | None = None) -> None:
        self._path, self._folder = path, folder
        self._by_stem: dict[Path, dict[str, list[str]]] = {}

    @cached_property
    def _roots(self) -> list[Path]:
        """The likeliest first. Those of another split are left out, since its images may have the same names."""
        if self._folder is not None:
            return [self._folder]
        parent_dir, stem = self._path.parent, self._path.stem
        own_name = disk.split_word(self._path) or "train"
        inner = [Path(each) for each in _entries(parent_dir) if each.is_dir()]
        of_split = [each for each in inner if disk.split_word(each) == own_name]
        containers = [each for each in inner if folder_names.is_container(each.name)]
        unsplit = [each for each in inner if not disk.split_of(each)]
        near = [
            *(parent_dir / name for name in (stem, *re.split(r"[-_ ]", stem))),
            *of_split,
            parent_dir / "images",
            *containers,
        ]
        near += unsplit if len(unsplit) == 1 else []
        annotations = folder_names.annotations_among([each.name for each in inner])
        near = [each for each in dict.fromkeys(near) if each.name not in annotations]
        doubled = [each / name for each in near for name in (each.name, own_name, stem, "images")]
        return [parent_dir, *near, *filter(os.path.isdir, doubled)]

    def likely_root(self, names: Sequence[str]) -> Path:
        return max(self._roots, key=lambda root: sum(bool(self._matches(root, name)) for name in names))

    def count_ids(self, names: Sequence[str]) -> int:
        """How many of these are an image's name without its suffix."""
        return max(sum(bool(self._completions(root, name)) for name in names) for root in self._roots)

    def locate(self, root: Path, name: str) -> str | None:
        """The name as this system spells it, if there is such a file."""
        found = self._matches(root, name)
        if len(found) > 1:
            raise DataError(f"{self._path} lists {name}, which may be {root / found[0]} or {found[1]}; add the suffix")
        return found[0] if found else None

    def _matches(self, root: Path, name: str) -> list[str]:
        forward = name.replace("\\", "/")
        for spelling in (name, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward)):
            on_disk = os.fsdecode(spelling.encode())  # names are UTF-8 even where the locale says otherwise
            if os.path.isfile(os.path.join(root, on_disk)):  # noqa: PTH113, PTH118 - far quicker for a million names
                return [on_disk]
        return self._completions(root, name)

    def _completions(self, root: Path, name: str) -> list[str]:
        above, slash, stem = name.replace("\\", "/").rpartition("/")
        folder = root / above
        if folder not in self._by_stem:
            stems = self._by_stem[folder] = {}
            for entry in _entries(folder):
                if is_image_name(entry.name):
                    stems.setdefault(unicodedata.normalize("NFC", entry.name.rpartition(".")[0]), []).append(entry.name)
        return [above + slash + each for each in self._by_stem[folder].get(unicodedata.normalize("NFC", stem), [])]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Nothing if the path is not a folder, or may not be listed."""
    return disk.entries(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []  # noqa: PTH112
