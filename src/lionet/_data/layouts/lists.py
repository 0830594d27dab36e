"""List files, with an image's path and its label on each line."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lionet._data.datasets import MAX_BYTES
from lionet._data.layouts import columns, disk, labelling, list_rows, multi_labels
from lionet._data.layouts.image_files import ImageFiles, MultiLabelFiles, is_image_name
from lionet._data.layouts.image_lookup import ImageLookup
from lionet._data.layouts.list_rows import SAMPLE_LINES, ListRow, lists_images
from lionet._data.layouts.number_parsing import parse_number
from lionet._host.errors import DataError
from lionet._host.text import line_error

_MAX_TEXT_FILES = 10  # more are a text for each image, as in YOLO's layout
_BOX_HEADINGS = {"xmin", "x1", "bbox", "bboxx", "bboxx1", "xcenter"}
_CAPTION_HEADINGS = {"text", "caption", "prompt"}
_USUAL_NAME = re.compile(r".*(labels|metadata|annotations|classes|groundtruth)")


@dataclass
class ImageList:
    """The parsed contents of a list file."""

    path: Path
    labels: labelling.Labels
    names: list[str] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    heading: str | None = None  # of the labels
    id_column: int | None = None  # where the images are named without their suffix
    separator: str | None = None  # between the labels in one cell
    counts: list[int] | None = None  # of each image's labels, if it may have several


def find_in(folder: Path) -> Path | None:
    """The list of images in a folder, if it has just one, or one with a name such as `labels.csv`."""
    paths = disk.text_files(folder)
    usual = list(filter(has_usual_name, paths))
    for candidates in (usual, paths):
        found = list(filter(lists_images, candidates)) if len(candidates) <= _MAX_TEXT_FILES else []
        if len(found) == 1:
            return found[0]
    return None


def has_usual_name(path: Path) -> bool:
    return _USUAL_NAME.fullmatch(columns.normalize_heading(path.stem)) is not None


def parse(
    path: Path,
    label: columns.LabelColumn = None,
    *,
    folder: Path | None = None,
    train: ImageList | None = None,
    classes: Collection[str] = (),
) -> ImageList:
    """The list of a test split is read like that of `train`, or by the `classes` of the training folders."""
    rows, ids = list_rows.read(path, folder, train.id_column if train else None)
    head = list(itertools.islice(rows, SAMPLE_LINES))
    if not head:
        raise DataError(f"{path} lists no images; a line is like 'photos/cat.jpg 3'")
    if all(len(row.cells) < 2 for row in head):
        raise labelling.unlabelled(path, "lists images and nothing else, where a line is like 'photos/cat.jpg 3'")

    image_list = ImageList(path, labelling.Labels(path), header=head[0].header, id_column=ids)
    flags = _flag_columns(image_list, head, label, train)
    if flags is None:
        _read_column(image_list, head, rows, label, train, classes)
    else:
        _read_flags(image_list, itertools.chain(head, rows), flags, train)
    return image_list


def _read_column(
    image_list: ImageList,
    head: Sequence[ListRow],
    rows: Iterable[ListRow],
    label: columns.LabelColumn,
    train: ImageList | None,
    classes: Collection[str],
) -> None:
    path = image_list.path
    texts: list[str] = []
    with _at_line(path, head[0].number):
        index = _label_column(image_list, head, label, train, classes)
    try:  # `_at_line` would slow a list of a million lines
        for row in itertools.chain(head, rows):
            name, text = _name_and_label(row, image_list.id_column, index)
            image_list.names.append(name)
            image_list.line_numbers.append(row.number)
            texts.append(text)
    except columns.ColumnError as error:
        raise line_error(path, row.number, str(error)) from None
    labelling.check_present(path, texts)
    if texts[0].startswith("{") and texts[0].endswith("}"):
        raise line_error(path, head[0].number, f"{texts[0]!r:.60} is an object, and no class; {columns.HINT}")
    with _at_line(path, head[0].number):
        separator = (
            train.separator if train else multi_labels.separator_of(image_list.heading, texts, label is not None)
        )
    if separator is None:
        _add_labels(image_list, [[text] for text in texts], train)
        if label is None:
            _check_are_classes(image_list, texts)
        return
    image_list.separator, lists = separator, []
    for text, number in zip(texts, image_list.line_numbers, strict=True):
        with _at_line(path, number):
            lists.append(multi_labels.split(text, separator))
    _add_labels(image_list, lists, train)


def _flag_columns(
    image_list: ImageList, head: Sequence[ListRow], label: columns.LabelColumn, train: ImageList | None
) -> list[int] | None:
    if train and train.heading:
        return None
    name, cells = _name_column(head[0].cells, image_list.id_column), [row.cells for row in head]
    with _at_line(image_list.path, head[0].number):
        return multi_labels.flag_columns(image_list.path, image_list.header, cells, name, label)


def _read_flags(image_list: ImageList, rows: Iterable[ListRow], flags: Sequence[int], train: ImageList | None) -> None:
    lists = []
    for row in rows:
        with _at_line(image_list.path, row.number):
            lists.append(multi_labels.flagged(row.header, row.cells, flags))
        image_list.names.append(row.cells[min(_name_column(row.cells, image_list.id_column), len(row.cells) - 1)])
        image_list.line_numbers.append(row.number)
    _add_labels(image_list, lists, train)


def _add_labels(image_list: ImageList, lists: Sequence[Sequence[str]], train: ImageList | None) -> None:
    """If each training image has just one, it is an ordinary classification."""
    if not any(lists):
        raise labelling.unlabelled(image_list.path, "marks no class for any image")
    others = [number for own, number in zip(lists, image_list.line_numbers, strict=True) if len(own) != 1]
    if train and train.counts is None and others:
        raise line_error(image_list.path, others[0], f"it should have one label, as each image in {train.path} has")
    if others or (train and train.counts):
        image_list.counts = list(map(len, lists))
    for own, number in zip(lists, image_list.line_numbers, strict=True):
        for text in own:
            image_list.labels.add(text, number)


@contextlib.contextmanager
def _at_line(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except columns.ColumnError as error:
        raise line_error(path, number, str(error)) from None


def _name_column(cells: Sequence[str], ids: int | None) -> int:
    return next((index for index, cell in enumerate(cells) if is_image_name(cell)), 0) if ids is None else ids


def _label_column(
    image_list: ImageList,
    head: Sequence[ListRow],
    label: columns.LabelColumn,
    train: ImageList | None,
    classes: Collection[str],
) -> int | None:
    """None if a line has just one cell beside the image, or a 0 or 1 for each class."""
    header, cells = image_list.header, head[0].cells
    width, name = max(len(header), len(cells)), _name_column(cells, image_list.id_column)
    headings = [columns.normalize_heading(heading) for heading in header]
    if train and train.heading and header and columns.normalize_heading(train.heading) in headings:
        index: int | None = headings.index(columns.normalize_heading(train.heading))
    elif train and train.heading and header and set(headings) <= set(map(columns.normalize_heading, train.header)):
        raise labelling.unlabelled(image_list.path, f"has no column {train.heading!r}")
    elif label is not None:
        index = columns.column_from_option(label, header, width)
        if index == name:
            raise columns.ColumnError(f"column {label!r} names the images; {columns.HINT}")
    elif _is_one_hot(head, name):
        index = None
    elif width == 2:
        index = 1 - name
    elif (index := columns.column_from_header(header)) is None or index == name:
        others = [index for index in range(columns.first_input(header), width) if index != name]
        known = [each for each in others if all(each < len(row.cells) and row.cells[each] in classes for row in head)]
        tags = [each for each in others if each < len(header) and header[each].lower() == "tags"]
        if len(fitting := known or tags or others) != 1:
            raise columns.ColumnError(f"it has {width} cells, and no heading says which is the label; {columns.HINT}")
        index = fitting[0]
    image_list.heading = header[index] if index is not None and index < len(header) else None
    return None if width == 2 else index


def _is_one_hot(head: Sequence[ListRow], name: int) -> bool:
    """As in Roboflow's `_classes.csv`. A later row that is not so is an error."""
    if len(head[0].header) < 3 or any(map(columns.is_label_heading, head[0].header)):
        return False
    return all(_hot_heading(row, name) for row in head)


def _hot_heading(row: ListRow, name: int) -> str | None:
    if len(row.cells) != len(row.header):
        return None
    marks = [(row.header[index], parse_number(cell)) for index, cell in enumerate(row.cells) if index != name]
    hot = [(heading, mark) for heading, mark in marks if mark != 0]
    return hot[0][0] if len(hot) == 1 and hot[0][1] == 1 else None


def _name_and_label(row: ListRow, ids: int | None, index: int | None) -> tuple[str, str]:
    cells, name = row.cells, _name_column(row.cells, ids)
    if name >= len(cells) or (len(cells) < 2 and not row.header):
        raise columns.ColumnError(f"{cells[0]!r:.80} should be an image's path and then its label")
    if index is not None:
        if len(cells) > len(row.header) > 0:
            raise columns.ColumnError(f"it has {len(cells)} cells, but the header has {len(row.header)}")
        return cells[name], cells[index] if index < len(cells) else ""
    if len(row.header) > 2 and len(cells) > 2:
        if (heading := _hot_heading(row, name)) is None:
            raise columns.ColumnError(f"one class should have a 1, and the others 0; or {columns.HINT}")
        return cells[name], heading
    if len(cells) > 2:
        raise columns.ColumnError(f"it has {len(cells)} cells, where the first line has a path and a label")
    return cells[name], cells[1 - name] if len(cells) == 2 else ""


def _check_are_classes(image_list: ImageList, texts: Sequence[str]) -> None:
    """Lists also pair images with masks, captions and the boxes of objects."""
    if is_image_name(texts[0]):
        raise line_error(image_list.path, image_list.line_numbers[0], f"{texts[0]!r} is another image, and no class")
    is_caption = columns.normalize_heading(image_list.heading or "") in _CAPTION_HEADINGS
    if is_caption and len(set(texts)) > len(texts) / 2:
        raise DataError(f"{image_list.path}: the column {image_list.heading!r} seems to hold captions; {columns.HINT}")
    if image_list.heading and not columns.is_label_heading(image_list.heading):
        is_of_splits = all(disk.split_of(Path(text)) for text in set(texts))
        if is_of_splits or not columns.ColumnStats(texts).may_be_labels:
            raise DataError(
                f"{image_list.path}: the column {image_list.heading!r} looks like no classes; {columns.HINT}"
            )
    if _BOX_HEADINGS & set(map(columns.normalize_heading, image_list.header)):
        first: dict[str, str] = {}
        for name, text, number in zip(image_list.names, texts, image_list.line_numbers, strict=True):
            if first.setdefault(name, text) != text:
                cause = f"{name} has boxes of several classes, as for detection, and a classifier needs one label"
                raise line_error(image_list.path, number, cause)


def as_dataset(image_list: ImageList, classes: Sequence[str], folder: Path | None = None) -> ImageFiles:
    """The listed images, whose paths start from `folder`, or else from beside the list."""
    lookup = ImageLookup(image_list.path, folder)
    root = lookup.likely_root(image_list.names[:SAMPLE_LINES])
    found = [lookup.locate(root, name) for name in image_list.names]
    missing = found.count(None)
    if missing:
        first = found.index(None)
        more = f" ({missing:,} of the {len(found):,} listed files are missing)" if missing > 1 else ""
        cause = f"there is no file {root / image_list.names[first]}{more}"
        raise line_error(image_list.path, image_list.line_numbers[first], cause)
    names, numbers = list(filter(None, found)), image_list.labels.numbers(classes)
    if image_list.counts is None:
        return ImageFiles(root, names, numbers, classes)
    if len(names) * len(classes) > MAX_BYTES:
        raise DataError(f"{image_list.path} is too large: {len(names):,} images with {len(classes):,} possible labels")
    multi_hot = np.zeros((len(names), len(classes)), np.uint8)
    multi_hot[np.repeat(np.arange(len(names)), image_list.counts), numbers] = 1
    return MultiLabelFiles(root, names, multi_hot, classes)
