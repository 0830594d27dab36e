"""The classic layers, forward and backward, against PyTorch."""

import numpy as np
import pytest

import lionet as ln
from lionet.singa import layer, tensor
from lionet.singa.proto.model_pb2 import PoolingConf, kEval, kTrain

torch = pytest.importorskip("torch")
F = torch.nn.functional
RNG = np.random.default_rng(0)


def drawn(*shape):
    return tensor.from_numpy(RNG.standard_normal(shape))


def torch_copy(t):
    return torch.tensor(tensor.to_numpy(t), dtype=torch.float64, requires_grad=True)


def listed(items):
    return list(items) if isinstance(items, list | tuple) else [items]


def assert_close(ours, theirs):
    for t, expected in zip(listed(ours), listed(theirs), strict=True):
        assert t.shape == tuple(expected.shape)
        np.testing.assert_allclose(tensor.to_numpy(t), expected.detach().numpy(), rtol=1e-4, atol=2e-5)


def check(lyr, x, formula):
    """The layer's outputs, and its gradients for inputs and parameters."""
    for value in lyr.param_values():
        assert not tensor.to_numpy(value).any()
        value.gaussian(0, 0.5)
    leaves = [torch_copy(t) for t in listed(x) + lyr.param_values()]
    y, expected = lyr.forward(kTrain, x), formula(*leaves)
    assert_close(y, expected)
    dy = [drawn(*t.shape) for t in listed(y)]
    dx, dvalues = lyr.backward(kTrain, dy if isinstance(y, list) else dy[0])
    assert isinstance(dx, list) == isinstance(x, list)
    assert_close(listed(dx) + dvalues, torch.autograd.grad(listed(expected), leaves, list(map(torch_copy, dy))))
    return y


IMAGE, LINE = (2, 7, 5), (9,)
CASES = [
    ("Conv2D", (3,), {}, IMAGE, lambda x, w, b: F.conv2d(x, w.reshape(3, 2, 3, 3), b, padding=1)),
    ("Conv2D", (3, 3, 2), {}, IMAGE, lambda x, w, b: F.conv2d(x, w.reshape(3, 2, 3, 3), b, 2)),
    ("Conv2D", (3, (3, 1), 1, "VALID"), {"use_bias": False}, IMAGE, lambda x, w: F.conv2d(x, w.reshape(3, 2, 3, 1))),
    ("Conv2D", (3, 2), {"pad": (2, 0)}, IMAGE, lambda x, w, b: F.conv2d(x, w.reshape(3, 2, 2, 2), b, padding=(2, 0))),
    ("Conv1D", (4,), {}, LINE, lambda x, w, b: F.conv1d(x[:, None], w[:, None], b, padding=1)),
    ("Conv1D", (4, 3, 2), {"pad": 2}, (2, 9), lambda x, w, b: F.conv1d(x, w.reshape(4, 2, 3), b, 2, 2)),
    ("MaxPooling2D", (), {}, IMAGE, lambda x: F.max_pool2d(x, 3, 2)),
    ("AvgPooling2D", (3, 2), {"pad": 1}, IMAGE, lambda x: F.avg_pool2d(x, 3, 2, 1)),
    ("Pooling2D", (PoolingConf.AVE, 2, 2, "valid"), {}, IMAGE, lambda x: F.avg_pool2d(x, 2)),
    ("Pooling2D", ("max", 3, 1), {}, IMAGE, lambda x: F.max_pool2d(x, 3, 1, 1)),
    ("MaxPooling1D", (), {}, LINE, lambda x: F.max_pool1d(x, 3, 2)),
    ("AvgPooling1D", (), {"pad": 1}, (2, 9), lambda x: F.avg_pool1d(x, 3, 2, 1)),
    ("Dense", (4,), {}, LINE, lambda x, w, b: x @ w + b),
    ("Dense", (4, False), {"W_transpose": True}, LINE, lambda x, w: x @ w.T),
    ("LRN", (3, 0.5), {"k": 2}, (4, 2, 2), lambda x: F.local_response_norm(x, 3, 0.5, 0.75, 2)),
    ("Activation", (), {}, LINE, torch.relu),
    ("Activation", ("sigmoid",), {}, LINE, torch.sigmoid),
    ("Activation", ("tanh",), {}, LINE, torch.tanh),
    ("Softmax", (0,), {}, LINE, lambda x: x.softmax(1)),
    ("Flatten", (), {}, IMAGE, lambda x: x.flatten(1)),
    ("Flatten", (2,), {}, IMAGE, lambda x: x.reshape(6, 35)),
    ("Dummy", (), {}, LINE, lambda x: x * 1),
    ("L2Norm", (), {"epsilon": 0.5}, LINE, lambda x: x / (x.square().sum(1, keepdim=True) + 0.5).sqrt()),
    ("Split", (2,), {}, LINE, lambda x: [x * 1, x * 1]),
    ("Slice", (2, [1, 5]), {}, IMAGE, lambda x: x.tensor_split([1, 5], 2)),
    ("Slice", (0, [1]), {}, LINE, lambda x: x.tensor_split([1])),
]


@pytest.mark.parametrize(("kind", "args", "options", "sample", "formula"), CASES, ids=[case[0] for case in CASES])
def test_a_layer_matches_pytorch(kind, args, options, sample, formula):
    lyr = getattr(layer, kind)("name", *args, **options, input_sample_shape=sample)
    y = check(lyr, drawn(3, *sample), formula)
    assert lyr.has_setup
    assert lyr.get_output_sample_shape() == ([t.shape[1:] for t in y] if isinstance(y, list) else y.shape[1:])


def test_layers_that_join():
    merge, wide, long = layer.Merge("m"), layer.Concat("c", 1, [(2, 3), (1, 3)]), layer.Concat("c", 0, [(3,), (3,)])
    assert not merge.has_setup
    merge.setup([(3,), (3,)])
    check(merge, [drawn(2, 3), drawn(2, 3)], torch.add)
    check(wide, [drawn(4, 2, 3), drawn(4, 1, 3)], lambda *xs: torch.cat(xs, 1))
    check(long, [drawn(2, 3), drawn(1, 3)], lambda *xs: torch.cat(xs))
    assert [each.get_output_sample_shape() for each in (merge, wide, long)] == [(3,), (3, 3), (3,)]


@pytest.mark.parametrize("sample", [(3,), (3, 2, 2)])
@pytest.mark.parametrize(("engine", "eps"), [("singacpp", 1e-6), ("cudnn", 1e-5)])
def test_batch_normalization(sample, engine, eps):
    layer.engine = engine
    bn, x, dy = layer.BatchNormalization("bn", input_sample_shape=sample), drawn(4, *sample) / 300, drawn(4, *sample)
    assert bn.param_names() == ["bn/gamma", "bn/beta", "bn/mean", "bn/var"]
    gamma, beta, mean, var = (torch_copy(value.uniform(1, 2)) for value in bn.param_values())
    inputs, running = [torch_copy(x), gamma, beta], [mean.detach(), var.detach()]
    expected = F.batch_norm(inputs[0], *running, gamma, beta, True, 0.9, eps)
    assert_close([bn.forward(True, x), *bn.param_values()[2:]], [expected, *running])
    dx, grads = bn.backward(True, dy)
    dx_wanted, *wanted = torch.autograd.grad(expected, inputs, torch_copy(dy))
    assert_close([dx / 300, *grads[:2]], [dx_wanted / 300, *wanted])
    assert [grad.is_empty() for grad in grads] == [False, False, True, True]
    assert_close(bn.forward(kEval, x), F.batch_norm(inputs[0], *running, gamma, beta, eps=eps))


def test_cudnn_leaves_the_padding_out_of_averages():
    layer.engine = "cudnn"
    pool = layer.AvgPooling2D("p", pad=1, input_sample_shape=IMAGE)
    check(pool, drawn(1, *IMAGE), lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False))
    assert {"cudnn_convolution", "singacpp_dense"} <= set(layer.get_layer_list())


def test_dropout():
    dropout, x = layer.Dropout("d", 0.25, input_sample_shape=(1000,)), tensor.ones((2, 1000))
    y = tensor.to_numpy(dropout.forward(True, x))
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3])
    assert 0.2 < (y == 0).mean() < 0.3
    np.testing.assert_array_equal(tensor.to_numpy(dropout.backward(True, x)[0]), y)
    assert tensor.to_numpy(dropout.forward(False, x)).all()


def unpacked(flat, net):
    """cuDNN's packing: the matrices of every layer and direction, and then all their biases."""
    names = [name for kind in ("weight", "bias") for name, _ in net.named_parameters() if name.startswith(kind)]
    parts = flat.split([getattr(net, name).numel() for name in names])
    return {name: part.reshape(getattr(net, name).shape) for name, part in zip(names, parts, strict=True)}


@pytest.mark.parametrize(
    ("kind", "mode", "stacks", "both"),
    [("LSTM", None, 2, True), ("GRU", None, 1, False), ("RNN", "tanh", 2, False), ("RNN", "relu", 1, True)],
)
def test_recurrent_layers(kind, mode, stacks, both, reference):
    options = {"num_stacks": stacks, "bidirectional": both, "input_sample_shape": (3,)}
    rnn = getattr(layer, kind)("rnn", 4, *filter(None, [mode]), **options)
    net = getattr(torch.nn, kind)(3, 4, stacks, *filter(None, [mode]), bidirectional=both).double()
    count = 1 + (kind == "LSTM")

    def formula(*inputs):
        xs, states, flat = inputs[:3], inputs[3:-1], inputs[-1]
        packed = torch.nn.utils.rnn.pack_padded_sequence(
            torch.stack([F.pad(x, (0, 0, 0, 2 - len(x))) for x in xs]), [3, 2 + (len(xs[2]) == 2)]
        )
        ys, last = torch.func.functional_call(net, unpacked(flat, net), (packed, states if count == 2 else states[0]))
        return [*ys.data.split(ys.batch_sizes.tolist()), *listed(last)]

    assert rnn.param_names() == ["rnn/weight"] and rnn.get_output_sample_shape() == (4 * (1 + both),)
    for last_batch in (2, 1):
        rnn.param_values()[0].set_value(0)
        xs = [drawn(2, 3), drawn(2, 3), drawn(last_batch, 3)]
        check(rnn, xs + [drawn(stacks * (1 + both), 2, 4) for _ in range(count)], formula)

    zeros, empty = [tensor.zeros((stacks * (1 + both), 2, 4))] * count, [tensor.Tensor()] * count
    ys = rnn.forward(True, xs + empty)
    dxs, (dw,) = rnn.backward(True, ys[:3] + empty)
    assert_close(rnn.forward(True, xs + zeros), list(map(torch_copy, ys)))
    again, (dw_again,) = rnn.backward(True, ys[:3] + zeros)
    assert_close([*dxs, dw], list(map(torch_copy, [*again, dw_again])))


def test_specs_are_read_back():
    given = {"init": "Gaussian", "mean": 1, "std": 0.01, "lr_mult": 2, "decay_mult": 0}
    bias = {"name": "b", "init": "uniform", "low": -1, "high": 3, "regularizer": 0.1, "constraint": 5}
    weight, bias = layer.Conv2D("conv", 2, W_specs=given, b_specs=bias).param_specs
    assert (weight.name, weight.filler.type, weight.filler.mean, weight.filler.std) == (
        "conv/weight",
        "gaussian",
        1,
        0.01,
    )
    assert (weight.lr_mult, weight.decay_mult, "name" in given) == (2, 0, False)
    assert (bias.name, bias.filler.min, bias.filler.max) == ("b", -1, 3)
    assert (bias.regularizer.coefficient, bias.constraint.threshold) == (0.1, 5)
    assert [spec.filler.type for spec in layer.Dense("d", 2).param_specs] == ["xavier", "constant"]


def test_the_shared_names_tell_the_two_kinds_by_their_arguments():
    class Doubling(layer.Dropout):
        def forward(self, flag, x):
            return super().forward(flag, x) * 2

    class Modern(layer.Layer):
        def __init__(self, label):
            super().__init__()
            self.flatten = layer.Flatten(axis=2)

        def forward(self, x):
            return self.flatten(x)

    x = tensor.ones((2, 3, 4))
    assert Modern("a label")(x).shape == (6, 4) and layer.Flatten(name="f").forward(False, x).shape == (2, 12)
    doubling = Doubling("d", p=0)
    assert isinstance(doubling, Doubling) and doubling.name == "d" and doubling.forward(True, x).l1() == 2
    assert isinstance(layer.LSTM("l", 4), layer.LSTM) and isinstance(layer.Layer("l"), layer.Layer)
    assert not hasattr(layer.LSTM(3, 4), "has_setup")


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda: layer.MaxPooling2D("p", 2, 1, input_sample_shape=(1, 8, 8)), AssertionError, "in p: .*odd padding"),
        (lambda: layer.Conv2D("c", 2, border_mode="full"), ValueError, "border_mode"),
        (lambda: layer.Conv2D("c", 2, data_format="NHWC"), ValueError, "data_format"),
        (lambda: layer.Conv2D("c", 2, input_sample_shape=(5,)), ln.ShapeError, "channels, height, width"),
        (lambda: layer.Dense("d", 2, input_sample_shape=IMAGE), ln.ShapeError, "put a Flatten"),
        (lambda: layer.Dense("d", 2, input_sample_shape=(3,)).forward(True, drawn(2, 4)), ln.ShapeError, "in d:"),
        (lambda: layer.Dense("d", 2).get_output_sample_shape(), ValueError, "not set up"),
        (lambda: layer.LRN("n", 4), ValueError, "odd"),
        (lambda: layer.Slice("s", 1, [3, 2], LINE), ln.ShapeError, "must rise"),
        (lambda: layer.Concat("c", 1, [(2, 3), (2, 4)]), ln.ShapeError, "all axes but 1"),
        (lambda: layer.Merge("m", (3,)).forward(True, [drawn(2, 3), drawn(1, 3)]), ln.ShapeError, "agree in shape"),
        (lambda: layer.Dummy("d", LINE).forward(2, drawn(1, 9)), ValueError, "flag"),
        (lambda: layer.Dummy("d", LINE).backward(True, drawn(1, 9)), ln.GradientError, "needs a forward"),
        (lambda: layer.GRU("g", 4, input_mode="skip"), ValueError, "input_mode"),
        (lambda: layer.LSTM("l", 4, input_sample_shape=(3,)).forward(True, [drawn(2, 3)] * 3), ln.ShapeError, "hx"),
    ],
)
def test_mistakes_are_named(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake()
