"""`ln.autocast`: the types that it chooses, the numbers that follow, and the plans."""

import threading

import numpy as np
import pytest
from support import gpu
from support.interpreted import interpreting_device, plan_of
from support.twins import leaves, torch_module

import lionet as ln
from lionet import nn, optim
from lionet._engine.graph.loop_body import Compute
from lionet._engine.ops.elementwise import Cast
from lionet._engine.ops.precision import Gemm

F = nn.functional
HALF, FULL = ln.bfloat16, ln.float32


def drawn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def rounded(x, dtype=HALF):
    return np.asarray(x).astype(dtype).astype(np.float64)


def error(got, expected):
    got, expected = (np.asarray(x).astype(np.float64) for x in (got, expected))
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def product_type():
    return (ln.ones((2, 2)) @ ln.ones((2, 2))).dtype


# Types

GEMMS = {
    "matmul": lambda x: x @ x.mT,
    "vector": lambda x: x @ x[0, 0, 0],
    "einsum": lambda x: ln.einsum("abij,abkj->abik", x, x),
    "tensordot": lambda x: ln.tensordot(x, x[0, 0], 1),
    "linear": lambda x: nn.Linear(3)(x),
    "conv": lambda x: nn.Conv2d(3, 3)(x),
    "conv1d": lambda x: nn.Conv1d(3, 3, bias=False)(x[0]),
    "transposed": lambda x: nn.ConvTranspose2d(3, 2)(x),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, drawn(4, 4)),
    "dropped": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    "heads": lambda x: nn.MultiheadAttention(2)(x[0]),
    "lstm": lambda x: nn.LSTM(3)(x[0], lengths=[1, 2, 2, 1]),
    "projected": lambda x: nn.LSTM(3, proj_size=2)(x[0]),
    "gru": lambda x: nn.GRU(3, num_layers=2, bidirectional=True)(x[0]),
}
IN_FLOAT32 = {
    "sum": ln.sum,
    "prod": ln.prod,
    "cumsum": lambda x: x.cumsum(0),
    "softmax": ln.softmax,
    "log_softmax": ln.log_softmax,
    "exp": ln.exp,
    "log": lambda x: abs(x).log(),
    "pow": lambda x: abs(x) ** 1.5,
    "loss": lambda x: ln.losses.cross_entropy(x[0, 0], [0, 1, 2, 3]),
    "residual": lambda x: x + ln.ones(4),
}
AS_THE_INPUT = {
    "relu": ln.relu,
    "gelu": F.gelu,
    "prelu": lambda x: nn.PReLU()(x),
    "add": lambda x: 2 * x + x,
    "dropout": F.dropout,
    "batch norm": lambda x: nn.BatchNorm2d()(x),
    "layer norm": lambda x: nn.LayerNorm()(x),
    "group norm": lambda x: nn.GroupNorm(2)(x),
    "max pool": lambda x: F.max_pool2d(x, 2),
    "average pool": lambda x: F.avg_pool2d(x, 2),
    "global pool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "resize": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
}


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("name", GEMMS | IN_FLOAT32 | AS_THE_INPUT)
def test_each_op_has_its_precision(name):
    for half in (ln.bfloat16, ln.float16):
        for given in (half, FULL, ln.float64):
            x = ln.tensor(drawn(3, 2, 4, 4), given, requires_grad=True)
            with ln.autocast(half):
                ys = leaves((GEMMS | IN_FLOAT32 | AS_THE_INPUT)[name](x))
            chosen = half if name in GEMMS else FULL if name in IN_FLOAT32 else given
            assert {y.dtype for y in ys} == {given if given == ln.float64 else chosen}
            assert ln.grad(sum(y.sum() for y in ys), x).dtype == given


@pytest.mark.usefixtures("reference")
def test_integers_and_embeddings_are_left_alone():
    counts = ln.tensor([[1001, 3], [5, 7]])
    with ln.autocast():
        assert (counts @ counts)[0, 0].item() == 1002016
        assert nn.Embedding(8, 2)(counts[1]).dtype == FULL


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("wrap", [lambda f: f, ln.compile], ids=["eager", "compiled"])
def test_layers_that_are_first_called_under_it_get_float32_state(wrap):
    class Shift(nn.Layer):
        def initialize(self, pair):
            self.shift = nn.Parameter(ln.zeros_like(pair[0][0]))

        def forward(self, pair):
            return pair[0] + self.shift

    net = nn.Sequential(nn.Linear(4), nn.BatchNorm1d(), nn.TransformerBlock(2, 4), lambda x: [x], Shift())
    adam = optim.Adam(net)
    with ln.autocast():
        wrap(lambda x: adam.minimize(net(x).sum()))(drawn(3, 4))
    state = [*net.state_dict().values(), *adam.state_dict().values()]
    assert {x.dtype for x in state} & {HALF, FULL} == {FULL}


# Scope


@pytest.mark.usefixtures("reference")
def test_blocks_nest_and_can_be_entered_again():
    block = ln.autocast()
    with block:
        with ln.autocast(enabled=False):
            assert product_type() == FULL
            with block, ln.autocast("float16"):
                assert product_type() == ln.float16
        with pytest.raises(ln.ShapeError, match="Linear needs"), ln.autocast(ln.float16):
            F.linear(ln.ones(2), ln.ones((3, 3)))
        assert product_type() == HALF
        assert ln.autocast(ln.float32)(product_type)() == FULL
    assert (product_type(), block(product_type)()) == (FULL, HALF)


@pytest.mark.usefixtures("reference")
def test_other_threads_are_not_affected():
    seen = []
    with ln.autocast():
        thread = threading.Thread(target=lambda: seen.append(product_type()))
        thread.start()
        thread.join()
    assert seen == [FULL]


@pytest.mark.parametrize(
    ("given", "message"), [("cpu", "takes no device"), (ln.float64, "bfloat16 or float16"), (len, "parentheses")]
)
def test_mistakes(given, message):
    with pytest.raises(ln.LionetError, match=message):
        ln.autocast(given)


@pytest.mark.usefixtures("reference")
def test_it_is_a_part_of_a_captures_key(monkeypatch, capsys):
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    block, x = ln.autocast(ln.float16), drawn(2, 2)

    @ln.compile
    def products(x):
        with block:
            inner = x @ x
        return [x @ x, inner, ln.autocast(enabled=False)(ln.matmul)(x, x)]

    for outer in (FULL, HALF, FULL, HALF):
        with ln.autocast(outer):
            assert [y.dtype for y in products(x)] == [outer, ln.float16, FULL]
    printed = capsys.readouterr().err
    assert printed.count("capturing") == 2 and "under autocast to bfloat16" in printed


@pytest.mark.usefixtures("reference")
@pytest.mark.parametrize("forward", [FULL, HALF])
def test_the_backward_pass_follows_the_forward_pass(forward):
    @ln.custom_grad
    def squared(x):
        return x @ x, lambda dy: dy @ x.T + x.T @ dy

    def gradient(backward):
        x = ln.tensor(drawn(4, 4), requires_grad=True)
        with ln.autocast(forward):
            loss = squared(F.linear(x, x, x[0]).softmax()).sum()
        with ln.autocast(backward):
            return ln.grad(loss, x).tolist()

    assert gradient(FULL) == gradient(HALF) == gradient(ln.float16)


# Numbers


@pytest.fixture(params=["reference", "cpu", "opencl"])
def any_device(request, native):
    if request.param == "opencl":
        gpu.require_opencl()
    return request.param


@pytest.mark.parametrize("kind", ["linear", "conv"])
def test_only_operands_and_results_are_rounded(kind, any_device):
    """Neither the bias nor the gradient of a float32 tensor passes through half precision."""
    function, shapes = {
        "linear": (F.linear, [(2, 9, 21), (19, 21), (19,)]),
        "conv": (F.conv2d, [(2, 5, 6, 7), (9, 5, 3, 2), (9,)]),
    }[kind]

    def step(*inputs):
        y = function(*inputs)
        return y, *ln.grad((y * rounded(drawn(*y.shape))).sum(), inputs)

    x, weight, bias = (drawn(*shape) for shape in shapes)
    exact = (
        ln.tensor(each, ln.float64, "reference", requires_grad=True) for each in (rounded(x), rounded(weight), bias)
    )
    expected, *expected_grads = step(*exact)
    for run in (step, ln.compile(step)):
        with ln.autocast():
            y, *grads = run(*(ln.tensor(each, device=any_device, requires_grad=True) for each in (x, weight, bias)))
        assert np.mean(rounded(y) == rounded(expected)) > 0.99
        assert max(map(error, grads, expected_grads)) < 1e-6


@pytest.mark.usefixtures("reference")
def test_gradients_of_gradients():
    def penalty_gradient(dtype):
        x, weight = (ln.tensor(drawn(*shape), requires_grad=True) for shape in ((2, 3, 5, 5), (4, 3, 3, 3)))
        with ln.autocast(dtype):
            slope = ln.grad(F.conv2d(x, weight / 5).tanh().sum(), x, create_graph=True)
            return ln.grad(slope.square().sum(), weight)

    assert 0 < error(penalty_gradient(HALF), penalty_gradient(FULL)) < 0.02


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_recurrent_layers_on_an_embedding(cell):
    """The table is short enough for the compiler to move the first GEMM to it."""
    net = nn.Sequential(nn.Embedding(3, 64), cell(5), lambda pair: pair[0]).to("reference")
    tokens = np.arange(24).reshape(6, 4) % 3
    net(tokens)

    def step(tokens):
        y = net(tokens)
        return y, *ln.grad((y * drawn(*y.shape)).sum(), list(net.parameters().values()))

    full = step(tokens)
    with ln.autocast():
        eager = step(tokens)
        net.to(interpreting_device())
        compiled = ln.compile(step)(tokens)
    assert [y.dtype for y in compiled] == [HALF, *[FULL] * 5]
    assert 1e-4 < max(map(error, eager, full)) < 0.01
    assert max(map(error, compiled, eager)) < 0.002


def cnn_twins(torch):
    ours = nn.Sequential(nn.Conv2d(8, 3), nn.BatchNorm2d(), nn.Tanh(), nn.Conv2d(8, 3, bias=False), nn.BatchNorm2d())
    t = torch.nn
    theirs = t.Sequential(
        t.Conv2d(3, 8, 3), t.BatchNorm2d(8), t.Tanh(), t.Conv2d(8, 8, 3, bias=False), t.BatchNorm2d(8)
    )
    return ours, theirs, (4, 3, 10, 10)


def transformer_twins(torch):
    settings = {"dropout": 0.0, "activation": "gelu", "norm_first": True, "batch_first": True}
    return nn.TransformerBlock(2, 64, **settings), torch.nn.TransformerEncoderLayer(32, 2, 64, **settings), (4, 16, 32)


@pytest.mark.parametrize("twins", [cnn_twins, transformer_twins])
def test_gradients_are_no_further_from_float64_than_pytorchs(twins, device):
    """The activations are smooth, so that the distance is not decided by the few ReLUs that rounding tips."""
    torch = torch_module()
    torch.manual_seed(0)
    ours, theirs, shape = twins(torch)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    x = drawn(*shape)

    def their_gradients(dtype, mixed):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            y = theirs.to(dtype)(torch.tensor(x, dtype=dtype))
        loss = (y.to(dtype) * torch.tensor(drawn(*y.shape, seed=1))).sum()
        return np.concatenate([each.flatten() for each in torch.autograd.grad(loss, list(theirs.parameters()))])

    @ln.compile
    def our_gradients(x):
        with ln.autocast():
            y = ours(x)
        return ln.grad((y * drawn(*y.shape, seed=1)).sum(), list(ours.parameters().values()))

    peer, exact = their_gradients(torch.float32, mixed=True), their_gradients(torch.float64, mixed=False)
    own = np.concatenate([each.numpy().ravel() for each in our_gradients(x)])
    assert 1e-4 < error(own, exact) <= error(peer, exact)


# Plans


class Residual(nn.Layer):
    def __init__(self):
        self.body = nn.Sequential(nn.Conv2d(16, 1, bias=False), nn.BatchNorm2d(), nn.ReLU())
        self.end = nn.Sequential(nn.Conv2d(16, 3, padding=1, bias=False), nn.BatchNorm2d())

    def forward(self, x):
        return (x + self.end(self.body(x))).relu()


def resnet():
    return nn.Sequential(nn.Conv2d(16, 1), Residual(), Residual(), nn.GlobalAvgPool2d()), (4, 3, 12, 12)


def transformer():
    blocks = (nn.TransformerBlock(2, 64, dropout=0.0, norm_first=True, batch_first=True) for _ in range(2))
    return nn.Sequential(nn.Linear(32), *blocks, nn.Linear(3)), (16, 8, 5)


def training_plan(make, dtype):
    net, shape = make()
    sgd = optim.SGD(net.to(interpreting_device()), lr=0.1)
    step, x = ln.compile(lambda x: sgd.minimize(net(x).square().sum())), drawn(*shape)
    with ln.autocast(dtype):
        return plan_of(step, ln.tensor(x, device=interpreting_device()))


@pytest.mark.parametrize("make", [resnet, transformer])
def test_casts_fuse_away_and_saved_activations_shrink(make):
    def is_cast(fusion):
        ops = [step.op for step in fusion.epilogue.steps if isinstance(step, Compute)]
        only_converts = {type(op) for op in ops} == {Cast}
        return fusion.op is None and not fusion.epilogue.reductions and only_converts

    full, mixed = training_plan(make, FULL), training_plan(make, HALF)
    fusions = [job.work.fusion for job in mixed.jobs]
    assert not any(map(is_cast, fusions))
    assert len(mixed.jobs) <= len(full.jobs)
    assert mixed.arena.nbytes < 0.55 * full.arena.nbytes
    products = [each for each in fusions if isinstance(each.op, Gemm) and len(each.operands[1].shape) == 2]
    convolutions = [each for each in fusions if hasattr(each.op, "groups")]
    assert {x.dtype for each in products + convolutions for x in each.operands} == {HALF}


# Export


@pytest.mark.usefixtures("reference")
def test_an_exported_model_computes_in_float32(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    net, x = nn.Sequential(nn.Conv2d(3, 3), nn.Flatten(), nn.Linear(4)), drawn(2, 2, 4, 4)
    expected = net(x)
    with ln.autocast():
        ln.onnx.export(lambda x: ln.autocast()(net[2])(net[:2](x)), x, tmp_path / "net.onnx", input_names="x")
        assert product_type() == HALF
    (got,) = runtime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": x})
    assert error(got, expected) < 1e-6
