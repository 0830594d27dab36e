import itertools
import math

import numpy as np
import pytest
from support.training import assert_close, assert_matches, drawn, exact

import lionet as ln
from lionet import nn
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("device")


def plain_conv(x, weight, bias, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    spans = [(weight.shape[2 + axis] - 1) * dilation[axis] + 1 for axis in (0, 1)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *part) for part in parts], 1) + bias[:, None, None]


def test_linear():
    assert_matches(F.linear, lambda x, w, b: x @ w.T + b, drawn(2, 3, 5), drawn(4, 5), drawn(4))
    assert_matches(F.linear, lambda x, w: x @ w.T, drawn(5), drawn(4, 5))


@pytest.mark.parametrize(
    ("padding", "spelt_out", "stride", "dilation", "groups"),
    [
        (1, ((1, 1), (1, 1)), (1, 1), (1, 1), 1),
        ((2, 0), ((2, 2), (0, 0)), (2, 1), (1, 2), 2),
        (((0, 1), (2, 3)), ((0, 1), (2, 3)), (1, 3), (1, 1), 1),
        ("valid", ((0, 0), (0, 0)), (1, 1), (2, 1), 1),
        ("same", ((1, 1), (0, 1)), (1, 1), (1, 1), 2),
        ("same", ((0, 1), (1, 1)), (2, 2), (1, 2), 1),
    ],
)
def test_conv2d(padding, spelt_out, stride, dilation, groups):
    assert_matches(
        lambda *xs: F.conv2d(*xs, stride=stride, padding=padding, dilation=dilation, groups=groups),
        lambda *xs: plain_conv(*xs, stride, spelt_out, dilation, groups),
        drawn(2, 4, 6, 7),
        drawn(6, 4 // groups, 3, 2),
        drawn(6),
    )


@pytest.mark.parametrize(("padding", "extra", "size"), [(1, (1, 0), (8, 6)), (0, 0, (9, 8)), ("same", 0, (8, 8))])
def test_conv_transpose2d_is_the_adjoint_of_conv2d(padding, extra, size):
    x, weight, bias = drawn(2, 4, 4, 4), exact(drawn(4, 3, 3, 2)), drawn(6)
    settings = {"stride": 2, "padding": padding, "groups": 2}
    y = F.conv_transpose2d(exact(x), weight, bias, output_padding=extra, **settings)
    assert y.shape == (2, 6, *size)
    probe = drawn(*y.shape)
    assert_close(((y - bias[:, None, None]) * probe).sum(), (F.conv2d(probe, weight, **settings) * x).sum())


def test_pools():
    def blocks(x):
        return x[..., :6].reshape(2, 3, 2, 2, 2, 3)

    assert_matches(lambda x: F.max_pool2d(x, (2, 3)), lambda x: blocks(x).max((3, 5)), drawn(2, 3, 4, 7))
    assert_matches(lambda x: F.avg_pool2d(x, (2, 3)), lambda x: blocks(x).mean((3, 5)), drawn(2, 3, 4, 7))
    assert_matches(nn.GlobalAvgPool2d(), lambda x: x.mean((2, 3)), drawn(2, 3, 4, 7))


def test_pools_at_the_edges():
    row = exact([[[[-1.0, -2, -3, -4]]]])
    settings = {"stride": 2, "padding": (0, 1), "ceil_mode": True}
    assert_close(F.max_pool2d(row, (1, 3), **settings).flatten(), [-1, -2, -4])
    assert_close(F.avg_pool2d(row, (1, 3), **settings).flatten(), [-1, -3, -2])
    assert_close(F.avg_pool2d(row, (1, 3), count_include_pad=False, **settings).flatten(), [-1.5, -3, -4])
    assert F.max_pool2d(row, 1, stride=2, ceil_mode=True).shape == (1, 1, 1, 2)  # none starts past the image
    assert F.max_pool2d(row, 3, stride=1, padding="same").shape == row.shape


def test_pools_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    x = drawn(1, 2, 5, 6)
    for kernel, stride, padding, ceil_mode in itertools.product((2, 3), (1, 2, 4), (0, 1), (False, True)):
        settings = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
        for name, more in [("max_pool2d", {}), *(("avg_pool2d", {"count_include_pad": c}) for c in (False, True))]:
            wanted = getattr(torch.nn.functional, name)(torch.tensor(x), kernel, **settings, **more)
            assert_close(getattr(F, name)(exact(x), kernel, **settings, **more), wanted.numpy())


def test_batch_norm_in_training():
    def formula(x, weight, bias):
        centred = x - x.mean((0, 2), keepdims=True)
        return centred / np.sqrt(x.var((0, 2), keepdims=True) + 1e-3) * weight[:, None] + bias[:, None]

    x, mean, variance = drawn(4, 3, 5), exact(np.ones(3)), exact(np.full(3, 2))
    assert_matches(
        lambda x, *affine: F.batch_norm(x, mean, variance, *affine, training=True, momentum=0.25, eps=1e-3),
        formula,
        x,
        drawn(3),
        drawn(3, seed=1),
    )
    assert_close(mean, 0.75 + 0.25 * x.mean((0, 2)))
    assert_close(variance, 1.5 + 0.25 * x.var((0, 2), ddof=1))
    assert not mean.requires_grad


def test_batch_norm_in_evaluation():
    mean, variance = drawn(3), drawn(3, seed=1) ** 2
    assert_matches(
        lambda x: F.batch_norm(x, mean, variance), lambda x: (x - mean) / np.sqrt(variance + 1e-5), drawn(1, 3)
    )


def test_local_response_norm():
    def formula(x):
        squares = np.pad(x**2, [(0, 0), (1, 1), (0, 0)])
        return x / (2 + 0.3 * (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]) / 3) ** 0.6

    assert_matches(nn.LRN(3, alpha=0.3, beta=0.6, k=2), formula, drawn(2, 5, 3))


def test_dropout():
    x = ln.tensor(np.ones(4000, np.float32), requires_grad=True)
    y = F.dropout(x, 0.75)
    assert set(y.tolist()) == {0, 4}
    assert abs((y.numpy() == 0).mean() - 0.75) < 0.03
    assert_close(ln.grad(y.sum(), x), y)
    assert not F.dropout(x * np.inf, 1).any()
    assert_close(nn.Dropout().eval()(x), x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = [
    (nn.ReLU(), lambda x: np.maximum(x, 0)),
    (nn.ReLU6(), lambda x: x.clip(0, 6)),
    (nn.LeakyReLU(0.2), lambda x: np.maximum(x, 0.2 * x)),
    (nn.ELU(0.7), lambda x: np.where(x > 0, x, 0.7 * np.expm1(x))),
    (nn.SELU(), lambda x: np.where(x > 0, 1.0507009873554805 * x, 1.7580993408473766 * np.expm1(x))),
    (nn.GELU(), lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2),
    (nn.GELU(approximate="tanh"), lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    (nn.SiLU(), lambda x: x * sigmoid(x)),
    (nn.Sigmoid(), sigmoid),
    (nn.Tanh(), np.tanh),
    (nn.Softplus(2), lambda x: np.logaddexp(0, 2 * x) / 2),
    (nn.Hardsigmoid(), lambda x: (x / 6 + 0.5).clip(0, 1)),
    (nn.Hardswish(), lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    (nn.Softmax(0), lambda x: np.exp(x) / np.exp(x).sum(0)),
    (nn.LogSoftmax(), lambda x: x - np.logaddexp.reduce(x, -1, keepdims=True)),
]
NAMES = [repr(layer) for layer, _ in ACTIVATIONS]


@pytest.mark.parametrize(("layer", "formula"), ACTIVATIONS, ids=NAMES)
class TestActivation:
    def test_values_and_gradients(self, layer, formula):
        assert_matches(layer, formula, 4 * drawn(3, 19))

    def test_huge_inputs_overflow_nowhere(self, layer, formula):
        x = ln.tensor([-1e30, -200.0, 0, 200, 1e30], requires_grad=True)
        y = layer(x)
        assert np.isfinite(y.numpy()).all()
        assert np.isfinite(ln.grad(y.sum(), x).numpy()).all()

    def test_nan_shows(self, layer, formula):
        assert np.isnan(layer(ln.tensor([np.nan])).item())

    def test_half_precision_keeps_its_type(self, layer, formula):
        x = (3 * drawn(3, 19)).astype(np.float16)
        y = layer(x)
        assert y.dtype == ln.float16
        assert_close(y, formula(x.astype(np.float64)), 2**-10)


@pytest.mark.parametrize("name", ["relu6", "leaky_relu", "elu", "selu", "softplus", "hardsigmoid", "hardswish"])
def test_gradients_at_the_corners_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    corners = [-3.0, 0.0, 3.0, 6.0]
    theirs, ours = torch.tensor(corners, requires_grad=True), ln.tensor(corners, requires_grad=True)
    getattr(torch.nn.functional, name)(theirs).sum().backward()
    assert_close(ln.grad(getattr(F, name)(ours).sum(), ours), theirs.grad.numpy(), 1e-6)


IMAGES = np.zeros((2, 4, 5, 5), np.float32)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 64, 3), TypeError, r"inferred.*Conv2d\(out, kernel\)"),
        (lambda: nn.Conv2d(3, 64, kernel_size=3), TypeError, "inferred"),
        (lambda: nn.Linear(784, 10), TypeError, r"inferred.*Linear\(out\)"),
        (lambda: nn.BatchNorm2d(64), TypeError, r"inferred.*BatchNorm2d\(\)"),
        (lambda: nn.Linear(0), ln.ArgumentError, "at least 1"),
        (lambda: nn.Linear(2.5), ln.DTypeError, "integer"),
        (lambda: nn.Conv2d(4, 3, stride=0), ln.ArgumentError, "stride"),
        (lambda: nn.Conv2d(4, 3, padding=-1), ln.ArgumentError, "padding"),
        (lambda: nn.Conv2d(4, 3, padding="full"), ln.ArgumentError, "'same', 'valid'"),
        (lambda: nn.Conv2d(4, 3, padding=(1, 1, 1, 1)), ln.ArgumentError, "top, bottom"),
        (lambda: nn.Conv2d(4, 3, groups=3), ln.ArgumentError, "4 output channels"),
        (lambda: nn.Conv2d(3, 3, groups=3)(IMAGES), ln.ShapeError, "4 channels"),
        (lambda: nn.Conv2d(4, 7)(IMAGES), ln.ShapeError, "does not fit"),
        (lambda: nn.Conv2d(4, 3)(IMAGES[0]), ln.ShapeError, "batch axis"),
        (lambda: nn.ConvTranspose2d(4, 3, output_padding=1), ln.ArgumentError, "less than the stride"),
        (lambda: nn.ConvTranspose2d(4, 1, padding=3)(IMAGES), ln.ShapeError, "no pixel"),
        (lambda: F.conv_transpose2d(IMAGES, np.ones((4, 2, 1, 1)), [1.0]), ln.ShapeError, "bias"),
        (lambda: nn.MaxPool2d(3, padding=2), ln.ArgumentError, "at most half"),
        (lambda: nn.GlobalAvgPool2d()(IMAGES[0, 0]), ln.ShapeError, "expected images"),
        (lambda: nn.Dropout(1.5), ln.ArgumentError, "from 0 to 1"),
        (lambda: nn.BatchNorm1d()(IMAGES), ln.ShapeError, r"\(batch, channels\)"),
        (lambda: nn.BatchNorm1d()(np.ones((1, 3))), ln.ShapeError, "more than one value"),
        (lambda: F.batch_norm(IMAGES, None, None), ln.ArgumentError, "running_mean"),
        (lambda: F.batch_norm(IMAGES, np.ones(4), np.ones(4), training=True), ln.DTypeError, "written to"),
        (lambda: F.batch_norm(IMAGES, ln.ones(1), ln.ones(1), training=True), ln.ShapeError, "4 channels"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_inputs_of_other_types_get_the_right_answer():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 4), np.uint8)
    net = nn.Sequential(nn.Conv2d(2, 3), nn.BatchNorm2d(), nn.Flatten(), nn.Linear(3))
    first = net(pixels)
    assert {parameter.dtype for parameter in net.parameters().values()} == {ln.float32}
    for dtype, result in [(ln.float16, ln.float32), (ln.float32, ln.float32), (ln.float64, ln.float64)]:
        y = net(ln.tensor(pixels, dtype))
        assert y.dtype == result
        assert_close(y, first, 1e-5)
    assert ln.grad(y.sum(), net[0].weight).dtype == ln.float32


def test_a_network_agrees_with_pytorch_from_its_state_dict():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, (3, 2), padding=(1, 0), bias=False),
        torch.nn.BatchNorm2d(4),
        torch.nn.LocalResponseNorm(4, alpha=0.5),
        torch.nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, dilation=2, groups=2),
        torch.nn.AvgPool2d(3),
        torch.nn.Flatten(),
        torch.nn.LazyLinear(5),
        torch.nn.BatchNorm1d(5, momentum=0.3),
    ).double()
    ours = nn.Sequential(
        nn.Conv2d(4, (3, 2), padding=(1, 0), bias=False),
        nn.BatchNorm2d(),
        nn.LRN(4, alpha=0.5),
        nn.ConvTranspose2d(6, 3, stride=2, padding=1, output_padding=1, dilation=2, groups=2),
        nn.AvgPool2d(3),
        nn.Flatten(),
        nn.Linear(5),
        nn.BatchNorm1d(momentum=0.3),
    )
    x = drawn(4, 3, 5, 6)
    theirs(torch.tensor(x))
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    for training in (True, False):
        theirs.train(training).zero_grad()
        wanted, got = theirs(torch.tensor(x)), ours.train(training)(exact(x))
        assert_close(got, wanted.detach().numpy())
        wanted.sin().sum().backward()
        for name, gradient in ln.grad(ln.sin(got).sum(), ours.parameters()).items():
            assert_close(gradient, theirs.get_parameter(name).grad.numpy())
    assert list(ours.state_dict()) == [name for name in theirs.state_dict() if "num_batches" not in name]
    for name, value in ours.state_dict().items():
        assert_close(value, theirs.state_dict()[name].numpy())
