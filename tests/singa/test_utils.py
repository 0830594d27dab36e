"""`utils`."""

import numpy as np
import pytest

import lionet as ln
from lionet.singa import autograd, singa_wrap, tensor, utils


def test_the_bar_is_drawn_over_itself(capsys):
    utils.update_progress(0.25, "loss 3")
    utils.update_progress(1, "")
    assert capsys.readouterr().out == f"\r[.....{' ' * 15}] 25.0% loss 3\r[{'.' * 20}] 100.0% "


@pytest.mark.parametrize(
    ("mode", "out", "even", "odd"),
    [
        ("SAME_UPPER", [4, 3], [1, 1, 0, 0], [0, 1, 0, 1]),
        ("SAME_LOWER", [4, 3], [1, 1, 0, 0], [1, 0, 1, 0]),
        ("VALID", [2, 2], [0, 0, 0, 0], [0, 0, 0, 0]),
    ],
)
def test_the_sizes_of_windows(mode, out, even, odd):
    assert utils.get_output_shape(mode, (7, 6), (4, 3), (2, 2)) == out
    assert utils.get_padding_shape(mode, (7, 6), (4, 3), (2, 2)) == (even, odd)


def test_odd_padding_and_handles():
    images = np.arange(6, dtype="f4").reshape(1, 1, 2, 3)
    x = tensor.from_numpy(images).data
    for is_pool, mode in ((False, "constant"), (True, "edge")):
        padded = utils.handle_odd_pad_fwd(x, (1, 0, 0, 1), is_pool)
        np.testing.assert_array_equal(
            autograd.ctensor2numpy(padded), np.pad(images, [(0, 0), (0, 0), (1, 0), (0, 1)], mode)
        )
        np.testing.assert_array_equal(autograd.ctensor2numpy(utils.handle_odd_pad_bwd(padded, (1, 0, 0, 1))), images)
    handle = singa_wrap.PoolingHandle(x, [2, 3], [1, 1], [0, 1], True)
    assert utils.same_pad_shape_check(handle, "SAME_UPPER", x) == ([0, 0, 1, 1], [0, 1, 0, 0])
    with pytest.raises(ln.ShapeError, match="the handle has"):
        utils.same_pad_shape_check(handle, "VALID", x)
    y = autograd.pooling_2d(utils.re_new_handle(handle, padded, True), tensor.from_raw_tensor(padded))
    assert y.shape == (1, 1, 2, 4)


def test_the_topological_order():
    x, w = tensor.ones((2, 2)), tensor.Tensor((2, 2), stores_grad=True)
    hidden = autograd.matmul(x, w)
    y = autograd.add(autograd.relu(hidden), hidden)
    operators, (parameter,), (leaf,) = utils.post_order_recursive(y.creator, y)
    assert [type(op).__name__ for op in operators] == ["Matmul", "ReLU", "Add"] and parameter is w and leaf is x
    assert utils.force_unicode("é".encode()) == utils.force_unicode("é") == "é"
