"""The raw tensor and its functions, against NumPy."""

import math
import operator

import numpy as np
import pytest
from support.singa_tensors import assert_holds, drawn, elements, of

import lionet as ln
from lionet.singa import singa_wrap as singa
from lionet.singa.device import get_default_device

pytestmark = pytest.mark.usefixtures("reference")

X, POSITIVE, ROW = drawn(3, 4), drawn(3, 4, low=0.2), drawn(4)


def raw(values):
    return of(values).data


def test_the_flags_follow_the_devices(monkeypatch):
    monkeypatch.setattr("lionet._engine.core.device.count_devices", lambda kind: 2 * (kind == "opencl"))
    monkeypatch.delenv("LIONET_CUDA_AS", raising=False)
    assert (singa.USE_CUDA, singa.USE_CUDNN, singa.USE_DIST, singa.USE_OPENCL, singa.USE_DNNL) == (0, 0, 0, 1, 1)
    monkeypatch.setenv("LIONET_CUDA_AS", "cpu")
    assert singa.USE_CUDA == singa.USE_CUDNN == 1
    assert (singa.SINGA_VERSION, singa.kFloat32, singa.kFloat16, singa.kInt) == (ln.singa.__version__, 0, 1, 2)


def test_the_methods():
    dev = get_default_device()
    x = singa.Tensor([3, 4], dev, singa.kFloat32)
    assert (x.shape(), x.nDim(), x.Size(), x.device(), x.data_type()) == ((3, 4), 2, 12, dev, 0)
    x.CopyFloatDataFromHostPtr(X.ravel())
    clone, whole = x.Clone(), x.AsType(singa.kInt)
    x.SetFloatValue(2)
    x += clone
    x *= 3
    x -= 1
    x /= raw(ROW)
    x.ToDevice(dev)
    x.ToHost()
    assert_holds(x, ((2 + X) * 3 - 1) / ROW)
    assert_holds(whole, X.astype(int))
    assert clone.GetFloatValue(5).tolist() == X.ravel()[:5].tolist()


UNARY = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Exp", "Log", "Sqrt", "Square", "Sign", "Tanh")},
    "Ceil": np.ceil,
    "Floor": np.floor,
    "RoundE": np.round,
    "Round": lambda x: np.floor(x + 0.5),
    "ReLU": lambda x: x.clip(0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": np.vectorize(math.erf),
    "SoftMax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    "SumAll": lambda x: [x.sum()],
    "DefaultTranspose": np.transpose,
}
BINARY = {"__add__": np.add, "__sub__": np.subtract, "__mul__": np.multiply, "__div__": np.divide, "Pow": np.power}
WITH_NUMBER = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "Pow": "pow"}
WITH_NUMBER |= {name: name.lower() for name in ("LT", "LE", "GT", "GE")}


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_tensor(name):
    x = np.vstack([POSITIVE if name in ("Log", "Sqrt") else X, [0.5, 1.5, 2.5, 1]])
    assert_holds(getattr(singa, name)(raw(x)), UNARY[name](x))


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_tensors(name):
    assert_holds(getattr(singa, name)(raw(POSITIVE), raw(ROW)), BINARY[name](POSITIVE, ROW))


@pytest.mark.parametrize("name", WITH_NUMBER)
def test_functions_with_a_number(name):
    x = np.array([1.0, 2, 3])
    assert_holds(getattr(singa, f"{name}Float")(raw(x), 2), getattr(operator, WITH_NUMBER[name])(x, 2))


def test_shapes_and_products():
    assert_holds(singa.Mult(raw(X), singa.Transpose(raw(X), [1, 0])), X @ X.T)
    assert_holds(singa.Reshape(raw(X), [2, 6]), X.reshape(2, 6))
    assert_holds(singa.SliceOn(raw(X), 1, 3, 1), X[:, 1:3])
    assert_holds(singa.SoftMax(raw(X), 0), np.exp(X) / np.exp(X).sum())
    parts = singa.VecTensor()
    parts.append(raw(X))
    parts.append(raw(POSITIVE))
    assert_holds(singa.ConcatOn(parts, 0), np.vstack([X, POSITIVE]))
    with pytest.raises(ln.DTypeError, match=r"\.data"):
        singa.Abs(of(X))


def test_fills():
    x = singa.Tensor([4000])
    for fill, settings, mean in (
        (singa.Gaussian, (3, 1), 3),
        (singa.Uniform, (1, 2), 1.5),
        (singa.Bernoulli, [0.3], 0.3),
    ):
        fill(*settings, x)
        assert elements(x).mean() == pytest.approx(mean, abs=0.06) and elements(x).std() > 0.2
    y = raw(X)
    singa.Axpy(2, raw(POSITIVE), y)
    singa.Axpy(raw([3.0]), raw(POSITIVE), y)
    assert_holds(y, X + 5 * POSITIVE)
