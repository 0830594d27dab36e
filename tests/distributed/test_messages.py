"""The encoding of what ranks send one another."""

import json
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import lionet as ln
from lionet._distributed import messages

ARRAYS = [
    np.arange(6.0).reshape(2, 3).T,
    np.array([1, 2, 3], ln.bfloat16),
    np.array([True, False, True]),
    np.array(["a", "héllo"]),
    np.array(7, ">i2"),
    np.empty((0, 4), np.float16),
]


def test_plain_data_arrives_with_its_types():
    item = {
        ("topic", 1): [None, True, -(2**100), 0.1, float("inf"), "\udcff é", b"\0\1", ("list", [])],
        2: ({3, 4}, Counter(a=2), np.float32(0.1), np.float64(0.1), np.dtype("i8"), ln.bfloat16, {}),
    }
    assert repr(messages.decode(messages.encode(item))) == repr(item)


def test_arrays_arrive_aligned_and_writable_and_are_copies():
    for sent, got in zip(ARRAYS, messages.decode(messages.encode(ARRAYS)), strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)
        assert got.flags.aligned and got.flags.writeable and not np.shares_memory(got, sent)


@pytest.mark.parametrize("item", [Fraction(1, 3), print, np.array([None]), np.zeros(1, "i4,O")])
def test_other_objects_are_refused(item):
    with pytest.raises(ln.DTypeError, match="ranks exchange only"):
        messages.encode({"key": [item]})


def written(found):
    text = json.dumps(found).encode()
    return len(text).to_bytes(8, "little") + text + bytes(64)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(Fraction(1, 3)),
        written(["array", "|O", [1], 0]),
        written(["dtype", "<i4,O"]),
        written(["dtype", ["<", "f", "4"]]),
        written(["array", "<f4", [10**12], 0]),
        written(["os.system", "true"]),
        b"",
    ],
)
def test_what_is_not_plain_data_is_not_decoded(content):
    with pytest.raises(ln.DistributedError, match="damaged"):
        messages.decode(np.frombuffer(content, np.uint8))
