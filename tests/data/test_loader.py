import numpy as np
import pytest

import lionet as ln
from lionet import data


class Squares:
    def __init__(self, count, make=lambda index: (np.full((2, 3), index, np.float32), index * index)):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


def order_of(loader):
    return np.concatenate([y for _, y in loader]).tolist()


def pair(count):
    return np.arange(count * 2.0).reshape(count, 2), np.arange(count)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (1, 4), (7, 3), (8, 4), (9, 4), (5, 1)])
def test_every_sample_comes_once_with_its_label(count, size, shuffle):
    loader = data.Loader(pair(count), batch_size=size, shuffle=shuffle)
    batches = list(loader)
    assert len(batches) == len(loader) == -(-count // size)
    assert all(len(y) == size for _, y in batches[:-1])
    x, y = map(np.concatenate, zip(*batches, strict=True))
    assert (sorted(y) if shuffle else list(y)) == list(range(count))
    np.testing.assert_array_equal(x[:, 0], 2 * y)


def test_drop_last_leaves_out_only_a_short_batch():
    assert order_of(data.Loader(pair(7), batch_size=3, drop_last=True)) == [0, 1, 2, 3, 4, 5]
    assert order_of(data.Loader(pair(6), batch_size=3, drop_last=True)) == [0, 1, 2, 3, 4, 5]


def test_order_depends_on_seed_and_epoch_alone():
    loader = data.Loader(pair(50), batch_size=8, shuffle=True, seed=1)
    first, second = order_of(loader), order_of(loader)
    assert first != second
    resumed = data.Loader(pair(50), batch_size=7, shuffle=True, seed=1)
    resumed.epoch = 1
    assert order_of(resumed) == second
    assert order_of(data.Loader(pair(50), shuffle=True, seed=0)) not in (first, second)


def test_the_default_seed_follows_the_global_one():
    ln.seed(3)
    first, second = (order_of(data.Loader(pair(50), shuffle=True)) for _ in range(2))
    ln.seed(3)
    assert order_of(data.Loader(pair(50), shuffle=True)) == first != second


def test_a_class_of_the_user_is_batched_like_arrays():
    (x, y), (last_x, last_y) = data.Loader(Squares(5), batch_size=3)
    assert (x.shape, x.dtype, last_x.shape) == ((3, 2, 3), np.float32, (2, 2, 3))
    assert (y.tolist(), last_y.tolist(), x[:, 0, 0].tolist()) == ([0, 1, 4], [9, 16], [0, 1, 2])


def test_samples_keep_their_form():
    (batch,) = data.Loader(Squares(2, lambda index: {"pair": [np.ones(3), index], "id": ln.tensor(index)}))
    assert batch["id"].tolist() == batch["pair"][1].tolist() == [0, 1]
    assert batch["pair"][0].shape == (2, 3)
    assert [rows.tolist() for rows in data.Loader(np.arange(3), batch_size=2)] == [[0, 1], [2]]


def test_changing_a_batch_leaves_the_data_alone():
    x, y = pair(4)
    next(iter(data.Loader((x, y))))[0][:] = -1
    assert x.min() == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda index: (np.zeros(2 + (index == 2)), 0), r"sample 0 has shape \(2,\) where sample 2 has shape \(3,\)"),
        (lambda index: (0,) * (2 + index), "sample 0 has 2 parts where sample 1 has 3 parts"),
        (lambda index: None, "sample 0 holds None"),
        (lambda index: (1.0, None if index else 0), "sample 1 has something that is not an array"),
    ],
)
def test_samples_that_do_not_fit_are_named(make, message):
    with pytest.raises(ln.DataError, match=message):
        list(data.Loader(Squares(3, make)))


@pytest.mark.parametrize(
    ("dataset", "options", "error", "message"),
    [
        ((np.zeros((3, 2)), np.zeros(4)), {}, ln.DataError, r"\(3, 2\) and \(4,\)"),
        (pair(0), {}, ln.DataError, "no samples"),
        (pair(3), {"batch_size": 0}, ln.ArgumentError, "at least 1"),
        (pair(3), {"batch_size": 2.5}, ln.DTypeError, "integer"),
        (pair(3), {"seed": -1}, ln.ArgumentError, "at least 0"),
        (pair(3), {"batch_size": 4, "drop_last": True}, ln.ArgumentError, "leaves nothing"),
        (pair(3), {"threads": -1}, ln.ArgumentError, "threads must be at least 0"),
        (pair(3), {"threads": 5000}, ln.ArgumentError, "at most 1024"),
        (pair(3), {"prefetch": 0.5}, ln.DTypeError, "prefetch must be an integer"),
        (pair(3), {"transform": "flip"}, ln.DTypeError, "callable"),
        ("some/folder", {}, ln.DTypeError, "data.open"),
        (iter([1]), {}, ln.DTypeError, "__len__"),
    ],
)
def test_bad_arguments_are_refused(dataset, options, error, message):
    with pytest.raises(error, match=message):
        data.Loader(dataset, **options)
