"""The transforms of the strong recipe, against Pillow, NumPy and torchvision's formulas."""

import json
import math

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import lionet as ln
from lionet._data.transforms.rand_augment import OPERATIONS
from lionet.data import transforms as T

PHOTO = np.random.default_rng(0).integers(20, 220, (30, 44, 3), np.uint8)


def torchvision_affine(image, angle=0, shift=(0, 0), scale=1, shear=(0, 0), centre=None, resample=0):
    """The closed form of the inverse matrix that torchvision documents."""
    turn, across, down = map(math.radians, (angle, *shear))
    a, c = math.cos(turn - down) / math.cos(down), math.sin(turn - down) / math.cos(down)
    b, d = -a * math.tan(across) - math.sin(turn), -c * math.tan(across) + math.cos(turn)
    x, y = centre or (image.width / 2, image.height / 2)
    rows = np.array([[d, -b], [-c, a]]) / scale
    offsets = rows @ [-x - shift[0], -y - shift[1]] + [x, y]
    return image.transform(image.size, Image.Transform.AFFINE, [*rows[0], offsets[0], *rows[1], offsets[1]], resample)


@pytest.mark.parametrize("size", [(7, 9), (30, 20), (61, 100), (1, 1)])
@pytest.mark.parametrize("channels", [1, 3])
def test_bicubic_is_pillows_float_result_rounded_once(size, channels):
    image = np.where(PHOTO[..., :channels] > 120, 255, 0).astype(np.uint8)  # edges, where it overshoots
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1)]
    expected = np.stack([plane.resize(size[::-1], Image.Resampling.BICUBIC) for plane in planes], 2)
    assert np.abs(T.Resize(size, "bicubic")(image) - expected.clip(0, 255)).max() < 0.501
    np.testing.assert_allclose(T.Resize(size, "bicubic")(image.astype(np.float32)), expected)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_of_rand_augment(name, sign):
    image, level = Image.fromarray(PHOTO), sign * 20 / 30
    shear = math.degrees(math.atan(0.3 * level))
    expected = {
        "Identity": image,
        "ShearX": torchvision_affine(image, shear=(shear, 0), centre=(0, 0)),
        "ShearY": torchvision_affine(image, shear=(0, shear), centre=(0, 0)),
        "TranslateX": torchvision_affine(image, shift=(sign * 13, 0)),
        "TranslateY": torchvision_affine(image, shift=(0, sign * 9)),
        "Rotate": image.rotate(sign * 20),
        "Posterize": ImageOps.posterize(image, 5),
        "Solarize": ImageOps.solarize(image, 85),
        "AutoContrast": ImageOps.autocontrast(image),
        "Equalize": ImageOps.equalize(image),
    }.get(name) or getattr(ImageEnhance, name)(image).enhance(1 + sign * 0.6)
    found = T.RandAugment(1, 20)._apply(PHOTO, [(OPERATIONS.index(name) + 0.5) / 14, 0.5 - sign / 4])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_random_affine(interpolation):
    transform = T.RandomAffine((10, 30), (0.25, 0.1), (0.5, 1.5), (0, 20, -10, 0), interpolation)
    resample = Image.Resampling[interpolation.upper()]
    expected = torchvision_affine(Image.fromarray(PHOTO), 15, (9, -3), 1.25, (10, -5), resample=resample)
    np.testing.assert_array_equal(transform._apply(PHOTO, [0.25, 0.9, 0, 0.75, 0.5, 0.5]), expected)


def test_masks_move_with_their_images():
    mask = PHOTO[..., 0].astype(np.int64)
    for seed in range(10):
        image, moved = T.RandomAffine(40, (0.2, 0.2), (0.7, 1.3), 15)(PHOTO, mask, rng=np.random.default_rng(seed))
        np.testing.assert_array_equal(moved, image[..., 0].astype(np.int64), strict=True)
    draws = [5.5 / 14, 0.1, 1.5 / 14, 0.9]  # a rotation, and a shear
    image, (moved,) = T.RandAugment()._apply_with_masks(PHOTO, [mask[..., None]], draws)
    np.testing.assert_array_equal(moved, image[..., :1])
    for step in (T.RandomErasing(1), T.GaussianBlur(3)):
        np.testing.assert_array_equal(step(PHOTO, mask)[1], mask)


def test_gaussian_blur_is_a_convolution_with_reflected_edges():
    kernel = np.exp(-(np.arange(-1, 2)[:, None] ** 2 + np.arange(-3, 4) ** 2) / (2 * 1.5**2))
    padded = np.pad(PHOTO, [(1, 1), (3, 3), (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 7), (0, 1))
    expected = (windows * kernel / kernel.sum()).sum((3, 4))
    assert np.abs(T.GaussianBlur((7, 3), 1.5)(PHOTO) - expected).max() < 0.501
    np.testing.assert_allclose(T.GaussianBlur((7, 3), 1.5)(PHOTO / 255), expected / 255, atol=1e-6)


def test_random_erasing_fills_one_rectangle_of_the_right_shape():
    erase, erased = T.RandomErasing(0.7, (0.1, 0.2), (1.5, 2), (1, 2, 3)), 0
    for seed in range(100):
        image = erase(PHOTO, rng=np.random.default_rng(seed))
        box = (image != PHOTO).any(2)
        if box.any():
            rows, columns = box.any(1).sum(), box.any(0).sum()
            assert box.sum() == rows * columns and (image[box] == (1, 2, 3)).all()
            assert 0.09 < box.mean() < 0.22 and 1.35 < rows / columns < 2.2
            erased += 1
    assert 55 < erased < 85


def test_erasing_in_the_batch_equals_erasing_each_image():
    steps = (T.RandAugment(), T.Normalize(0.5, 0.2), T.RandomErasing(0.8, value="random"))
    (fused,), (plain,) = (
        ln.data.Loader([PHOTO] * 8, seed=0, transform=T.Compose(*steps, *more)) for more in ([], [lambda image: image])
    )
    np.testing.assert_array_equal(fused, plain)


def test_the_new_steps_can_be_stored_and_the_old_ones_are_stored_as_before():
    transform = T.Compose(
        T.RandomResizedCrop(16, interpolation="bicubic"),
        T.RandomAffine(10, shear=5),
        T.RandAugment(3, 15),
        T.GaussianBlur(3),
        T.RandomErasing(1, value="random"),
    )
    restored = T.from_config(json.loads(json.dumps(T.to_config(transform)[0])))
    np.testing.assert_array_equal(*(each(PHOTO, rng=np.random.default_rng(0)) for each in (transform, restored)))
    assert T.to_config(T.Resize(8))[0] == [{"name": "Resize", "size": 8}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Resize(8, "lanczos"), "interpolation"),
        (lambda: T.RandAugment(magnitude=31), "magnitude"),
        (lambda: T.RandAugment()(PHOTO / 255), "before Normalize"),
        (lambda: T.RandomAffine(0, shear=90), "shear"),
        (lambda: T.RandomAffine(0, scale=(0, 1)), "scale"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.RandomErasing(1, value=0.5)(PHOTO), "after Normalize"),
        (lambda: T.MixUp()(np.zeros((2, 3)), [0, 1]), "num_classes"),
        (lambda: T.CutMix(num_classes=2)(np.zeros((2, 1, 4, 4)), np.zeros((2, 4, 4))), "labels of shape"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ln.LionetError, match=message):
        call()
