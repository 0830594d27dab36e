"""CSV files with a label and some numbers on each line."""

import heapq
import itertools
import math
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lionet._data.datasets import MAX_BYTES, Images, Table
from lionet._data.layouts import columns, headers, labelling
from lionet._data.layouts.number_parsing import NumberParser, parse_number
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.text import DELIMITERS, TextLine, line_error, read_rows, split_cells, unquoted

_HEAD_LINES = 30
_CHUNK_LINES = 512
_SAMPLE_CELLS, _SAMPLE_LINES = 100_000, 200  # the larger of the two
_IMAGE_HEADING = re.compile(r"(image|img|photo|picture|file)(id|name|path|number)|image|img")


class CsvFile:
    """The contents of a CSV file. That of a test split is read by the columns of `train`."""

    def __init__(self, path: Path, label: columns.LabelColumn = None, train: "CsvFile | None" = None) -> None:
        self.path, self._label_column = path, label
        self.labels = labelling.Labels(path)
        self._parser = NumberParser(path)
        head = list(itertools.islice(self._lines(), _HEAD_LINES))
        self._format: headers.TableFormat = headers.read(path, head, label, train._format.header if train else [])
        self._label: int
        self._inputs: list[int]
        try:
            self._label, self._inputs = self._own_columns() if train is None else self._columns_like(train)
        except columns.ColumnError as error:
            raise line_error(path, self._format.line_number, str(error)) from None
        rows = (split_cells(line.text, self._format.delimiter) for line in self._body())
        labelling.check_present(path, (row[self._label] for row in rows if self._label < len(row)))
        self.features: Array = self._read_body()
        self._parser.check_decimal_marks()
        if self._heading in dict(self.labels.distinct):
            raise line_error(path, self._format.line_number, "this has a sample's label, but no numbers")

    @property
    def column_names(self) -> list[str]:
        header = self._format.header
        return [columns.normalize_heading(header[column]) for column in self._inputs] if header else []

    @property
    def _heading(self) -> str | None:
        """The heading of the label column."""
        return self._format.header[self._label] if self._format.header else None

    def _lines(self) -> Iterator[TextLine]:
        return (line for line in read_rows(self.path) if not _is_comment(self.path, line, self._label_column))

    def _body(self) -> Iterator[TextLine]:
        return itertools.islice(self._lines(), self._format.lines_above, None)

    def _sample(self) -> list[list[str]]:
        """Rows from all over the file, which may be sorted by class. They are the same each time."""
        layout, draw = self._format, random.Random(0).random
        lines = heapq.nsmallest(max(_SAMPLE_CELLS // layout.width, _SAMPLE_LINES), self._body(), key=lambda _: draw())
        rows = [split_cells(line.text, layout.delimiter) for line in lines]
        return [row for row in rows if len(row) == layout.width and row != layout.header] or [[""] * layout.width]

    def _own_columns(self) -> tuple[int, list[int]]:
        header, width = self._format.header, self._format.width
        if self._label_column is not None:
            label = columns.column_from_option(self._label_column, header, width)
        else:
            label = columns.infer_label_column(header, [] if columns.has_explicit_label(header) else self._sample())
        inputs = [column for column in range(columns.first_input(header), width) if column != label]
        self._check_are_inputs(inputs)
        suspects = [column for column in inputs if header and columns.may_head_ids(header[column])]
        rows = self._sample() if suspects else []
        ids = [column for column in suspects if columns.are_ids([row[column] for row in rows])]
        inputs = [column for column in inputs if column not in ids]
        self._check_are_inputs(inputs)
        return label, inputs

    def _check_are_inputs(self, inputs: Sequence[int]) -> None:
        """A list of ids whose images were not found looks like a table."""
        hint = f"if it lists images, put them in {self.path.parent / 'images'}, named as it names them"
        if not inputs:
            raise columns.ColumnError(f"it has labels, but no numbers to learn from; {hint}")
        for heading in (self._format.header[column] for column in inputs if self._format.header):
            is_sole_id = len(inputs) == 1 and columns.is_id_heading(heading)
            if is_sole_id or _IMAGE_HEADING.fullmatch(columns.normalize_heading(heading)):
                raise columns.ColumnError(f"the column {heading!r} holds ids, and no numbers to learn from; {hint}")

    def _columns_like(self, train: "CsvFile") -> tuple[int, list[int]]:
        header, width = self._format.header, self._format.width
        if header and train._format.header and header != train._format.header:
            return self._columns_by_heading(train)
        if width == train._format.width - 1:
            raise labelling.unlabelled(self.path, f"has one column less than {train.path}")
        if width != train._format.width:
            raise columns.ColumnError(f"it has {width} columns, but {train.path} has {train._format.width}")
        if self._label_column is None and columns.column_from_header(header) not in (None, train._label):
            raise columns.ColumnError(f"its labels are in another column than those of {train.path}")
        return train._label, train._inputs

    def _columns_by_heading(self, train: "CsvFile") -> tuple[int, list[int]]:
        header, width = self._format.header, self._format.width
        names, wanted = [columns.normalize_heading(heading) for heading in header], train.column_names
        if width == train._format.width - 1 and all(map(str.isdecimal, header)):  # pandas numbered them afresh
            raise labelling.unlabelled(self.path, f"has one column less than {train.path}")
        if lacking := [name for name in wanted if name not in names]:
            raise columns.ColumnError(f"it has no column {lacking[0]!r}, as {train.path} has")
        own = columns.normalize_heading(train._heading or "")
        ids = set(map(columns.normalize_heading, train._format.header)) - {own, *wanted}
        indices = [index for index in range(columns.first_input(header), width) if names[index] not in ids]
        others = [index for index in indices if names[index] not in wanted]
        label = next((index for index, name in enumerate(names) if name == own and name not in wanted), None)
        if label is None and self._label_column is None and columns.column_from_header(header) in others:
            label = columns.column_from_header(header)
        if label is None and all(columns.is_id_heading(header[index]) for index in others):
            raise labelling.unlabelled(self.path, f"has no column {train._heading!r}")
        if label is None or set(others) - {label}:
            extra = next(header[index] for index in others if index != label)
            raise columns.ColumnError(f"it has a column {extra!r}, which {train.path} lacks")
        inputs = [index for index in indices if index != label]
        if [names[index] for index in inputs] == wanted:
            return label, inputs
        if not len(inputs) == len(wanted) == len(set(wanted)):
            raise columns.ColumnError(f"its headings repeat, and are not in the order of those of {train.path}")
        return label, [names.index(name) for name in wanted]

    def _read_body(self) -> Array:
        lines, blocks, size = self._body(), [], 0
        while chunk := list(itertools.islice(lines, _CHUNK_LINES)):
            block = self._read_with_numpy(chunk)
            blocks.append(self._read_cells(chunk) if block is None else block)
            size += blocks[-1].nbytes
            if size > MAX_BYTES:
                raise DataError(f"{self.path} is too large: the limit is {MAX_BYTES >> 30} GiB of float32 numbers")
        return np.concatenate(blocks)

    def _read_with_numpy(self, chunk: Sequence[TextLine]) -> Array | None:
        """None unless the lines hold nothing unusual. NumPy reads those many times faster."""
        delimiter, width = self._format.delimiter, self._format.width
        texts = [line.text for line in chunk]
        if delimiter == " " or any(text.count(delimiter) != width - 1 or '"' in text for text in texts):
            return None
        try:
            block = np.loadtxt(texts, np.float32, comments=None, delimiter=delimiter, usecols=self._inputs, ndmin=2)
        except ValueError:
            return None
        labels = [unquoted(text.split(delimiter, self._label + 1)[self._label]) for text in texts]
        if not np.isfinite(block).all() or self._heading in labels:
            return None
        for line, label in zip(chunk, labels, strict=True):
            self._add_label(label, line.text.partition(delimiter)[0], line.number)
            if "." in line.text:
                self._parser.note_point(line.number)
        return block

    def _read_cells(self, chunk: Sequence[TextLine]) -> Array:
        layout, rows = self._format, []
        for number, text in chunk:
            cells = split_cells(text, layout.delimiter)
            if layout.header and cells == layout.header:  # files that were joined
                continue
            if len(cells) != layout.width:
                raise line_error(self.path, number, f"it has {len(cells)} values, where {layout.width} are expected")
            self._add_label(cells[self._label], cells[0], number)
            rows.append([self._parser.read(cells[column], column, number) for column in self._inputs])
        return np.array(rows, np.float32).reshape(-1, len(self._inputs))

    def _add_label(self, label: str, first_cell: str, line_number: int) -> None:
        for cell in (label, first_cell):  # which may be an id, and is then read nowhere else
            if cell.lower().rstrip(":") in ("total", "totals", "grand total"):
                raise line_error(self.path, line_number, f"{cell!r} looks like a summary and not a sample; remove it")
        self.labels.add(label, line_number)


def _is_comment(path: Path, line: TextLine, label: columns.LabelColumn) -> bool:
    """A line that names the label is the header, even after `#`, which is how `numpy.savetxt` writes it."""
    if not line.text.startswith("#"):
        return False
    readings = [split_cells(line.text, delimiter) for delimiter in DELIMITERS]
    if any(columns.is_label_heading(cell, label) for cells in readings if len(cells) > 1 for cell in cells):
        return False
    for cells in readings:
        is_like_a_row = len(cells) > 1 and any(parse_number(cell) is not None for cell in cells)
        if is_like_a_row and not line.text[1].isspace():  # such as #DIV/0!, or the label #ff0000
            cause = (
                f"{cells[0]!r:.40} may start a sample or a comment; correct or quote that cell, or put a space after #"
            )
            raise line_error(path, line.number, cause)
    return True


def holds_pixels(features: Array) -> bool:
    """Whether each row could be a square grey image."""
    side = math.isqrt(features.shape[1])
    is_square = columns.MIN_PIXELS <= side * side == features.shape[1]
    if not is_square or features.min() < 0 or features.max() > 255:
        return False
    return bool((features == features.astype(np.uint8)).all())


def as_dataset(
    features: Array, labels: Array, classes: Sequence[str], others: Sequence[Array], names: Sequence[str] = ()
) -> Images | Table:
    """Images if these rows and those of the other splits are all pixels."""
    if not all(map(holds_pixels, (features, *others))):
        return Table(features, labels, classes, names)
    side = math.isqrt(features.shape[1])
    return Images(features.astype(np.uint8).reshape(-1, 1, side, side), labels, classes)
