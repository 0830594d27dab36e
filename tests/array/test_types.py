"""Which type a tensor and a result get."""

import itertools

import numpy as np
import pytest

import lionet as ln

pytestmark = pytest.mark.usefixtures("reference")
RISING = [ln.bool, ln.uint8, ln.int32, ln.int64, ln.float16, ln.bfloat16, ln.float32, ln.float64]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        *[(1.5, ln.float32), ([1, 2.5], ln.float32), ([], ln.float32), (3, ln.int64), ([True], ln.bool)],
        *[(np.ones(2, dtype), dtype) for dtype in RISING[:-1]],
        *[(np.ones(2), ln.float32), (np.ones(2, ">f4"), ln.float32), (np.ones(2, ">i4"), ln.int32)],
        *[(np.ones(2, np.int8), ln.int32), (np.ones(2, np.uint32), ln.int64), (range(3), ln.int64)],
    ],
)
def test_default_types(data, dtype):
    x = ln.tensor(data)
    assert x.dtype == dtype
    np.testing.assert_array_equal(x.numpy().astype(float), np.asarray(data).astype(float))


def test_float64_keeps_its_digits_when_asked_for():
    x = ln.tensor([0.1], ln.float64)
    assert x.item() == 0.1
    assert (x + 0.1).item() == (x + np.array([0.1])).item() == (x + [0.1]).item() == 0.2  # noqa: RUF005
    assert ln.tensor([x[0], 0.1]).tolist() == [0.1, 0.1]
    assert ln.tensor([ln.tensor(1), 0.1], ln.float64).tolist() == [1, 0.1]


def test_two_tensors_take_the_higher_type_and_integers_never_widen_floats():
    for low, high in itertools.combinations_with_replacement(RISING, 2):
        expected = ln.float32 if (low, high) == (ln.float16, ln.bfloat16) else high
        a, b = ln.ones(2, low), ln.ones((), high)
        assert (a * b).dtype == (b * a).dtype == ln.stack([a[0], b]).dtype == expected


@pytest.mark.parametrize("dtype", RISING, ids=str)
def test_scalars_are_weak(dtype):
    x, is_float = ln.ones(2, dtype), dtype in RISING[4:]
    assert (x * True).dtype == dtype
    assert (x * 2).dtype == (2 * x).dtype == (np.int64(2) * x).dtype == (ln.int64 if dtype == ln.bool else dtype)
    floating = [x * 0.5, np.float64(0.5) * x, x / 2, x.exp(), x.mean()]
    assert {y.dtype for y in floating} == {dtype if is_float else ln.float32}
    assert x.sum().dtype == (dtype if is_float else ln.int64)


def test_an_array_on_the_left_gives_a_tensor():
    x = ln.ones((2, 2), ln.float32)
    for result in (np.ones(2) + x, np.ones(2) @ x, np.ones(2) < x, np.ones(2) == x):
        assert isinstance(result, ln.Tensor)


def test_numbers_that_do_not_fit_are_refused_but_compare_rightly():
    x = ln.tensor([200], ln.uint8)
    for attempt in (lambda: x + 300, lambda: ln.tensor([-1], ln.uint8), lambda: ln.tensor(np.uint64([2**63]))):
        with pytest.raises(ln.DTypeError, match="does not fit"):
            attempt()
    assert (x < 300).item() and (x > -1).item() and not (x == 456).item()


def test_in_place_operations_keep_type_and_shape():
    half, whole = ln.ones(2, ln.float16), ln.ones(2, ln.int32)
    half += ln.ones(2)
    assert (half.dtype, half.tolist()) == (ln.float16, [2, 2])
    with pytest.raises(ln.DTypeError, match="int32 cannot give float32"):
        whole /= 2
    with pytest.raises(ln.ShapeError, match="in-place"):
        half += ln.ones((3, 2))


def test_to_takes_a_device_a_type_or_both():
    x = ln.tensor([1.5], requires_grad=True)
    assert x.to("float16").dtype == x.to(ln.float16).dtype == ln.float16
    moved = x.to("cpu", ln.float64)
    assert (moved.device, moved.dtype) == ("cpu", ln.float64)
    gradient = ln.grad((moved * 3).sum(), x)
    assert (gradient.device, gradient.dtype, gradient.item()) == ("reference", ln.float32, 3)


EXACT = np.array([[1700000000.0, 1700000030.0], [1700000050.0, 1700000010.0]])  # all alike in float32
ONES = np.ones(2)
MEETINGS = {
    "operator": lambda x, tensor: x - tensor(EXACT[0]),
    "clip": lambda x, tensor: ln.clip(x, tensor(EXACT[1])),
    "where": lambda x, tensor: ln.where([True, False], x, tensor(ONES)),
    "nested": lambda x, tensor: ln.stack([x[0], [tensor(ONES)[0], 0.1]]),
    "broadcast_arrays": lambda x, tensor: ln.broadcast_arrays(x, tensor(ONES))[0],
    "meshgrid": lambda x, tensor: ln.meshgrid(x[0], tensor(ONES))[0],
    "linear": lambda x, tensor: ln.nn.functional.linear(x, tensor([[-1, 1]])),
    "layer_norm": lambda x, tensor: ln.nn.functional.layer_norm(x, tensor(ONES)),
    "group_norm": lambda x, tensor: ln.nn.functional.group_norm(x, 1, tensor(ONES)),
    "batch_norm": lambda x, tensor: ln.nn.functional.batch_norm(x, tensor(EXACT[0]), tensor(ONES)),
    "prediction": lambda x, tensor: ln.losses.mse(x, tensor(EXACT[::-1])),
    "target": lambda x, tensor: ln.losses.l1(tensor(EXACT[::-1]), x),
    "logits": lambda x, tensor: ln.losses.cross_entropy(x, tensor(np.eye(2))),
    "custom_grad": lambda x, tensor: ln.custom_grad(lambda a, b: (a - b, lambda dy: (dy, -dy)))(x, tensor(ONES)),
}


@pytest.mark.parametrize("meeting", MEETINGS.values(), ids=MEETINGS)
def test_an_array_keeps_its_digits_beside_a_float64_tensor(meeting):
    def tensor(numbers):
        return ln.tensor(numbers, ln.float64)

    got, expected = meeting(EXACT, tensor), meeting(tensor(EXACT), tensor)
    assert got.dtype == ln.float64 and got.tolist() == expected.tolist()


def test_floats_keep_their_digits_on_the_way_to_integers():
    assert ln.astype(EXACT, ln.int64).tolist() == EXACT.tolist()
    assert ln.astype([16777217.0], ln.int32).item() == 16777217
