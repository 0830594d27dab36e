"""The benchmark's models written again in PyTorch, with the same state names."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from lionet._tools.bench.workloads import LSTM_LAYERS, LSTM_WIDTH, TRANSFORMERS, TransformerConfig


def create(name: str, classes: int, sample_shape: Sequence[int]) -> Any:
    """The model for samples of that shape. The caller loads its weights."""
    if name in _LANGUAGE_MODELS:
        return _LANGUAGE_MODELS[name](classes, *sample_shape)
    model = _IMAGE_MODELS[name](classes)
    with torch.no_grad():
        model.eval()(torch.zeros(1, *sample_shape))  # gives the lazy modules their input sizes
    return model.train()


def _sequential(**modules: Any) -> Any:
    return nn.Sequential(OrderedDict(modules))


def _relu() -> Any:
    return nn.ReLU(inplace=True)


def _conv(channels: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    return nn.LazyConv2d(channels, kernel, stride, kernel // 2, groups=groups, bias=False)


def _conv_norm(number: int, channels: int, kernel: int, stride: int = 1, relu: bool = True) -> dict[str, Any]:
    modules = {f"conv{number}": _conv(channels, kernel, stride), f"bn{number}": nn.BatchNorm2d(channels)}
    return modules | ({f"relu{number}": _relu()} if relu else {})


def _pooled_head(classes: int) -> dict[str, Any]:
    return {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.LazyLinear(classes)}


def _mlp(classes: int) -> Any:
    return _sequential(flatten=nn.Flatten(), fc1=nn.LazyLinear(100), relu=_relu(), fc2=nn.Linear(100, classes))


def _cnn(classes: int) -> Any:
    return _sequential(
        conv1=nn.LazyConv2d(20, 5),
        after1=nn.Sequential(_relu(), nn.MaxPool2d(2)),
        conv2=nn.Conv2d(20, 50, 5),
        after2=nn.Sequential(_relu(), nn.MaxPool2d(2), nn.Flatten()),
        fc1=nn.LazyLinear(500),
        relu=_relu(),
        fc2=nn.Linear(500, classes),
    )


def _alexnet(classes: int) -> Any:
    pool, norm = nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5, alpha=1e-4, beta=0.75, k=1.0)
    return _sequential(
        conv1=nn.LazyConv2d(96, 11, 4),
        after1=nn.Sequential(_relu(), pool, norm),
        conv2=nn.Conv2d(96, 256, 5, padding=2),
        after2=nn.Sequential(_relu(), pool, norm),
        conv3=nn.Conv2d(256, 384, 3, padding=1),
        after3=_relu(),
        conv4=nn.Conv2d(384, 384, 3, padding=1),
        after4=_relu(),
        conv5=nn.Conv2d(384, 256, 3, padding=1),
        after5=nn.Sequential(_relu(), pool, nn.Flatten()),
        ip6=nn.LazyLinear(4096),
        after6=nn.Sequential(_relu(), nn.Dropout(0.5)),
        ip7=nn.Linear(4096, 4096),
        after7=nn.Sequential(_relu(), nn.Dropout(0.5)),
        ip8=nn.Linear(4096, classes),
    )


def _mobilenet(classes: int) -> Any:
    blocks, inputs = [], 32
    for outputs in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        block = _sequential(
            depthwise=_conv(inputs, 3, stride=2 if outputs > inputs > 32 else 1, groups=inputs),
            bn1=nn.BatchNorm2d(inputs),
            relu1=_relu(),
            pointwise=_conv(outputs, 1),
            bn2=nn.BatchNorm2d(outputs),
            relu2=_relu(),
        )
        blocks.append(block)
        inputs = outputs
    return _sequential(**_conv_norm(1, 32, 3, stride=2), blocks=nn.Sequential(*blocks), **_pooled_head(classes))


class _Residual(nn.Module):  # type: ignore[misc]  # PyTorch is optional, so its types are not read
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            branch = _conv_norm(1, width, 1) | _conv_norm(2, width, 3, stride)
            branch |= _conv_norm(3, self.outputs, 1, relu=False)
        else:
            branch = _conv_norm(1, width, 3, stride) | _conv_norm(2, width, 3, relu=False)
        for name, module in branch.items():
            self.add_module(name, module)
        self.branch = list(branch.values())
        self.downsample = None
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(_conv(self.outputs, 1, stride), nn.BatchNorm2d(self.outputs))

    def forward(self, x: Any) -> Any:
        y = x
        for module in self.branch:
            y = module(y)
        y += x if self.downsample is None else self.downsample(x)
        return y.relu_()


def _resnet(depths: Sequence[int], classes: int, bottleneck: bool = False, small_images: bool = False) -> Any:
    if small_images:
        modules = _conv_norm(1, 64, 3)
    else:
        modules = _conv_norm(1, 64, 7, stride=2) | {"maxpool": nn.MaxPool2d(3, 2, 1)}
    inputs = 64
    for stage, depth in enumerate(depths):
        blocks = modules[f"layer{stage + 1}"] = nn.Sequential()
        for place in range(depth):
            blocks.append(_Residual(inputs, 64 << stage, 2 if stage and not place else 1, bottleneck))
            inputs = blocks[-1].outputs
    return _sequential(**modules, **_pooled_head(classes))


def _vgg16(classes: int) -> Any:
    features = nn.Sequential()
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            features.extend([nn.LazyConv2d(width, 3, padding=1), _relu()])
        features.append(nn.MaxPool2d(2))
    hidden = [module for _ in range(2) for module in (nn.LazyLinear(4096), _relu(), nn.Dropout(0.5))]
    classifier = nn.Sequential(*hidden, nn.Linear(4096, classes))
    return _sequential(features=features, avgpool=nn.AdaptiveAvgPool2d(7), flatten=nn.Flatten(), classifier=classifier)


class _DenseBlock(nn.ModuleDict):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        features = [x]
        for layer in self.values():
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


def _densenet121(classes: int, growth: int = 32) -> Any:
    def norm_conv(suffix: str, inputs: int, outputs: int, kernel: int) -> dict[str, Any]:
        modules = {"norm": nn.BatchNorm2d(inputs), "relu": _relu(), "conv": _conv(outputs, kernel)}
        return {name + suffix: module for name, module in modules.items()}

    width = 2 * growth
    features = {"conv0": _conv(width, 7, 2), "norm0": nn.BatchNorm2d(width), "relu0": _relu()}
    features["pool0"] = nn.MaxPool2d(3, 2, 1)
    for stage, depth in enumerate((6, 12, 24, 16), 1):
        block = features[f"denseblock{stage}"] = _DenseBlock()
        for number in range(1, depth + 1):
            modules = norm_conv("1", width, 4 * growth, 1) | norm_conv("2", 4 * growth, growth, 3)
            block[f"denselayer{number}"] = _sequential(**modules)
            width += growth
        if stage < 4:
            features[f"transition{stage}"] = _sequential(**norm_conv("", width, width // 2, 1), pool=nn.AvgPool2d(2))
            width //= 2
    body = _sequential(**features, norm5=nn.BatchNorm2d(width), relu5=_relu(), pool5=nn.AdaptiveAvgPool2d(1))
    return _sequential(features=body, flatten=nn.Flatten(), classifier=nn.Linear(width, classes))


class _TorchLanguageLSTM(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, LSTM_WIDTH)
        self.lstm = nn.LSTM(LSTM_WIDTH, LSTM_WIDTH, LSTM_LAYERS)
        self.head = nn.Linear(LSTM_WIDTH, vocabulary)

    def forward(self, tokens: Any) -> Any:
        outputs, _ = self.lstm(self.embedding(tokens.T))
        return self.head(outputs.flatten(0, 1))


class _TorchLanguageTransformer(nn.Module):  # type: ignore[misc]
    def __init__(self, config: TransformerConfig, vocabulary: int, length: int) -> None:
        super().__init__()
        width, self.is_causal = config.width, config.is_causal
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, config.heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(config.blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)
        self.mask = nn.Transformer.generate_square_subsequent_mask(length) if config.is_causal else None

    def forward(self, tokens: Any) -> Any:
        length = tokens.shape[1]
        x = self.embedding(tokens) + self.positions(torch.arange(length, device=tokens.device))
        mask = None if self.mask is None else self.mask[:length, :length]
        for block in self.blocks:
            x = block(x, mask, is_causal=self.is_causal)  # the hint gets PyTorch its fused attention kernel
        return self.head(self.norm(x).flatten(0, 1))


_LANGUAGE_MODELS: dict[str, Any] = {"lstm": _TorchLanguageLSTM}
_LANGUAGE_MODELS |= {name: partial(_TorchLanguageTransformer, config) for name, config in TRANSFORMERS.items()}
_IMAGE_MODELS: dict[str, Any] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "alexnet": _alexnet,
    "mobilenet": _mobilenet,
    "densenet121": _densenet121,
    "vgg16": _vgg16,
    "resnet18": partial(_resnet, (2, 2, 2, 2)),
    "resnet18-cifar": partial(_resnet, (2, 2, 2, 2), small_images=True),
    "resnet50": partial(_resnet, (3, 4, 6, 3), bottleneck=True),
}
