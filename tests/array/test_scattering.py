"""`scatter_add` and `index_add`, against PyTorch."""

import numpy as np
import pytest
from support.training import drawn
from support.twins import assert_like_torch, torch_module

import lionet as ln

pytestmark = pytest.mark.usefixtures("reference")


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("name", ["scatter_add", "index_add"])
def test_values_and_gradients(name, axis):
    shape = [2, 3, 3] if name == "scatter_add" else [3, 4, 3]
    shape[axis] = 7
    index = np.random.default_rng(0).integers(3, size=shape if name == "scatter_add" else 7)
    ours, theirs = (
        lambda x, i, y, module=module: getattr(module, name)(x, axis, i, y) for module in (ln, torch_module())
    )
    assert_like_torch(ours, theirs, drawn(3, 4, 3), index, drawn(*shape))


def test_a_number_is_broadcast_and_negative_indices_count_from_the_end():
    for function in (ln.scatter_add, ln.index_add):
        assert function(ln.zeros(3, ln.int64), 0, [0, -1, 2], 1).tolist() == [1, 0, 2]


def test_bad_indices_and_shapes_are_refused():
    x = ln.zeros((2, 3))
    with pytest.raises(ln.BoundsError, match="index 3"):
        ln.scatter_add(x, 1, [[3]], 1)
    with pytest.raises(ln.ShapeError, match="none longer"):
        ln.scatter_add(x, 0, [[0] * 4], 1)
    with pytest.raises(ln.ShapeError, match=r"source of shape \(1, 3\)"):
        ln.index_add(x, 0, [0], x)
