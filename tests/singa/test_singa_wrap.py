"""The raw tensor and its functions, against NumPy."""

import math
import operator

import numpy as np
import pytest
from support.singa_tensors import assert_holds, drawn, elements, of

import lionet as ln
from lionet.singa import autograd, tensor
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
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")},
    "Contiguous": np.copy,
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
BINARY |= {f"__{name}__": getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq")}
WITH_NUMBER = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "Pow": "pow"}
WITH_NUMBER |= {name: name.lower() for name in ("LT", "LE", "GT", "GE", "EQ")}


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


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "sinh", "cosh", "tanh"])
def test_inverse_functions(name):
    x = np.array([0.2, 0.7]) + (name == "cosh")
    assert_holds(getattr(singa, f"A{name}")(raw(x)), getattr(np, f"arc{name}")(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions(axis):
    assert_holds(singa.Sum(raw(X), axis), X.sum(axis))
    assert_holds(singa.Average(raw(X), axis), X.mean(axis))
    (singa.SumRows, singa.SumColumns)[axis](raw(X), sums := singa.Tensor([X.shape[1 - axis]]))
    assert_holds(sums, X.sum(axis))
    assert singa.SumAsFloat(raw(X)) == pytest.approx(X.sum(), abs=1e-5)


@pytest.mark.parametrize("name", ["Add", "Sub", "Mult", "Div"])
def test_rows_and_columns(name):
    function, rows, columns = getattr(operator, WITH_NUMBER[name]), raw(X), raw(X.T)
    getattr(singa, f"{name}Row")(raw(ROW), rows)
    getattr(singa, f"{name}Column")(raw(ROW), columns)
    assert_holds(rows, function(X, ROW))
    assert_holds(columns, function(X, ROW).T)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_gradient_of_softmax_against_finite_differences(axis):
    x, dy = drawn(2, 3, 2).astype(float), drawn(2, 3, 2, seed=1)

    def loss(x):
        return (dy * np.exp(x) / np.exp(x).sum(tuple(range(axis, 3)), keepdims=True)).sum()

    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    wanted = np.reshape([(loss(x + step) - loss(x - step)) / 2e-6 for step in steps], x.shape)
    assert_holds(singa.SoftMaxBackward(raw(dy), axis, singa.SoftMax(raw(x), axis)), wanted)


def test_what_else_custom_operators_use():
    assert_holds(singa.ReLUBackward(raw(POSITIVE), raw(X)), POSITIVE * (X > 0))
    assert_holds(tensor._call_singa_func(singa.MultFloat, raw(X), 2), 2 * X)
    for shape, wanted in (((4,), X.sum(0)), ((3, 1), X.sum(1, keepdims=True)), ((3, 4), X), ((1,), [X.sum()])):
        assert_holds(autograd.back_broadcast((3, 4), shape, raw(X)), wanted)
    with pytest.raises(ln.ShapeError, match="broadcasts"):
        autograd.back_broadcast((3, 4), (3,), raw(X))
    product = autograd.CTensor()
    product.ResetLike(raw(X @ X.T))
    singa.MultWithRet(raw(X), raw(X.T), product)
    assert_holds(product, X @ X.T)
    assert raw([[7, 8]]).GetIntValue(2).tolist() == [7, 8] and tensor.CTensor is singa.Tensor
    assert singa.Platform.GetDefaultDevice() is get_default_device()
    with pytest.raises(AttributeError, match=r"leaves out .*CpuConvForward\. Call autograd\.conv2d"):
        singa.CpuConvForward  # noqa: B018
