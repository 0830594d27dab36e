"""Which tensors of a model that PyTorch or Lionet exported are trained."""

import warnings

import numpy as np
import pytest
from support.compare import assert_close
from support.onnx_models import floats, model_of

import lionet as ln

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.usefixtures("reference"), pytest.mark.filterwarnings("ignore")]

X = floats(2, 4, 4)
ANGLES = torch.arange(5.0)[:, None] * torch.tensor([1, 0.1, 0.01, 0.001])
EXPORTERS = {
    "older": {"dynamo": False},
    "unfolded": {"dynamo": False, "do_constant_folding": False},
    "newer": {"dynamo": True, "verbose": False},
}


class Unusual(nn.Module):
    """Parameters as they start, in every kind of place, among buffers and numbers."""

    def __init__(self):
        super().__init__()
        starts = {
            "gate": torch.zeros(1),
            "scale_1": torch.full((4,), 0.1),
            "scale_2": torch.full((4,), 0.1),
            "positions": ANGLES.sin(),
            "temperature": torch.tensor(2.0),
            "exponent": torch.tensor(1.5),
            "floor": torch.tensor(-0.25),
            "rates": torch.tensor([1.0, 2, 3, 4]),
            "relative_bias": torch.zeros(5, 5),
            "centres": torch.randn(3, 4),
        }
        for name, start in starts.items():
            setattr(self, name, nn.Parameter(start))
        self.first, self.second = nn.LayerNorm(4), nn.LayerNorm(4)
        self.plain = nn.LayerNorm(4, elementwise_affine=False)
        self.register_buffer("mean", torch.tensor([0.48, 0.45, 0.41, 0.3]))
        self.register_buffer("inverse_std", torch.tensor([4.3, 4.4, 4.5, 4.1]))
        self.register_buffer("pe", ANGLES.cos())
        self.register_buffer("future", torch.full((5, 5), -1e9).triu(1))

    def forward(self, x):
        x = (x - self.mean) * self.inverse_std
        x = torch.cat([x, x.mean(1, keepdim=True)], 1) + self.positions + self.pe
        scores = (x @ x.transpose(1, 2) * 0.037 / self.temperature + self.relative_bias + self.future).softmax(-1)
        x = x + self.scale_1 * (scores @ self.first(x)) + self.gate * self.plain(x)
        x = x + self.scale_2 * self.second(x) * torch.tensor([0.3, 0.1, 0.7, 0.9])
        x = torch.sin(x * self.rates) + torch.cos(x * self.rates).abs().add(1e-3) ** self.exponent
        x = torch.maximum(x, self.floor) + x.relu().clamp(0.1, 0.75)
        return ((x[:, :, None] - self.centres) ** 2).mean(-1)


class Folded(nn.Module):
    """Parameters that the exporters store only after they have computed something from them."""

    def __init__(self):
        super().__init__()
        self.token, self.log_scale = nn.Parameter(torch.zeros(1, 1, 4)), nn.Parameter(torch.tensor(0.5))
        self.shift, self.start = nn.Parameter(torch.ones(4)), nn.Parameter(torch.zeros(1, 1, 3))
        self.low, self.high = nn.Parameter(torch.tensor(-0.25)), nn.Parameter(torch.tensor(0.75))
        self.linear, self.prelu = nn.Linear(4, 4, bias=False), nn.PReLU()
        self.gru = nn.GRU(4, 3, bias=False, batch_first=True)
        self.register_buffer("std", torch.tensor([0.22, 0.23, 0.24, 0.25]))

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x / self.std.view(1, 1, 4)], 1)
        x = self.prelu(self.linear(x)) * self.log_scale.exp() + self.shift.view(1, 1, 4)
        x = torch.maximum(x, self.low).clamp(max=self.high)
        x = F.conv1d(x, torch.linspace(0.1, 0.9, 25).view(5, 5, 1))
        return self.gru(x, self.start.expand(-1, x.shape[0], -1))[0]


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        if x.sum() > 0:
            return self.first(x)
        return self.second(x)


def imported(module, tmp_path, **options):
    torch.onnx.export(module.eval(), (torch.tensor(X[:1]),), tmp_path / "model.onnx", **options)
    return ln.onnx.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_training_follows_pytorch_in_every_parameter_and_moves_nothing_else(exporter, tmp_path):
    torch.manual_seed(0)
    module = Unusual()
    layer = imported(module, tmp_path, **EXPORTERS[exporter])
    assert layer.parameters().keys() == dict(module.named_parameters()).keys()
    own, theirs = ln.optim.SGD(layer, lr=0.1), torch.optim.SGD(module.parameters(), lr=0.1)
    for _ in range(2):
        own.minimize(layer(X[:1]).mean())
        theirs.zero_grad()
        module(torch.tensor(X[:1])).mean().backward()
        theirs.step()
    for name, value in layer.state_dict().items():
        if name in module.state_dict():
            assert_close(value, module.state_dict()[name].numpy(), tolerance=1e-4, note=name)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_folded_parameters_are_trained_and_folded_buffers_are_not(exporter, tmp_path):
    torch.manual_seed(0)
    module = Folded()
    sizes = [parameter.size for parameter in imported(module, tmp_path, **EXPORTERS[exporter]).parameters().values()]
    assert sorted(sizes) == sorted(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("exporter", ["older", "newer"])
def test_cloned_layers_get_weights_of_their_own(exporter, tmp_path):
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0, batch_first=True), 2)
    layer = imported(module, tmp_path, **EXPORTERS[exporter])
    dropped = 2 * 4 * (exporter == "newer")  # the zeros of both out_proj.bias
    size = sum(parameter.size for parameter in layer.parameters().values())
    assert size + dropped == sum(parameter.numel() for parameter in module.parameters())


class Shifted(nn.Module):
    def __init__(self, is_buffer):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(4, 4)
        self.offset = (nn.Buffer if is_buffer else nn.Parameter)(torch.randn(4))

    def forward(self, x):
        return self.linear(x) + self.offset


def test_a_tensor_that_the_file_leaves_in_doubt_is_named(tmp_path):
    path = tmp_path / "model.onnx"
    imported(Shifted(is_buffer=False), tmp_path, dynamo=False)
    with_parameter = path.read_bytes()
    layer = imported(Shifted(is_buffer=True), tmp_path, dynamo=False)
    assert path.read_bytes() == with_parameter
    with pytest.warns(UserWarning, match=r"may be buffers: offset\. List"):
        layer.train()
    with warnings.catch_warnings(action="error"):
        ln.onnx.load(path, parameters=["offset"]).train()
        layer.freeze().train()


def test_the_weights_of_both_branches_are_trained(tmp_path):
    layer = imported(torch.jit.script(Branching()), tmp_path, dynamo=False)
    assert sorted(parameter.size for parameter in layer.parameters().values()) == [4, 4, 16, 16]


def test_the_initialisers_of_a_loops_body_are_trained():
    text = """g (float[2] x) => (float[2] y) {y = Loop(two, , x)
        <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] next) <float[2] gain = {0.3, 0.7}> {
            d = Identity(c) next = Mul(h, gain)}>}"""
    layer = ln.onnx.load(model_of(text, two=2))
    assert_close(ln.grad(layer(np.float32([1, 2])).sum(), layer.parameters())["gain"], [0.6, 2.8])


def test_where_numbers_are_initialisers_too_only_the_learned_ones_are_trained():
    text = """g (float[2] x) => (float[2] y) {
        a = Pow(x, two)  b = Add(a, eps)  c = Div(b, val_7)  d = Div(c, temperature)  y = Add(d, bias)}"""
    numbers = {"two": 2, "eps": 1e-5, "val_7": 2**0.5, "temperature": 0.0712345, "bias": 0}
    model = model_of(text, **{name: np.float32(number) for name, number in numbers.items()})
    assert set(ln.onnx.load(model).parameters()) == {"temperature", "bias"}


def test_a_weight_of_zeros_and_ones_is_trained_unless_it_masks_another():
    text = "g (float[4] x) => (float[4] y) {a = MatMul(x, start)  pruned = Mul(dense, kept)  y = MatMul(a, pruned)}"
    identity = np.eye(4, dtype=np.float32)
    model = model_of(text, start=identity, dense=floats(4, 4), kept=1 - identity)
    assert set(ln.onnx.load(model).parameters()) == {"start", "dense"}


def test_lionets_own_export_gives_its_parameters_back(tmp_path):
    class Gained(ln.nn.Layer):
        def __init__(self):
            self.gain, self.centre = ln.nn.Parameter(2.0), ln.nn.Parameter(ln.arange(4.0))

        def forward(self, x):
            return (x * 0.123456 * floats(4) - self.centre) / self.gain

    ln.onnx.export(Gained(), X, tmp_path / "model.onnx")
    assert set(ln.onnx.load(tmp_path / "model.onnx").parameters()) == {"gain", "centre"}
