"""Samplers, collate functions, MixUp and CutMix in the loader, and data sets that are made of others."""

import collections
import pickle
import types

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet import data
from lionet._data.datasets import Images, Table
from lionet._data.loading import loader as loader_module
from lionet.data import transforms as T

LENGTHS = np.random.default_rng(0).integers(1, 100, 41)
SAMPLERS = {
    "sequential": {"batch_size": 8, "sampler": data.SequentialSampler(range(41))},
    "random": {"batch_size": 8, "sampler": data.RandomSampler(range(41), num_samples=97)},
    "subset": {"batch_size": 8, "sampler": data.SubsetRandomSampler(range(0, 41, 2))},
    "weighted": {"batch_size": 8, "sampler": data.WeightedRandomSampler(LENGTHS)},
    "list": {"batch_size": 4, "sampler": [5, 5, 40, -1, 0, 7, 9, 9, 3]},
    "batches": {"batch_sampler": data.BatchSampler(data.RandomSampler(range(41), True), 8)},
    "buckets": {"batch_sampler": data.BucketBatchSampler(LENGTHS, 8, pool=2)},
    "lists": {"batch_sampler": [[1, 2, 3, 4, 5, 6, 7], [8], [9, 9, 10, 11, 12, 13, 14, 15]]},
}
AUGMENT = T.Compose(T.RandomCrop(6, padding=1), T.RandomFlip(), T.Normalize(0.5, 0.2), T.RandomErasing())


def images(count=41, classes="abc", seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (count, 3, 6, 6), np.uint8)
    return Images(pixels, np.arange(count) % len(classes), classes)


def joined(batches):
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def assert_equal(found, expected):
    for own, other in zip(joined(found), joined(expected), strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


@pytest.mark.parametrize("mix", [None, [T.MixUp(), T.CutMix()]])
@pytest.mark.parametrize("name", SAMPLERS)
def test_an_epoch_resumes_exactly_on_any_number_of_ranks(name, mix, monkeypatch):
    def epoch(position, rank=0, size=1):
        group = types.SimpleNamespace(rank=rank, size=size, broadcast=lambda what, item: item)
        monkeypatch.setattr(loader_module, "joined_group", lambda: group if size > 1 else None)
        loader = data.Loader(images(), seed=3, transform=AUGMENT, mix=mix, threads=rank, **SAMPLERS[name])
        loader_module.pad_batches(loader, 1)
        loader.epoch, loader.position = 2, position
        return [[np.array(part[: part._batch.samples] if size > 1 else part) for part in batch] for batch in loader]

    expected = epoch(0)[1:]
    assert_equal(epoch(1), expected)
    for size in (2, 3):
        by_step = zip(*(epoch(1, rank, size) for rank in range(size)), strict=True)
        for shards, batch in zip(by_step, expected, strict=True):
            assert_equal(shards, [batch])


def indices(epoch=0, **options):
    loader = data.Loader(np.arange(41), seed=1, **options)
    loader.epoch = epoch
    batches = [batch.tolist() for batch in loader]
    assert len(batches) == len(loader)
    return batches


def test_what_each_sampler_draws():
    drawn = {name: np.concatenate(indices(**options)).tolist() for name, options in SAMPLERS.items()}
    assert drawn["sequential"] == sorted(drawn["random"][:41]) == sorted(drawn["buckets"]) == list(range(41))
    assert len(drawn["random"]) == 97 and len(set(drawn["batches"])) < 41
    assert sorted(drawn["subset"]) == list(range(0, 41, 2)) != drawn["subset"]
    assert drawn["list"] == [5, 5, 40, 40, 0, 7, 9, 9, 3]
    assert indices(**SAMPLERS["lists"]) == SAMPLERS["lists"]["batch_sampler"]
    assert indices(1, **SAMPLERS["weighted"]) != indices(0, **SAMPLERS["weighted"])
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 8000)))
    np.testing.assert_allclose(counts / 8000, [0.25, 0, 0.75], atol=0.03)
    assert sorted(data.WeightedRandomSampler([1, 0, 3, 9], 3, replacement=False)) == [0, 2, 3]


def test_buckets_need_little_padding_and_drop_no_particular_length():
    def padding(batches):
        return sum((LENGTHS[batch].max() - LENGTHS[batch]).sum() for batch in batches)

    buckets = data.BucketBatchSampler(LENGTHS, 4, drop_last=True)
    assert 4 * padding(indices(batch_sampler=buckets)) < padding(indices(batch_size=4, shuffle=True))
    assert (
        len({index for epoch in range(4) for batch in indices(epoch, batch_sampler=buckets) for index in batch}) == 41
    )
    in_order = np.concatenate(indices(batch_sampler=data.BucketBatchSampler(LENGTHS, 4, shuffle=False, pool=1)))
    assert LENGTHS[in_order].tolist() == sorted(LENGTHS, reverse=True)


def test_a_sample_that_is_drawn_again_is_augmented_anew():
    ((x, _),) = data.Loader(images(), seed=0, transform=AUGMENT, sampler=[7] * 8)
    assert len({image.tobytes() for image in x}) > 5
    np.testing.assert_array_equal(x[0], next(iter(data.Loader(images(), seed=0, transform=AUGMENT)))[0][7])


def test_pytorchs_samplers_and_collate_functions_work():
    torch = pytest.importorskip("torch")
    peer = torch.utils.data
    sampler = peer.DistributedSampler(range(41), num_replicas=1, rank=0)
    found = indices(5, batch_sampler=peer.BatchSampler(sampler, 8, drop_last=False))
    assert sampler.epoch == 5 and np.concatenate(found).tolist() == list(sampler)
    assert indices(sampler=peer.WeightedRandomSampler(torch.eye(41)[3], 2)) == [[3, 3]]
    texts = peer.Subset([torch.ones(length) for length in (1, 3, 2)], [0, 1])
    (batch,) = data.Loader(texts, collate_fn=torch.nn.utils.rnn.pad_sequence)
    assert batch.tolist() == [[1, 1], [0, 1], [0, 1]]


def test_collate_fn_gets_the_samples_and_a_seeded_generator():
    def collate(samples, rng):
        return [sample.tokens for sample in samples], rng.random()

    text = collections.namedtuple("Text", "tokens")
    texts = data.Subset([text([1] * length) for length in range(5)], range(5))
    first, again = (list(data.Loader(texts, 2, seed=0, collate_fn=collate, threads=threads)) for threads in (0, 2))
    assert first == again and first[1][0] == [[1, 1], [1, 1, 1]] and len({draw for _, draw in first}) == 3
    options = {"batch_size": 8, "seed": 0, "transform": AUGMENT}
    assert_equal(data.Loader(images(), collate_fn=data.default_collate, **options), data.Loader(images(), **options))
    photos = [np.zeros((4, width, 3), np.uint8) for width in (4, 8)]
    (batch,) = data.Loader(photos, transform=T.Resize(2), collate_fn=list)
    assert [image.shape for image in batch] == [(3, 2, 2), (3, 2, 4)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0], "shuffle": True}, "no shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "no batch_size"),
        ({"sampler": iter([0])}, "__len__"),
        ({"sampler": []}, "gives nothing"),
        ({"sampler": [41]}, "no sample 41"),
        ({"sampler": [0.5]}, "integers"),
        ({"sampler": [True, False]}, "integers"),
        ({"sampler": [[0, 1], [2]]}, "integers"),
        ({"batch_sampler": [0, 1]}, "each batch"),
        ({"batch_sampler": [[0], []]}, "empty batch"),
        ({"sampler": data.WeightedRandomSampler([1, 2, 3], 41)}, "3 weights"),
        ({"batch_sampler": data.BucketBatchSampler([1, 2], 2)}, "2 lengths"),
        ({"collate_fn": lambda samples: None}, "returned None"),
        ({"transform": lambda image: image, "mix": T.RandomFlip()}, "mix is a MixUp"),
        ({"transform": T.MixUp()}, "mix="),
        ({"mix": T.MixUp(num_classes=2)}, "label 2"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ln.LionetError, match=message):
        list(data.Loader(images(), **options))


def test_mixup_and_cutmix_follow_their_definitions():
    x, y = np.random.default_rng(0).random((5, 2, 9, 7), np.float32), np.arange(5)
    for seed in range(10):
        mixed, targets = T.MixUp(num_classes=6)(x, y, rng=np.random.default_rng(seed))
        share = np.random.default_rng(seed).beta(1, 1)
        np.testing.assert_allclose(mixed, share * x + (1 - share) * np.roll(x, 1, 0), atol=1e-6)
        np.testing.assert_allclose(targets, share * np.eye(6)[y] + (1 - share) * np.eye(6)[np.roll(y, 1)], atol=1e-6)
        mixed, targets = T.CutMix()(x, np.eye(5), rng=np.random.default_rng(seed))
        box = (mixed != x)[0, 0]
        np.testing.assert_array_equal(box, np.outer(box.any(1), box.any(0)))
        np.testing.assert_array_equal(mixed, np.where(box, np.roll(x, 1, 0), x))
        np.testing.assert_allclose(targets[2], [0, box.mean(), 1 - box.mean(), 0, 0], atol=1e-6)
        assert targets.dtype == mixed.dtype == np.float32


@pytest.fixture
def photos(tmp_path):
    for number in range(6):
        (tmp_path / "bc"[number % 2]).mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (160, 160, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "bc"[number % 2] / f"{number}.jpg")
    return data.open(tmp_path)


@pytest.mark.parametrize("transform", [None, AUGMENT, T.RandomResizedCrop(8)])
def test_subsets_and_concatenations_load_like_the_whole(photos, transform):
    for whole in (images(6), photos):
        parts = [data.Subset(whole, [0, 1]), data.Subset(data.Subset(whole, [5, 4, 3, 2]), range(3, -1, -1))]
        expected = list(data.Loader(whole, 4, shuffle=True, seed=0, transform=transform))
        for made in (data.ConcatDataset(parts), pickle.loads(pickle.dumps(data.Subset(whole, range(6))))):
            assert isinstance(made, data.ImageDataset) and made.classes == whole.classes
            assert made.labels.tolist() == whole.labels.tolist() and made.describe(-1) == whole.describe(5)
            assert_equal(data.Loader(made, 4, shuffle=True, seed=0, transform=transform), expected)


def test_a_home_made_wrapper_takes_transforms():
    jitter = T.Compose(T.ColorJitter(0.5), T.RandomFlip())
    wrapped = [images()[index] for index in range(41)]
    assert_equal(data.Loader(wrapped, seed=0, transform=jitter), data.Loader(images(), seed=0, transform=jitter))


def test_concatenation_matches_classes_by_name():
    both = data.ConcatDataset([images(2, "cb"), images(2, "ac")])
    assert both.classes == ("a", "b", "c") and [both[index][1] for index in range(4)] == [2, 1, 0, 2]
    assert next(iter(data.Loader(both, sampler=[3, 0, 2, 1])))[1].tolist() == [2, 2, 0, 1]
    table = Table(np.eye(2, dtype=np.float32), np.arange(2), "ba", "xy")
    rows = data.ConcatDataset([data.Subset(table, [1]), Table(table.features, table.labels, "ac", "xy")])
    assert rows.labels.tolist() == [0, 0, 2] and rows.columns == ("x", "y") and rows[0][0].tolist() == [0, 1]
    assert list(map(list, data.Loader(data.ConcatDataset([[1, 2], [], np.array([3])])))) == [[1, 2, 3]]
    with pytest.raises(ln.DataError, match="others number them"):
        data.ConcatDataset([images(2, "ab"), images(2, "01")])


def test_random_split():
    labels = np.repeat(np.arange(5), [50, 50, 50, 50, 4])
    arrays = (np.arange(204), labels)
    for seed in range(5):
        train, val = data.random_split(arrays, [0.8, 0.2], seed=seed, stratify=True)
        assert (len(train), len(val)) == (164, 40) and sorted([*train.indices, *val.indices]) == list(range(204))
        assert np.bincount(labels[val.indices])[4] == 1
        assert np.abs(np.bincount(labels[val.indices])[:4] - 10).max() <= 1
    first, again, other = (data.random_split(arrays, [4, 200], seed=seed)[0].indices.tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert next(iter(data.Loader(val)))[0].tolist() == val.indices.tolist()
    with pytest.raises(ln.ArgumentError, match="add up to 204"):
        data.random_split(arrays, [100, 100])
