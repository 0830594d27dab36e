"""Padding modes, pooling indices, channel norms and dropout, patches, grid sampling and resizing, against PyTorch."""

import itertools
from functools import partial

import numpy as np
import pytest
from support.compare import assert_close
from support.drawing import exact
from support.training import drawn
from support.twins import assert_like_torch, torch_module

import lionet as ln
from lionet import nn
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("reference")

INPUTS = {1: drawn(2, 4, 11), 2: drawn(2, 4, 6, 9), 3: drawn(2, 4, 5, 4, 6)}
IMAGES = INPUTS[2]


def layers(name, *arguments, **settings):
    return [getattr(each, name)(*arguments, **settings) for each in (nn, torch_module().nn)]


def functions(name, **settings):
    return [partial(getattr(each, name), **settings) for each in (F, torch_module().nn.functional)]


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize(("axes", "padding"), [(1, 2), (2, (1, 3)), (2, "same"), (3, 1)])
def test_padding_modes(axes, padding, mode):
    name, settings = f"Conv{axes}d", {"padding": padding, "padding_mode": mode}
    twin = getattr(torch_module().nn, name)(4, 2, 4, **settings)
    assert_like_torch(getattr(nn, name)(2, 4, **settings), twin, INPUTS[axes])


POOLS = [
    ("MaxPool", 2, {}),
    ("MaxPool", 3, {"stride": 2, "padding": 1, "ceil_mode": True}),
    ("MaxPool", 2, {"stride": 1, "padding": 1, "dilation": 2}),
    *(("AdaptiveMaxPool", size, {}) for size in (1, 2, 7)),
]


@pytest.mark.parametrize("axes", INPUTS)
@pytest.mark.parametrize(("kind", "size", "settings"), POOLS)
def test_max_pools_and_their_indices(kind, size, settings, axes):
    assert_like_torch(*layers(f"{kind}{axes}d", size, **settings), INPUTS[axes])
    ours, theirs = layers(f"{kind}{axes}d", size, return_indices=True, **settings)
    for x in (INPUTS[axes], INPUTS[axes].round(), np.full_like(INPUTS[axes], -np.inf)):
        for got, wanted in zip(ours(exact(x)), theirs(torch_module().tensor(x)), strict=True):
            np.testing.assert_array_equal(got, wanted.numpy(), strict=True)


@pytest.mark.parametrize("axes", INPUTS)
@pytest.mark.parametrize("kind", ["BatchNorm", "InstanceNorm"])
@pytest.mark.parametrize(("affine", "tracks"), list(itertools.product([False, True], repeat=2)))
def test_channel_norms(kind, axes, affine, tracks):
    name, settings = f"{kind}{axes}d", {"affine": affine, "track_running_stats": tracks, "momentum": 0.3}
    ours, theirs = getattr(nn, name)(**settings), getattr(torch_module().nn, name)(4, **settings)
    assert_like_torch(ours, theirs, INPUTS[axes] * 2 + 1)
    state = {key: value for key, value in theirs.state_dict().items() if key != "num_batches_tracked"}
    assert list(ours.state_dict()) == list(state)
    for key, value in ours.state_dict().items():
        assert_close(value, state[key].numpy(), tolerance=1e-10)
    assert_like_torch(ours.eval(), theirs.eval(), INPUTS[axes])


@pytest.mark.parametrize(
    ("layer", "axes", "independent"),
    [
        *((getattr(nn, f"Dropout{axes}d")(0.25), axes, 2) for axes in INPUTS),
        (nn.StochasticDepth(0.25), 2, 1),
    ],
)
def test_whole_channels_or_samples_are_dropped(layer, axes, independent):
    x = ln.tensor(np.ones((500, 4) + (2,) * axes), requires_grad=True)
    y = layer.train()(x)
    parts = y.numpy().reshape(np.prod(x.shape[:independent]), -1)
    assert (parts == parts[:, :1]).all() and set(parts.flat) == {0, np.float32(4 / 3)}
    assert abs((parts == 0).mean() - 0.25) < 0.06
    assert independent == 1 or np.ptp(y.numpy(), axis=1).any()
    assert_close(ln.grad(y.sum(), x), y.numpy(), tolerance=0)
    assert_close(layer.eval()(x), x.numpy(), tolerance=0)


def test_stochastic_depth_of_a_whole_batch():
    assert {F.stochastic_depth(np.ones((3, 2)), 0.5, "batch").sum().item() for _ in range(20)} == {0, 12}


def test_pixel_shuffle():
    for x in (IMAGES, IMAGES[0], drawn(2, 1, 8, 2, 3)):
        assert_like_torch(*layers("PixelShuffle", 2), x)
    assert_like_torch(*layers("PixelUnshuffle", 3), IMAGES)


@pytest.mark.parametrize(
    ("kernel", "settings"),
    [
        (3, {"stride": 3}),
        (2, {"stride": 2, "padding": 1}),
        ((2, 3), {"stride": (1, 4), "padding": (2, 0), "dilation": 2}),
    ],
)
def test_unfold_and_fold(kernel, settings):
    assert_like_torch(*layers("Unfold", kernel, **settings), IMAGES)
    columns = drawn(*F.unfold(IMAGES, kernel, **settings).shape)
    assert_like_torch(*layers("Fold", (6, 9), kernel, **settings), columns)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "axes"), [*itertools.product(["bilinear", "nearest"], [2, 3]), ("bicubic", 2)])
def test_grid_sample(mode, axes, padding_mode, align_corners):
    pair = functions("grid_sample", mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    assert_like_torch(*pair, INPUTS[axes], 1.5 * drawn(2, *(3, 4, 2)[:axes], axes, seed=1))


def test_an_infinity_at_the_border_does_not_reach_the_zeros_outside():
    assert F.grid_sample(np.full((1, 1, 2, 2), np.inf), [[[[3.0, 0.0], [0.0, -1e30]]]]).tolist() == [[[[0, 0]]]]


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 1, 2), (2, 1, 2, 3, 4)])
def test_affine_grid(size, align_corners):
    theta = drawn(2, len(size) - 2, len(size) - 1)
    assert_like_torch(*functions("affine_grid", size=size, align_corners=align_corners), theta)


@pytest.mark.parametrize("target", [{"size": size} for size in (1, (2, 4), (6, 2), (11, 5))] + [{"scale_factor": 0.4}])
@pytest.mark.parametrize(("mode", "align_corners"), list(itertools.product(["bilinear", "bicubic"], [False, True])))
def test_antialiased_resizing(mode, align_corners, target):
    pair = functions("interpolate", mode=mode, align_corners=align_corners, antialias=True, **target)
    assert_like_torch(*pair, IMAGES)


@pytest.mark.parametrize("axes", INPUTS)
def test_area_resizing(axes):
    for target in ({"size": 3}, {"scale_factor": 1.3}):
        assert_like_torch(*layers("Upsample", mode="area", **target), INPUTS[axes])


@pytest.mark.parametrize("name", ["Mish", "LogSigmoid"])
def test_activations(name):
    assert_like_torch(*layers(name), np.array([-1e4, -30, -1, 0, 0.5, 30, 1e4]))


@pytest.mark.parametrize("p", [1, 2, 3.5, np.inf])
def test_normalize(p):
    assert_like_torch(*functions("normalize", p=p), IMAGES)
    assert F.normalize(ln.tensor([[0, 0], [3e4, 0]], ln.float16), p).tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: nn.Conv2d(2, 3, padding_mode="edge"), "padding_mode must be one of"),
        (lambda: nn.MaxPool2d(2, dilation=0), "dilation must be"),
        (lambda: nn.InstanceNorm2d()(IMAGES[:, :, :1, :1]), "more than one pixel"),
        (lambda: F.instance_norm(IMAGES, use_input_stats=False), "needs both"),
        (lambda: F.dropout2d(IMAGES[0]), "expected images"),
        (lambda: F.pixel_shuffle(IMAGES, 3), r"channels \* 9"),
        (lambda: F.pixel_unshuffle(IMAGES, 2), r"width \* 2"),
        (lambda: F.unfold(IMAGES, 7), "does not fit"),
        (lambda: F.fold(INPUTS[1], 4, 2), "has 9 windows"),
        (lambda: F.fold(INPUTS[1], 4, 3), "9 taps"),
        (lambda: F.grid_sample(IMAGES, drawn(2, 3, 3, 3)), "needs a grid"),
        (lambda: F.affine_grid(drawn(2, 3, 3), (2, 1, 4, 4)), r"theta of shape \(2, 2, 3\)"),
        (lambda: F.interpolate(IMAGES, 3, antialias=True), "antialias is for"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(ln.LionetError, match=cause):
        mistake()


def test_generated_kernels_do_it_all():
    def step(x, theta):
        y, indices = F.max_pool2d(x, 2, stride=1, dilation=2, return_indices=True)
        y = F.grid_sample(y, F.affine_grid(theta, (1, 2, 3, 2)), padding_mode="reflection")
        return F.interpolate(y, 2, mode="bilinear", antialias=True), indices

    inputs = [[ln.tensor(x, device=each) for x in (IMAGES[:1, :2], drawn(1, 2, 3))] for each in ("reference", "cpu")]
    compiled = ln.compile(step)
    for wanted, got in zip(step(*inputs[0]), compiled(*inputs[1]), strict=True):
        assert_close(got, wanted.numpy(), tolerance=1e-5)
    assert not any(kernel.fallback for kernel in ln.profile(compiled, *inputs[1], runs=1).kernels)
