"""Mappings of any class as arguments and results."""

import dataclasses
from collections import ChainMap, OrderedDict, UserDict, defaultdict
from collections.abc import Mapping
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest

import lionet as ln

pytestmark = pytest.mark.usefixtures("reference")


class Encoding:
    def __init__(self, words):
        self.words = words


class BatchEncoding(UserDict):
    """As Hugging Face's is built."""

    def __init__(self, data, words=1):
        super().__init__(data)
        self._encodings, self._n_sequences = [Encoding(words)], 2

    def __getattr__(self, name):
        try:
            return self.data[name]
        except KeyError:
            raise AttributeError(name) from None

    def words(self):
        return self._encodings[0].words


class AttributeDict(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


class Frozen(Mapping):
    __slots__ = ("_items", "_root")

    def __init__(self, items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


@dataclasses.dataclass
class ModelOutput(OrderedDict):
    logits: object = None
    loss: object = None

    def __post_init__(self):
        self["logits"] = self.logits


KINDS = [UserDict, BatchEncoding, AttributeDict, Frozen, ChainMap, MappingProxyType, partial(defaultdict, list)]


@pytest.mark.parametrize("kind", KINDS)
def test_one_capture_serves_all_batches_and_sees_their_class(kind):
    step = ln.compile(lambda batch: (type(batch).__name__, (lambda ids, scale: ids.sum() * scale)(**batch)))
    for number in range(3):
        batch = kind({"ids": np.full(3, number), "scale": 2})
        assert step(batch) == (type(batch).__name__, 6 * number)
    assert len(step._captures.causes) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_mapping_comes_back_in_its_class(kind):
    step = ln.compile(lambda batch: batch)
    for number in range(2):
        batch = kind({"ids": np.array(number)})
        result = step(batch)
        assert type(result) is type(batch) and list(result) == ["ids"] and result["ids"] == number
        assert getattr(result, "_encodings", None) == getattr(batch, "_encodings", None)
        assert getattr(result, "default_factory", None) is getattr(batch, "default_factory", None)


def test_attributes_are_kept_and_never_stale():
    scaled, by_words = ln.compile(lambda b: b.ids * b._n_sequences), ln.compile(lambda b: b.ids * b.words())
    for number in (1, 2, 3):
        batch = BatchEncoding({"ids": np.array(5)}, words=number)
        batch._n_sequences = min(number, 2)
        assert (scaled(batch), by_words(batch)) == (5 * min(number, 2), 5 * number)
    assert len(scaled._captures.causes) == 2


def test_an_item_that_is_an_attribute_too_is_one_tensor():
    step = ln.compile(lambda x: ModelOutput(x * 2))
    for number in (1, 2):
        result = step(np.array(number))
        assert result.logits is result["logits"] and result.logits == 2 * number and result.loss is None


def test_a_mapping_may_refer_to_itself():
    batch = Frozen({"ids": np.array(3)})
    batch._root = batch
    assert ln.compile(lambda batch: batch["ids"] + 1)(batch) == 4


def test_a_change_to_the_mapping_is_refused():
    with pytest.raises(ln.CaptureError, match="changed a list, dict"):
        ln.compile(lambda batch: batch.pop("ids"))(UserDict(ids=np.ones(2)))
