"""Models as PyTorch's two exporters write them, against onnxruntime and against PyTorch's own gradients."""

import numpy as np
import pytest
from support.compare import assert_close
from support.onnx_models import assert_agrees, assert_runs_alike, floats, runtime

import lionet as ln

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.usefixtures("reference"), pytest.mark.filterwarnings("ignore")]


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 4, 4)
        self.token, self.places = nn.Parameter(torch.randn(1, 1, 16)), nn.Parameter(torch.randn(1, 5, 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu", batch_first=True, norm_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1)
        return self.head(self.block(x + self.places)[:, 0])


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.norm, self.qkv, self.head = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 11)
        self.register_buffer("mask", torch.ones(16, 16).tril())

    def forward(self, words):
        batch, length = words.shape
        x = self.words(words) + self.places(torch.arange(length))
        q, k, v = (part.view(batch, length, 2, 4).transpose(1, 2) for part in self.qkv(self.norm(x)).split(8, 2))
        scores = (q @ k.transpose(2, 3) / 2).masked_fill(self.mask[:length, :length] == 0, -torch.inf)
        y = scores.softmax(-1) @ v + F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = x + F.gelu(y.transpose(1, 2).reshape(batch, length, 8), approximate="tanh")
        return self.head(y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).log_softmax(-1)


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3, padding=2, dilation=2)
        self.lstm, self.gru = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True), nn.GRU(10, 3, batch_first=True)

    def forward(self, x):
        y, _ = self.lstm(F.max_pool1d(F.silu(self.conv(x)), 2).transpose(1, 2))
        return self.gru(y)[1][0]


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(12, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardswish())
        self.depthwise, self.head = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(16, 14, 1)

    def forward(self, x):
        x = self.stem(torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1))
        x = torch.cat([F.relu6(self.depthwise(x)), F.max_pool2d(x, 3, 1, 1)], 1)
        batch, _, height, width = x.shape
        y = self.head(x).view(batch, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)
        y[..., :2] = y[..., :2].clone() * 2 + grid
        return y.reshape(batch, -1, 7), y[..., 4].flatten(1).topk(3).values


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.PReLU(4)
        )
        self.up = nn.Sequential(nn.ConvTranspose2d(4, 8, 3, 2, 1, 1), nn.InstanceNorm2d(8, affine=True), nn.ELU())

    def forward(self, x):
        x = self.down(x)
        small = F.avg_pool2d(x, 2)
        smooth = F.interpolate(small, size=x.shape[2:], mode="bilinear", align_corners=True)
        return F.pixel_shuffle(torch.cat([smooth, F.interpolate(small, scale_factor=2), self.up(small)], 1), 2)


def video():
    layers = [nn.Conv3d(3, 4, 3, padding=1), nn.BatchNorm3d(4), nn.ReLU(), nn.MaxPool3d((2, 2, 1))]
    return nn.Sequential(
        *layers, nn.ConvTranspose3d(4, 2, 2, 2), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(2, 3)
    )


def words(batch, length):
    return np.random.default_rng(0).integers(11, size=(batch, length))


MODELS = {  # with an input to export on, and one with other lengths along the free axes
    "vision": (Vision, floats(2, 3, 8, 8), floats(3, 3, 8, 8)),
    "language": (Language, words(2, 5), words(3, 7)),
    "sequence": (Sequence, floats(2, 3, 8), floats(3, 3, 8)),
    "detector": (Detector, floats(2, 3, 8, 12), floats(3, 3, 8, 12)),
    "unet": (UNet, floats(2, 3, 8, 12), floats(3, 3, 8, 12)),
    "video": (video, floats(2, 3, 4, 6, 5), floats(3, 3, 4, 6, 5)),
}
OLDER_EXPORTER = [
    *((name, opset) for name in MODELS for opset in (14, 20)),
    ("detector", 11),
    ("unet", 11),
    ("sequence", 9),
]
NEWER_EXPORTER = [("vision", 18), ("language", 23), ("unet", 21)]  # each takes seconds


@pytest.mark.parametrize(
    ("name", "opset", "dynamo"),
    [*((*each, False) for each in OLDER_EXPORTER), *((*each, True) for each in NEWER_EXPORTER)],
)
def test_an_exported_model_runs_at_other_sizes_and_has_a_gradient(name, opset, dynamo, tmp_path):
    build, example, x = MODELS[name]
    torch.manual_seed(0)
    module, path = build().eval(), tmp_path / "model.onnx"
    for parameter in module.parameters():  # as if trained, since the newer exporter ties those that are equal
        parameter.data += 0.1 * torch.randn_like(parameter)
    free = [axis for axis in range(x.ndim) if x.shape[axis] != example.shape[axis]]
    if dynamo:
        options = {"dynamic_shapes": [dict.fromkeys(free, torch.export.Dim.AUTO)], "verbose": False}
    else:
        options = {"dynamic_axes": {"x": free}}
    torch.onnx.export(
        module, (torch.tensor(example),), path, input_names=["x"], opset_version=opset, dynamo=dynamo, **options
    )
    layer = assert_runs_alike(path, x)
    assert_agrees(layer(example), runtime(path)(example))

    y, expected = (result[0] if isinstance(result, tuple) else result for result in (layer(x), module(torch.tensor(x))))
    gradients = ln.grad(ln.sin(y).sum(), layer.parameters())
    assert sum(each.size for each in gradients.values()) <= sum(each.numel() for each in module.parameters())
    if name != "detector":  # which writes in place to what PyTorch's gradient needs
        expected.sin().sum().backward()
        same = {key: each for key, each in module.named_parameters() if key in gradients and not key.startswith("0.")}
        assert same
        for key, parameter in same.items():
            np.testing.assert_allclose(gradients[key], parameter.grad, rtol=1e-3, atol=1e-3, err_msg=key)


def test_training_follows_pytorch_although_the_file_stores_equal_tensors_once(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1, bias=False), nn.ReLU(), nn.BatchNorm2d(3, momentum=0.3)
    )
    x = floats(4, 3, 5, 5)
    torch.onnx.export(module.eval(), (torch.tensor(x),), tmp_path / "model.onnx", dynamo=False)
    layer = ln.onnx.load(tmp_path / "model.onnx").train()
    own, theirs = ln.optim.SGD(layer, lr=0.1), torch.optim.SGD(module.train().parameters(), lr=0.1)
    step = ln.compile(lambda x: own.minimize(ln.sin(layer(x)).mean()))
    for _ in range(3):
        step(x)
        theirs.zero_grad()
        module(torch.tensor(x)).sin().mean().backward()
        theirs.step()
    expected = {key: value for key, value in module.state_dict().items() if "num_batches" not in key}
    assert layer.state_dict().keys() == expected.keys()
    for key, value in layer.state_dict().items():
        assert_close(value, expected[key].numpy(), tolerance=1e-4, note=key)
