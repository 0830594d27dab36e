"""The classic optimisers, against their formulas in NumPy and the trajectories of real SINGA."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.photo_folders import shared

import lionet as ln
from lionet.singa import layer, optimizer, tensor

RNG = np.random.default_rng(0)
START, GRADS, RATES = RNG.standard_normal((2, 3)), RNG.standard_normal((4, 2, 3)), [0.1, 0.1, 0.01, 0.05]


def descend(rule, name="w", grads=GRADS, start=START, rates=RATES):
    value = tensor.from_numpy(start)
    for step, (grad, lr) in enumerate(zip(grads, rates, strict=False)):
        assert rule.apply_with_lr(0, lr, tensor.from_numpy(grad), value, name, step) is value
    return tensor.to_numpy(value)


def test_the_rate_is_inside_the_history():
    plain, ahead, h = START, START, 0
    for g, lr in zip(GRADS, RATES, strict=True):
        h, old = 0.9 * h + lr * g, h
        plain, ahead = plain - h, ahead - (1.9 * h - 0.9 * old)
    np.testing.assert_allclose(descend(optimizer.SGD(momentum=0.9)), plain, atol=1e-6)
    np.testing.assert_allclose(descend(optimizer.Nesterov()), ahead, atol=1e-6)


@pytest.mark.parametrize(("key", "kind"), [("sgd", "SGD"), ("rmsprop", "RMSProp"), ("adagrad", "AdaGrad")])
@pytest.mark.parametrize("decay", [None, 0.01])
def test_the_rules_shared_with_singa_5(key, kind, decay):
    golden = np.load(shared("singa/golden/optimizers.npz"))
    found = descend(getattr(optimizer, kind)(weight_decay=decay), "w", golden["grads"], golden["param"], [0.1] * 5)
    np.testing.assert_allclose(found, golden[key + "_weight_decay" * bool(decay)][-1], atol=1e-5)


def test_adam_counts_steps_and_not_calls():
    p, m, v = START, 0, 0
    adam, values = optimizer.Adam(0.8, 0.9, 0.01, lr=0.1), [tensor.from_numpy(START) for _ in range(2)]
    for t, g in enumerate(GRADS, 1):
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        p = p - 0.1 * np.sqrt(1 - 0.9**t) / (1 - 0.8**t) * m / (np.sqrt(v) + 0.01)
        for value in values:
            adam.apply(t // 2, tensor.from_numpy(g), value, step=t % 2)
            np.testing.assert_allclose(tensor.to_numpy(value), p, atol=1e-6)
    with pytest.raises(AssertionError, match="needs the step"):
        adam.apply(0, values[0], values[1], "w")


def test_the_constraint_comes_first_then_the_regulariser_then_the_multiplier():
    sgd = optimizer.SGD(weight_decay=0.5, constraint=optimizer.L2Constraint(0.25))
    sgd.register("scaled", layer.Dense("d", 1, W_specs={"lr_mult": 2, "decay_mult": 3}).param_specs[0])
    sgd.register("own", {"regularizer": 0.1, "constraint": 100, "decay_mult": 3})
    short = GRADS[0] * 0.25 / np.linalg.norm(GRADS[0])
    steps = {"plain": short + 0.5 * START, "scaled": 2 * (short + 1.5 * START), "own": GRADS[0] + 0.1 * START}
    for name, step in steps.items():
        np.testing.assert_allclose(descend(sgd, name, GRADS[:1]), START - 0.1 * step, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (optimizer.L2Regularizer(0.5), [3.5, 5]),
        (optimizer.CppRegularizer(SimpleNamespace(coefficient=2)), [5, 8]),
        (optimizer.L2Constraint(1), [0.6, 0.8]),
        (optimizer.L2Constraint(6), [3, 4]),
        (optimizer.L2Constraint(), [3, 4]),
        (optimizer.CppConstraint(SimpleNamespace(threshold=1)), [3, 4]),
        (optimizer.Regularizer(), [3, 4]),
        (optimizer.Constraint(), [3, 4]),
    ],
)
def test_a_gradient_is_changed_in_place(change, expected):
    value, grad = tensor.from_numpy(np.array([1.0, 2])), tensor.from_numpy(np.array([3.0, 4]))
    assert change.apply(0, value, grad) is grad
    np.testing.assert_allclose(tensor.to_numpy(grad), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("rule", "moved"),
    [
        (optimizer.SGD(lr_gen=lambda epoch: epoch / 8), 0.25),
        (optimizer.SGD(None, None, None, lambda epoch: epoch / 8, optimizer.L2Regularizer(1)), 0.5),
        (optimizer.SGD(None, None, 3.0, lambda epoch: epoch / 8, constraint=optimizer.L2Constraint(0.5)), 0.875),
        (optimizer.AdaGrad(lr=0.5, lr_gen=lambda epoch: 9), 0.5),
    ],
)
def test_the_rate_may_come_from_the_epoch(rule, moved):
    assert 1 - rule.apply(2, tensor.ones((1,)), tensor.ones((1,)), "w").l1() == pytest.approx(moved)


def test_empty_gradients_are_skipped_and_mistakes_named():
    sgd, value = optimizer.SGD(0.1, 0.9, 0.5), tensor.ones((2,))
    assert sgd.apply(0, tensor.Tensor(), value, "w").l1() == 1
    with pytest.raises(ln.ShapeError, match="its gradient has"):
        sgd.apply(0, tensor.ones((3,)), value, "w")
    sgd.apply(0, tensor.ones((2,)), value, "w")
    with pytest.raises(ln.ShapeError, match="both named 'w'"):
        sgd.apply(0, tensor.ones((3,)), tensor.ones((3,)), "w")
    with pytest.raises(AssertionError, match="not both"):
        optimizer.Optimizer(weight_decay=0.1, regularizer=optimizer.L2Regularizer(0.1))
    with pytest.raises(AssertionError, match="not both"):
        optimizer.SGD(0.1, lr_gen=float)
    with pytest.raises(AssertionError, match="apply_with_lr"):
        optimizer.SGD().apply(0, value, value)
