"""List files, with an image's path and its label on each line."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lionet._data.datasets import MAX_BYTES
from lionet._data.layouts import columns, disk, json_lines, labelling, multi_labels
from lionet._data.layouts.image_files import SUFFIX, ImageFiles, MultiLabelFiles, is_image_name
from lionet._data.layouts.image_lookup import ImageLookup
from lionet._data.layouts.number_parsing import parse_number
from lionet._host.errors import DataError
from lionet._host.text import QUOTES, TextLine, delimiter_of, line_error, read_rows, split_cells, unquoted

_SAMPLE_LINES = 50
_MAX_LINE_CHARACTERS = 4096
_MAX_ID_COLUMNS = 16  # a wider table has inputs of its own, even if there is a picture for each row
_MAX_TEXT_FILES = 10  # more are a text for each image, as in YOLO's layout
_BOX_HEADINGS = {"xmin", "x1", "bbox", "bboxx", "bboxx1", "xcenter"}
_CAPTION_HEADINGS = {"text", "caption", "prompt"}
_SEPARATOR = r"[\s,;|]"
_QUOTE = f"[{QUOTES}]"
_HAS_SUFFIX = re.compile(rf"{SUFFIX}(?!\w)", re.IGNORECASE)
_PATH_THEN_LABEL = re.compile(rf"(.*{SUFFIX}{_QUOTE}?){_SEPARATOR}+(.+)", re.IGNORECASE)  # my cat.jpg tabby cat
_LABEL_THEN_PATH = re.compile(rf"([0-9]+){_SEPARATOR}+(.*{SUFFIX}{_QUOTE}?)", re.IGNORECASE)  # 3 my cat.jpg
_ANY_PATH_THEN_LABEL = re.compile(rf"(.*[^\s,;|]){_SEPARATOR}+([^\s,;|]+)")  # photos/0017 3
_SEVERAL_CELLS = re.compile(r'[0-9]+\s[-\d.\s]+|[^"]*[\t,;|].*')  # 3 0.5 0.2 or cat,indoors, where a label should be
_TRAILING_COMMENT = re.compile(r"\s+#\s.*")
_ANY_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}(?!\w)")
_USUAL_NAME = re.compile(r".*(labels|metadata|annotations|classes|groundtruth)")


class _ListRow(NamedTuple):
    number: int
    cells: list[str]
    header: list[str]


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


def lists_images(path: Path) -> bool:
    if path.suffix.lower() == json_lines.SUFFIX:
        return True
    try:
        sample = _sample(path)
    except DataError:  # no text, which whoever reads it will say
        return False
    return any(_HAS_SUFFIX.search(line.text) for line in sample) or _id_column(sample, ImageLookup(path)) is not None


def _sample(path: Path) -> list[TextLine]:
    return list(itertools.islice(read_rows(path), _SAMPLE_LINES))


def _id_column(sample: Sequence[TextLine], lookup: ImageLookup) -> int | None:
    """The column that names images without their suffix."""
    delimiter = delimiter_of(sample, _starts_with_one_cell)
    rows = [split_cells(line.text, delimiter) for line in sample]
    width = max(map(len, rows), default=0)
    if not 0 < width <= _MAX_ID_COLUMNS:
        return None
    numbered = [parse_number(cell) is not None for cell in rows[0]]
    for index in range(width):
        cells = [row[index] for row in rows if index < len(row)]
        # Among several columns, ids have a heading, or else come first and are not numbers.
        is_placed = width <= 2 or (bool(cells[0]) and not any(numbered[: 1 if index == 0 else None]))
        is_distinct = len(set(cells)) > 0.8 * len(cells)
        is_found = is_placed and is_distinct and 2 * lookup.count_ids(cells) >= len(cells)
        if is_found and not columns.is_label_heading(cells[0]):
            return index
    return None


def parse(
    path: Path,
    label: columns.LabelColumn = None,
    *,
    folder: Path | None = None,
    train: ImageList | None = None,
    classes: Collection[str] = (),
) -> ImageList:
    """The list of a test split is read like that of `train`, or by the `classes` of the training folders."""
    sample = _sample(path)
    is_json = path.suffix.lower() == json_lines.SUFFIX
    has_suffixes = is_json or any(_HAS_SUFFIX.search(line.text) for line in sample)
    lookup = ImageLookup(path, folder)
    ids = None if has_suffixes else _id_column(sample, lookup)
    if ids is None and not has_suffixes and train:  # its images are absent, or it has no labels
        ids = train.id_column
    rows = itertools.starmap(_ListRow, json_lines.rows(path)) if is_json else _rows(path, sample, ids, lookup)
    head = list(itertools.islice(rows, _SAMPLE_LINES))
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
    head: Sequence[_ListRow],
    rows: Iterable[_ListRow],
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
    image_list: ImageList, head: Sequence[_ListRow], label: columns.LabelColumn, train: ImageList | None
) -> list[int] | None:
    if train and train.heading:
        return None
    name, cells = _name_column(head[0].cells, image_list.id_column), [row.cells for row in head]
    with _at_line(image_list.path, head[0].number):
        return multi_labels.flag_columns(image_list.path, image_list.header, cells, name, label)


def _read_flags(image_list: ImageList, rows: Iterable[_ListRow], flags: Sequence[int], train: ImageList | None) -> None:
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


def _rows(path: Path, sample: Sequence[TextLine], ids: int | None, lookup: ImageLookup) -> Iterator[_ListRow]:
    """The samples, without comments, titles and headers. `ids` is the column of names without a suffix, if any."""
    with_suffix = [line for line in sample if _HAS_SUFFIX.search(line.text)]
    delimiter = (
        delimiter_of(with_suffix, _has_image_cell) if ids is None else delimiter_of(sample, _starts_with_one_cell)
    )
    header: list[str] = []
    in_header = True
    for number, text in read_rows(path):
        if len(text) > _MAX_LINE_CHARACTERS:
            raise line_error(path, number, f"a line of a list has at most {_MAX_LINE_CHARACTERS} characters")
        if error := labelling.SPREADSHEET_ERROR.match(text):
            raise line_error(path, number, f"it starts with a spreadsheet's {error[0]}")
        if _is_comment(text):
            continue
        cells = _cells(text, delimiter) if ids is None else split_cells(text, delimiter)
        if in_header:
            in_header = (
                _is_heading(text, cells, bool(with_suffix)) if ids is None else _is_heading_of_ids(cells, ids, lookup)
            )
        if in_header:
            header = cells
        elif cells != header:
            yield _ListRow(number, cells, header)


def _is_heading_of_ids(cells: Sequence[str], ids: int, lookup: ImageLookup) -> bool:
    name = cells[ids] if ids < len(cells) else ""
    is_like_a_sample = any(map(str.isdigit, name)) and not any(map(columns.is_label_heading, cells))
    return not is_like_a_sample and not lookup.count_ids([name])


def _starts_with_one_cell(cells: Sequence[str]) -> bool:
    """In `0017,cat|dog` the bar separates labels, and not cells."""
    return "," not in cells[0]


def _has_image_cell(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(map(is_image_name, cells))


def _cells(text: str, delimiter: str) -> list[str]:
    """A line that the file's delimiter does not fit, as where two lists were joined, is split without it."""
    if delimiter != " ":
        cells = split_cells(text, delimiter)
        is_header = len(cells) > 1 and not _HAS_SUFFIX.search(text)
        if _has_image_cell(cells) or is_header:
            return cells
    return _split_freeform(_strip_spreadsheet_noise(text))


def _strip_spreadsheet_noise(text: str) -> str:
    """Without what a spreadsheet adds: empty cells, and quotes around a line that it took for one cell."""
    text = text.strip().strip(",;|").strip()
    is_one_cell = text.startswith('"') and text.endswith('"') and text.count('"') == 2
    return text[1:-1] if is_one_cell else text


def _split_freeform(text: str) -> list[str]:
    """Paths and labels may hold blanks, so the image's suffix marks where to split, or else the last separator does."""
    if found := _PATH_THEN_LABEL.fullmatch(text):
        rest = _TRAILING_COMMENT.sub("", found[2])
        cells = re.split(f"{_SEPARATOR}+", rest) if _SEVERAL_CELLS.fullmatch(rest) else [unquoted(rest)]
        return [unquoted(found[1]), *cells]
    found = _LABEL_THEN_PATH.fullmatch(text)
    if found is None and not is_image_name(unquoted(text)):
        found = _ANY_PATH_THEN_LABEL.fullmatch(text)
    return [text] if found is None else [unquoted(found[1]), unquoted(_TRAILING_COMMENT.sub("", found[2]))]


def _is_comment(text: str) -> bool:
    """`#1.jpg 0` is not taken for one, so a line that is commented out without a space is reported as missing."""
    text = text.lstrip()
    return text.startswith("#") and (text[1:2].isspace() or not _HAS_SUFFIX.search(text))


def _is_heading(text: str, cells: Sequence[str], names_have_suffixes: bool) -> bool:
    """Whether a line above the first sample is a title or a header. `0,1` is pandas's for columns without names."""
    names_label = any(map(columns.is_label_heading, cells))
    if not names_have_suffixes:
        return names_label
    if names_label and len(cells) > 2 and not _HAS_SUFFIX.search(text):  # other headings may be like `Roi.X1`
        return True
    looks_like_a_sample = len(cells) == 2 and cells[1].isdecimal() and " " not in cells[0] and cells[0] != "0"
    return not looks_like_a_sample and not _ANY_FILE_NAME.search(text)


def _name_column(cells: Sequence[str], ids: int | None) -> int:
    return next((index for index, cell in enumerate(cells) if is_image_name(cell)), 0) if ids is None else ids


def _label_column(
    image_list: ImageList,
    head: Sequence[_ListRow],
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
        if len(fitting := known or others) != 1:
            raise columns.ColumnError(f"it has {width} cells, and no heading says which is the label; {columns.HINT}")
        index = fitting[0]
    image_list.heading = header[index] if index is not None and index < len(header) else None
    return None if width == 2 else index


def _is_one_hot(head: Sequence[_ListRow], name: int) -> bool:
    """As in Roboflow's `_classes.csv`. A later row that is not so is an error."""
    if len(head[0].header) < 3 or any(map(columns.is_label_heading, head[0].header)):
        return False
    return all(_hot_heading(row, name) for row in head)


def _hot_heading(row: _ListRow, name: int) -> str | None:
    if len(row.cells) != len(row.header):
        return None
    marks = [(row.header[index], parse_number(cell)) for index, cell in enumerate(row.cells) if index != name]
    hot = [(heading, mark) for heading, mark in marks if mark != 0]
    return hot[0][0] if len(hot) == 1 and hot[0][1] == 1 else None


def _name_and_label(row: _ListRow, ids: int | None, index: int | None) -> tuple[str, str]:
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
    root = lookup.likely_root(image_list.names[:_SAMPLE_LINES])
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
