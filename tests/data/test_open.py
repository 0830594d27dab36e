import gzip
import struct

import numpy as np
import pytest
from support.idx import easy_set, idx_bytes, write_set

import lionet as ln
from lionet import data

ARRAYS = easy_set()
IMAGES = idx_bytes(ARRAYS["train", "images"])


def assert_holds_the_set(folder):
    for split in ("train", "test"):
        ((x, y),) = data.Loader(data.open(folder, split))
        assert (x.dtype, y.dtype) == (np.float32, np.int64)
        np.testing.assert_allclose(x, ARRAYS[split, "images"][:, None] / 255, rtol=1e-7)
        np.testing.assert_array_equal(y, ARRAYS[split, "labels"])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "pattern",
    ["{}", "{}.gz", "raw/{}", "MNIST/raw/{}.gz", "{0}/{0}", "emnist-digits-{}.gz", "{} (1).gz", "données à moi/{}"],
)
def test_usual_places_and_names_whether_packed_or_not(tmp_path, pattern, packed):
    assert_holds_the_set(write_set(tmp_path, ARRAYS, pattern.format, packed))


@pytest.mark.parametrize(
    ("old", "new"), [("-idx", ".idx"), ("t10k", "test"), ("-", "_"), ("images", "Images"), ("-ubyte", "")]
)
def test_other_spellings(tmp_path, old, new):
    assert_holds_the_set(write_set(tmp_path, ARRAYS, lambda name: name.replace(old, new)))


def test_copies_and_strays_do_not_confuse(tmp_path):
    write_set(tmp_path, ARRAYS)
    write_set(tmp_path, ARRAYS, "{}.gz".format, packed=True)
    write_set(tmp_path / "older", easy_set(seed=1))
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"from macOS")
    assert_holds_the_set(tmp_path)


def test_a_sample_by_index(tmp_path):
    dataset = data.open(str(write_set(tmp_path, ARRAYS)), "test")
    image, label = dataset[-1]
    assert (image.shape, image.dtype, label) == ((1, 6, 5), np.float32, ARRAYS["test", "labels"][-1])
    assert (len(list(dataset)), dataset.num_classes, dataset.images.dtype) == (9, 3, np.uint8)
    with pytest.raises(ln.BoundsError, match="no sample 9"):
        dataset[9]


def with_sizes(*sizes):
    return IMAGES[:4] + struct.pack(">3I", *sizes) + IMAGES[16:]


def with_wrong_checksum(packed):
    return packed[:-8] + bytes(4) + packed[-4:]


DAMAGED = {
    "is empty": b"",
    "cut short inside its header": IMAGES[:9],
    "cut short: .* only 719 follow": IMAGES[:-1],
    "cut short: its compressed": gzip.compress(IMAGES)[:-20],
    "damaged: CRC": with_wrong_checksum(gzip.compress(IMAGES)),
    "more follow": IMAGES + b"\n",
    "not an IDX file: it starts with b'<!DOCTYPE": b"<!DOCTYPE html><title>404</title>",
    "float32 numbers": b"\0\0\x0d" + IMAGES[3:],
    "3 axes, but has 1": idx_bytes(ARRAYS["train", "labels"]),
    "holds no data": with_sizes(0, 6, 5),
    "4294967295 bytes, more than the file can hold": with_sizes(*[2**32 - 1] * 3),
    "28 bytes, more than the file can hold": gzip.compress(with_sizes(4_000_000, 28, 28)),
    "has 23 images, but .* has 24 labels": idx_bytes(ARRAYS["train", "images"][:-1]),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_file_is_named(tmp_path, message):
    (write_set(tmp_path, ARRAYS) / "train-images-idx3-ubyte").write_bytes(DAMAGED[message])
    with pytest.raises(ln.DataError, match=f"train-images-idx3-ubyte .*{message}"):
        data.open(tmp_path, "train")


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("lionet._data.layouts.idx.MAX_BYTES", 700)
    with pytest.raises(ln.DataError, match="too large"):
        data.open(write_set(tmp_path, ARRAYS), "train")


def test_two_sets_are_not_chosen_between(tmp_path):
    write_set(tmp_path / "MNIST/raw", ARRAYS)
    write_set(tmp_path / "FashionMNIST/raw", easy_set(seed=1))
    with pytest.raises(ln.DataError, match=r"more than one data set: .*MNIST.* and .*FashionMNIST"):
        data.open(tmp_path, "train")


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(ln.DataError, match="there is no folder"):
        data.open(tmp_path / "absent")
    with pytest.raises(ln.DataError, match=r"found no data set .* IDX files"):
        data.open(tmp_path)
    write_set(tmp_path, {("train", "images"): ARRAYS["train", "images"]})
    with pytest.raises(ln.DataError, match="no labels beside it"):
        data.open(tmp_path)
    with pytest.raises(ln.DataError, match="none of the test split"):
        data.open(tmp_path, "test")
    with pytest.raises(ln.DataError, match="is a file"):
        data.open(tmp_path / "train-images-idx3-ubyte")
    with pytest.raises(ln.ArgumentError, match="'train' or 'test', not 'val'"):
        data.open(tmp_path, "val")
