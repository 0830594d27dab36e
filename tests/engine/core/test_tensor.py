"""The handle: what it shares and what it does not, and how elements leave and enter."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from support.compare import assert_same
from support.drawing import draw, exact

import lionet as ln
from lionet._engine.core import dtypes
from lionet._engine.core.state import Persistent, Trainable

pytestmark = pytest.mark.usefixtures("device")


def test_a_tensor_copies_the_array_it_is_made_from():
    array = np.ones(3, np.float32)
    tensors = [ln.tensor(array), ln.asarray(array), ln.from_dlpack(array), ln.reshape(array, (3, 1))]
    array[:] = 7
    assert [x.sum().item() for x in tensors] == [3] * 4


@pytest.mark.parametrize("take", [ln.Tensor.numpy, np.asarray, np.from_dlpack])
def test_arrays_and_tensors_never_change_each_other(take, native):
    x = ln.tensor([1.0, 2], requires_grad=True) * 1
    first = take(x)
    x += 1
    x[0] = 9
    assert first.tolist() == [1, 2]
    second = take(x)
    if second.flags.writeable:
        second[:] = 0
    assert x.tolist() == [9, 3]


def test_writes_reach_one_handle_only(native):
    x = ln.arange(4.0) + 0
    same, others = x, [x[:], x.T, x.reshape(4), x.copy(), x.detach(), +x, x.to(x.device), ln.asarray(x), x.sum(())]
    x *= 2
    assert same.tolist() == [0, 2, 4, 6]
    for other in others:
        assert other.tolist() == [0, 1, 2, 3]
        other.assign(-1)
    assert x.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("line", ["t[0][1] = 5", "t[0][1] += 5", "t.T[0] = 5", "t[0].assign(5)", "t.detach()[0] = 5"])
def test_a_write_to_a_temporary_is_refused(line):
    with pytest.raises(ln.ArgumentError, match=r"t\[i, j\] = v"):
        exec(line, {"t": ln.zeros((2, 2))})


def test_writes_through_containers_work():
    held = {"t": [ln.zeros((2, 2))]}
    held["t"][0][0, 1] = 5
    held["t"][0][1] += 1
    assert held["t"][0].tolist() == [[0, 5], [1, 1]]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_pickle_deepcopy_and_dlpack_keep_type_and_elements(dtype, device):
    array = draw(np.random.default_rng(0), (3, 4), dtype)
    x = exact(array).T[::-1]
    copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)]
    if dtype == ln.bfloat16:
        with pytest.raises(BufferError, match="astype"):
            x.__dlpack__()
    else:
        copies += [ln.from_dlpack(x), ln.from_dlpack(array.T[::-1])]
    for y in copies:
        assert y.device is x.device
        assert_same(y, array.T[::-1])


def test_dlpack_with_torch():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(6.0).reshape(2, 3).T
    assert torch.equal(torch.from_dlpack(ln.from_dlpack(theirs) * 2), theirs * 2)
    with pytest.raises(ln.DTypeError, match="DLPack"):
        ln.from_dlpack([1, 2])


def test_copies_of_leaves_and_parameters_are_independent_leaves():
    frozen = Trainable(ln.ones(2))
    frozen.requires_grad = False
    originals = [ln.tensor([1.0, 1], requires_grad=True), Trainable(ln.ones(2)), frozen, Persistent(ln.ones(2))]
    for x, y in zip(originals, copy.deepcopy(originals), strict=True):
        assert (type(y), y.requires_grad) == (type(x), x.requires_grad)
        if x.requires_grad:
            assert [dx.tolist() for dx in ln.grad((x * 2 + y * 3).sum(), [x, y])] == [[2, 2], [3, 3]]


def test_python_protocols():
    x = ln.tensor([[1.5, 2]], requires_grad=True)
    assert repr(x) == "tensor([[1.5, 2. ]], requires_grad=True)"
    assert repr(ln.zeros((0, 2), ln.int32)) == "tensor([], dtype=int32, shape=(0, 2))"
    assert (f"{x[0, 0]:.2f}", float(x[0, 0]), int(x[0, 0]), "abc"[ln.tensor(1)]) == ("1.50", 1.5, 1, "b")
    assert (len(x), [row.shape for row in x], x.size, x.nbytes, x.ndim) == (1, [(2,)], 2, 8, 2)
    assert {x: 1}[x] == 1
    assert (x == "text") is False


def test_pytorch_only_attributes_raise_a_hint():
    x = ln.arange(6).reshape(2, 3)
    assert not hasattr(x, "grad") and "view" not in dir(x) and "reshape" in dir(x)
    with pytest.raises(ln.ArgumentError, match="swapaxes"):
        x.transpose(-2, -1)
    assert (x.transpose((0, 1)).shape, x.transpose(1, 0).shape) == ((2, 3), (3, 2))


def test_to_takes_a_device_and_a_type_by_place_or_by_name():
    x = ln.ones(2)
    for y in (x.to("reference", ln.int32), x.to(dtype="int32", device="reference"), x.to(ln.int32).to("reference")):
        assert (y.device, y.dtype, y.tolist()) == ("reference", ln.int32, [1, 1])


def test_a_taped_result_is_freed_without_the_cycle_collector():
    w = ln.tensor([1.0], requires_grad=True)
    gc.disable()
    try:
        y = (w * 2).exp()
        alive = weakref.ref(y._source[0].backward)
        del y
        assert alive() is None
    finally:
        gc.enable()
