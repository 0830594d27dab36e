"""SINGA's tensors against NumPy."""

import operator
import pickle

import numpy as np
import pytest
from support.singa_tensors import assert_holds, drawn, elements, of

import lionet as ln
from lionet.singa import autograd, tensor
from lionet.singa.device import create_cuda_gpu, get_default_device
from lionet.singa.tensor import Tensor

pytestmark = pytest.mark.usefixtures("reference")

X, Y, ROW, COLUMN, CUBE = drawn(3, 4), drawn(3, 4, seed=1), drawn(4), drawn(3), drawn(2, 3, 4)
POSITIVE = np.abs(X) + 0.1


def test_a_fresh_tensor():
    t = tensor.PlaceHolder([2, 3], dtype=tensor.float16)
    assert (t.shape, t.dtype, t.device) == ((2, 3), 1, get_default_device())
    assert (t.ndim(), t.size(), t.memsize(), t.is_empty(), t.is_transpose()) == (2, 6, 12, False, False)
    assert t.requires_grad and not t.stores_grad and t.is_dummy() and isinstance(t.creator, autograd.Dummy)
    assert elements(t).dtype == np.float16 and not elements(t).any()
    assert not Tensor(name="w").is_dummy()
    assert (tensor.float32, tensor.int32, tensor.sizeof(tensor.int32), tensor.product((2, 5))) == (0, 2, 4, 10)


def test_python_protocols():
    empty = Tensor()
    assert empty.is_empty() and empty.size() == 0 and empty and empty.clone().shape == ()
    assert operator.eq(empty, None) is False and operator.ne(empty, None) is True
    assert repr(of([1, 2])) == "[1 2], int32"
    for missing in (len, hash, operator.neg):
        with pytest.raises(TypeError):
            missing(of(X))
    twin = pickle.loads(pickle.dumps(Tensor(data=X, stores_grad=True, name="w").T()))
    assert_holds(twin, X.T)


def test_an_array_is_copied_and_converted_but_a_raw_tensor_is_shared():
    array = np.array([[1, 2]], np.int32)
    t = Tensor((7,), data=array)
    array[:] = 0
    assert t.dtype == tensor.float32
    assert_holds(t, [[1, 2]])
    for twin in (Tensor(data=t.data), tensor.from_raw_tensor(t.data), *tensor.from_raw_tensors([t.data])):
        twin += 1
    assert_holds(t, [[4, 5]])


def test_attributes_can_be_assigned():
    t = of(X)
    t.shape, t.dtype = (4, 3), tensor.int32
    assert_holds(t, X.astype(int).reshape(4, 3))
    t.data = of(ROW).data
    assert (t.shape, t.dtype) == ((4,), tensor.float32)
    t.reset_like(of([[1]]))
    assert (t.shape, t.dtype) == ((1, 1), tensor.int32)


@pytest.mark.parametrize(("given", "kept"), [("f8", "f4"), ("f4", "f4"), ("f2", "f2"), ("i8", "i4"), ("i4", "i4")])
def test_from_numpy_narrows(given, kept):
    assert elements(of(np.ones(2, given))).dtype == kept
    assert of(np.ones((), given)).shape == (1,)


@pytest.mark.parametrize("given", [[1.0], np.ones(2, bool), np.ones(2, np.uint8)])
def test_from_numpy_refuses(given):
    with pytest.raises(AssertionError, match="from_numpy"):
        tensor.from_numpy(given)


def test_views_share_memory_and_clones_do_not(device):
    t = of(CUBE)
    turned = tensor.transpose(t, (2, 0, 1))
    views = t.reshape((6, 4)), tensor.reshape(t, [24]), t.copy(), t.contiguous(), turned, turned.T()
    copies = t.clone(), t.deepcopy(), turned.reshape((24,)), tensor.contiguous(turned), tensor.to_host(t), t[:]
    assert turned.is_transpose() and not copies[3].is_transpose() and not t.T().T().is_transpose()
    assert_holds(turned.T(), CUBE.transpose(1, 0, 2))
    assert_holds(copies[2], CUBE.transpose(2, 0, 1).ravel())
    for view in views:
        view += 1
    assert_holds(t, CUBE + 6)
    assert all(np.isclose(elements(copy).sum(), CUBE.sum(), atol=1e-4) for copy in copies)
    turned.copy_from_numpy(np.arange(24))
    assert_holds(t, np.arange(24).reshape(4, 2, 3).transpose(1, 2, 0))
    with pytest.raises(ln.ShapeError):
        t.reshape((-1, 4))


def test_types_and_devices_change(monkeypatch):
    t = of([1.9, -1.9])
    assert elements(t.as_type("int")).tolist() == [1, -1] and t.dtype == tensor.float32
    assert t.to_type(tensor.int32) is t and t.as_type("float").dtype == tensor.float32
    with pytest.raises(TypeError):
        t.as_type("double")
    monkeypatch.setenv("LIONET_CUDA_AS", "cpu")
    assert t.to_device(create_cuda_gpu()) is None
    assert (t.device.id(), t.data._read().device, tensor.to_host(t).device.id()) == (0, "cpu", -1)
    t.copy_data(of([5.0, 6.0]))
    assert t.to_host() is None and t.device.id() == -1
    assert_holds(t, [5, 6])


def test_copying_in():
    t = Tensor((4, 3))
    for copy, source in ((t.copy_from_numpy, X), (t.copy_data, of(Y)), (t.copy_from, X), (t.copy_from, of(Y))):
        copy(source)
        assert_holds(t, (X if source is X else Y).reshape(4, 3))
    with pytest.raises(AssertionError, match="4 elements"):
        t.copy_from_numpy(ROW)
    flat = tensor.zeros((2, 3))
    tensor.copy_data_to_from(flat, of([1, 2, 3, 4]), 2, dst_offset=2, src_offset=1)
    assert_holds(flat, [[0, 0, 2], [3, 0, 0]])
    with pytest.raises(ln.ShapeError):
        tensor.copy_data_to_from(flat, of([1, 2]), 2, 5)


@pytest.mark.parametrize(
    ("name", "settings", "mean", "std"),
    [("gaussian", (1, 3), 1, 3), ("uniform", (-1, 5), 2, 3**0.5), ("bernoulli", (0.2,), 0.2, 0.4)],
)
def test_random_fills(name, settings, mean, std):
    first, second = Tensor((100, 100)), Tensor((100, 100))
    assert getattr(first, name)(*settings) is first and getattr(tensor, name)(*settings, second) is second
    for t in (first, second):
        assert (elements(t).mean(), elements(t).std()) == pytest.approx((mean, std), abs=0.05 * std)
    with pytest.raises(NotImplementedError):
        getattr(first, name)(*settings, inplace=False)


def test_making():
    assert_holds(tensor.ones((2,)), [1, 1])
    assert_holds(tensor.zeros_like(of([3, 4])).set_value(2.7), [2, 2])
    assert elements(tensor.ones_like(of([3]))).dtype == np.int32
    numbers = elements(tensor.random((1000,)))
    assert 0 <= numbers.min() < 0.02 and 0.98 < numbers.max() < 1


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators(name):
    apply, mixed = getattr(operator, name), np.where(X > 0, X, Y)
    assert_holds(apply(of(X), of(mixed)), apply(X, mixed))
    assert_holds(apply(of(CUBE), of(ROW)), apply(CUBE, ROW))
    assert_holds(apply(of(X), np.float64(0.5)), apply(X, 0.5))
    if name != "floordiv":
        assert_holds(apply(np.float32(3), of(X)), apply(3, X))
    if name in ("add", "sub", "mul", "truediv"):
        t = of(X)
        assert getattr(operator, f"i{name}")(t, of(ROW)) is t
        assert_holds(t, apply(X, ROW))
        with pytest.raises(ln.ShapeError):
            getattr(operator, f"i{name}")(t, of(CUBE))


def test_the_types_of_results():
    whole, half = of([7, -7]), of(np.ones(2, np.float16))
    assert elements(whole / of([2, 2])).tolist() == [3, -3]
    assert [t.dtype for t in (whole + whole, whole < whole, half * half, half * 2)] == [2, 2, 1, 1]
    assert {t.dtype for t in (whole + 1, whole * of([1.0]), half + whole, half + of([1.0]), whole > 0)} == {0}


def test_indexing_keeps_axes():
    assert_holds(of(CUBE)[1], CUBE[1:2])
    assert_holds(of(CUBE)[-1, 1:, :-1], CUBE[-1:, 1:, :-1])
    assert_holds(of(CUBE)[:, ::2, 3:0:-1], CUBE[:, ::2, 3:0:-1])
    for key in (2, -3, slice(0, 0), slice(0, 3), (0, 0, 0, 0)):
        with pytest.raises(ValueError, match=r"ind(ex|ices)"):
            of(CUBE)[key]


@pytest.mark.parametrize("name", ["abs", "exp", "ceil", "log", "sigmoid", "sign", "sqrt", "square", "tanh"])
def test_functions_of_each_element(name):
    x = POSITIVE if name in ("log", "sqrt") else X
    assert_holds(getattr(tensor, name)(of(x)), 1 / (1 + np.exp(-x)) if name == "sigmoid" else getattr(np, name)(x))


@pytest.mark.parametrize(
    ("name", "oracle"),
    {"add": np.add, "sub": np.subtract, "eltwise_mult": np.multiply, "div": np.divide, "pow": np.power}.items(),
)
def test_arithmetic_functions_can_write_to_a_tensor(name, oracle):
    out = Tensor(X.shape)
    assert_holds(getattr(tensor, name)(of(POSITIVE), of(Y)), oracle(POSITIVE, Y))
    assert getattr(tensor, name)(of(POSITIVE), 1.5, out) is out
    assert_holds(out, oracle(POSITIVE, 1.5))


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq"])
def test_comparisons(name):
    assert_holds(getattr(tensor, name)(of([1.0, 2, 3]), 2), getattr(operator, name)(np.array([1, 2, 3]), 2))


def test_sums_and_norms():
    assert_holds(tensor.sum(of(CUBE)), [[CUBE.sum()]])
    assert_holds(tensor.sum(of(CUBE), (0, 2), out=Tensor((3,))), CUBE.sum((0, 2)))
    assert_holds(tensor.sum_rows(of(X)), X.sum(0)[None])
    assert_holds(tensor.sum_columns(of(X)), X.sum(1)[:, None])
    assert_holds(tensor.average(of(X), 1), X.mean(1))
    assert_holds(tensor.softmax(of(X), Tensor(X.shape)), np.exp(X) / np.exp(X).sum(1, keepdims=True))
    numbers = tensor.average(of(ROW)), of(X).l1(), of(X).l2()
    assert numbers == pytest.approx((ROW.mean(), abs(X).mean(), np.linalg.norm(X) / 12), rel=1e-5)
    assert {type(number) for number in numbers} == {float}


def test_products():
    assert_holds(tensor.mult(of(X), of(Y).T(), alpha=5), X @ Y.T)
    assert_holds(tensor.mult(of(X), of(ROW)), X @ ROW)
    assert_holds(tensor.mult(of(CUBE), of(CUBE).transpose((0, 2, 1))), CUBE @ CUBE.mT)
    assert_holds(tensor.mult(of(X), of(ROW), of(COLUMN), 2, 3), 2 * X @ ROW + 3 * COLUMN)
    assert_holds(tensor.axpy(2, of(X), of(Y)), 2 * X + Y)
    assert_holds(tensor.tensordot(of(X), of(Y)), [[(X * Y).sum()]])
    assert_holds(tensor.tensordot(of(CUBE), of(X), ([1], [0])), np.tensordot(CUBE, X, ([1], [0])))
    assert_holds(tensor.einsum("kij,ij->jk", of(CUBE), of(X)), np.einsum("kij,ij->jk", CUBE, X))
    with pytest.raises(ValueError, match="subscripts"):
        tensor.einsum("ij,ij", of(X), of(Y))


@pytest.mark.parametrize(("side", "vector"), [("row", ROW), ("column", COLUMN[:, None])])
def test_rows_and_columns(side, vector):
    for name, oracle in (("add", np.add), ("mult", np.multiply), ("div", np.divide)):
        t = of(X)
        getattr(t, f"{name}_{side}")(of(vector.ravel()))
        assert_holds(t, oracle(X, vector))
    t = of(X)
    assert getattr(tensor, f"add_{side}")(2, of(vector), 3, t) is t
    assert_holds(t, 2 * vector + 3 * X)


def test_repeating_and_joining():
    assert_holds(tensor.repeat(of(X), 2), X.repeat(2))
    assert_holds(of(X).repeat([1, 0, 2], 0), X.repeat([1, 0, 2], 0))
    assert_holds(tensor.concatenate((of(X), of(Y)), 1), np.hstack([X, Y]))


def test_softmax_is_over_the_classes_of_a_convolutions_scores():
    scores = np.float32([[1, 4, 2], [3, 0, 0]])[:, :, None, None]
    got = tensor.to_numpy(tensor.softmax(tensor.from_numpy(scores)))
    np.testing.assert_allclose(got, np.exp(scores) / np.exp(scores).sum(1, keepdims=True), atol=1e-6)
