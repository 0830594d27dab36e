"""The 3-D layers."""

import numpy as np
import pytest
from support.compare import assert_close
from support.training import drawn
from support.twins import assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("reference")

VOLUMES = drawn(2, 4, 5, 6, 7)


@pytest.mark.parametrize(
    ("kernel", "settings"),
    [
        (1, {}),
        (3, {"padding": 1}),
        (3, {"padding": "same", "dilation": (2, 1, 1), "bias": False}),
        ((2, 3, 1), {"stride": (2, 1, 3), "padding": (2, 0, 1)}),
        ((3, 2, 2), {"groups": 2, "stride": 2, "dilation": 2, "padding": 1}),
        (3, {"groups": 4, "padding": (1, 2, 0), "padding_mode": "reflect"}),
    ],
)
def test_convolution(kernel, settings):
    assert_like_torch(nn.Conv3d(8, kernel, **settings), torch_module().nn.Conv3d(4, 8, kernel, **settings), VOLUMES)


@pytest.mark.parametrize(
    ("kernel", "settings"),
    [
        (2, {"stride": 2}),
        (2, {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}),
        (3, {"stride": 2, "padding": 1, "output_padding": (1, 0, 1), "bias": False}),
        ((1, 2, 3), {"stride": 3, "output_padding": 2}),
        ((3, 2, 2), {"groups": 4, "dilation": (2, 1, 3), "padding": (3, 0, 1)}),
    ],
)
def test_transposed_convolution(kernel, settings):
    twin = torch_module().nn.ConvTranspose3d(4, 8, kernel, **settings)
    assert_like_torch(nn.ConvTranspose3d(8, kernel, **settings), twin, VOLUMES)


def test_paddings_that_pytorch_lacks():
    weight = drawn(4, 4, 3, 3, 3)
    causal = F.conv3d(VOLUMES, weight, padding=((2, 0), 1, (0, 1)))
    assert_close(causal, F.conv3d(F.pad(VOLUMES, (0, 1, 1, 1, 2, 0)), weight).numpy(), tolerance=1e-5)
    assert F.conv3d(VOLUMES, weight, stride=2, padding="same").shape == (2, 4, 3, 3, 4)
    assert F.conv_transpose3d(VOLUMES, weight, stride=(2, 4, 1), padding="same").shape == (2, 4, 10, 24, 7)
    assert F.conv3d(VOLUMES[:0], weight).shape == (0, 4, 3, 4, 5)


@pytest.mark.parametrize(
    ("name", "size", "settings"),
    [
        ("MaxPool3d", 2, {}),
        ("MaxPool3d", (3, 2, 3), {"stride": 2, "padding": 1, "ceil_mode": True, "dilation": (2, 1, 2)}),
        ("AvgPool3d", (1, 2, 3), {}),
        ("AvgPool3d", 3, {"stride": (3, 2, 2), "padding": (1, 1, 0), "ceil_mode": True}),
        ("AvgPool3d", 3, {"stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False}),
        *((f"Adaptive{kind}Pool3d", size, {}) for kind in ("Avg", "Max") for size in (1, (3, None, 4), (7, 2, 1))),
    ],
)
def test_pools(name, size, settings):
    for volumes in (VOLUMES, VOLUMES.round()):  # the second has ties
        assert_like_torch(*(getattr(each, name)(size, **settings) for each in (nn, torch_module().nn)), volumes)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: nn.Conv3d(2, (3, 3)), "three for the depth"),
        (lambda: nn.Conv3d(2, 3, stride=0), "stride must be"),
        (lambda: nn.Conv3d(2, 3)(VOLUMES[0]), "expected volumes"),
        (lambda: nn.Conv3d(2, 6)(VOLUMES), "does not fit axis 2"),
        (lambda: nn.ConvTranspose3d(2, 3, output_padding=1), "less than the stride"),
        (lambda: nn.ConvTranspose3d(2, 1, padding=(3, 0, 0))(VOLUMES), "leaves nothing"),
        (lambda: nn.MaxPool3d(2, padding=(2, 0, 0)), "at most half"),
        (lambda: nn.AdaptiveAvgPool3d((1, 2)), "three for the depth"),
        (lambda: F.conv3d(VOLUMES, drawn(2, 3, 1, 1, 1)), "with 3 channels"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(ln.LionetError, match=cause):
        mistake()


def test_a_network_runs_in_generated_kernels():
    net = nn.Sequential(
        nn.Conv3d(2, (2, 1, 2), bias=False),
        nn.BatchNorm3d(),
        nn.MaxPool3d((2, 2, 1)),
        nn.ConvTranspose3d(2, (2, 1, 1)),
    )
    assert_native(net, drawn(1, 2, 5, 2, 3).astype(np.float32))
