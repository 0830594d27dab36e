import colorsys
import json

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet import data
from lionet._data.transforms import native
from lionet.data import transforms as T

ROUNDING = 0.501
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(height=20, width=30, channels=3):
    return np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)


def coordinates(height, width):
    """An image whose first two channels tell the row and the column."""
    return np.stack([*np.indices((height, width)), np.ones((height, width))], axis=2).astype(np.uint8)


def exactly_resized(image, size, box=None):
    """Pillow's result in floats, as with bytes it also rounds between its two passes."""
    planes = [Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in np.moveaxis(image, 2, 0)]
    return np.stack([plane.resize((size[1], size[0]), Image.Resampling.BILINEAR, box) for plane in planes], axis=2)


def outcomes(transform, image, count=400):
    """What a loader makes of so many copies, as (count, height, width, channels) from 0 to 255."""
    (batch,) = data.Loader([image] * count, count, transform=transform, threads=0)
    return np.rint(np.moveaxis(batch, -3, -1) * 255).astype(int)


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [((20, 30), 10, (10, 15)), ((31, 20), 40, (62, 40)), ((20, 30), (7, 50), (7, 50)), ((20, 30), 20, (20, 30))],
)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resize_is_pillows(shape, size, expected, channels):
    image = noise(*shape, channels)
    np.testing.assert_allclose(T.Resize(size)(image), exactly_resized(image, expected), atol=ROUNDING)
    np.testing.assert_allclose(T.Resize(size)(image / 255), exactly_resized(image, expected) / 255, atol=1e-6)


def test_resizing_any_part_of_any_layout_is_pillows():
    rng = np.random.default_rng(0)
    for _ in range(300):
        height, width, *size = (int(70 ** rng.random()) for _ in range(4))
        image = noise(height, width, rng.integers(1, 5))[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
        top, bottom = np.sort(rng.choice(8 * height + 1, 2, replace=False)) / 8
        left, right = np.sort(rng.choice(8 * width + 1, 2, replace=False)) / 8
        resized = native.resize(image, (top, left, bottom - top, right - left), size)
        np.testing.assert_allclose(resized, exactly_resized(image, size, (left, top, right, bottom)), atol=ROUNDING)


@pytest.mark.parametrize("options", [{"horizontal": False}, {"vertical": True}])
def test_normalising_is_right_at_every_width_and_flip(options):
    for width in range(1, 35):
        crop = T.Compose(T.RandomCrop((3, width)), T.RandomFlip(**options))
        for seed in range(6):
            pixels = crop(noise(5, 36), rng=np.random.default_rng(seed))
            scaled = T.Compose(crop, T.Normalize(MEAN, STD))(noise(5, 36), rng=np.random.default_rng(seed))
            np.testing.assert_allclose(scaled, (pixels / 255 - MEAN) / STD, atol=1e-6)


def test_centre_and_ten_crops():
    image = noise(9, 12)
    np.testing.assert_array_equal(T.CenterCrop((4, 6))(image), image[2:6, 3:9])
    expected = [
        crop
        for side in (image, image[:, ::-1])
        for crop in (side[:4, :4], side[:4, -4:], side[-4:, :4], side[-4:, -4:], side[2:6, 4:8])
    ]
    np.testing.assert_array_equal(outcomes(T.TenCrop(4), image, 2), [expected] * 2)
    later = T.Compose(T.TenCrop(4), T.CenterCrop(2), T.Normalize(0, 1))
    np.testing.assert_array_equal(outcomes(later, image, 1)[0], np.array(expected)[:, 1:3, 1:3])


def test_a_random_crop_reaches_every_place_equally():
    image = noise(5, 6)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    crops = outcomes(T.RandomCrop(5, padding=1), image, 2400)
    counts = [(crops == padded[y : y + 5, x : x + 5]).all((1, 2, 3)).sum() for y in range(3) for x in range(4)]
    assert sum(counts) == 2400
    assert 150 < min(counts) <= max(counts) < 250


@pytest.mark.parametrize(
    ("options", "corners"),
    [({}, {0, 1}), ({"horizontal": False, "vertical": True}, {0, 2}), ({"vertical": True}, {0, 1, 2, 3})],
)
def test_flips_are_fair_and_independent(options, corners):
    flipped = outcomes(T.RandomFlip(**options), np.array([[0, 1], [2, 3]], np.uint8), 1000)
    found, counts = np.unique(flipped[:, 0, 0, 0], return_counts=True)
    assert set(found) == corners
    np.testing.assert_allclose(counts, 1000 / len(corners), atol=60)


def test_a_random_resized_crop_keeps_to_its_scale_and_ratio():
    crops = outcomes(T.RandomResizedCrop(50, scale=(0.1, 0.3), ratio=(1, 2)), coordinates(200, 250))
    rows, columns = ((crops[:, -1, -1, axis] - crops[:, 0, 0, axis]) * 50 / 49 for axis in (0, 1))
    shares, ratios = rows * columns / 50_000, columns / rows
    np.testing.assert_allclose([shares.min(), shares.max()], [0.1, 0.3], atol=0.01)
    np.testing.assert_allclose([ratios.min(), np.median(ratios), ratios.max()], [1, 2**0.5, 2], atol=0.07)
    assert crops[..., :2].min() <= 2 and crops[..., 0].max() >= 197 and crops[..., 1].max() >= 247


def test_a_random_resized_crop_that_never_fits_takes_the_middle():
    image = noise(4, 200)
    np.testing.assert_array_equal(T.RandomResizedCrop(4, scale=(1, 1), ratio=(1, 1))(image), image[:, 98:102])


def test_rotation_turns_anticlockwise_within_its_range():
    np.testing.assert_array_equal(T.RandomRotation((90, 90))(noise(8, 8)), np.rot90(noise(8, 8)))
    turned = outcomes(T.RandomRotation(30), coordinates(61, 61), 200)
    angles = np.degrees(np.arcsin((turned[:, 30, 55, 0] - turned[:, 30, 5, 0]) / 50))
    np.testing.assert_allclose([angles.min(), angles.max()], [-30, 30], atol=3)


def test_colour_jitter_spans_each_amount():
    def span(values):
        return [values.min(), values.max()]

    greys = np.array([[[50] * 3, [150] * 3]], np.uint8)
    np.testing.assert_allclose(span(outcomes(T.ColorJitter(brightness=0.5), greys)[:, 0, 1]), [75, 225], atol=3)
    np.testing.assert_allclose(span(outcomes(T.ColorJitter(contrast=0.4), greys)[:, 0, 1]), [130, 170], atol=2)
    green = np.array([[[80, 160, 80]]], np.uint8)
    saturated = outcomes(T.ColorJitter(saturation=0.5), green)[:, 0, 0]
    np.testing.assert_allclose(span(saturated[:, 1] - saturated[:, 0]), [40, 120], atol=3)
    hues = np.array([colorsys.rgb_to_hsv(*rgb)[0] for rgb in outcomes(T.ColorJitter(hue=0.1), green)[:, 0, 0]])
    np.testing.assert_allclose(span(hues - 1 / 3), [-0.1, 0.1], atol=0.01)
    np.testing.assert_array_equal(T.ColorJitter()(noise()), noise())
    np.testing.assert_array_equal(T.ColorJitter(saturation=1, hue=0.5)(noise(channels=1)), noise(channels=1))


def test_scalings_follow_their_formulas():
    image, mean = noise(8, 8), np.random.default_rng(1).uniform(0, 255, (8, 8, 3))
    for transform, expected in [
        (T.Normalize(MEAN, STD), (image / 255 - MEAN) / STD),
        (T.Normalize(0.5, STD), (image / 255 - 0.5) / STD),
        (T.SubtractMean(mean), (image - mean) / 255),
        (T.Compose(T.CenterCrop(4), T.SubtractMean(mean, scale=0.01)), (image - mean)[2:6, 2:6] * 0.01),
        (T.Compose(T.SubtractMean(mean), T.CenterCrop(4)), (image - mean)[2:6, 2:6] / 255),
        (T.Compose(T.SubtractMean(mean), T.Normalize(0, STD)), (image - mean) / 255 / STD),
        (T.Compose(lambda pixels: pixels / 255, T.SubtractMean(mean)), (image - mean) / 255),
    ]:
        (batch,) = data.Loader([image], transform=transform)
        assert batch.dtype == transform(image).dtype == np.float32
        np.testing.assert_allclose(transform(image), expected, atol=1e-6)
        np.testing.assert_array_equal(batch[0].transpose(1, 2, 0), transform(image))


def test_a_call_follows_its_generator_or_the_global_seed_and_copies():
    image, crop = noise(), T.RandomCrop(4)
    np.testing.assert_array_equal(*(crop(image, rng=np.random.default_rng(5)) for _ in range(2)))
    ln.seed(1)
    first, second = crop(image), crop(image)
    ln.seed(1)
    assert np.array_equal(crop(image), first) and not np.array_equal(first, second)
    assert not np.shares_memory(first, image)
    palette = Image.fromarray(image).quantize()
    np.testing.assert_array_equal(T.Compose()(palette), palette.convert("RGB"))


def test_a_stored_transform_does_the_same():
    transform = T.Compose(
        T.Resize(24),
        T.Compose([T.Resize((22, 22)), T.RandomRotation(10), T.RandomResizedCrop(20, scale=(0.5, 1))]),
        T.ColorJitter(0.1, 0.2, 0.3, 0.1),
        T.RandomCrop(18, padding=np.int64(2)),
        T.RandomFlip(vertical=True),
        T.CenterCrop(16),
        T.TenCrop(8),
        T.SubtractMean(noise(8, 8), scale=0.5),
        T.Normalize(np.array(MEAN), 0.3),
    )
    config, arrays = T.to_config(transform)
    restored = T.from_config(json.loads(json.dumps(config)), {name: ln.tensor(a) for name, a in arrays.items()})
    assert repr(restored) == repr(transform)
    np.testing.assert_array_equal(*(each(noise(), rng=np.random.default_rng(0)) for each in (transform, restored)))
    with pytest.raises(ln.ArgumentError, match="flipud is code of your own"):
        T.to_config(T.Compose(np.flipud))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("Resize", "list of steps"),
        ([{"name": "from_config"}], "is none of"),
        ([{"name": ["Resize"]}], "is none of"),
        ([{"name": "Resize"}], "size"),
        ([{"name": "Resize", "size": 10**9}], "from 1 to 10000"),
        ([{"name": "Resize", "size": 4, "colour": 1}], "colour"),
        ([{"name": "SubtractMean", "mean_image": {"array": "gone"}}], "lacks its array 'gone'"),
    ],
)
def test_a_bad_stored_transform_is_refused(config, message):
    with pytest.raises(ln.DataError, match=message):
        T.from_config(config, {})


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: T.Resize(0), ln.ArgumentError, "from 1 to"),
        (lambda: T.Resize(2.5), ln.DTypeError, "integer"),
        (lambda: T.CenterCrop((3, 4, 5)), ln.ArgumentError, "1 or 2 numbers"),
        (lambda: T.RandomCrop(4, padding=-1), ln.ArgumentError, "padding"),
        (lambda: T.RandomFlip(horizontal=0.5), ln.DTypeError, "True or False"),
        (lambda: T.RandomResizedCrop(4, scale=(0.5, 2)), ln.ArgumentError, "share of the area"),
        (lambda: T.RandomRotation((5, -5)), ln.ArgumentError, "low to high"),
        (lambda: T.ColorJitter(hue=0.6), ln.ArgumentError, "at most 0.5"),
        (lambda: T.Normalize(0.5, 0), ln.ArgumentError, "above 0"),
        (lambda: T.Normalize((124, 117, 104), 58), ln.ArgumentError, "divide them by 255"),
        (lambda: T.Normalize(0, 1e-40), ln.ArgumentError, "std must be"),
        (lambda: T.SubtractMean(noise(), scale=1e40), ln.ArgumentError, "finite"),
        (lambda: T.RandomResizedCrop(4, ratio=(1e-300, 1e300)), ln.ArgumentError, "ratio must be"),
        (lambda: T.Compose(T.TenCrop(4), T.TenCrop(2))(noise()), ln.ShapeError, "several crops"),
        (lambda: T.SubtractMean(None), ln.ArgumentError, "None"),
        (lambda: T.Compose(T.RandomFlip), ln.DTypeError, r"write RandomFlip\(...\)"),
        (lambda: T.Compose(3), ln.DTypeError, "callable"),
        (lambda: T.CenterCrop(21)(noise()), ln.ShapeError, "height 20 and width 30"),
        (lambda: T.Resize(10_000)(noise(1, 30)), ln.ShapeError, "over 120,000,000 pixels"),
        (lambda: T.Normalize(MEAN, STD)(noise(channels=1)), ln.ShapeError, "3 channels, but the image has 1"),
        (lambda: T.SubtractMean(noise(8, 8))(noise()), ln.ShapeError, "does not cover"),
        (lambda: T.RandomFlip()(noise().transpose(2, 0, 1)), ln.ShapeError, "channels last"),
        (lambda: T.RandomFlip()(noise().astype(int)), ln.DTypeError, "uint8"),
        (lambda: T.Compose(lambda image: None)(noise()), ln.DTypeError, "result of <lambda>.*NoneType"),
        (lambda: T.Compose(T.Normalize(0, 1), T.ColorJitter(1))(noise()), ln.DTypeError, "before Normalize"),
    ],
)
def test_mistakes_are_explained(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_color_modes():
    image = noise()
    np.testing.assert_array_equal(T.ColorMode("RGB")(image), image)
    np.testing.assert_array_equal(T.ColorMode("BGR")(image), image[..., ::-1])
    grey = T.ColorMode("L")(image)
    np.testing.assert_allclose(grey[..., 0], np.asarray(Image.fromarray(image).convert("L"), float), atol=1)
    np.testing.assert_array_equal(T.ColorMode("BGR")(grey), np.repeat(grey, 3, axis=2))
    np.testing.assert_array_equal(T.ColorMode("L")(T.ColorMode("RGB")(grey)), grey)
    np.testing.assert_array_equal(outcomes(T.ColorMode("BGR"), image, 1)[0], image[..., ::-1])
    with pytest.raises(ln.ShapeError, match="not 4 channels"):
        T.ColorMode("RGB")(noise(channels=4))
