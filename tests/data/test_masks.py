"""Masks move with their images."""

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet import data
from lionet.data import transforms as T

GEOMETRIC = [
    T.RandomFlip(vertical=True),
    T.CenterCrop((21, 30)),
    T.RandomCrop(32, padding=6),
    T.Resize(57),
    T.Resize((25, 70)),
    T.RandomResizedCrop(48),
    T.RandomRotation(60),
    T.TenCrop(20),
    T.Compose(T.Resize(50), T.RandomRotation(20), T.RandomCrop(40), T.RandomFlip()),
    T.Compose(T.TenCrop(30), T.RandomFlip(), T.Resize(45)),
]


def sample(number=0):
    """Blocks of the classes 0, 37 and 211, and an image whose pixels are their classes."""
    mask = np.kron(np.random.default_rng(number).choice([0, 37, 211], (3, 4)), np.ones((12, 11), np.int64))
    return np.repeat(mask[..., None], 3, axis=2).astype(np.uint8), mask


@pytest.mark.parametrize("transform", GEOMETRIC, ids=repr)
def test_a_mask_stays_on_its_image_and_gets_no_new_classes(transform):
    samples = [(*sample(number), number) for number in range(12)]
    ((x, masks, numbers),) = data.Loader(samples, transform=transform, seed=0, threads=3)
    (alone,) = data.Loader([image for image, *_ in samples], transform=transform, seed=0)
    np.testing.assert_array_equal(x, alone)
    assert numbers.tolist() == list(range(12))
    direct = transform(*sample(), rng=np.random.default_rng(1))
    np.testing.assert_array_equal(direct[0], transform(sample()[0], rng=np.random.default_rng(1)))
    for pixels, mask in ((np.rint(x[..., 0, :, :] * 255), masks), (direct[0][..., 0], direct[1])):
        assert (mask.dtype, mask.shape, set(np.unique(mask)) - {0, 37, 211}) == (np.int64, pixels.shape, set())
        is_unmixed = np.isin(pixels, [0, 37, 211])
        assert is_unmixed.mean() > 0.6
        assert (pixels == mask)[is_unmixed].mean() > 0.995  # a mixture of 0 and 211 can look like 37


@pytest.mark.parametrize("size", [(12, 9), (100, 31), (36, 44)])
def test_a_resized_mask_is_pytorchs_nearest_exact(size):
    torch = pytest.importorskip("torch")
    mask = np.random.default_rng(0).random((36, 44))
    expected = torch.nn.functional.interpolate(torch.from_numpy(mask)[None, None], size, mode="nearest-exact")
    np.testing.assert_array_equal(T.Resize(size)(sample()[0], mask)[1], expected[0, 0])


def test_masks_keep_their_type_and_layout_wherever_they_are_in_a_sample():
    image, mask = (part[:, :36] for part in sample())
    palette = Image.fromarray(mask.astype(np.uint8))
    palette.putpalette(bytes(range(256))[::-1] * 3)
    targets = {"first": np.stack([mask > 0, mask > 100]), "last": mask[..., None] / 3, "label": [1, 2]}
    steps = T.Compose(T.ColorJitter(0.5), T.RandomRotation((90, 90)), T.Normalize(0.5, 0.2))
    ((_, from_palette, got, (nested, label)),) = data.Loader(
        [(image, palette, targets, [mask << 40, 7])], transform=steps
    )
    turned = np.rot90(mask)[None]
    np.testing.assert_array_equal(from_palette, turned.astype(np.uint8), strict=True)
    np.testing.assert_array_equal(got["first"], np.stack([turned > 0, turned > 100], axis=1), strict=True)
    np.testing.assert_array_equal(got["last"], turned[..., None] / 3, strict=True)
    np.testing.assert_array_equal(nested, turned << 40, strict=True)
    assert (got["label"].tolist(), label.tolist()) == ([[1, 2]], [7])


@pytest.mark.parametrize("shape", [(18, 22), (44, 36), (5, 4), (2, 2, 36, 44)])
def test_a_target_that_cannot_follow_is_refused_only_if_pixels_move(shape):
    samples = [(sample()[0], np.ones(shape))]
    with pytest.raises(ln.ShapeError, match=r"sample 0: .* cannot follow"):
        list(data.Loader(samples, transform=T.RandomFlip(), skip_damaged=True))
    with pytest.raises(ln.ShapeError, match="height and width of its image"):
        T.RandomFlip()(*samples[0])
    ((_, target),) = data.Loader(samples, transform=T.ColorJitter(0.2))
    assert target.shape == (1, *shape)


def test_a_mask_may_already_have_the_size_that_its_image_is_resized_to():
    image, mask = sample()
    ((_, target),) = data.Loader([(image, mask[::2, ::2])], transform=T.Resize((18, 22)))
    np.testing.assert_array_equal(target[0], mask[::2, ::2])


def test_a_mask_whose_channels_could_be_anywhere_is_refused():
    with pytest.raises(ln.ShapeError, match="first or last"):
        T.RandomFlip()(np.zeros((8, 8), np.uint8), np.zeros((8, 8, 8)))


def test_a_function_moves_the_mask_if_it_takes_one():
    def shift(image, mask, rng):
        columns = rng.integers(1, 40)
        return np.roll(image, columns, axis=1), np.roll(mask, columns, axis=1)

    arrays = tuple(np.stack([part] * 4) for part in sample())
    ((x, masks),) = data.Loader(arrays, transform=T.Compose(shift, T.RandomFlip()), seed=0)
    np.testing.assert_array_equal(np.rint(x[:, 0] * 255), masks)
    assert (masks != sample()[1]).any()
    with pytest.raises(ln.DTypeError, match=r"must return \(image, mask\)"):
        T.Compose(lambda image, mask: image)(*sample())
    with pytest.raises(ln.ShapeError, match="gave a mask of shape"):
        T.Compose(lambda image, mask: (image[1:], mask))(*sample())


@pytest.mark.parametrize("move", [np.fliplr, lambda image: image[2:], lambda image: np.roll(image, 3, axis=0) / 255])
def test_a_function_that_would_leave_the_mask_behind_is_refused(move):
    with pytest.raises(ln.ArgumentError, match="parameter named mask"):
        list(data.Loader([sample()], transform=move))


@pytest.mark.parametrize("change", [lambda image: image / 255, lambda image: image[..., ::-1], np.zeros_like])
def test_a_function_of_colours_leaves_the_mask_alone(change):
    ((_, masks),) = data.Loader([sample()], transform=change)
    np.testing.assert_array_equal(masks[0], sample()[1])
