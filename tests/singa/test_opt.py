"""The optimisers against the trajectories that SINGA computed."""

import numpy as np
import pytest
from support.photo_folders import shared
from support.singa_tensors import assert_holds, drawn, elements, of, parameter

import lionet as ln
from lionet.singa import autograd, layer, opt, singa_wrap, tensor

TRAJECTORIES = {
    "sgd": opt.SGD,
    "sgd_momentum": lambda: opt.SGD(momentum=0.9),
    "sgd_nesterov": lambda: opt.SGD(momentum=0.9, nesterov=True),
    "sgd_dampening": lambda: opt.SGD(0.1, 0.9, 0.3, 0.01),
    "sgd_exponential_decay": lambda: opt.SGD(opt.ExponentialDecay(0.1, 2, 0.5)),
    "sgd_exponential_decay_staircase": lambda: opt.SGD(opt.ExponentialDecay(0.1, 2, 0.5, True)),
    "rmsprop": opt.RMSProp,
    "adagrad": opt.AdaGrad,
    "adam": opt.Adam,
    "sgd_weight_decay": lambda: opt.SGD(weight_decay=0.01),
    "rmsprop_weight_decay": lambda: opt.RMSProp(weight_decay=0.01),
    "adagrad_weight_decay": lambda: opt.AdaGrad(weight_decay=0.01),
    "adam_weight_decay": lambda: opt.Adam(weight_decay=0.01),
}


@pytest.mark.parametrize("key", TRAJECTORIES)
def test_a_trajectory_is_singas(device, key):
    golden = np.load(shared("singa/golden") / "optimizers.npz")
    assert {name.removesuffix("_lr") for name in golden} == {*TRAJECTORIES, "param", "grads"}
    optimizer, weight = TRAJECTORIES[key](), of(golden["param"])
    for step, gradient in enumerate(golden["grads"]):
        if f"{key}_lr" in golden:
            assert_holds(optimizer.lr_value, golden[f"{key}_lr"].reshape(5, 1)[step])
        optimizer.apply("w", weight, of(gradient))
        optimizer.step()
        np.testing.assert_allclose(elements(weight), golden[key][step], rtol=0, atol=1e-5)


@pytest.mark.usefixtures("reference", "training")
class TestBehaviour:
    def test_schedulers(self):
        class Inverse(opt.DecayScheduler):
            def call(self, step):
                return self.init_value / (step + 1)

        assert_holds(opt.Constant(0.2)(of([7.0])), [0.2])
        sgd = opt.SGD(Inverse(6), momentum=Inverse(0.5))
        sgd.step()
        assert isinstance(sgd.lr, Inverse)
        assert_holds(sgd.lr_value, [3])
        assert_holds(sgd.step_counter, [1])

    @pytest.mark.parametrize(
        ("error", "settings"),
        [
            (TypeError, {"lr": np.float64(0.1)}),
            (TypeError, {"momentum": "0.9"}),
            (ValueError, {"momentum": -0.1}),
            (ValueError, {"weight_decay": -1}),
            (ValueError, {"nesterov": True}),
            (ValueError, {"nesterov": True, "momentum": 0.9, "dampening": 0.1}),
        ],
    )
    def test_bad_settings(self, error, settings):
        with pytest.raises(error, match=next(iter(settings))):
            opt.SGD(**settings)

    def test_ways_to_update(self):
        sgd, weight = opt.SGD(1), parameter([10.0])
        for update, steps in ((sgd, 1), (sgd.call, 1), (sgd.backward_and_update, 2)):
            update(autograd.identity(weight))
            assert sgd.get_states()["step_counter"] == steps
        sgd.update(weight, of([1.0]))
        assert_holds(weight, [6])
        with pytest.raises(AssertionError, match="its gradient has"):
            sgd.apply("w", weight, of([1.0, 2.0]))
        with pytest.raises(ln.GradientError, match="stores_grad"):
            sgd(autograd.identity(weight * 2))

    @pytest.mark.parametrize(
        ("make", "keys"),
        [
            (TRAJECTORIES["sgd_momentum"], ["moments"]),
            (opt.RMSProp, ["running_average"]),
            (opt.AdaGrad, ["history"]),
            (opt.Adam, ["m", "v"]),
        ],
    )
    def test_state_goes_by_name_and_can_be_carried_over(self, make, keys):
        first, second, weights = make(), make(), (of(drawn(3)), of(drawn(3)))
        first.apply("w", of(drawn(3)), of(drawn(3, seed=1)))
        first.step()
        states = first.get_states()
        assert list(states) == ["step_counter", *keys] and all(list(states[key]) == ["w"] for key in keys)
        second.set_states(states)
        for optimizer, weight in zip((first, second), weights, strict=True):
            optimizer.apply("w", weight, of(drawn(3, seed=2)))
        make().apply("w", fresh := of(drawn(3)), of(drawn(3, seed=2)))
        assert_holds(weights[1], elements(weights[0]), 0)
        assert not np.allclose(elements(fresh), elements(weights[0]))

    def test_layers_without_a_parent_do_not_share_state(self):
        layers, sgd = (layer.Linear(2, bias=False), layer.Linear(2, bias=False)), opt.SGD(1, momentum=0.5)
        for dense in layers:
            dense(of([[0.0]]))
            dense.W.set_value(0)
        for _ in range(2):
            sgd(autograd.reduce_sum(autograd.add(layers[0](of([[1.0]])), layers[1](of([[4.0]])))))
        assert [dense.W.name for dense in layers] == ["W", "W"]
        assert [elements(dense.W)[0, 0] for dense in layers] == [-2.5, -10]

    def test_registered_parameters_have_settings_of_their_own(self):
        sgd, usual, special = opt.SGD(1), parameter([0.0]), parameter([0.0])
        sgd.register([special], {"lr": 2, "momentum": 0.5})
        for _ in range(2):
            sgd(autograd.add(usual, special))
        assert (elements(usual), elements(special)) == (-2, -5)
        with pytest.raises(ln.ArgumentError, match="rho"):
            sgd.register([usual], {"rho": 1})

    def test_half_precision(self):
        weight = of(np.ones(2, np.float16))
        opt.SGD(0.25, momentum=0.9, dtype=tensor.float16).apply("w", weight, weight.clone())
        assert weight.dtype == tensor.float16
        assert_holds(weight, [0.75, 0.75])
        with pytest.raises(AssertionError, match="float16"):
            opt.SGD().apply("w", weight, weight)

    def test_a_custom_optimiser(self):
        class Signs(opt.Optimizer):
            def apply(self, param_name, param_value, param_grad):
                self.device_check(param_value, self.step_counter, self.lr_value)
                singa_wrap.Axpy((0.0 - self.lr_value).data, tensor.sign(param_grad).data, param_value.data)

        signs, weight = Signs(opt.ExponentialDecay(1, 1, 0.5)), parameter([3.0])
        signs.set_states({"step_counter": 1})
        for _ in range(2):
            signs(autograd.mul(weight, weight))
        assert_holds(weight, [2.25])
        assert signs.get_states() == {"step_counter": 3}


def test_an_assigned_value_counts_until_the_next_step():
    sgd, weight = opt.SGD(lr=0.1, momentum=0.9), of([1.0])
    sgd.lr_value, sgd.decay_value = of([0.5]), of([0.2])
    sgd.apply("w", weight, of([1.0]))
    assert_holds(weight, [1 - 0.5 * 1.2])
    sgd.step()
    sgd.mom_value *= 0.5
    sgd.apply("w", weight, of([1.0]))
    assert_holds(weight, [0.4 - 0.1 * (0.45 * 1.2 + 1)])


def test_each_setting_has_its_value_as_a_tensor():
    adam = opt.Adam(beta_1=0.5, weight_decay=opt.ExponentialDecay(0.4, 1, 0.5))
    adam.step()
    assert_holds(adam.beta_1_value, [0.5])
    assert_holds(adam.decay_value, [0.2])


def test_a_setting_or_its_value_can_be_kept_and_put_back():
    sgd, weight = opt.SGD(lr=0.5), of([0.0])
    for name, other in (("lr", 0.01), ("lr_value", of([0.01]))):
        base = getattr(sgd, name)
        for setting, rate in ((other, 0.01), (base, 0.5)):
            setattr(sgd, name, setting)
            sgd.apply("w", weight.set_value(0), of([1.0]))
            assert_holds(weight, [-rate])


def test_a_kept_setting_is_live_until_it_is_replaced():
    sgd = opt.SGD(lr=0.5)
    scheduler, value, other = sgd.lr, sgd.lr_value, opt.SGD(sgd.lr)
    assert scheduler is sgd.lr and value is sgd.lr_value
    scheduler.init_value, other.lr = 0.25, 8
    sgd.step()
    assert_holds(value, [0.25])
    value.data = of([2.0]).data
    assert_holds(sgd.lr_value, [2])
