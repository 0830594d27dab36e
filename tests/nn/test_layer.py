import copy
import dataclasses
import pickle
import threading
import time

import numpy as np
import pytest
from support.training import assert_close, assert_same_state, counted, drawn

import lionet as ln
from lionet import nn
from lionet._engine.core.context import context

X = drawn(4, 3).astype(np.float32)


def mlp():
    return nn.Sequential(nn.Linear(5), nn.BatchNorm1d(), nn.ReLU(), nn.Linear(2, bias=False))


def called(layer):
    layer(X)
    return layer


class Grown(nn.Layer):
    """Makes a parameter, a state and a sublayer at its first call."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(3)
        self.later = []

    def initialize(self, x):
        self.scale = nn.Parameter(ln.random.normal(x.shape[1]))
        self.calls = nn.State(0)
        self.later.append(nn.Linear(x.shape[1]))

    def forward(self, x):
        self.calls += 1
        return self.later[0](self.first(x)) * self.scale


class TestFinding:
    def test_in_nested_containers_without_calling_super(self):
        class Net(nn.Layer):
            def __init__(self):
                self.gain = nn.Parameter([1.0])
                self.parts = {"a": [called(nn.Linear(1, bias=False)), (nn.State(np.ones(2)),)], "words": ["x"]}
                self.fast = ln.compile(called(nn.Linear(1, bias=False)))
                self.constant = ln.ones(2)

        net = Net()
        assert list(net.parameters()) == ["gain", "parts.a.0.weight", "fast.weight"]
        assert list(net.state_dict()) == ["gain", "parts.a.0.weight", "parts.a.1.0", "fast.weight"]
        assert not net.eval().fast.training

    def test_a_shared_parameter_is_listed_once_and_saved_under_each_name(self):
        net = nn.Sequential(called(nn.Linear(3, bias=False)), nn.Linear(3))
        net[1].weight = net[0].weight
        net(X)
        assert net[1].weight is net[0].weight
        assert list(net.parameters()) == ["0.weight", "1.bias"]
        assert list(net.state_dict()) == ["0.weight", "1.weight", "1.bias"]

    def test_sublayers_come_by_name_at_any_depth_and_a_shared_one_once(self):
        shared = nn.ReLU()
        net = nn.Sequential(nn.Sequential(shared, ln.tanh), shared, called(Grown()))
        assert net.sublayers() == {
            "0": net[0],
            "0.0": shared,
            "2": net[2],
            "2.first": net[2].first,
            "2.later.0": net[2].later[0],
        }

    def test_a_reference_to_the_parent_is_harmless(self):
        net = called(mlp())
        net[0].parent = net
        assert len(net.parameters()) == 5
        assert repr(net) == repr(mlp())

    def test_a_dataclass_can_be_a_layer(self):
        @dataclasses.dataclass
        class Scale(nn.Layer):
            factor: float

            def initialize(self, x):
                self.weight = nn.Parameter(self.factor)

            def forward(self, x):
                return x * self.weight

        layer = Scale(2.0).to(ln.float32)
        layer.load_state_dict({"weight": 3.0})
        assert_close(layer(X), 3 * X)

    def test_what_would_be_lost_is_refused(self):
        layer = called(nn.Linear(2))
        with pytest.raises(ln.DTypeError, match="assign"):
            layer.weight = layer.weight - 1
        layer.extra = {1: nn.State(0), "1": nn.State(1)}
        with pytest.raises(ln.ArgumentError, match="both be named"):
            layer.state_dict()
        layer.extra = {nn.Linear(2)}
        with pytest.raises(ln.DTypeError, match="extra is a set"):
            layer.parameters()


class TestFirstCall:
    def test_weights_depend_on_the_seed_and_not_on_the_order_of_calls(self):
        def weights(order):
            ln.seed(3)
            layers = [nn.Linear(2), nn.Linear(2)]
            for place in order:
                ln.random.normal(place + 1)
                layers[place](X)
            return np.stack([layer.weight.numpy() for layer in layers])

        assert_close(weights([0, 1]), weights([1, 0]), 0)
        assert not np.array_equal(*weights([0, 1]))

    def test_default_weights_have_pytorchs_range(self):
        conv = nn.Conv2d(200, 3, groups=2)
        conv(np.zeros((1, 8, 3, 3)))
        for parameter in (conv.weight, conv.bias):
            assert 0.95 / 6 < np.abs(parameter.numpy()).max() <= 1 / 6 + 1e-7

    def test_under_capture_it_gives_the_same_layer_and_one_graph(self):
        eager = Grown()
        compiled, captures = counted(copy.deepcopy(eager))
        for _ in range(3):
            assert_close(compiled(X), eager(X), 1e-6)
        assert_same_state(compiled.state_dict(), eager.state_dict())
        assert (captures(), compiled.calls.item()) == (1, 3)

    def test_a_failure_leaves_the_layer_as_it_was(self):
        class Fussy(Grown):
            def initialize(self, x):
                super().initialize(x)
                if x.shape[1] != 3:
                    raise ValueError("three, please")

        layer = Fussy()
        twin = copy.deepcopy(layer)
        with pytest.raises(ValueError, match="three"):
            layer(X[:, :2])
        assert (layer.state_dict(), layer.later) == ({}, [])
        assert_close(layer(X), twin(X), 0)

    def test_two_threads_initialise_once(self):
        runs, results = [], []

        class Slow(Grown):
            def initialize(self, x):
                runs.append(x)
                time.sleep(0.05)
                super().initialize(x)

        layer = Slow()
        threads = [threading.Thread(target=lambda: results.append(layer(X))) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len(runs) == 1
        assert_close(*results, 0)

    def test_arrays_become_tensors_and_initialize_gets_the_keywords_that_it_names(self):
        class Mix(nn.Layer):
            def initialize(self, pair, *, other):
                self.weight = nn.Parameter(ln.ones(other.shape))

            def forward(self, pair, *, other, power=1):
                return (pair[0].relu() + pair[1].relu() + other.relu() * self.weight) ** power

        assert_close(Mix()([X, X], other=X, power=2), (3 * X.clip(0)) ** 2, 1e-6)

    @pytest.mark.parametrize("early", [True, False])
    def test_float64_arrays_keep_their_digits_for_float64_weights(self, early):
        times = np.array([[[1_700_000_000.0, 1_700_000_030.0]]])
        net = nn.Sequential(nn.Flatten(), nn.Linear(1, bias=False))
        if not early:
            assert net(times).dtype == ln.float32
        net.to(ln.float64).load_state_dict({"1.weight": np.array([[-1.0, 1.0]])})
        assert net(times).item() == net(x=times).item() == 30

    def test_asking_too_early_is_explained(self):
        with pytest.raises(AttributeError, match="Linear makes its weight at its first call"):
            _ = nn.Linear(2).weight

    def test_making_weights_anew_inside_a_compiled_function_is_refused(self):
        with pytest.raises(ln.CaptureError, match="Linear was created inside"):
            ln.compile(lambda x: nn.Linear(2)(x))(X)


class TestSettings:
    @pytest.mark.parametrize("early", [True, False])
    def test_they_reach_everything_before_or_after_the_first_call(self, early):
        layer = Grown() if early else called(Grown())
        layer.freeze().eval().to(ln.float64).first.unfreeze()
        assert layer(X).dtype == ln.float64
        assert list(layer.parameters(trainable_only=True)) == ["first.weight", "first.bias"]
        assert {parameter.dtype for parameter in layer.parameters().values()} == {ln.float64}
        assert layer.calls.dtype == ln.int64
        assert not layer.later[0].training
        assert len(layer.unfreeze().parameters(trainable_only=True)) == 5

    @pytest.mark.parametrize("early", [True, False])
    @pytest.mark.parametrize("wrap", [lambda layer: layer, ln.compile])
    def test_arrays_follow_a_layer_to_its_device(self, early, wrap):
        layer = (mlp() if early else called(mlp())).to("reference")
        assert wrap(layer)(X).device == "reference"
        assert all(value.device == "reference" for value in layer.state_dict().values())

    def test_a_sublayer_can_have_a_train_of_its_own(self):
        class Steady(nn.Sequential):
            def train(self, mode=True):
                super().train(mode)
                self[0].eval()
                return self

        net = nn.Sequential(Steady(nn.BatchNorm1d(), nn.Dropout())).eval().train()
        assert [layer.training for layer in (net, net[0], *net[0])] == [True, True, False, True]

    def test_conversion_to_integers_is_refused(self):
        with pytest.raises(ln.DTypeError, match="floating-point"):
            mlp().to(ln.int32)

    @pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
    def test_a_copy_is_equal_and_independent(self, duplicate):
        net = called(mlp())
        net[0].freeze().weight.lr_mult = 2
        net.tied = net[3].weight
        twin = duplicate(net)
        assert_close(twin(X), net(X), 0)
        assert twin.tied is twin[3].weight
        assert (twin[0].weight.requires_grad, twin[0].weight.lr_mult) == (False, 2)
        twin.tied.assign(0)
        assert net.tied.any()


class TestLoading:
    @pytest.mark.parametrize("make", [mlp, Grown])
    @pytest.mark.parametrize("early", [True, False])
    def test_a_round_trip(self, make, early):
        source = called(make())
        target = make() if early else called(make())
        assert target.load_state_dict({name: value.numpy() for name, value in source.state_dict().items()}) == ([], [])
        assert_same_state(target.state_dict(), source.state_dict())
        assert_close(ln.compile(target)(X), source(X), 1e-5)
        assert_same_state(target.state_dict(), source.state_dict(), 1e-6)

    @pytest.mark.parametrize("early", [True, False])
    def test_all_faults_are_named_at_once_and_nothing_changes(self, early):
        net = mlp() if early else called(mlp())
        before, state = net.state_dict(), called(mlp()).state_dict()
        del state["0.bias"], state["1.running_var"]
        state |= {"3.bias": X, "head.weight": X, "1.num_batches_tracked": 7}
        with pytest.raises(
            ln.ArgumentError, match=r"missing keys: .*\n  unexpected keys: 3.bias, head.weight\n"
        ) as info:
            net.load_state_dict(state)
        assert "missing keys: 0.bias, 1.running_var" in str(info.value)
        assert_same_state(net.state_dict(), before)

        assert net.load_state_dict(state, strict=False) == (["0.bias", "1.running_var"], ["3.bias", "head.weight"])
        assert_close(called(net)[0].weight, state["0.weight"], 0)

    def test_shapes_are_never_broadcast(self):
        net = called(mlp())
        before = net.state_dict()
        with pytest.raises(ln.ShapeError, match=r"0.bias has shape \(1,\) where \(5,\)"):
            net.load_state_dict(called(mlp()).state_dict() | {"0.bias": [1.0]}, strict=False)
        assert_same_state(net.state_dict(), before)

    def test_waiting_shapes_are_checked_at_the_first_call_which_can_be_tried_again(self):
        source, net = called(mlp()), mlp()
        net.load_state_dict(source.state_dict())
        with pytest.raises(ln.ShapeError, match=r"(?s)in 0 \(Linear\).*weight has shape \(5, 3\) where \(5, 2\)"):
            net(X[:, :2])
        assert_close(net(X), source(X), 0)

    def test_names_that_only_initialize_knows_are_checked_at_the_first_call(self):
        state, layer = called(Grown()).state_dict(), Grown()
        state["scael"] = state.pop("scale")
        layer.load_state_dict(state)
        with pytest.raises(ln.ArgumentError, match="missing keys: scale\n  unexpected keys: scael"):
            layer(X)

    def test_a_shared_parameter_needs_one_value(self):
        layer = called(nn.Linear(3, bias=False))
        net = nn.Sequential(layer, layer)
        net.load_state_dict({"1.weight": np.eye(3)})
        assert_close(net(X), X)
        with pytest.raises(ln.ArgumentError, match="different values"):
            net.load_state_dict({"0.weight": np.eye(3), "1.weight": 2 * np.eye(3)})

    def test_no_digits_are_lost_while_waiting(self):
        layer, weight = nn.Linear(2, bias=False), drawn(2, 3)
        layer.load_state_dict({"weight": weight})
        assert_close(called(layer.to(ln.float64)).weight, weight, 0)

    def test_neither_side_changes_the_other_afterwards(self):
        layer, weight = nn.Linear(2, bias=False), np.ones((2, 3), np.float32)
        layer.load_state_dict({"weight": weight})
        weight[:] = 5
        state = called(layer).state_dict()
        layer.weight += 1
        assert (state["weight"].numpy() == 1).all()
        assert not state["weight"].requires_grad

    @pytest.mark.parametrize(
        ("state", "message"),
        [("net.safetensors", "takes a dict"), ({"scale": "a"}, "scale"), ({"calls": 0.5}, "int64")],
    )
    def test_what_is_no_state_is_refused(self, state, message):
        with pytest.raises(ln.DTypeError, match=message):
            called(Grown()).load_state_dict(state, strict=False)


class Outer(nn.Layer):
    def __init__(self, *layers):
        self.features = nn.Sequential(*layers)

    def forward(self, x):
        return self.features(x)


class TestNames:
    @pytest.mark.parametrize("wrap", [lambda layer: layer, ln.compile])
    def test_an_error_names_the_layer_the_shapes_and_the_line(self, wrap):
        net = wrap(Outer(nn.ReLU(), nn.Conv2d(2, 1)))
        net(np.zeros((1, 3, 2, 2)))
        with pytest.raises(ln.ShapeError, match=r"in features.1 \(Conv2d\): .*3 channels.*\(1, 5, 2, 2\)") as info:
            net(np.zeros((1, 5, 2, 2)))
        assert "test_layer.py" in str(info.value)
        assert net(np.zeros((1, 3, 2, 2))).shape == (1, 2, 2, 2)

    def test_the_scope_is_the_state_name_under_capture_only(self, capsys):
        def spy(x):
            print(repr(context.scope))
            return x

        net = Outer(spy, Outer(spy))
        ln.compile(net)(X)
        net(X)
        assert capsys.readouterr().out.split() == ["'features'", "'features.1.features'", "''", "''"]

    def test_repr(self):
        assert repr(called(Outer(nn.Linear(2, bias=False), nn.Dropout(0.1)))).splitlines() == [
            "Outer(",
            "  features: Sequential(",
            "    0: Linear(2, bias=False)",
            "    1: Dropout(p=0.1)",
            "  )",
            ")",
        ]


class TestSequential:
    def test_it_is_a_sequence(self):
        net = mlp().eval()
        assert [type(layer) for layer in net[1:3]] == [nn.BatchNorm1d, nn.ReLU]
        assert_close(net[2:](net[:2](X)), net(X), 0)
        net[-1] = nn.Identity()
        assert net.append(ln.tanh)(X).shape == (4, 5)
        assert len(net) == 5

    def test_a_compiled_one_notices_a_new_layer(self):
        net = mlp()
        compiled = ln.compile(net)
        compiled(X)
        net[-1] = nn.Linear(7)
        assert compiled(X).shape == (4, 7)

    @pytest.mark.parametrize(("given", "message"), [([nn.ReLU()], r"\*layers"), (nn.ReLU, r"ReLU\(\)"), (None, "None")])
    def test_what_is_no_layer_is_refused(self, given, message):
        with pytest.raises(ln.DTypeError, match=message):
            nn.Sequential(given)
