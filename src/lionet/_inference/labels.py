"""Reading class names from a `--labels` file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lionet import zoo
from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._host.text import line_error, read_rows, unquoted

IMAGENET = "imagenet"  # stands for the hub's names where a file is expected
MAX_BYTES = 16 << 20

_WITH_ID = re.compile(r'"?(?P<key>n\d{8})"?(?:[ ,;:]+(?P<name>.*))?')
_INDEX = r"\d{1,9}(?:\.0+)?|\d(?:\.\d+)?[eE]\+0?\d"  # the second as `numpy.savetxt` and spreadsheets may write it
_NUMBERED = re.compile(rf'"?(?P<key>{_INDEX})"?(?: ?(?P<mark>[,;:=]) ?| )(?P<name>.+)')


class ClassNames(NamedTuple):
    names: tuple[str, ...]
    ids: tuple[str, ...] = ()  # such as WordNet's, which may name the folders of a data set


def binary_classes(name: str) -> ClassNames:
    """The two classes of a model with one output, which is for the class `name`."""
    return ClassNames(("0", "1") if name == "0" else (f"not {name}", name))


def apply(source: str | Sequence[str], classes: Sequence[str], *, is_binary: bool = False) -> ClassNames:
    """The labels in `source` for a model with these classes: by their ids if it has them all, and else in order."""
    if not isinstance(source, str):
        labels, source = ClassNames(tuple(map(str, source))), "the list of labels"
    elif source == IMAGENET and not Path(source).is_file():
        labels = ClassNames(tuple(zoo.imagenet_classes()))
    else:
        labels = read(Path(source).expanduser())
    if len(labels.names) == 1 and len(classes) == 2 and is_binary:
        return binary_classes(labels.names[0])
    by_id = dict(zip(labels.ids, labels.names, strict=False))
    if not classes:  # a run need not have saved any
        return labels
    if by_id.keys() >= set(classes):
        return ClassNames(tuple(by_id[each] for each in classes), tuple(classes))
    if len(labels.names) != len(classes):
        raise DataError(f"{source} names {len(labels.names):,} classes, but the model has {len(classes):,}")
    return labels


def read(path: Path) -> ClassNames:
    """A name a line, perhaps after a WordNet id or the class's number; or JSON."""
    with file_errors("read", path):
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is not a file of labels: none is there, or it has over {MAX_BYTES:,} bytes")
    if path.suffix.lower() == ".json":
        return _from_json(path)
    rows = {number: " ".join(text.split()).rstrip(",; ") for number, text in read_rows(path)}
    if not rows:
        raise DataError(f"{path} holds no labels")
    with_ids = [found for row in rows.values() if (found := _match(_WITH_ID, row))]
    if len(with_ids) == len(rows):
        return ClassNames(tuple(map(_name, with_ids)), tuple(found["key"] for found in with_ids))
    numbered = {line: found for line, row in rows.items() if (found := _match(_NUMBERED, row))}
    names = {float(found["key"]): _name(found) for found in numbered.values()}
    if sorted(names) == list(range(len(rows))):
        return ClassNames(tuple(names[index] for index in range(len(rows))))
    if 2 * sum(bool(found["mark"]) for found in numbered.values()) > len(rows):
        _refuse_numbering(path, rows, numbered)
    return ClassNames(tuple(map(unquoted, rows.values())))


def _match(pattern: re.Pattern[str], row: str) -> re.Match[str] | None:
    """A spreadsheet may have quoted each cell, or the whole row as one."""
    return pattern.fullmatch(row if row.count('"') > 2 else unquoted(row))


def _name(found: re.Match[str]) -> str:
    return unquoted(found["name"] or found["key"])


def _refuse_numbering(path: Path, rows: dict[int, str], numbered: dict[int, re.Match[str]]) -> None:
    """Most rows have a number, so their order in the file need not be that of the classes."""
    for line, row in rows.items():
        if line not in numbered:
            raise line_error(path, line, f"{row!r:.60} is not a class's number and name, as the other lines are")
    absent = min(set(range(len(rows))) - {float(found["key"]) for found in numbered.values()})
    raise DataError(f"{path} numbers its {len(rows):,} classes, but has no class {absent}; they count from 0")


def _from_json(path: Path) -> ClassNames:
    """A list, or an object with the numbers as keys, alone or as `id2label`. An entry is a name or [id, name]."""
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        found: Any = json.loads(content)
        if isinstance(found, dict):
            found = found.get("id2label", found)
            found = [found[str(index)] for index in range(len(found))]
        if isinstance(found, list) and all(isinstance(entry, str) for entry in found):
            return ClassNames(tuple(found))
        if isinstance(found, list) and all(isinstance(entry, list) for entry in found):
            return ClassNames(tuple(str(name) for _, name in found), tuple(str(each) for each, _ in found))
    except json.JSONDecodeError as error:
        raise DataError(f"{path} is not JSON: {error}") from None
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise DataError(f'{path} must hold a list of names, or an object like {{"0": "cat", "1": "dog"}}')
