"""`lionet predict`: the likeliest classes of image files."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from lionet._data.images import read_file
from lionet._data.layouts import disk
from lionet._data.layouts.image_files import is_image
from lionet._host.errors import DataError
from lionet._inference.opening import ModelFlags
from lionet._inference.predictor import Prediction, Predictor, open_predictor
from lionet._tools.printing import printable
from lionet._tools.spreadsheet import CsvPrinter


class _Answer(TypedDict):
    image: str
    predictions: NotRequired[list[Prediction]]
    error: NotRequired[str]  # in their place


def predict(flags: ModelFlags, paths: Sequence[str], *, top: int, form: Literal["text", "json", "csv"]) -> bool:
    """Return whether every image could be read. An unreadable one is reported, and the others are still classified."""
    predictor = open_predictor(flags)
    table = _Table(predictor, top) if form == "csv" else None
    answers, is_complete = [], True
    for answer in (answer for path in paths for answer in _answers(predictor, path, top)):
        if "error" in answer:
            is_complete = False
            print(f"Error: {printable(answer['error'])}", file=sys.stderr)
        if table is not None:
            table.print(answer)
        elif form == "json":
            answers.append(answer)
        elif "predictions" in answer:
            rows = (f"{_number(each)}  {printable(each['label'])}" for each in answer["predictions"])
            print(printable(answer["image"]), *rows, sep="\n", flush=True)
    if form == "json":
        print(json.dumps(answers, indent=2))
    return is_complete


def _answers(predictor: Predictor, given: str, top: int) -> Iterator[_Answer]:
    path = Path(given).expanduser()
    found = list(_images_under(path)) if given and os.path.isdir(path) else [(given, None)]  # noqa: PTH112
    for image, error in found or [(given, f"{given} holds no images")]:
        yield _answer(predictor, image, top) if error is None else _Answer(image=image, error=error)


def _images_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, str | None]]:
    """Each image at any depth, by name. What cannot be looked into comes with the cause."""
    if (real := folder.resolve()) in above:  # a link that leads in a circle
        return
    try:
        entries = disk.entries(folder)
    except DataError as error:
        yield str(folder), error.message
        return
    for entry in entries:
        try:
            if entry.is_dir():
                yield from _images_under(Path(entry), above | {real})
            elif is_image(entry):
                yield str(Path(entry)), None
        except (DataError, OSError):
            yield str(Path(entry)), None  # reading it names the cause


def _answer(predictor: Predictor, image: str, top: int) -> _Answer:
    try:
        crops = predictor.prepare(read_file(Path(image).expanduser()), image)
    except DataError as error:
        return _Answer(image=image, error=error.message)
    return _Answer(image=image, predictions=predictor.predict(crops, top))


def _number(prediction: Prediction) -> str:
    return f"{prediction['value']:8.6g}" if "value" in prediction else f"{prediction['probability']:8.1%}"


class _Table:
    """A row of CSV for each image: image, label, probability, label_2, probability_2, ..., error."""

    def __init__(self, predictor: Predictor, top: int) -> None:
        self._printer, is_regression = CsvPrinter(), predictor.activation == "none"
        count = len(predictor.classes) if is_regression else min(top, len(predictor.classes))
        self._keys = ("label", "value" if is_regression else "probability")
        self._columns = [f"{key}_{place + 1}" if place else key for place in range(count) for key in self._keys]
        self._printer.print(["image", *self._columns, "error"])

    def print(self, answer: _Answer) -> None:
        cells = [each.get(key) for each in answer.get("predictions", ()) for key in self._keys]
        self._printer.print([answer["image"], *(cells or [None] * len(self._columns)), answer.get("error")])
