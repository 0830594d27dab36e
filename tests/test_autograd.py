"""`grad`, `no_grad` and `custom_grad`."""

import threading

import pytest

import lionet as ln
from lionet._engine.core.state import Persistent, Trainable

pytestmark = pytest.mark.usefixtures("device")


def leaf(*values):
    return ln.tensor([float(value) for value in values], requires_grad=True)


def test_the_same_kind_of_container_comes_back():
    a, b, unused = leaf(2), leaf(3), leaf(1, 1)
    assert ln.grad(a * b, a).item() == 3
    assert [dx.tolist() for dx in ln.grad(a * b, [b, a, unused])] == [[2], [3], [0, 0]]
    assert type(ln.grad(a * b, (a, b))) is tuple
    assert {name: dx.item() for name, dx in ln.grad(a * b, {"a": a, "b": b}).items()} == {"a": 3, "b": 2}


def test_shared_and_intermediate_tensors():
    w = leaf(3)
    middle = w * w
    assert [dx.item() for dx in ln.grad(middle * w + middle, [w, middle])] == [33, 4]


def test_each_gradient_is_a_handle_of_its_own():
    a, b = leaf(1), leaf(1)
    da, db = ln.grad(a + b, [a, b])
    da *= 5
    assert db.item() == 1


def test_the_tape_is_freed_unless_the_graph_is_kept():
    x = leaf(2)
    y = x**4
    for expected in (32, 48, 48, 24):
        y = ln.grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(expected)
    loss = x.exp()
    assert not ln.grad(loss, x).requires_grad
    with pytest.raises(ln.GradientError, match="freed"):
        ln.grad(loss, x)


def test_writes_after_the_forward_pass_leave_its_gradient_alone():
    w, x = leaf(3), ln.tensor([2.0])
    y = (w * w * x).relu()
    loss = y.sum()
    for written in (w, x, y):
        written.assign(-100)
    assert ln.grad(loss, w).item() == 12


def test_gradients_pass_through_in_place_operations():
    w = leaf(2, 3)
    y = w * 1
    y *= w
    y[0] = y[1] * 2
    assert ln.grad(y.sum(), w).tolist() == [0, 18]


def test_assigning_to_a_leaf_or_to_state_detaches():
    w, parameter, state = leaf(2), Trainable(ln.ones(1)), Persistent(ln.ones(1))
    parameter.assign(w * 5)
    state += w
    w -= 0.5 * w
    assert not state.requires_grad
    assert [dx.item() for dx in ln.grad(parameter * state + w, [w, parameter])] == [1, 3]


def test_ties_and_kinks():
    x = leaf(0, 2, 2)
    assert ln.grad(x.max(), x).tolist() == [0, 0.5, 0.5]
    assert ln.grad(x.relu().sum() + abs(x).sum(), x).tolist() == [0, 2, 2]
    assert ln.grad(x.prod(), x).tolist() == [4, 0, 0]
    assert ln.grad(x.clip(0, 2).sum(), x).tolist() == [1, 1, 1]
    assert ln.grad((x**0).sum() + ln.vector_norm(x[:1]), x).tolist() == [0, 0, 0]


def test_a_long_chain_needs_no_recursion():
    x = y = leaf(1)
    for _ in range(3000):
        y = y + x
    assert ln.grad(y, x).item() == 3001


def test_no_grad_holds_for_its_block_and_its_thread_only():
    w, seen = leaf(1), []
    with ln.no_grad():
        thread = threading.Thread(target=lambda: seen.append((w * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((w * 2).requires_grad)
    seen += [ln.no_grad()(lambda: w * 2)().requires_grad, (w * 2).requires_grad]
    assert seen == [True, False, False, True]


def test_errors():
    w = leaf(1, 2)
    with pytest.raises(ln.ShapeError, match="single number"):
        ln.grad(w * 2, w)
    with pytest.raises(ln.GradientError, match="no tensor that needs a gradient"):
        ln.grad(w.detach().sum(), w)
    with pytest.raises(ln.GradientError, match="'b' is frozen"):
        ln.grad(w.sum(), {"w": w, "b": ln.ones(1)})
    with pytest.raises(ln.DTypeError, match="float"):
        ln.grad(1.0, w)


@ln.custom_grad
def rounded_and_cubed(x, scale=1):
    return (x.round(), x**3), lambda d_round, d_cube: scale * d_round + d_cube * 3 * x * x


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
def test_custom_gradients(wrap):
    @wrap
    def derivatives(x):
        first = ln.grad(rounded_and_cubed(x)[1].sum(), x, create_graph=True)
        return ln.grad(rounded_and_cubed(x, 7)[0].sum(), x), first, ln.grad(first.sum(), x)

    assert [dx.item() for dx in derivatives(leaf(1.5))] == [7, 6.75, 9]


def test_a_gradient_taken_inside_a_custom_one_leaves_the_outer_walk_alone():
    a, b = leaf(2), leaf(3)
    product = a * b

    @ln.custom_grad
    def scaled_by_slope(x):
        return x, lambda dy: dy * ln.grad(product, a, create_graph=True)

    assert [dx.item() for dx in ln.grad(scaled_by_slope(product), [a, b])] == [9, 6]


def test_misused_custom_gradients():
    x = leaf(1, 2)
    with pytest.raises(ln.GradientError, match="must return its result and a function"):
        ln.custom_grad(lambda x: x)(x)
    with pytest.raises(ln.GradientError, match="2 results for 1"):
        ln.grad(ln.custom_grad(lambda x: (x, lambda dy: (dy, dy)))(x).sum(), x)
    with pytest.raises(ln.ShapeError, match=r"shape \(\) for an argument of shape \(2,\)"):
        ln.grad(ln.custom_grad(lambda x: (x, lambda dy: dy.sum()))(x).sum(), x)
    with pytest.raises(ln.GradientError, match="by keyword"):
        rounded_and_cubed(x=x)
