"""Listing the folders of a data set, and recognising its splits by name."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from lionet._data.datasets import MissingSplitError, Split
from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._host.run_folders import is_run_plot

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")

_JSON_LIST = "metadata.jsonl"  # other JSON Lines are more often logs or predictions
_NO_DATA = re.compile("^readme|^licen|submission", re.IGNORECASE)
_JUNK = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "lost+found"}
_SPLIT_WORDS: dict[str, Split] = {  # in order of preference
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "test",
    "valid": "test",
    "validation": "test",
}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_WORDS)})(?:set|list|data|labels|images)?(?![a-z])")

_Read = TypeVar("_Read")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without hidden files and what systems and training runs leave behind."""
    with file_errors("read", folder), os.scandir(folder) as found:
        kept = [each for each in found if not each.name.startswith((".", "~$")) and each.name.lower() not in _JUNK]
    return sorted((each for each in kept if not is_run_plot(each)), key=lambda each: each.name)


def files(folder: Path) -> list[Path]:
    return [Path(each) for each in entries(folder) if each.is_file()]


def text_files(folder: Path) -> list[Path]:
    """Those that may be lists or tables. A competition's sample submission has made-up labels."""
    texts = [path for path in files(folder) if path.suffix.lower() in TEXT_SUFFIXES or path.name == _JSON_LIST]
    return [path for path in texts if not _NO_DATA.search(path.name)]


def folders(folder: Path) -> list[Path]:
    return [Path(each) for each in entries(folder) if each.is_dir()]


def split_of(path: Path) -> Split | None:
    """The split that a name such as `val`, `mnist_train.csv` or `test_lmdb` stands for."""
    splits = {_SPLIT_WORDS[word] for word in _WORD.findall(path.name.lower())}
    return splits.pop() if len(splits) == 1 else None


def split_word(path: Path) -> str | None:
    """One of train, test and val, however the name spells it."""
    if split_of(path) is None:
        return None
    word = _WORD.findall(path.name.lower())[0]
    return "val" if word.startswith("val") else _SPLIT_WORDS[word]


def choose(paths: Iterable[Path], split: Split, folder: Path) -> Path:
    """The one of these, which are all named for a split, that holds `split`."""
    return first_labelled(paths, split, folder, lambda path: path)


def first_labelled(paths: Iterable[Path], split: Split, folder: Path, read: Callable[[Path], _Read]) -> _Read:
    """What `read` gives for the path that holds `split`. An unlabelled `test` is passed over for `val`."""

    def rank(path: Path) -> int:
        return list(_SPLIT_WORDS).index(_WORD.findall(path.name.lower())[0])

    paths = list(paths)
    missing: list[MissingSplitError] = []
    for _, equals in itertools.groupby(sorted((path for path in paths if split_of(path) == split), key=rank), rank):
        found: dict[str, _Read] = {}
        for path in equals:
            try:
                found[path.name] = read(path)
            except MissingSplitError as error:
                missing.append(error)
        if len(found) > 1:
            raise DataError(f"{folder} has two {split} splits, {' and '.join(list(found)[:2])}; give one of them")
        if found:
            return found.popitem()[1]
    if missing:
        raise missing[0]
    raise MissingSplitError(f"{folder} has no {split} split, only {', '.join(path.name for path in paths)}")


def check_standalone_split(path: Path, split: Split) -> None:
    """What is opened by its own path is the train split, and the test split only if it stands beside a train split.

    Its name alone is not enough, or a model trained on `test-photos` would be tested on the same images.
    """
    if split == "train":
        return
    if split_of(path) != "test" or (path.suffix != ".bin" and "train" not in map(split_of, sibling_splits(path))):
        raise MissingSplitError(f"{path} has no test split; all of it is the train split")


def sibling_splits(path: Path) -> list[Path]:
    """The other splits beside one: those whose names differ from its own only in the word for the split."""

    def pattern(name: str) -> str:
        return _WORD.sub("/", name.lower())

    if split_of(path) is None or not os.access(path.parent, os.R_OK):
        return []
    alike = (Path(each) for each in entries(path.parent) if pattern(each.name) == pattern(path.name))
    return [other for other in alike if other.name != path.name and other.is_dir() == path.is_dir()]
