"""The loader on images: what it gives, its randomness, damage and memory."""

import shutil
import tracemalloc
import weakref

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet import data
from lionet._data.loading import prefetch
from lionet.data import transforms as T


def smooth(number, height=40, width=48):
    coarse = np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def path_of(folder, number):
    return folder / "train" / "ab"[number >= 5] / f"{number:03}.jpg"


def write_photos(folder, count=11):
    for number in range(count):
        path_of(folder, number).parent.mkdir(parents=True, exist_ok=True)
        smooth(number).save(path_of(folder, number), quality=90)
    return folder


def damage(folder, *numbers):
    for number in numbers:
        path_of(folder, number).write_bytes(path_of(folder, number).read_bytes()[:-200])


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path)


def speckle(image, rng):
    image[rng.integers(8)] = rng.integers(256)
    return image


AUGMENT = T.Compose(
    T.RandomResizedCrop(24), T.RandomRotation(9), T.ColorJitter(0.3, hue=0.1), speckle, T.RandomFlip(), T.RandomCrop(20)
)


def epoch_of(loader):
    return [np.concatenate(parts) for parts in zip(*loader, strict=True)]


def test_batches_hold_the_files_pixels(photos):
    dataset = data.open(photos, "train")
    x, y = epoch_of(data.Loader(dataset, 4))
    pixels = np.stack([Image.open(path_of(photos, number)) for number in range(11)]).transpose(0, 3, 1, 2)
    assert (x.dtype, y.dtype, y.tolist()) == (np.float32, np.int64, [0] * 5 + [1] * 6)
    np.testing.assert_array_equal(x, pixels / np.float32(255))
    x, _ = epoch_of(data.Loader(dataset, 4, transform=T.Compose(T.CenterCrop(20), T.Normalize(0.5, 0.25))))
    np.testing.assert_allclose(x, (pixels[..., 10:30, 14:34] / 255 - 0.5) / 0.25, atol=1e-6)


@pytest.mark.parametrize("orientation", [1, 2, 3, 6, 8])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("step", [T.Resize(200), T.Resize(90), T.Resize((20, 30)), T.RandomResizedCrop(32)], ids=repr)
def test_decoding_at_a_smaller_scale_gives_the_same_picture(photos, step, mode, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    smooth(0, 301, 403).convert(mode).save(path_of(photos, 0), quality=95, exif=exif)
    quick, _ = next(iter(data.Loader(data.open(photos, "train"), 1, transform=step, seed=1)))
    (whole,) = data.Loader([data.read_image(path_of(photos, 0))], transform=step, seed=1)
    assert quick.shape == whole.shape
    assert np.abs(quick - whole).mean() <= (0 if isinstance(step, T.Resize) else 1.5 / 255)


@pytest.mark.parametrize(("threads", "prefetch", "size"), [(1, 0, 4), (2, 2, 4), (7, 5, 3), (3, 1, 64)])
def test_the_data_is_the_same_for_any_threads_and_batch_size(photos, threads, prefetch, size):
    options = {"shuffle": True, "seed": 3, "transform": AUGMENT}
    alone = data.Loader(data.open(photos, "train"), 4, threads=0, **options)
    together = data.Loader(data.open(photos, "train"), size, threads=threads, prefetch=prefetch, **options)
    for _ in range(2):
        np.testing.assert_equal(epoch_of(together), epoch_of(alone))


@pytest.mark.parametrize("transform", [T.RandomRotation(90), lambda image, rng: rng.random(image.shape)])
def test_no_randomness_repeats_across_samples_epochs_or_seeds(transform):
    copies = [np.asarray(smooth(0, 128, 128))] * 6
    loaders = [data.Loader(copies, 2, seed=seed, transform=transform, threads=3) for seed in (0, 1)]
    seen = {image.tobytes() for loader in loaders for _ in range(2) for batch in loader for image in batch}
    assert len(seen) == 24


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomCrop(28, padding=4), T.RandomFlip(), T.Normalize(0.3, 0.4)],
        [T.RandomFlip(vertical=True), T.CenterCrop((21, 24)), T.RandomCrop((20, 9))],
        [T.SubtractMean(np.arange(784).reshape(28, 28) / 4), T.RandomCrop(24, padding=1), T.RandomFlip()],
    ],
)
def test_whole_batches_from_memory_equal_one_image_at_a_time(steps):
    dataset = data.fashion_mnist_slice("test")
    quick, slow = (
        epoch_of(data.Loader(dataset, 300, shuffle=True, seed=2, transform=T.Compose(*first, *steps)))
        for first in ([], [lambda image: image])
    )
    np.testing.assert_equal(quick, slow)
    assert quick[0].flags.c_contiguous
    np.testing.assert_array_equal(dataset.images, data.fashion_mnist_slice("test").images)


@pytest.mark.parametrize("position", [0, 2, 4])
@pytest.mark.parametrize("is_plain", [False, True])
def test_a_loop_resumes_at_any_batch(photos, position, is_plain):
    dataset, transform = ((np.arange(11),), None) if is_plain else (data.open(photos, "train"), AUGMENT)
    unbroken, resumed = (data.Loader(dataset, 3, shuffle=True, seed=1, transform=transform) for _ in range(2))
    _, second, third = (list(unbroken) for _ in range(3))
    resumed.epoch, resumed.position = 1, position
    np.testing.assert_equal(list(resumed), second[position:])
    np.testing.assert_equal(list(resumed), third)
    resumed.position = 5
    with pytest.raises(ln.ArgumentError, match="past the end"):
        iter(resumed)


def test_a_damaged_file_is_named_at_its_batch(photos):
    damage(photos, 7, 6)
    batches = iter(data.Loader(data.open(photos, "train"), 4, transform=AUGMENT, threads=4))
    assert len(next(batches)[0]) == 4
    with pytest.raises(ln.DataError, match=r"006\.jpg is damaged"):
        next(batches)


def test_damaged_files_are_skipped_on_request_and_counted(photos):
    expected = epoch_of(data.Loader(data.open(photos, "train"), 2, transform=AUGMENT, seed=0))
    damage(photos, 0, 4, 5)
    with pytest.raises(ln.DataError, match="--skip-damaged"):
        list(data.Loader(data.open(photos, "train"), 2, transform=AUGMENT))
    loader = data.Loader(data.open(photos, "train"), 2, transform=AUGMENT, seed=0, skip_damaged=True)
    np.testing.assert_equal(epoch_of(loader), [np.delete(part, [0, 4, 5], axis=0) for part in expected])
    assert [position for position, _ in loader.numbered()] == [0, 1, 3, 4, 5]
    assert (len(loader.damaged), list(loader.damaged)) == (3, [0, 4, 5])
    assert "004.jpg is damaged" in loader.damaged[4]
    damage(photos, *range(11))
    with pytest.raises(ln.DataError, match="every sample is damaged"):
        list(loader)


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (None, ln.DataError, r"000\.jpg has shape \(3, 40, 48\) where .*002\.jpg has \(3, 9, 9\).*resizes or crops"),
        (T.RandomCrop(20), ln.ShapeError, r"002\.jpg: RandomCrop.* does not fit"),
    ],
)
def test_an_image_of_the_wrong_size_is_named_and_never_skipped(photos, transform, error, message):
    smooth(2, 9, 9).save(path_of(photos, 2))
    with pytest.raises(error, match=message):
        list(data.Loader(data.open(photos, "train"), transform=transform, skip_damaged=True))


def test_own_samples_keep_their_other_parts_and_their_pixels():
    images = np.stack([smooth(number) for number in range(3)])
    before = images.copy()

    def blacken(image):
        image[0] = 0
        return image

    for dataset in (
        (images, [4, 5, 6], np.eye(3)),
        [(Image.fromarray(images[i]), i + 4, np.eye(3)[i]) for i in range(3)],
    ):
        ((x, y, extra),) = data.Loader(dataset, transform=blacken)
        assert (x[:, :, 0].max(), y.tolist(), extra.tolist()) == (0, [4, 5, 6], np.eye(3).tolist())
        np.testing.assert_array_equal(x[:, :, 1:], before.transpose(0, 3, 1, 2)[:, :, 1:] / np.float32(255))
    np.testing.assert_array_equal(images, before)


def test_batches_that_were_handed_out_never_change(photos):
    loader = data.Loader(data.open(photos, "train"), 2, shuffle=True, transform=AUGMENT)
    kept = [(x[1:], x[1:].copy()) for _ in range(4) for x, _ in loader]  # only views hold the batches
    for view, copy in kept:
        np.testing.assert_array_equal(view, copy)


def test_a_thread_that_stalls_after_its_task_holds_no_batch(photos, monkeypatch):
    stalled, run = [], prefetch._BatchFuture.run
    monkeypatch.setattr(prefetch._BatchFuture, "run", lambda self, *task: (stalled.append(self), run(self, *task)))
    loader = data.Loader(data.open(photos, "train"), 2, transform=T.Resize((8, 8)), threads=2)
    batches = [weakref.ref(x) for x, _ in loader]
    assert stalled and all(batch() is None for batch in batches)


def test_memory_stays_flat_on_ten_times_the_data(tmp_path):
    def peak(copies):
        folder = write_photos(tmp_path / str(copies), 64)
        for copy in range(1, copies):
            for name in "ab":
                shutil.copytree(folder / "train" / name, folder / "train" / f"{name}{copy}")
        loader = data.Loader(data.open(folder, "train"), 8, transform=T.Resize((128, 128)), threads=4)
        next(iter(loader))  # imports the decoders
        # Paths are interned, so one epoch may see Python rebuild that table, which takes megabytes in a long run.
        return min(epoch_peak(loader, 64 * copies) for _ in range(2))

    def epoch_peak(loader, samples):
        tracemalloc.start()
        try:
            assert sum(len(y) for _, y in loader) == samples
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    batch = 8 * 3 * 128 * 128 * 4
    assert batch < peak(1) < 5 * batch  # two ahead, one awaited, one in use, and the threads' scratch
    assert batch < peak(10) < 5 * batch
