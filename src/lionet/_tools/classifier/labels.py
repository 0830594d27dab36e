"""The names of a model's classes, from a file of the user's."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lionet import zoo
from lionet._host.errors import DataError
from lionet.data import _text
from lionet.data._disk import naming_failures

IMAGENET = "imagenet"  # stands for the hub's names where a file is expected
MAX_BYTES = 16 << 20

_WITH_ID = re.compile(r"(n\d{8})(?:[ ,;:]+(.*))?")
_NUMBERED = re.compile(r"(\d{1,9})(?: ?[,;:=] ?| )(.+)")


class Labels(NamedTuple):
    names: tuple[str, ...]
    ids: tuple[str, ...] = ()  # such as WordNet's, by which the folders of a data set may go


def apply(source: str, classes: Sequence[str]) -> Labels:
    """The labels in `source` for a model with these classes: by their ids if it has them all, and else in order."""
    is_keyword = source == IMAGENET and not Path(source).is_file()
    labels = Labels(tuple(zoo.imagenet_classes())) if is_keyword else read(Path(source).expanduser())
    by_id = dict(zip(labels.ids, labels.names, strict=False))
    if not classes:  # a run need not have saved any
        return labels
    if by_id.keys() >= set(classes):
        return Labels(tuple(by_id[each] for each in classes), tuple(classes))
    if len(labels.names) != len(classes):
        raise DataError(f"{source} names {len(labels.names):,} classes, but the model has {len(classes):,}")
    return labels


def read(path: Path) -> Labels:
    """A name a line, perhaps after a WordNet id or the class's number; or JSON."""
    with naming_failures("read", path):
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is not a file of labels: none is there, or it has over {MAX_BYTES:,} bytes")
    if path.suffix.lower() == ".json":
        return _from_json(path)
    rows = [_text.unquoted(" ".join(row.text.split())) for row in _text.rows(path)]
    if not rows:
        raise DataError(f"{path} holds no labels")
    if all(with_ids := [_WITH_ID.fullmatch(row) for row in rows]):
        pairs = [(found[1], _text.unquoted(found[2] or found[1])) for found in with_ids if found]
        return Labels(tuple(name for _, name in pairs), tuple(each for each, _ in pairs))
    numbered = {int(found[1]): _text.unquoted(found[2]) for row in rows if (found := _NUMBERED.fullmatch(row))}
    if sorted(numbered) == list(range(len(rows))):
        return Labels(tuple(numbered[index] for index in range(len(rows))))
    return Labels(tuple(rows))


def _from_json(path: Path) -> Labels:
    """A list, or an object with the numbers as keys, alone or as `id2label`. An entry is a name or [id, name]."""
    with naming_failures("read", path):
        content = path.read_bytes()
    try:
        found: Any = json.loads(content)
        if isinstance(found, dict):
            found = found.get("id2label", found)
            found = [found[str(index)] for index in range(len(found))]
        if isinstance(found, list) and all(isinstance(entry, str) for entry in found):
            return Labels(tuple(found))
        if isinstance(found, list) and all(isinstance(entry, list) for entry in found):
            return Labels(tuple(str(name) for _, name in found), tuple(str(each) for each, _ in found))
    except json.JSONDecodeError as error:
        raise DataError(f"{path} is not JSON: {error}") from None
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise DataError(f'{path} must hold a list of names, or an object like {{"0": "cat", "1": "dog"}}')
