import itertools

import numpy as np
import pytest
from support.compare import assert_close
from support.training import drawn
from support.twins import assert_like_differences, assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("reference")

LINE, IMAGES, VOLUMES = drawn(2, 3, 11), drawn(2, 3, 6, 7), drawn(1, 2, 3, 4, 2)


@pytest.mark.parametrize("name", ["MaxPool1d", "AvgPool1d"])
@pytest.mark.parametrize("settings", [{}, {"ceil_mode": True}, {"stride": 2, "padding": 1, "ceil_mode": True}])
def test_pools_over_sequences(name, settings):
    assert_like_differences(getattr(nn, name)(3, **settings), LINE)
    assert_like_torch(getattr(nn, name)(3, **settings), getattr(torch_module().nn, name)(3, **settings), LINE)


def test_an_average_can_leave_out_the_padding():
    assert nn.AvgPool1d(2, padding=1, count_include_pad=False)([[[2, 4, 6]]]).tolist() == [[[2, 5]]]


@pytest.mark.parametrize("kind", ["Avg", "Max"])
@pytest.mark.parametrize("size", [1, (3, 7), (5, 3), (2, 2), (3, 1), (4, 3), (None, 5), (6, 7), (13, 9), 12])
def test_adaptive_pools(kind, size):
    name = f"Adaptive{kind}Pool2d"
    assert_like_differences(getattr(nn, name)(size), IMAGES)
    for images in (IMAGES, IMAGES.round()):  # the second has ties
        assert_like_torch(getattr(nn, name)(size), getattr(torch_module().nn, name)(size), images)


@pytest.mark.parametrize("name", ["AdaptiveAvgPool1d", "AdaptiveMaxPool1d"])
@pytest.mark.parametrize("size", [1, 4, 11, 15])
def test_adaptive_pools_over_sequences(name, size):
    assert_like_torch(getattr(nn, name)(size), getattr(torch_module().nn, name)(size), LINE)


def test_an_infinity_stays_in_its_adaptive_window():
    assert F.adaptive_avg_pool1d([[[1, np.inf, 3, 5, 7]]], 3).tolist() == [[[np.inf, np.inf, 6]]]


def test_global_pools():
    cases = [(nn.GlobalAvgPool1d(), LINE, np.mean), (nn.GlobalMaxPool1d(), LINE, np.max)]
    for layer, x, reduce in [*cases, (nn.GlobalMaxPool2d(), IMAGES, np.max)]:
        assert_close(layer(x), reduce(x.reshape(2, 3, -1), 2))
        assert_like_differences(layer, x)


MODES = [("nearest", None), ("nearest-exact", None), *itertools.product(["bilinear", "bicubic"], [False, True])]
TARGETS = [{"size": size} for size in (1, (6, 7), (12, 21), (5, 16))]
TARGETS += [{"scale_factor": factor} for factor in (1, 2, (5, 4), 0.6, (1.7, 3), (1.1, 2.3))]


@pytest.mark.parametrize(("mode", "align_corners"), MODES)
@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_upsample(mode, align_corners, target):
    settings = {"mode": mode, "align_corners": align_corners, **target}
    assert_like_differences(nn.Upsample(**settings), IMAGES)
    assert_like_torch(nn.Upsample(**settings), torch_module().nn.Upsample(**settings), IMAGES)


@pytest.mark.parametrize(
    ("mode", "x"), [("linear", LINE), ("nearest", LINE), ("trilinear", VOLUMES), ("nearest", VOLUMES)]
)
@pytest.mark.parametrize("factor", [2, 1.5])
def test_upsample_with_other_numbers_of_axes(mode, x, factor):
    settings = {"mode": mode, "scale_factor": factor}
    assert_like_torch(nn.Upsample(**settings), torch_module().nn.Upsample(**settings), x)


def test_a_single_pixel_fills_its_enlargement():
    assert_close(F.interpolate([[[[3.0]]]], scale_factor=(2, 3), mode="bilinear"), np.full((1, 1, 2, 3), 3, np.float32))


def test_nearest_pixels_for_every_pair_of_lengths():
    torch = torch_module()
    for old, new in itertools.product(range(1, 30), range(1, 50)):
        x = np.arange(old, dtype=np.float32).reshape(1, 1, -1)
        assert F.interpolate(x, new).tolist() == torch.nn.functional.interpolate(torch.tensor(x), new).tolist()
        under_centres = [(2 * place + 1) * old // (2 * new) for place in range(new)]
        assert F.interpolate(x, new, mode="nearest-exact").tolist() == [[under_centres]]


def test_resampling_keeps_the_type():
    assert F.interpolate(np.ones((1, 1, 2, 2), np.uint8), 3).dtype == ln.uint8
    for function in (lambda x: F.interpolate(x, 9, mode="bicubic"), lambda x: F.adaptive_avg_pool2d(x, 4)):
        y = function(ln.tensor(IMAGES, ln.float16))
        assert y.dtype == ln.float16
        assert_close(y, function(IMAGES))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("widths", [(1, 2, 0, 3), (2, -1, -2, 1), (-4, 3, 0, 0)])
def test_pad(mode, widths):
    value, their_pad = 1.5 if mode == "constant" else 0, torch_module().nn.functional.pad
    assert_like_torch(lambda x: F.pad(x, widths, mode, value), lambda x: their_pad(x, widths, mode, value), IMAGES)


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (nn.Sequential(nn.MaxPool1d(2), nn.AvgPool1d(2), nn.GlobalMaxPool1d()), LINE),
        (nn.Sequential(nn.AdaptiveAvgPool2d((4, 7)), nn.AdaptiveMaxPool2d((2, 3))), IMAGES),
        (nn.Sequential(nn.Upsample(scale_factor=2), lambda x: F.pad(x, (1, 1), "reflect")), LINE),
        (nn.Upsample((9, 7), mode="bilinear"), IMAGES),
        (nn.Upsample(scale_factor=(2, 3), mode="bilinear"), IMAGES),
    ],
)
def test_pools_run_on_generated_kernels(layer, x, native):
    assert_native(layer, x)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.MaxPool1d((2, 2)), "one number for a sequence"),
        (lambda: nn.AvgPool1d(2)(IMAGES), r"\(batch, channels, length\)"),
        (lambda: nn.GlobalMaxPool1d()(IMAGES), r"\(batch, channels, length\)"),
        (lambda: nn.AdaptiveAvgPool2d(0), "at least 1"),
        (lambda: nn.AdaptiveAvgPool2d((1, 2, 3)), "or two"),
        (lambda: nn.AdaptiveMaxPool2d(2)(IMAGES[:, :, :0]), "nothing to pool"),
        (lambda: nn.AdaptiveMaxPool2d(10**7)(IMAGES), "would give shape"),
        (lambda: nn.Upsample(), "either a size or a scale_factor"),
        (lambda: nn.Upsample(2, 2), "either a size or a scale_factor"),
        (lambda: nn.Upsample(2, mode="cubic"), "mode must be"),
        (lambda: nn.Upsample(2, align_corners=True), "align_corners"),
        (lambda: nn.Upsample(2, mode="linear")(IMAGES), "1 more axes"),
        (lambda: nn.Upsample((2, 2, 2))(IMAGES), "2 axes to resample"),
        (lambda: nn.Upsample(scale_factor=0.1)(IMAGES), "leaves no pixel"),
        (lambda: nn.Upsample(scale_factor=1e300)(IMAGES), "would give shape"),
        (lambda: F.pad(LINE, (1, 2, 3)), "before, after"),
        (lambda: F.pad(LINE, (-6, -6)), "crop more"),
        (lambda: F.pad(LINE, (1, 1), "reflect", 2), "no use for a value"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()
