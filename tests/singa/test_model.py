"""Models: against what SINGA computed, and graph mode against eager mode."""

import copy
import operator
import warnings

import numpy as np
import pytest
from support.photo_folders import shared
from support.singa_tensors import assert_holds, drawn, elements, of, parameter

import lionet as ln
from lionet.singa import autograd, layer, model, opt, singa_wrap, tensor
from lionet.singa.device import get_default_device

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")


class Classifier(model.Model):
    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.optimizer(loss)
        return out, loss


class ConvNet(Classifier):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = layer.Conv2d(4, 3, padding=1), layer.BatchNorm2d()
        self.pool, self.fc = layer.MaxPool2d(2, 2), layer.Linear(5)
        self.optimizer = opt.SGD(0.05, momentum=0.9, weight_decay=0.01)

    def forward(self, x):
        return self.fc(autograd.flatten(self.pool(autograd.relu(self.bn(self.conv(x))))))


class Mlp(Classifier):
    def __init__(self, optimizer=None):
        super().__init__()
        self.hidden, self.drop, self.out = layer.Linear(4), layer.Dropout(0.25), layer.Linear(3)
        self.optimizer = optimizer or opt.SGD(0.1, momentum=0.9)

    def forward(self, x):
        return self.out(self.drop(autograd.tanh(self.hidden(x))))


def batch(size=6, seed=0):
    return of(drawn(size, 4, seed=seed)), of((np.arange(size) + seed) % 3)


@pytest.fixture
def captures(monkeypatch, capsys):
    """A function that gives the causes of the captures since it was last called."""
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    return lambda: capsys.readouterr().err.splitlines()


def assert_graph_matches_eager(make, script):
    """`script` runs a model and gives tensors, which must be the same in both modes, as must the states."""
    seen = []
    for use_graph in (False, True):
        get_default_device().SetRandSeed(1)
        net = make()
        net.train()
        net.graph(use_graph)
        results = [elements(result) for result in script(net)]
        seen.append([*results, *map(elements, net.get_states().values())])
    for eager, graph in zip(*seen, strict=True):
        np.testing.assert_allclose(graph, eager, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("use_graph", [False, True])
def test_three_steps_are_singas(device, use_graph):
    golden = np.load(shared("singa/golden") / "convnet.npz")
    x, y, net = of(golden["x"]), of(golden["y"]), ConvNet()
    net.compile([x], is_train=False, use_graph=use_graph)
    others = net.load_states(shared("singa/golden") / "convnet_states.zip")
    assert {name: elements(value).tolist() for name, value in others.items()} == {"epoch": [7], "best_loss": [0.25]}
    assert_holds(net(x), golden["step0/eval_output"])
    net.train()
    for step in (1, 2, 3):
        out, loss = net(x, y)
        assert_holds(out, golden[f"step{step}/train_output"])
        assert_holds(loss, golden["losses"].reshape(3, 1)[step - 1])
        for name, state in net.get_states().items():
            assert_holds(state, golden[f"step{step}/{name}"])
    net.eval()
    assert_holds(net(x), golden["step3/eval_output"])


@pytest.mark.usefixtures("reference")
class TestModes:
    def test_the_first_flags_leave_autograd_alone(self):
        net = Mlp()
        assert (net.training, net.graph_mode, net.sequential, autograd.training) == (True, True, False, False)

    def test_compile_makes_parameters_and_computes_nothing(self):
        net, autograd.training = ConvNet(), True
        net.compile([of(np.full((2, 3, 4, 4), np.nan))], is_train=False, use_graph=True, sequential=True)
        assert (net.training, net.graph_mode, net.sequential, autograd.training) == (False, True, True, False)
        assert net.fc.W.shape == (16, 5)
        assert_holds(net.bn.running_mean, np.zeros(4))

    def test_compile_lets_forward_read_and_keep_tensors(self):
        class Curious(model.Model):
            def forward(self, x):
                self.kept = autograd.relu(x)
                self.most = tensor.to_numpy(self.kept).max()

        net = Curious()
        net.compile([of([-1.0, 3.0])])
        assert net.most == 3
        assert_holds(net.kept, [0, 3])

    def test_a_call_trains_or_predicts(self):
        net, (x, y) = Mlp(), batch()
        assert net.train() is None and autograd.training
        assert [result.shape for result in net(x, y)] == [(6, 3), (1,)]
        assert net.eval() is None and not autograd.training
        assert net(x).shape == (6, 3)

    def test_states_are_saved_and_loaded(self, tmp_path):
        nets, x = (ConvNet(), ConvNet()), of(drawn(2, 3, 4, 4))
        nets[0].compile([x])
        nets[0](x, of([0, 1]))
        nets[0].save_states(tmp_path / "a.zip", {"epoch": of([3])})
        with pytest.raises(AssertionError, match="exists already"):
            nets[0].save_states(tmp_path / "a.zip")
        with pytest.raises(ln.ArgumentError, match="compile the model first"):
            nets[1].load_states(tmp_path / "a.zip")
        nets[1].compile([x])
        assert elements(nets[1].load_states(tmp_path / "a.zip")["epoch"]).tolist() == [3]
        for name, state in nets[0].get_states().items():
            assert_holds(nets[1].get_states()[name], elements(state), 0)

    def test_a_file_that_does_not_fit_changes_nothing(self, tmp_path):
        saved, wider, other = ConvNet(), ConvNet(), Mlp()
        for net, shape in ((saved, (2, 3, 4, 4)), (wider, (2, 3, 4, 6)), (other, (2, 4))):
            net.compile([tensor.Tensor(shape)])
        saved.save_states(tmp_path / "a.zip")
        before = elements(wider.conv.W)
        with pytest.raises(ln.ShapeError, match=r"fc.W has shape \(24, 5\)"):
            wider.load_states(tmp_path / "a.zip")
        assert_holds(wider.conv.W, before, 0)
        with pytest.raises(ln.ArgumentError, match="none of this model's states"):
            other.load_states(tmp_path / "a.zip")


class TestGraphMode:
    def test_refilled_new_and_shorter_batches_count(self, device, captures):
        def script(net):
            x, y = batch()
            for seed in range(3):
                x.copy_from_numpy(drawn(6, 4, seed=seed))
                yield from net(x, y)
            for size, seed in ((6, 5), (4, 6), (6, 7), (4, 8)):
                yield from net(*batch(size, seed))
                net.eval()
                yield net(x)
                net.train()

        assert_graph_matches_eager(Mlp, script)
        assert len(captures()) == 2

    @pytest.mark.parametrize("make", [opt.SGD, opt.Adam, opt.RMSProp, opt.AdaGrad])
    def test_schedules_cost_no_capture(self, reference, captures, make):
        def script(net):
            net.compile([batch()[0]], use_graph=net.graph_mode)
            for step in range(8):
                net.optimizer.weight_decay = 0.1 / (1 + step)
                yield net(*batch(seed=step))[1]

        assert_graph_matches_eager(lambda: Mlp(make(opt.ExponentialDecay(0.1, 2, 0.5), weight_decay=0.1)), script)
        assert len(captures()) == 1

    def test_changes_between_steps_apply(self, reference):
        changes = [
            lambda net: setattr(net.drop, "ratio", 0.5),
            lambda net: setattr(net.hidden.W, "stores_grad", False),
            lambda net: setattr(net.optimizer, "lr", opt.Constant(0.5)),
            lambda net: setattr(net.optimizer.lr, "init_value", 0.25),
            lambda net: setattr(net.out.b, "data", of([1.0, 2.0, 3.0]).data),
            lambda net: net.out.W.set_value(0.5),
            lambda net: setattr(net, "optimizer", opt.Adam()),
        ]

        def script(net):
            for change in changes:
                yield from (net(*batch())[1] for _ in range(2))
                change(net)
            yield net(*batch())[1]

        assert_graph_matches_eager(Mlp, script)

    @pytest.mark.parametrize("reads_on_host", [False, True])
    def test_the_first_results_follow_the_first_tensors(self, device, reads_on_host):
        class Doubling(model.Model):
            def train_one_batch(self, xs):
                if reads_on_host:
                    tensor.to_numpy(xs[0])
                return xs[0], {"twice": xs[0] * 2}

        warnings.simplefilter("ignore" if reads_on_host else "error", ln.RecompileWarning)
        net, x = Doubling(), of([1.0])
        same, first = net([x])
        for value in (2, 3, 4):
            x.set_value(value)
            assert net([x])[1]["twice"] is first["twice"]
            assert_holds(net([of([7.0])])[1]["twice"], [14])
            assert_holds(first["twice"], [2 * value])
            assert_holds(same, [value])

    def test_results_for_other_tensors_are_kept_and_have_no_creator(self, device):
        net = Mlp()
        net.train()
        first = net(*batch())[1]
        before = elements(first)
        assert elements(net(*batch())[1]) != before
        assert first.creator is None and elements(first) == before

    def test_writes_to_arguments_and_attributes_are_repeated(self, device, captures):
        class Counting(model.Model):
            def initialize(self, xs):
                self.total = tensor.Tensor(xs[0].shape)

            def forward(self, xs):
                self.total += xs[0]
                xs[1] *= 2
                return {"total": self.total.clone()}

            def train_one_batch(self, xs, *, scale):
                return self.forward(xs)["total"] * scale

        net, xs = Counting(), [of([1.0, 2.0]), of([[1.0], [2.0]]).T()]
        assert [elements(net(xs, scale=3)).tolist() for _ in range(3)] == [[3, 6], [6, 12], [9, 18]]
        assert_holds(xs[1], [[8, 16]])
        assert len(captures()) == 1

    def test_a_custom_operator_is_part_of_the_graph(self, device, captures):
        class Cube(autograd.Operator):
            def forward(self, x):
                self.x = tensor.from_raw_tensor(x)
                return tensor.pow(self.x, 3).data

            def backward(self, dy):
                return (3 * self.x * self.x * tensor.from_raw_tensor(dy)).data

        class Cubic(Mlp):
            def forward(self, x):
                return self.out(Cube()(self.hidden(x * 0.3))[0])

        assert_graph_matches_eager(Cubic, lambda net: (net(*batch())[1] for _ in range(3)))
        assert len(captures()) == 1

    @pytest.mark.parametrize(
        ("effect", "cause"),
        [
            (lambda net, loss: tensor.to_numpy(loss), "read the elements"),
            (lambda net, loss: setattr(net, "last", loss), "kept a tensor"),
            (lambda net, loss: setattr(net, "calls", getattr(net, "calls", 0) + 1), "calls changed"),
        ],
    )
    def test_what_a_graph_cannot_repeat_runs_eagerly(self, reference, effect, cause):
        class WithEffect(Mlp):
            def train_one_batch(self, x, y):
                out, loss = super().train_one_batch(x, y)
                effect(self, loss)
                return out, loss

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_graph_matches_eager(WithEffect, lambda net: (net(*batch(seed=step))[1] for step in range(9)))
        assert [cause in str(warning.message) for warning in caught] == [True]

    def test_a_gradient_passes_into_an_argument(self, reference):
        def script(net):
            weight, (x, y) = parameter(np.eye(4)), batch()
            net(autograd.matmul(x, weight), y)
            assert not np.allclose(elements(weight), np.eye(4))
            yield weight

        assert_graph_matches_eager(Mlp, script)

    def test_a_bad_label_changes_nothing(self, device):
        net, (x, y) = Mlp(), batch()
        net.compile([x], use_graph=True)
        net(x, y)
        before = elements(net.out.W)
        with pytest.raises(ln.BoundsError, match="7"):
            net(x, of([0, 1, 2, 7, 0, 1]))
        assert_holds(net.out.W, before, 0)

    def test_a_copy_trains_by_itself(self, reference):
        net = Mlp()
        net.train()
        net(*batch())
        twin, before = copy.deepcopy(net), elements(net.out.W)
        twin(*batch())
        assert_holds(net.out.W, before, 0)
        assert not np.allclose(elements(twin.out.W), before)

    @pytest.mark.parametrize(
        ("verbosity", "shown"), [(1, "Backward propagation time: "), (2, "hidden (backward)"), (3, "no communication")]
    )
    def test_the_profile_is_printed(self, capsys, verbosity, shown):
        dev, net = get_default_device(), Mlp()
        dev.SetVerbosity(verbosity)
        dev.SetSkipIteration(2)
        try:
            net.train()
            for _ in range(5):
                net(*batch())
            dev.PrintTimeProfiling()
        finally:
            dev.SetVerbosity(0)
            dev.Reset()
        printed = capsys.readouterr().out
        assert "mean of 3 iterations" in printed and shown in printed


class Momentum(opt.Optimizer):
    """Written as SINGA writes its own."""

    def __init__(self):
        super().__init__(0.1)
        self.momentum, self.moments = opt.Constant(0.9), {}
        self.mom_value = self.momentum(self.step_counter).as_type(self.dtype)

    def apply(self, param_name, param_value, param_grad):
        self.device_check(param_value, self.step_counter, self.lr_value, self.mom_value)
        if param_name not in self.moments:
            flag = param_value.device.graph_enabled()
            param_value.device.EnableGraph(False)
            self.moments[param_name] = tensor.zeros_like(param_value)
            param_value.device.EnableGraph(flag)
        self.moments[param_name] *= self.mom_value
        singa_wrap.Axpy(1.0, param_grad.data, self.moments[param_name].data)
        singa_wrap.Axpy((0.0 - self.lr_value).data, self.moments[param_name].data, param_value.data)


class Sine(autograd.Operator):
    def forward(self, x):
        self.x = x
        return singa_wrap.Sin(x)

    def backward(self, dy):
        return singa_wrap.__mul__(dy, singa_wrap.Cos(self.x))


class CustomNet(ConvNet):
    def __init__(self):
        super().__init__()
        self.optimizer = Momentum()

    def forward(self, x):
        return Sine()(super().forward(x.reshape((2, 1, 4, 4))))[0]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("optimizer.lr_value", lambda: of([0.7])),
        ("conv.W.stores_grad", lambda: False),
        ("bn.handle.factor", lambda: 0.1),
        ("pool.is_max", lambda: False),
    ],
)
def test_an_assignment_counts_in_both_modes(reference, path, value):
    def trained(use_graph, assigns):
        get_default_device().SetRandSeed(1)
        net, x, y = CustomNet(), of(drawn(2, 16)), of([0, 3])
        net.compile([x], use_graph=use_graph)
        for step in range(4):
            if assigns and step == 3:
                owner, _, name = path.rpartition(".")
                setattr(operator.attrgetter(owner)(net), name, value())
            net(x, y)
        return np.concatenate([elements(state).ravel() for state in net.get_states().values()])

    eager = trained(False, True)
    np.testing.assert_allclose(trained(True, True), eager, rtol=1e-4, atol=1e-5)
    assert abs(eager - trained(False, False)).max() > 1e-3


def test_a_graph_that_reads_a_constants_number_follows_its_changes(reference):
    class Plain(opt.Optimizer):
        def apply(self, param_name, param_value, param_grad):
            tensor.axpy(-self.lr.init_value, param_grad, param_value)

    def script(net):
        for lr in (0.1, 0.1, 0.1, 0.5, 0.5):
            net.optimizer.lr = lr
            yield net(*batch())[1]

    assert_graph_matches_eager(lambda: Mlp(Plain(0.1)), script)


@pytest.mark.parametrize("is_kept_beforehand", [False, True])
def test_a_step_can_lower_the_rate_and_put_it_back(reference, is_kept_beforehand):
    class Slow(Mlp):
        def __init__(self):
            super().__init__()
            self.base = self.optimizer.lr_value if is_kept_beforehand else None

        def train_one_batch(self, x, y):
            sgd, loss = self.optimizer, autograd.softmax_cross_entropy(self.forward(x), y)
            base = self.base or sgd.lr_value
            for index, (weight, gradient) in enumerate(autograd.backward(loss)):
                sgd.lr_value = base if index % 2 else base * 0.1
                sgd.update(weight, gradient)
            sgd.step()
            return sgd.lr_value, base

    def script(net):
        for _ in range(5):
            assert [float(rate) for rate in net(*batch())] == pytest.approx([0.1, 0.1])
        return []

    assert_graph_matches_eager(Slow, script)


def test_a_comparison_keeps_its_truth_in_graph_mode(reference):
    class Positive(model.Model):
        def train_one_batch(self, x):
            return tensor.sum(x) > 0

    net, x = Positive(), of([0.0])
    assert [bool(net(x.set_value(value))) for value in (-1, 1, -1)] == [False, True, False]
    assert not net(of([-1.0]))
