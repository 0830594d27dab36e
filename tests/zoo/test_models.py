import math

import numpy as np
import pytest

import lionet as ln
from lionet import losses, nn, optim, zoo
from lionet._layers.members import members
from lionet._zoo.registry import look_up

# Published counts: torchvision's, timm's (ResNet-200, the pre-activation kinds, Inception without auxiliary heads,
# Xception), Caffe's (LeNet, GoogLeNet, cifar10_full) and MobileNet V1's at width 1. The rest are summed by hand.
PARAMETERS = {
    "mlp": 784 * 100 + 100 + 100 * 10 + 10,
    "cnn": 431_080,
    "alexnet": 34_944 + 614_656 + 885_120 + 1_327_488 + 884_992 + 37_752_832 + 16_781_312 + 4_097_000,
    "vgg11": 132_863_336,
    "vgg13": 133_047_848,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "vgg11_bn": 132_868_840,
    "vgg13_bn": 133_053_736,
    "vgg16_bn": 138_365_992,
    "vgg19_bn": 143_678_248,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnet200": 64_673_832,
    "wide_resnet50_2": 68_883_240,
    "wide_resnet101_2": 126_886_696,
    "addbn_resnet50": 25_557_032 - 2 * (256 + 512 + 1024 + 2048),  # the shortcuts have no batch norm
    "preact_resnet50": 25_549_352,
    "preact_resnet101": 44_541_480,
    "preact_resnet152": 60_185_128,
    "preact_resnet200": 64_673_832 - (25_557_032 - 25_549_352),  # the kinds differ only outside the repeated blocks
    "densenet121": 7_978_856,
    "densenet161": 28_681_000,
    "densenet169": 14_149_480,
    "densenet201": 20_013_928,
    "googlenet": 6_998_552,
    "inception_v3": 23_834_568,
    "inception_v4": 42_679_816,
    "xception": 22_855_952,
    "mobilenet": 4_231_976,
    "mobilenet_v2": 3_504_872,
    "resnet18-cifar": 11_173_962,
    "resnet20": 272_474,
    "alexnet-cifar": 89_578,
    "vgg-cifar": 14_714_688 + 2 * 4_224 + 262_656 + 2 * 512 + 5_130,
    "resnet-cifar": 272_474,
}

# For each family: how many tensors its published weights have, less the counts of batches, and some of them.
STATE = {
    "resnet50": (
        320 - 53,
        {
            "conv1.weight": (64, 3, 7, 7),
            "layer1.0.downsample.0.weight": (256, 64, 1, 1),
            "layer3.5.conv2.weight": (256, 256, 3, 3),
            "layer4.2.bn3.running_mean": (2048,),
        },
    ),
    "wide_resnet50_2": (
        320 - 53,
        {"layer1.0.conv2.weight": (128, 128, 3, 3), "layer4.2.conv3.weight": (2048, 1024, 1, 1)},
    ),
    "preact_resnet50": (
        54 + 1 + 49 * 4,
        {
            "stem.conv.weight": (64, 3, 7, 7),
            "stages.1.blocks.0.downsample.conv.weight": (512, 256, 1, 1),
            "stages.3.blocks.2.norm1.weight": (2048,),
            "head.fc.weight": (1000, 2048, 1, 1),
        },
    ),
    "vgg16": (32, {"features.28.weight": (512, 512, 3, 3), "classifier.0.weight": (4096, 25088)}),
    "vgg19_bn": (38 + 16 * 4, {"features.49.bias": (512,), "features.50.running_var": (512,)}),
    "densenet121": (
        727 - 121,
        {
            "features.conv0.weight": (64, 3, 7, 7),
            "features.denseblock3.denselayer24.conv1.weight": (128, 992, 1, 1),
            "features.transition2.conv.weight": (256, 512, 1, 1),
            "features.norm5.running_mean": (1024,),
        },
    ),
    "googlenet": (2 * 58, {"conv1/7x7_s2.weight": (64, 3, 7, 7), "inception_4e/5x5.weight": (128, 32, 5, 5)}),
    "inception_v3": (
        94 * 5 + 2,
        {
            "Conv2d_4a_3x3.conv.weight": (192, 80, 3, 3),
            "Mixed_5b.branch5x5_2.conv.weight": (64, 48, 5, 5),
            "Mixed_6c.branch7x7dbl_2.conv.weight": (160, 160, 7, 1),
            "Mixed_7c.branch3x3dbl_3a.conv.weight": (384, 384, 1, 3),
            "Mixed_7c.branch_pool.bn.running_var": (192,),
        },
    ),
    "inception_v4": (
        149 * 5 + 2,
        {
            "features.3.conv.conv.weight": (96, 64, 3, 3),
            "features.11.branch2.4.conv.weight": (256, 224, 1, 7),
            "features.21.branch2_3b.conv.weight": (256, 512, 3, 1),
            "features.21.branch3.1.bn.bias": (256,),
        },
    ),
    "xception": (
        2 + 34 * 2 + 4 + 40 * 4 + 2,
        {
            "block1.rep.0.conv1.weight": (64, 1, 3, 3),
            "block2.rep.4.pointwise.weight": (256, 256, 1, 1),
            "block11.rep.8.running_mean": (728,),
            "block12.skip.weight": (1024, 728, 1, 1),
        },
    ),
    "mobilenet_v2": (
        314 - 52,
        {
            "features.1.conv.0.0.weight": (32, 1, 3, 3),
            "features.2.conv.2.weight": (24, 96, 1, 1),
            "features.18.1.running_var": (1280,),
        },
    ),
}

SMALLEST = {"cnn": 16, "alexnet": 67, "googlenet": 31, "inception": 75, "xception": 7, "vgg": 32, "densenet": 29}


class Sized(Exception):
    pass


def shapes_of(model, shape):
    """Those of the logits and of the state. The model is captured and never run, which spares all arithmetic."""

    def first_call(x):
        raise Sized(model(x).shape)

    with pytest.raises(Sized) as sized:
        ln.compile(first_call)(np.zeros((1, *shape), np.float32))
    return sized.value.args[0], {name: part.shape for name, part in model.state_dict().items()}


@pytest.fixture
def undrawn(reference, monkeypatch):
    """Drawing all these weights would take most of a minute."""
    monkeypatch.setattr(ln.random, "uniform", lambda shape, *_, **__: ln.zeros(shape))


@pytest.mark.parametrize("name", zoo.names())
def test_parameter_counts_and_state_names_are_the_published_ones(name, undrawn):
    entry = look_up(name)
    channels = 1 if name in ("mlp", "cnn") else 3
    logits, state = shapes_of(zoo.create(name).eval(), (channels, entry.image_size, entry.image_size))
    assert sum(math.prod(shape) for key, shape in state.items() if ".running_" not in key) == PARAMETERS[name]
    assert logits == (1, entry.default_classes)
    assert state[f"{entry.head}.bias"] == (entry.default_classes,)
    count, some = STATE.get(name, (len(state), {}))
    assert (len(state), {key: state.get(key) for key in some}) == (count, some)


def narrowed(model):
    """The same layers with a sixteenth of their channels, where the widths do not depend on one another."""
    layers = [layer for _, layer in members(model) if isinstance(layer, nn.Conv2d | nn.Linear)]
    if all(getattr(layer, "groups", 1) == 1 for layer in layers):
        for layer in layers:
            layer.out = layer.out if layer.out < 16 else layer.out // 16
    return model


@pytest.mark.parametrize("name", zoo.names())
def test_each_model_takes_a_training_step(name, reference):
    side = next((side for family, side in SMALLEST.items() if name.startswith(family)), 8)
    x = np.random.default_rng(0).normal(size=(4, 3, side, side)).astype(np.float32)
    model = narrowed(zoo.create(name, num_classes=3))
    loss = losses.cross_entropy(model(x), np.array([0, 1, 2, 0]))
    before, parameters = model.state_dict(), model.parameters()
    gradients = ln.grad(loss, parameters)
    optim.SGD(model, lr=0.1).apply(gradients)
    assert math.isfinite(loss.item())
    assert all(np.isfinite(gradients[key].numpy()).all() for key in parameters)
    head = f"{look_up(name).head}.bias"
    np.testing.assert_allclose(parameters[head], before[head] - 0.1 * gradients[head], atol=1e-6)
    assert gradients[head].numpy().any()


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18", "resnet20", "mobilenet"])
def test_steps_on_small_grey_images_lower_the_loss(name):
    x, y = next(iter(ln.data.Loader(ln.data.fashion_mnist_slice("test"), batch_size=8)))
    model = zoo.create(name, num_classes=10)
    sgd = optim.SGD(model, lr=1e-6)  # small enough for the gradient to hold along the whole step

    @ln.compile
    def step(x, y):
        loss = losses.cross_entropy(model(x), y)
        sgd.minimize(loss)
        return loss

    first, second = (step(x, y).item() for _ in range(2))
    assert second < first


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("mlp", 9),
        ("cnn", 20),
        ("alexnet", 67),
        ("mobilenet", 40),
        ("resnet18", 40),
        ("resnet18-cifar", 12),
        ("resnet50", 40),
    ],
)
def test_logits_are_those_of_pytorch(name, size):
    torch = pytest.importorskip("torch")
    from lionet._tools.bench import torch_models

    torch.manual_seed(0)
    x = torch.randn(4, 3, size, size)
    torch_model = torch_models.create(name, 5, x.shape[1:])
    for module in torch_model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.5  # statistics under which every layer has a say in the result
        elif isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    model = zoo.create(name, num_classes=5).eval()
    with torch.no_grad(), ln.no_grad():
        torch_model(x)
        expected = torch_model.eval()(x).numpy()
        model.load_state_dict({key: part.numpy() for key, part in torch_model.state_dict().items()})
        logits = ln.compile(model)(x.numpy()).numpy()
    np.testing.assert_allclose(logits, expected, atol=1e-4 * abs(expected).max())


def test_mistakes_are_named():
    with pytest.raises(ln.ArgumentError, match=r"no model 'vgg'; choose from mlp, cnn"):
        zoo.create("vgg")
    with pytest.raises(ln.ArgumentError, match="no pretrained weights"):
        zoo.create("alexnet", pretrained=True)
    with pytest.raises(ln.ArgumentError, match="num_classes"):
        zoo.create("cnn", num_classes=0)
    with pytest.raises(ln.DTypeError, match="write pretrained=True"):
        zoo.create("resnet18", True)
