"""A list of images in JSON Lines, such as Hugging Face's `metadata.jsonl`, as the rows of a table."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lionet._host.text import line_error, read_rows

SUFFIX = ".jsonl"


def rows(path: Path) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each line's number, its cells and the header, which is the first line's keys. Lists and objects stay JSON."""
    header: list[str] = []
    for number, text in read_rows(path):
        try:
            record = json.loads(text, object_pairs_hook=_without_repeats)
            if not isinstance(record, dict) or not record:
                raise ValueError('it should be like {"file_name": "cat.jpg", "label": "cat"}')
            header = header or list(record)
            cells = [_as_cell(record.get(key)) for key in header]
            "".join(cells).encode()  # half of a surrogate pair is valid JSON, but no text
        except (ValueError, RecursionError) as error:
            raise line_error(path, number, f"it is not one JSON object: {getattr(error, 'msg', error)}") from None
        yield number, cells, header


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return record


def _as_cell(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
