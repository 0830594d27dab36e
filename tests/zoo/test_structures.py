"""With the same random weights, each family computes what its definition in PyTorch or Caffe does."""

import math

import numpy as np
import pytest
from support.photo_folders import shared

import lionet as ln
from lionet import nn, zoo
from lionet._zoo import vgg

pytestmark = pytest.mark.usefixtures("reference")
rng = np.random.default_rng(0)


def images(side):
    return rng.standard_normal((2, 3, side, side), np.float32)


def drawn(key, shape):
    """Values under which every layer has a say in the result."""
    if len(shape) > 1:
        return (rng.random(shape, np.float32) - 0.5) * math.sqrt(24 / math.prod(shape[1:]))
    if key.endswith(("running_var", "weight")):
        return rng.uniform(0.5, 1.2, shape).astype(np.float32)
    return rng.uniform(-0.2, 0.2, shape).astype(np.float32)


def random_state(name, x):
    model = zoo.create(name, num_classes=5).eval()
    with ln.no_grad():
        model(x[:1])
    return {key: drawn(key, value.shape) for key, value in model.state_dict().items()}


def logits_from_file(name, state, x, folder):
    ln.save(folder / "weights.safetensors", state)
    with ln.no_grad():
        return zoo.create(name, pretrained=folder / "weights.safetensors").eval()(x).numpy()


def assert_same(logits, expected):
    assert abs(expected[0] - expected[1]).max() > 1e-3 * abs(expected).max(), "the input has no say"
    np.testing.assert_allclose(logits, expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("name", "network", "side"),
    [
        ("addbn_resnet50", "addbn_resnet", 40),
        ("preact_resnet50", "preact_resnet", 40),
        ("densenet121", "densenet", 40),
        ("inception_v3", "inception_v3", 107),
        ("inception_v4", "inception_v4", 107),
        ("xception", "xception", 43),
    ],
)
def test_logits_are_those_of_pytorch(name, network, side, tmp_path):
    from support import networks

    x = images(side)
    state = random_state(name, x)
    assert_same(logits_from_file(name, state, x, tmp_path), networks.logits(getattr(networks, network), state, x))


def test_vgg_takes_timms_convolutions_for_its_dense_layers(tmp_path, monkeypatch):
    from support import networks

    monkeypatch.setattr(vgg, "_HIDDEN", 32)
    x = images(64)
    state = {key: value for key, value in random_state("vgg11", x).items() if key.startswith("features.")}
    for layer, shape in {
        "pre_logits.fc1": (32, 512, 7, 7),
        "pre_logits.fc2": (32, 32, 1, 1),
        "head.fc": (5, 32),
    }.items():
        state |= {f"{layer}.weight": drawn("", shape), f"{layer}.bias": drawn("", shape[:1])}
    assert_same(logits_from_file("vgg11", state, x, tmp_path), networks.logits(networks.timm_vgg11, state, x))


def test_mobilenet_v2_takes_timms_names_and_its_own(tmp_path):
    from support import networks

    layers = ["conv_stem", "bn1", *(f"blocks.0.0.{part}" for part in ("conv_dw", "bn1", "conv_pw", "bn2"))]
    for stage, depth in enumerate((2, 3, 4, 3, 3, 1), 1):
        parts = ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
        layers += [f"blocks.{stage}.{place}.{part}" for place in range(depth) for part in parts]
    x = images(40)
    own = random_state("mobilenet_v2", x)
    in_order = dict.fromkeys(key.rpartition(".")[0] for key in own)
    theirs = dict(zip(in_order, [*layers, "conv_head", "bn2", "classifier"], strict=True))
    state = {f"{theirs[key.rpartition('.')[0]]}.{key.rpartition('.')[2]}": value for key, value in own.items()}
    expected = networks.logits(networks.timm_mobilenet_v2, state, x)
    assert_same(logits_from_file("mobilenet_v2", state, x, tmp_path), expected)
    assert_same(logits_from_file("mobilenet_v2", own, x, tmp_path), expected)


def test_googlenet_is_caffes(tmp_path):
    from support import caffe_files

    prototxt = tmp_path / "five.prototxt"
    definition = shared("data/caffe/definitions/googlenet_deploy.prototxt").read_text()
    prototxt.write_text(definition.replace("num_output: 1000", "num_output: 5"))
    x = images(224) * np.float32([[[[20]]], [[[60]]]])  # large enough for LRN to matter
    state = random_state("googlenet", images(32))
    layers = dict.fromkeys(key.rpartition(".")[0] for key in state)
    blobs = {layer: [state[f"{layer}.weight"], state[f"{layer}.bias"]] for layer in layers}
    caffemodel = caffe_files.write_weights(tmp_path / "five.caffemodel", blobs)
    expected = caffe_files.in_opencv(prototxt, caffemodel, x, "loss3/classifier")
    state["loss1/fc.bias"] = np.zeros(3, np.float32)  # of an auxiliary head
    assert_same(logits_from_file("googlenet", state, x, tmp_path), expected)


def test_singas_cifar_nets_have_its_peculiarities():
    x = images(8)
    with ln.no_grad():
        for name, is_rectified in (("resnet20", True), ("resnet-cifar", False)):
            model = zoo.create(name)
            assert (model.layer1(model.conv1(x)).numpy().min() >= 0) == is_rectified
    dropouts = [layer.p for layer in zoo.create("vgg-cifar").features if isinstance(layer, nn.Dropout)]
    assert dropouts == [0.3, *[0.4] * 7]
