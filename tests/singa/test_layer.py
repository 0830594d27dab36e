"""The layers: their names and tensors, and their values and gradients against PyTorch."""

import functools
import math
from collections import OrderedDict

import numpy as np
import pytest
from support.singa_tensors import assert_holds, drawn, elements, of, parameter

import lionet as ln
from lionet.singa import autograd, layer, singa_wrap, tensor

pytestmark = pytest.mark.usefixtures("reference", "training")

ROWS, IMAGES, STEPS = drawn(3, 4), drawn(2, 4, 7, 6), drawn(5, 3, 4)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def twins(torch, *tensors):
    return [torch.tensor(elements(x), dtype=torch.float64, requires_grad=True) for x in tensors]


def assert_agree(torch, y, expected, inputs):
    """`y` comes from one operator, whose gradients must be those that PyTorch's `inputs` get."""
    assert_holds(y, expected.detach().numpy())
    dy = drawn(*y.shape, seed=5)
    found = y.creator.backward(of(dy).data)
    wanted = torch.autograd.grad(expected, inputs, torch.tensor(dy, dtype=torch.float64))
    for dx, gradient in zip(found if len(inputs) > 1 else [found], wanted, strict=True):
        assert_holds(dx, gradient.numpy(), 1e-4)


class Block(layer.Layer):
    def __init__(self):
        super().__init__()
        self.l1, self.bn = layer.Linear(2), layer.BatchNorm2d()

    def forward(self, x):
        return self.bn(self.l1(x))


class Net(layer.Layer):
    def __init__(self):
        super().__init__()
        self.block, self.unused = Block(), layer.Linear(9)
        self.others = [layer.Linear(2), {"last": layer.Linear(1, bias=False)}]

    def forward(self, x):
        return self.others[1]["last"](self.others[0](self.block(x)))


class TestBase:
    def test_initialize_runs_before_the_first_forward_and_by_hand(self):
        class Counting(layer.Layer):
            def initialize(self, x, scale=1):
                self.calls = [*getattr(self, "calls", []), scale]

            def forward(self, x, scale=1):
                return self.calls

        first, second = Counting(), Counting()
        assert first.forward(of(ROWS), scale=2) == first(of(ROWS), 3) == [2]
        second.initialize(of(ROWS), 4)
        second.initialize(of(ROWS), 5)
        assert second(of(ROWS)) == [4, 5]

    def test_names(self):
        net = Net()
        assert net.get_states() == {}
        net(of(ROWS))
        parameters = ["block.l1.W", "block.l1.b", "block.bn.scale", "block.bn.bias", "others.0.W", "others.0.b"]
        assert list(net.get_params()) == [*parameters, "others.1.last.W"]
        assert net.get_states().keys() - net.get_params().keys() == {"block.bn.running_mean", "block.bn.running_var"}
        assert (net.block.l1.name, net.name, net.sep) == ("block.l1", "", ".")
        assert net.get_params()["block.l1.W"] is net.block.l1.W

    def test_registered_layers(self):
        holder, layers = layer.Layer(), [layer.ReLU(), layer.Linear(2), layer.Linear(2), layer.Linear(2)]
        holder.layers = layers
        holder.register_layers(*layers[:2])
        holder.register_layers(layer.ReLU(), layers[2])
        holder.register_layers(OrderedDict(head=layers[3]))
        layers[3].owner = holder
        assert [each.name for each in layers] == ["ReLU_0", "Linear_1", "Linear_2", "head"]
        assert holder.head is layers[3] and holder.Linear_1 is layers[1]

    def test_setting_values(self):
        net = Net()
        net(of(ROWS))
        weight, before = net.block.l1.W, elements(net.others[0].W)
        net.block.l1.set_params({"block.l1.W": np.ones((4, 2)), "block.l1.b": of([2.0, 3.0]), "extra": 0})
        assert net.block.l1.W is weight
        assert_holds(weight, np.ones((4, 2)))
        net.set_states({name: np.full(state.shape, 5) for name, state in net.block.get_states().items()})
        assert_holds(net.block.bn.running_var, [5, 5])
        assert_holds(net.others[0].W, before)
        with pytest.raises(KeyError, match=r"others\.0\.b"):
            net.set_params({"others.0.W": np.zeros((2, 2))})

    def test_a_custom_layer_exposes_its_tensors(self):
        class Scale(layer.Layer):
            def __init__(self):
                super().__init__()
                self.gain = parameter([1.0])

            def get_params(self):
                return {self.gain.name: self.gain}

            def set_params(self, parameters):
                self.gain.copy_from(parameters[self.gain.name])

        holder = layer.Layer()
        holder.first, holder.second = Scale(), Scale()
        assert list(holder.get_states()) == ["gain", "second.gain"]
        holder.set_states({"gain": of([2.0]), "second.gain": of([3.0])})
        assert (elements(holder.first.gain), elements(holder.second.gain)) == (2, 3)

    def test_parameters_follow_the_input(self, monkeypatch):
        monkeypatch.setenv("LIONET_CUDA_AS", "cpu")
        dense, gpu = layer.Linear(2), ln.singa.device.create_cuda_gpu()
        before = elements(dense(of(ROWS)))
        assert_holds(dense(of(ROWS.astype(np.float16), gpu)), before, 1e-2)
        assert (dense.W.device, dense.b.dtype) == (gpu, tensor.float16)

    def test_an_error_names_the_layer_and_the_first_call_can_be_repeated(self):
        net = Net()
        with pytest.raises(ln.ShapeError, match=r"in block.l1 \(Linear\).*\(5, 3, 4\)"):
            net(of(STEPS))
        assert net(of(ROWS)).shape == (3, 1)


@pytest.mark.parametrize(
    ("make", "shape", "weights", "std"),
    [
        (lambda: layer.Linear(50), (1, 150), (150, 50), 0.1),
        (lambda: layer.Linear(7, 50, False), (1, 150), (150, 50), 0.1),
        (lambda: layer.Gemm(50), (1, 150), (50, 150), 0.1),
        (lambda: layer.Embedding(100, 50), (1, 2), (100, 50), 1),
        (lambda: layer.Embedding(100, 50, "uniform"), (1, 2), (100, 50), 1 / math.sqrt(3)),
        (lambda: layer.Conv2d(56, 3, group=2), (1, 32, 3, 3), (56, 16, 3, 3), 0.1),
        (lambda: layer.Conv2d(1, 56, (2, 3), 2, 1, cudnn_prefer="fastest"), (1, 24, 3, 3), (56, 24, 2, 3), 0.1),
        (lambda: layer.CudnnRNN(25), (1, 2, 23), (5000,), 0.2 / math.sqrt(3)),
    ],
)
def test_starting_weights(make, shape, weights, std):
    made = make()
    made(tensor.zeros(shape))
    assert made.W.shape == weights and elements(made.W).std() == pytest.approx(std, rel=0.05)
    assert getattr(made, "b", None) is None or not elements(made.b).any()


def test_products():
    dense, gemm = layer.Linear(2), layer.Gemm(2, 3, 4, transA=True, transB=False, bias_shape=(4, 1))
    for each in (dense, gemm):
        each.initialize(of(ROWS))
        each.b.uniform(-1, 1)
    assert_holds(dense(of(ROWS)), ROWS @ elements(dense.W) + elements(dense.b))
    assert_holds(gemm(of(ROWS)), 3 * ROWS.T @ elements(gemm.W) + 4 * elements(gemm.b))
    assert len(gemm(of(ROWS)).creator.backward(1.0)) == 3


@pytest.mark.parametrize("freeze", [True, False])
def test_a_pretrained_embedding(freeze):
    table, x = layer.Embedding(3, 4), of([[2, 0]])
    table.initialize(x)
    table.from_pretrained(ROWS, freeze)
    assert_holds(table(x), ROWS[None, [2, 0]])
    assert len(autograd.gradients(autograd.reduce_sum(table(x)))) == (not freeze)


@pytest.mark.parametrize(
    ("settings", "padding"),  # left, right, top, bottom
    [
        ({"padding": (2, 1), "stride": (1, 2)}, (1, 1, 2, 2)),
        ({"padding": (0, 1, 2, 1), "bias": False}, (2, 1, 0, 1)),
        ({"pad_mode": "SAME_UPPER", "padding": 3, "stride": 2}, (0, 1, 1, 2)),
        ({"pad_mode": "SAME_LOWER", "stride": 2}, (1, 0, 2, 1)),
        ({"pad_mode": "VALID", "group": 2, "dilation": 2}, (0, 0, 0, 0)),
    ],
)
def test_convolution(torch, settings, padding):
    conv, x = layer.Conv2d(6, (4, 3), **settings), of(IMAGES)
    conv.initialize(x)
    inputs = twins(torch, x, *(weight.gaussian(0, 1) for weight in conv.get_params().values()))
    functional, options = torch.nn.functional, {"stride": conv.stride, "dilation": conv.dilation, "groups": conv.group}
    assert_agree(torch, conv(x), functional.conv2d(functional.pad(inputs[0], padding), *inputs[1:], **options), inputs)


def test_convolutions_in_other_forms(torch):
    x, rectified = of(IMAGES), layer.Conv2d(1, 2, activation="RELU")
    y = rectified(x)
    handle = singa_wrap.CudnnConvHandle(x.data, [2, 2], [1, 1], [0, 0], 4, 1, True)
    assert_holds(y, elements(autograd.conv2d(handle, x, rectified.W, rectified.b)).clip(0))
    separable = layer.SeparableConv2d(4, 5, 3, 2, 1)
    y = separable(x)
    assert list(separable.get_params()) == ["depthwise_conv.W", "point_conv.W"]
    images, depthwise, point = twins(torch, x, *separable.get_params().values())
    assert_holds(y, torch.conv2d(torch.conv2d(images, depthwise, None, 2, 1, 1, 4), point).detach().numpy())
    with pytest.raises(TypeError, match="groups"):
        layer.Conv2d(1, 2, groups=2)


@pytest.mark.parametrize(
    ("pool", "kernel", "stride", "padding"),
    [
        (layer.MaxPool2d(2), 2, 2, (0, 0, 0, 0)),
        (layer.Pooling2d(3, 2, 1), 3, 2, (1, 1, 1, 1)),
        (layer.AvgPool2d(3, 2, 1), 3, 2, (1, 1, 1, 1)),
        (layer.AvgPool2d(3, 1, 2), 3, 1, (2, 2, 2, 2)),
        (layer.MaxPool2d(3, 1, 2), 3, 1, (2, 2, 2, 2)),
        (layer.AvgPool2d((7, 6), 1), (7, 6), 1, (0, 0, 0, 0)),
        (layer.AvgPool2d(2, 1, pad_mode="SAME_LOWER"), 2, 1, (1, 0, 1, 0)),
        (layer.MaxPool1d(3, 1, 1), (1, 3), 1, (1, 1, 0, 0)),
        (layer.AvgPool1d(2), (1, 2), (1, 2), (0, 0, 0, 0)),
    ],
)
def test_pooling_leaves_the_padding_out(torch, device, native, pool, kernel, stride, padding):
    functional, (x,) = torch.nn.functional, twins(torch, of(IMAGES))
    if pool.is_max:
        expected = functional.max_pool2d(functional.pad(x, padding, value=-math.inf), kernel, stride)
    else:
        sums, counts = (functional.avg_pool2d(functional.pad(z, padding), kernel, stride) for z in (x, x * 0 + 1))
        expected = sums / counts
    assert_agree(torch, pool(of(IMAGES)), expected, [x])


@pytest.mark.parametrize(("arguments", "momentum"), [((), 0.9), ((4,), 0.9), ((4, 0.25), 0.25)])
def test_batch_norm(torch, arguments, momentum):
    norm, twin = layer.BatchNorm2d(*arguments), torch.nn.BatchNorm2d(4, momentum=momentum, dtype=torch.float64)
    (x,) = twins(torch, of(IMAGES))
    assert_agree(torch, norm(of(IMAGES)), twin(x), [x, twin.weight, twin.bias])
    assert_holds(norm.running_var, twin.running_var.numpy())
    autograd.training = False
    assert_holds(norm(of(IMAGES[:1])), twin.eval()(x[:1]).detach().numpy())


def test_handles():
    x, mean, variance = of(IMAGES), tensor.zeros((4,)), tensor.ones((4,))
    pooled = autograd.pooling_2d(singa_wrap.PoolingHandle(x.data, [7, 1], [1, 1], [0, 0], True), x)
    assert_holds(pooled, IMAGES.max(2, keepdims=True))
    autograd.batchnorm_2d(singa_wrap.BatchNormHandle(0.5, x.data), x, variance.clone(), mean.clone(), mean, variance)
    assert_holds(mean, IMAGES.mean((0, 2, 3)) / 2)


def test_layers_without_parameters():
    x = of(ROWS)
    assert_holds(layer.ReLU()(x), ROWS.clip(0))
    assert_holds(layer.Sigmoid()(x), 1 / (1 + np.exp(-ROWS)))
    assert_holds(layer.SoftMax()(x), np.exp(ROWS) / np.exp(ROWS).sum(1, keepdims=True))
    assert_holds(layer.Add()(x, x), 2 * ROWS)
    assert_holds(layer.Cat(1)([x, x]), np.hstack([ROWS, ROWS]))
    assert_holds(layer.Reshape()(x, (2, -1)), ROWS.reshape(2, 6))
    assert_holds(layer.Flatten(2)(of(IMAGES)), IMAGES.reshape(8, 42))
    assert (elements(layer.Dropout(0.1)(tensor.ones((3000,)))) == 0).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"num_layers": 2, "bidirectional": True}])
@pytest.mark.parametrize("kind", ["tanh", "relu", "lstm"])
def test_lists_of_steps(torch, kind, options):
    is_lstm, choice = kind == "lstm", {} if kind == "lstm" else {"nonlinearity": kind}
    rnn = (layer.LSTM if is_lstm else layer.RNN)(4, 2, **options, **choice)
    twin = (torch.nn.LSTM if is_lstm else torch.nn.RNN)(4, 2, **options, **choice)
    xs, starts = [of(step) for step in STEPS], drawn(2, 3, 2)
    state = (of(starts[0]), of(starts[1])) if is_lstm else of(starts[0])
    rnn.initialize(xs, state)
    assert elements(rnn.Wx_f if is_lstm else rnn.Wx).std() == pytest.approx(0.01 if is_lstm else 1, rel=0.8)
    ours = {"weight_ih": "Wx", "weight_hh": "Wh", "bias_ih": "Bx" if is_lstm else "b", "bias_hh": "Bh" * is_lstm}
    parts = {}
    for name, weight in twin.named_parameters():
        group, suffix = ours[name[: name.index("_l")]], name[name.index("_l") :].removeprefix("_l0")
        names = [f"{group}_{gate}{suffix}" for gate in "ifgo"] if is_lstm else [group + suffix]
        if group:
            parts[name] = [getattr(rnn, each).gaussian(0, 0.5) for each in names]
        weight.data[:] = torch.tensor(np.concatenate([elements(each).T for each in parts[name]])) if group else 0
    h0, c0 = torch.tensor(starts)[:, None].repeat(1, 4 if "num_layers" in options else 1, 1, 1)
    expected, ends = twin(torch.tensor(STEPS), (h0, c0) if is_lstm else h0)

    ys, *lasts = rnn(xs, state)
    assert_holds(autograd.cat(ys), expected.detach().flatten(0, 1).numpy())
    for last, end in zip(lasts, ends if is_lstm else [ends], strict=True):
        assert_holds(autograd.cat(last), end.detach().flatten(0, 1).numpy())
    (expected[1:].sum() + (ends[1] if is_lstm else ends).sum()).backward()
    found = autograd.gradients(autograd.add(*(autograd.reduce_sum(autograd.cat(z)) for z in (ys[1:], lasts[-1]))))
    assert len(found) == len(rnn.get_params())
    for name, tensors in parts.items():
        gradient = np.concatenate([elements(found[id(each)]).T for each in tensors])
        np.testing.assert_allclose(gradient, getattr(twin, name).grad.numpy(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("mode", ["lstm", "gru", "relu", "vanilla"])
def test_cudnn_rnn(torch, mode):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": mode != "gru"}
    kind, choice = {"lstm": "LSTM", "gru": "GRU"}.get(mode, "RNN"), {"nonlinearity": "relu"} if mode == "relu" else {}
    rnn, twin = layer.CudnnRNN(2, rnn_mode=mode, **options), getattr(torch.nn, kind)(4, 2, **options, **choice).double()
    packed = [weight for start in ("weight", "bias") for name, weight in twin.named_parameters() if start in name]
    rnn.initialize(of(STEPS))
    rnn.set_params({"W": torch.cat([weight.detach().flatten() for weight in packed]).numpy()})
    given = [of(STEPS), *(of(start) for start in drawn(1 + (mode == "lstm"), 4, 3 if mode == "gru" else 5, 2))]
    x, *starts = twins(torch, *given)
    expected = twin(x, tuple(starts) if mode == "lstm" else starts[0])[0]
    y = rnn(*given)
    assert_holds(y, expected.detach().numpy())
    expected.sum().backward()
    dx, dw, *_ = y.creator.backward(1.0)
    assert_holds(dx, x.grad.numpy(), 1e-4)
    assert_holds(dw, torch.cat([weight.grad.flatten() for weight in packed]).numpy(), 1e-4)


def test_cudnn_rnn_with_lengths_or_only_its_last_step():
    masked, x = layer.CudnnRNN(2, use_mask=True), of(STEPS)
    ys = elements(masked(x, seq_lengths=of([3, 1, 2, 3, 3])))
    assert not ys[1, 1:].any() and ys[1, 0].all() and ys[0].all()
    with pytest.raises(ln.ArgumentError, match="seq_lengths"):
        masked(x)
    masked.use_mask = masked.return_sequences = False
    np.testing.assert_allclose(elements(masked(x))[0], ys[0, -1], rtol=1e-5)


class TestBeforeTheFirstCall:
    @pytest.mark.parametrize(
        ("make", "shape"),
        [
            (lambda: layer.Conv2d(4, 6, kernel_size=3), (6, 4, 3, 3)),
            (lambda: layer.Conv2d(4, out_channels=6, kernel_size=3, groups=2), (6, 2, 3, 3)),
            (lambda: layer.Conv2d(in_channels=4, out_channels=6, kernel_size=(1, 2)), (6, 4, 1, 2)),
            (lambda: layer.Conv2d(4, 6, 3, 1, 0, 1, 2, False), (6, 2, 3, 3)),
            (lambda: layer.Linear(4, out_features=6), (4, 6)),
            (lambda: layer.Linear(in_features=4, out_features=6), (4, 6)),
        ],
    )
    def test_a_layer_that_was_told_its_input_size_has_weights_and_keeps_them(self, make, shape):
        made = make()
        weight = made.W.set_value(2)
        made(of(IMAGES if len(shape) == 4 else ROWS))
        assert made.W is weight and made.get_params()["W"] is weight
        assert_holds(weight, np.full(shape, 2))

    def test_settings_are_attributes(self):
        conv, separable = layer.Conv2d(3, 8, 3, padding=(0, 1, 3, 1)), layer.SeparableConv2d(3, 8, kernel_size=5)
        assert (conv.in_channels, conv.out_channels, conv.padding, conv.odd_padding) == (3, 8, (0, 1), (0, 1, 2, 0))
        assert (separable.in_channels, separable.nb_kernels, separable.kernel_size) == (3, 8, 5)
        assert layer.BatchNorm2d(5).channels == layer.BatchNorm2d(num_features=5).scale.size() == 5
        assert not hasattr(layer.Linear(2), "W") and not hasattr(layer.Conv2d(2, 3), "in_channels")

    def test_an_assigned_weight_is_kept_until_initialize_is_called_again(self):
        net, weight = Net(), parameter(np.ones((4, 2)))
        net.block.l1.W = weight
        net(of(ROWS))
        assert net.get_params()["block.l1.W"] is weight
        net.block.l1.initialize(of(ROWS))
        assert net.block.l1.W is not weight

    def test_values_are_set_or_refused(self):
        holder, table = layer.Layer(), layer.Embedding(3, 4)
        holder.fc = layer.Linear(4, 1)
        holder.set_params(fc={"W": np.ones((4, 1)), "b": of([2.0])})
        assert list(holder.get_states()) == ["fc.W", "fc.b"]
        table.from_pretrained(ROWS)
        assert_holds(holder.fc(table(of([2, 0]))), ROWS[[2, 0]].sum(1, keepdims=True) + 2)
        for lazy in (layer.Linear(1), layer.SeparableConv2d(1, 1)):
            with pytest.raises(ln.ArgumentError, match="no tensors before its first call"):
                lazy.set_params({"W": np.ones((4, 1))})


@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (functools.partial(layer.Conv2d, 2, 3), "stride", 2),
        (functools.partial(layer.Conv2d, 2, 3), "padding", (0, 1, 2, 1)),
        (functools.partial(layer.Conv2d, 2, 3, stride=2), "pad_mode", "SAME_LOWER"),
        (functools.partial(layer.Pooling2d, 2), "is_max", False),
        (functools.partial(layer.BatchNorm2d), "momentum", 0.25),
    ],
)
def test_an_assigned_setting_is_like_an_argument(make, name, value, is_called):
    assigned, built, x = make(), make(**{name: value}), of(IMAGES)
    if is_called:
        assigned(x)
    setattr(assigned, name, value)
    for each in (assigned, built):
        each(x)
    assigned.set_states(built.get_states())
    assert_holds(assigned(of(2 * IMAGES)), elements(built(of(2 * IMAGES))))
    for state, wanted in zip(assigned.get_states().values(), built.get_states().values(), strict=True):
        assert_holds(state, elements(wanted))


def test_the_handle_and_the_odd_padding_can_be_read_and_assigned():
    pool, x = layer.MaxPool2d(2, 1, pad_mode="SAME_UPPER"), of(IMAGES)
    assert_holds(pool(x), elements(autograd.pooling_2d(pool.handle, x, pool.odd_padding)))
    pool.odd_padding, pool.handle = (0, 0, 0, 0), singa_wrap.PoolingHandle(x.data, [7, 1], [1, 1], [0, 0], False)
    assert_holds(pool(x), IMAGES.mean(2, keepdims=True))


def test_a_bias_that_is_switched_off_is_not_added():
    dense = layer.Linear(4, 2)
    dense.b.set_value(1)
    dense(of(ROWS))
    dense.bias = False
    assert_holds(dense(of(ROWS)), ROWS @ elements(dense.W))


@pytest.mark.parametrize("kind", [layer.RNN, layer.LSTM])
def test_forward_calls_a_programs_own_step(kind):
    class Counting(kind):
        steps = 0

        def step_forward(self, *inputs):
            self.steps += 1
            return super().step_forward(*inputs)

    own, builtin, h = Counting(4, 2), kind(4, 2), of(drawn(3, 2))
    own.nonlinearity = builtin.nonlinearity = "relu"
    own.set_params(builtin.get_params())
    (ys, *ends), (wanted, *last) = (
        each(list(map(of, STEPS)), h if kind is layer.RNN else (h, h)) for each in (own, builtin)
    )
    assert own.steps == len(STEPS) and (kind is layer.LSTM or elements(last[0]).min() == 0)
    for y, expected in zip([*ys, *ends], [*wanted, *last], strict=True):
        assert_holds(y, elements(expected))
