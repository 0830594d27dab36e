"""The library's layers and models through export, onnxruntime and import."""

import numpy as np
import pytest
from support.exported import drawn, tokens

import lionet as ln
from lionet import nn, zoo

VOLUMES, IMAGES, LINES, ROWS = (2, 5, 4, 3), (6, 9, 8), (6, 11), (6,)
LAYERS = [
    (lambda: nn.Linear(3), ROWS, "Gemm"),
    (lambda: nn.Linear(3), LINES, "Transpose MatMul Add"),
    (lambda: nn.Conv2d(4, (3, 2), stride=2, padding="same", groups=2), IMAGES, "Conv"),
    (lambda: nn.Conv2d(4, 3, dilation=2, padding=((1, 0), (2, 3)), bias=False), IMAGES, "Conv"),
    (lambda: nn.Conv1d(4, 3, stride=2, padding="same"), LINES, "Conv"),
    (lambda: nn.SeparableConv2d(4, 3), IMAGES, "Conv Conv"),
    (lambda: nn.ConvTranspose2d(4, 3, stride=2, padding=1, output_padding=1, groups=2), IMAGES, "ConvTranspose"),
    (lambda: nn.ConvTranspose2d(4, 1, stride=3, output_padding=2), IMAGES, "ConvTranspose"),
    (lambda: nn.ConvTranspose1d(4, 4, stride=2, padding="same"), LINES, "ConvTranspose"),
    (lambda: nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True), IMAGES, "MaxPool"),
    (lambda: nn.MaxPool1d(2, ceil_mode=True), LINES, "MaxPool"),
    (lambda: nn.AvgPool2d(3, padding=1), IMAGES, "AveragePool"),
    (lambda: nn.AvgPool2d(3, stride=2, padding=1, ceil_mode=True), IMAGES, "Pad AveragePool"),
    (lambda: nn.AvgPool1d(3, stride=2, ceil_mode=True), LINES, "AveragePool"),
    (lambda: nn.AdaptiveAvgPool2d(1), IMAGES, "GlobalAveragePool"),
    (lambda: nn.AdaptiveAvgPool2d(5), IMAGES, None),
    (lambda: nn.AdaptiveMaxPool2d(5), IMAGES, None),
    (lambda: nn.AdaptiveMaxPool1d(1), LINES, None),
    (lambda: nn.GlobalMaxPool2d(), IMAGES, "ReduceMax"),
    (lambda: nn.GlobalAvgPool1d(), LINES, "ReduceMean"),
    (lambda: nn.BatchNorm2d(eps=0.1), IMAGES, "BatchNormalization"),
    (lambda: nn.BatchNorm1d(), ROWS, "BatchNormalization"),
    (lambda: nn.LayerNorm(), LINES, "LayerNormalization"),
    (lambda: nn.LayerNorm(start=1), IMAGES, None),
    (lambda: nn.RMSNorm(), LINES, None),
    (lambda: nn.RotaryEmbedding(), (3, 6), None),
    (lambda: nn.Sequential(nn.Linear(6), nn.RotaryEmbedding(interleaved=True, dim=4)), (3, 6), None),
    (lambda: nn.GroupNorm(2), IMAGES, "GroupNormalization"),
    (lambda: nn.GroupNorm(6), LINES, "InstanceNormalization"),
    (lambda: nn.LRN(3, alpha=0.5), IMAGES, "LRN"),
    (lambda: nn.LRN(4, alpha=0.5), IMAGES, None),
    (lambda: nn.Upsample(scale_factor=3), IMAGES, "Resize"),
    (lambda: nn.Upsample(scale_factor=1.5), IMAGES, None),
    (lambda: nn.Upsample(size=(5, 13), mode="bilinear"), IMAGES, "Resize"),
    (lambda: nn.Upsample(size=(1, 13), mode="bilinear", align_corners=True), IMAGES, "Resize"),
    (lambda: nn.Upsample(size=(9, 19), mode="bicubic"), IMAGES, "Resize"),
    (lambda: nn.Upsample(scale_factor=2, mode="linear"), LINES, "Resize"),
    (lambda: nn.Sequential(lambda x: nn.functional.pad(x, (1, 2, 2, 0), "reflect")), IMAGES, None),
    (lambda: nn.Sequential(nn.Dropout(0.5), nn.Flatten(), nn.Softmax()), IMAGES, "Flatten Softmax"),
    (lambda: nn.PReLU(per_channel=True), IMAGES, "Unsqueeze PRelu"),
    (
        lambda: nn.Sequential(nn.ELU(), nn.SELU(), nn.LeakyReLU(), nn.GELU(), nn.ReLU6()),
        ROWS,
        "Elu Selu LeakyRelu Gelu Clip",
    ),
    (lambda: nn.Sequential(nn.Hardswish(), nn.Hardsigmoid(), nn.Softplus()), ROWS, "HardSwish HardSigmoid Softplus"),
    (lambda: nn.Sequential(nn.SiLU(), nn.GELU(approximate="tanh")), ROWS, "Sigmoid Mul Gelu"),
    (nn.Identity, ROWS, "Identity"),
    (lambda: nn.Sequential(nn.Conv3d(4, 3, padding=1, stride=2), nn.BatchNorm3d(affine=False)), VOLUMES, None),
    (lambda: nn.Sequential(nn.Conv3d(4, 2, groups=2), nn.ConvTranspose3d(2, 3, stride=2)), VOLUMES, None),
    (lambda: nn.Sequential(nn.MaxPool3d(2, stride=1), nn.AvgPool3d(2), nn.AdaptiveAvgPool3d(3)), VOLUMES, None),
    (lambda: nn.MaxPool3d(2, return_indices=True), VOLUMES, None),
    (lambda: nn.MaxPool2d(3, stride=2, padding=1, dilation=2, ceil_mode=True, return_indices=True), IMAGES, None),
    (lambda: nn.MaxPool1d(2, dilation=2, return_indices=True), LINES, None),
    (lambda: nn.AdaptiveMaxPool2d(5, return_indices=True), IMAGES, None),
    (lambda: nn.Conv2d(4, 3, padding=1, padding_mode="reflect"), IMAGES, None),
    (lambda: nn.InstanceNorm2d(affine=True), IMAGES, "InstanceNormalization"),
    (lambda: nn.Sequential(nn.InstanceNorm2d(), nn.Dropout2d(), nn.StochasticDepth(0.5), nn.Mish()), IMAGES, None),
    (lambda: nn.Sequential(nn.LogSigmoid(), nn.functional.normalize), ROWS, None),
    (lambda: nn.Sequential(nn.PixelUnshuffle(3), nn.PixelShuffle(2)), (4, 3, 6), None),
    (lambda: nn.Sequential(nn.Unfold(3, padding=1, stride=2), nn.Fold((9, 8), 3, padding=1, stride=2)), IMAGES, None),
    (lambda: nn.Upsample(size=(4, 3), mode="bilinear", antialias=True), IMAGES, "Resize"),
    (lambda: nn.Upsample(size=(4, 11), mode="bicubic", antialias=True), IMAGES, "Resize"),
    (lambda: nn.Upsample(size=(4, 3), mode="bicubic", antialias=True, align_corners=True), IMAGES, None),
    (lambda: nn.Upsample(size=(4, 3), mode="area"), IMAGES, None),
]
SIZING = {"Shape", "Concat", "Mul"}


def with_random_state(layer, *inputs):
    layer.eval()(*inputs)
    rng = np.random.default_rng(0)
    layer.load_state_dict({name: rng.uniform(0.2, 1, x.shape) for name, x in layer.state_dict().items()})
    return layer


@pytest.mark.parametrize(("make", "shape", "operators"), LAYERS)
def test_layers_become_the_operators_that_people_know(make, shape, operators, exported):
    layer = with_random_state(make(), drawn(1, *shape))
    model = exported(layer, drawn(1, *shape))
    if operators:
        assert " ".join(each for each in model.operators if operators != "Resize" or each not in SIZING) == operators
    assert set(layer.state_dict()) <= {each.name for each in model.model.graph.initializer}
    model.check(layer, drawn(1, *shape))
    model.check(layer, drawn(4, *shape))
    if model.inputs["input"][-1] == "length":
        for length in (6, 19):
            model.check(layer, drawn(2, *shape[:-1], length))


@pytest.mark.parametrize(
    ("name", "side", "classes"),
    [
        *((name, 28, 10) for name in ("mlp", "cnn")),
        *((name, 32, 10) for name in ("alexnet-cifar", "resnet-cifar", "vgg-cifar", "resnet18")),
        *((name, 32, 7) for name in ("vgg11", "preact_resnet50", "densenet121", "mobilenet", "mobilenet_v2")),
        ("alexnet", 67, 7),
        ("googlenet", 64, 7),
        ("xception", 71, 7),
        ("inception_v3", 75, 7),
        ("inception_v4", 75, 7),
    ],
)
def test_zoo_families(name, side, classes, exported):
    net, x = zoo.create(name, classes).eval(), drawn(2, 3, side, side)
    if name == "vgg11":  # whose dense layers alone would take half a gigabyte
        net.classifier[0], net.classifier[3] = nn.Linear(64), nn.Linear(64)
    assert np.isfinite(net(x[:1]).numpy()).all()
    for weight in (each for each in net.parameters().values() if each.ndim > 1):  # so that the input tells at the end
        weight.assign(weight * float(np.sqrt(2 / weight[0].size) / weight[:8].numpy().std()))
    model = exported(net, x[:1])
    assert (model.inputs, model.outputs) == ({"input": ["batch", 3, side, side]}, {"output": ["batch", classes]})
    assert "Shape" not in model.operators
    model.check(net, x, tolerance=1e-4)
    (scores,) = model(x)
    assert np.ptp(scores, axis=0).max() > 1e-3 * np.abs(scores).max()


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
@pytest.mark.parametrize("batch_first", [False, True])
def test_recurrent_layers(kind, batch_first, exported):
    layer = kind(5, num_layers=2, bidirectional=True, batch_first=batch_first)
    model = exported(layer, drawn(2, 2, 2))
    assert model.operators.count(kind.__name__) == 4
    assert model.inputs["input"] == (["batch", "length", 2] if batch_first else ["length", "batch", 2])
    assert set(ln.onnx.load(model.path).state_dict()) == set(layer.state_dict())
    for shape in ((1, 1, 2), (3, 7, 2), (9, 4, 2)):
        model.check(layer, drawn(*shape))


class Tagger(nn.Layer):
    def __init__(self):
        self.embedding = nn.Embedding(11, 3)
        self.lstm = nn.LSTM(4, bidirectional=True, batch_first=True)
        self.rnn = nn.RNN(2, nonlinearity="relu", bias=False, batch_first=True)

    def forward(self, words, lengths, state):
        y, (h, c) = self.lstm(self.embedding(words), state, lengths=lengths)
        return {"tags": self.rnn(y)[0], "state": (h, c)}


def test_lengths_and_states_share_the_batch(exported):
    def inputs(*lengths):
        return tokens(len(lengths), max(lengths)), np.array(lengths), (drawn(2, len(lengths), 4),) * 2

    net = Tagger()
    model = exported(net, *inputs(2, 1))
    state = [2, "batch", 4]
    assert model.inputs == {"words": ["batch", "length"], "lengths": ["batch"], "state_0": state, "state_1": state}
    assert model.outputs == {"tags": ["batch", "length", 2], "state_0_2": state, "state_1_2": state}
    model.check(net, *inputs(5, 0, 3))
    model.check(net, *inputs(1))


class Writer(nn.Layer):
    def __init__(self):
        self.words, self.places = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.blocks = [nn.TransformerBlock(2, 12, activation="gelu", batch_first=True) for _ in range(2)]
        self.head = nn.Linear(11)

    def forward(self, words, padding):
        assert words.shape[1] <= 16
        x = self.words(words) + self.places(ln.arange(words.shape[1]))
        for block in self.blocks:
            x = block(x, is_causal=True, key_padding_mask=padding)
        return self.head(x)


def test_a_transformer_takes_any_length_up_to_its_own_limit(exported):
    net = Writer().eval()
    model = exported(net, tokens(1, 16), np.zeros((1, 16), bool))
    assert model.inputs == {"words": ["batch", "length"], "padding": ["batch", "length"]}
    for shape in ((1, 1), (3, 6), (2, 16)):
        model.check(net, tokens(*shape), tokens(*shape) < 4)


def test_causal_attention_takes_any_length(exported):
    block = nn.TransformerBlock(2, 6).eval()
    model = exported(lambda x: block(x, is_causal=True), drawn(3, 1, 4))
    assert model.inputs == {"input": ["length", "batch", 4]}
    model.check(lambda x: block(x, is_causal=True), drawn(150, 2, 4))


def test_a_query_and_its_keys_have_lengths_of_their_own(exported):
    layer = nn.MultiheadAttention(2)
    model = exported(layer, drawn(3, 1, 4), drawn(3, 1, 4))
    assert model.inputs == {"query": ["length", "batch", 4], "key": ["length_2", "batch", 4]}
    model.check(layer, drawn(5, 3, 4), drawn(2, 3, 4))


@pytest.mark.parametrize(("dtype", "stored"), [(ln.float16, np.float16), (ln.bfloat16, np.float32)])
def test_half_precision(dtype, stored, exported):
    layers = nn.Conv2d(4, 3), nn.BatchNorm2d(), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm()
    net, x = nn.Sequential(*layers, nn.Linear(3)).to(dtype).eval(), ln.tensor(drawn(2, 3, 6, 6), dtype)
    (result,) = exported(net, x)(x.numpy().astype(stored))
    assert result.dtype == stored
    np.testing.assert_allclose(result, net(x).numpy().astype(np.float32), atol=5e-2)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_spatial_transformer(mode, padding_mode, exported):
    def warp(x, theta):
        grid = nn.functional.affine_grid(theta, (len(x), 2, 3, 4))
        return nn.functional.grid_sample(x, grid, mode=mode, padding_mode=padding_mode)

    model = exported(warp, drawn(1, 2, 5, 6), drawn(1, 2, 3))
    assert ("GridSample" in model.operators) == (mode != "bicubic")
    model.check(warp, drawn(3, 2, 5, 6), drawn(3, 2, 3))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags(mode, exported):
    layer, offsets = nn.EmbeddingBag(11, 3, mode=mode, padding_idx=2), np.array([0, 2, 2, 7])
    exported(layer, tokens(2, 5)).check(layer, tokens(3, 7))
    exported(layer, tokens(9), offsets[:3]).check(layer, tokens(12), offsets)


def test_a_decoder_layer_exports_but_not_with_a_cache_or_sampling(exported):
    layer, cache = nn.TransformerDecoderLayer(2, 6, batch_first=True, rotary=nn.RotaryEmbedding()), nn.KVCache(9)
    inputs = drawn(2, 3, 4), drawn(2, 5, 4)
    exported(layer, *inputs).check(layer.eval(), drawn(3, 7, 4), drawn(3, 2, 4))
    for function in (lambda x, memory: layer(x, memory, cache=cache), lambda x, _: ln.random.categorical(x)):
        with pytest.raises(ln.UnsupportedError, match="cannot keep anything between calls"):
            exported(function, *inputs)


def test_the_depth_of_volumes_can_be_dynamic(exported):
    net = nn.Sequential(nn.Conv3d(2, 3, padding=1), nn.MaxPool3d(2), nn.ConvTranspose3d(2, 3, stride=2))
    model = exported(net, drawn(1, 2, 4, 4, 4), free_axes={"input": {0: "batch", 2: "depth"}})
    model.check(net, drawn(3, 2, 7, 4, 4))
