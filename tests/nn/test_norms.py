import numpy as np
import pytest
from support.compare import assert_close
from support.training import drawn
from support.twins import assert_like_differences, assert_like_torch, assert_native, torch_module

import lionet as ln
from lionet import nn
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("reference")

IMAGES = drawn(2, 6, 3, 5)


@pytest.mark.parametrize("start", [-1, 1])
@pytest.mark.parametrize("settings", [{}, {"eps": 0.1, "bias": False}, {"elementwise_affine": False}])
def test_layer_norm(start, settings):
    assert_like_differences(nn.LayerNorm(start=start, **settings), IMAGES)
    twin = torch_module().nn.LayerNorm(IMAGES.shape[start:], **settings)
    assert_like_torch(nn.LayerNorm(start=start, **settings), twin, IMAGES)


@pytest.mark.parametrize(("groups", "x"), [(1, IMAGES), (3, IMAGES), (6, IMAGES[:, :, 0]), (2, IMAGES[:, :, 0, 0])])
@pytest.mark.parametrize("affine", [True, False])
def test_group_norm(groups, x, affine):
    assert_like_differences(nn.GroupNorm(groups, affine=affine), x)
    assert_like_torch(nn.GroupNorm(groups, affine=affine), torch_module().nn.GroupNorm(groups, 6, affine=affine), x)


@pytest.mark.parametrize("norm", [F.layer_norm, lambda x: F.group_norm(x, 2)])
def test_a_large_mean_with_a_small_variance_loses_no_precision(norm, native):
    x, dy = (drawn(2, 4, 300) + 1e6).astype(np.float32), drawn(2, 4, 300, seed=1)

    def step(x):
        x = ln.tensor(x, requires_grad=True)
        y = norm(x)
        return y, ln.grad((y * dy).sum(), x)

    wanted = step(ln.tensor(x - 1e6, ln.float64))
    for results in (step(x), step(ln.tensor(x, device="cpu")), ln.compile(step)(ln.tensor(x, device="cpu"))):
        for got, expected in zip(results, wanted, strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16])
def test_half_precision_is_normalised_in_float32(dtype, device, native):
    x = ln.tensor(1000 * IMAGES, dtype)  # whose squares float16 cannot hold
    layer = nn.LayerNorm()
    y = layer(x)
    assert (y.dtype, layer.weight.dtype) == (dtype, ln.float32)
    assert_close(y, F.layer_norm(ln.tensor(x, ln.float64, "reference")))


def test_a_constant_row_gives_the_bias():
    assert F.layer_norm(np.full((1, 3), 1e30), None, [1, 2, 3]).tolist() == [[1, 2, 3]]


def test_norms_run_on_generated_kernels(native):
    assert_native(nn.Sequential(nn.GroupNorm(3), nn.LayerNorm()), IMAGES)


def test_cosine_similarity():
    a, b = drawn(4, 3), drawn(1, 3)
    assert_like_differences(F.cosine_similarity, a, b)
    assert_like_torch(F.cosine_similarity, torch_module().nn.functional.cosine_similarity, a, b)
    assert F.cosine_similarity([0, 0], [1, 2], 0).item() == 0


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.LayerNorm(5), r"write LayerNorm\(\)"),
        (lambda: nn.GroupNorm(2, 6), r"write GroupNorm\(groups\)"),
        (lambda: nn.GroupNorm(4)(IMAGES), "4 equal groups"),
        (lambda: nn.LayerNorm(start=4)(IMAGES), "axis 4"),
        (lambda: F.group_norm(IMAGES, 4), "divide into 4 groups"),
        (lambda: F.layer_norm(IMAGES, drawn(3, 5)), r"weight of shape \(5,\)"),
        (lambda: F.layer_norm(IMAGES[..., :0]), "elements to normalise"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()
