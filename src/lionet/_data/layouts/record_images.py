"""The base of data sets of ImageRecords, in BinFiles or in LMDB."""

from abc import abstractmethod
from array import array

from lionet._data.datasets import LabelledImages, checked_index
from lionet._data.images import decode_image
from lionet._data.layouts import labelling
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._records import image_record


class RecordHeaders:
    """The labels and the common shape of records, from their first bytes."""

    def __init__(self) -> None:
        self.labels = array("i")
        self.image_shape: tuple[int, int, int] | None = None

    def add(self, head: bytes, location: str) -> None:
        try:
            record = image_record.parse(head, head_only=True)
        except ValueError as error:
            raise DataError(f"cannot read {location}: {error}") from None
        alike = not self.labels or record.image_shape == self.image_shape
        self.image_shape = record.image_shape if alike else None
        self.labels.append(labelling.check_number(record.label, location))


class RecordImages(LabelledImages):
    @abstractmethod
    def _value(self, index: int) -> bytes:
        """The stored ImageRecord. ValueError with the cause if it is damaged."""

    def encoded(self, index: int) -> bytes:
        index = checked_index(index, len(self))
        try:
            return image_record.parse(self._value(index)).pixels
        except DataError:
            raise
        except ValueError as error:
            raise DataError(f"{self.describe(index)} is damaged: {error}") from None

    def image(self, index: int) -> Array:
        return decode_image(self.encoded(index), self.describe(index))
