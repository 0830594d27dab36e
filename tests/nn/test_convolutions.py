import numpy as np
import pytest
from support.training import drawn
from support.twins import assert_like_differences, assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn

pytestmark = pytest.mark.usefixtures("reference")

LINE, IMAGES = drawn(2, 4, 11), drawn(2, 3, 7, 6)


@pytest.mark.parametrize(
    "settings",
    [{}, {"stride": 2, "padding": 2, "bias": False}, {"padding": "same", "dilation": 2}, {"groups": 2, "stride": (3,)}],
)
def test_conv1d(settings):
    assert_like_differences(nn.Conv1d(6, 3, **settings), LINE)
    assert_like_torch(nn.Conv1d(6, 3, **settings), torch_module().nn.Conv1d(4, 6, 3, **settings), LINE)


def test_conv1d_pads_each_end_as_asked():
    causal = nn.Conv1d(2, 3, padding=(2, 0))
    y = causal(LINE)
    np.testing.assert_allclose(
        y, nn.functional.conv1d(np.pad(LINE, [(0, 0), (0, 0), (2, 0)]), causal.weight, causal.bias)
    )


@pytest.mark.parametrize("settings", [{}, {"stride": 3, "padding": 1, "output_padding": 2, "groups": 2, "dilation": 2}])
def test_conv_transpose1d(settings):
    assert_like_differences(nn.ConvTranspose1d(6, 3, **settings), LINE)
    assert_like_torch(
        nn.ConvTranspose1d(6, 3, **settings), torch_module().nn.ConvTranspose1d(4, 6, 3, **settings), LINE
    )


def test_separable_convolution():
    torch, window = torch_module(), {"stride": 2, "padding": 1}
    twin = torch.nn.Sequential()
    twin.depthwise = torch.nn.Conv2d(3, 6, 3, groups=3, bias=False, **window)
    twin.pointwise = torch.nn.Conv2d(6, 5, 1)
    assert_like_torch(nn.SeparableConv2d(5, 3, multiplier=2, **window), twin, IMAGES)
    assert_like_differences(nn.SeparableConv2d(5, 3, multiplier=2, **window), IMAGES)


def test_convolutions_run_on_generated_kernels(native):
    assert_native(nn.Sequential(nn.Conv1d(4, 3, padding=1), nn.ConvTranspose1d(2, 2, stride=2)), LINE)
    assert_native(nn.SeparableConv2d(5, 3, padding="same"), IMAGES)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.Conv1d(4, 6, 3), r"write Conv1d\(out, kernel\)"),
        (lambda: nn.Conv1d(4, (3, 3)), "one number for a sequence"),
        (lambda: nn.Conv1d(4, 3, padding=(1, 2, 3)), "before, after"),
        (lambda: nn.Conv1d(4, 3)(IMAGES), r"\(batch, channels, length\)"),
        (lambda: nn.Conv1d(4, 12)(LINE), "does not fit"),
        (lambda: nn.Conv1d(3, 3, groups=3)(LINE), "3 groups"),
        (lambda: nn.ConvTranspose1d(4, 3, output_padding=1), "output_padding"),
        (lambda: nn.functional.conv1d(LINE, IMAGES), "three axes"),
        (lambda: nn.SeparableConv2d(4, 3, multiplier=0), "multiplier"),
        (lambda: nn.SeparableConv2d(4, 3)(LINE), "expected images"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()
