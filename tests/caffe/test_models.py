"""Published models and definitions."""

import io
import tarfile

import numpy as np
import pytest
from PIL import Image
from support.caffe_files import CAFFE, DATA, in_opencv, needs_shared
from support.compare import assert_close

import lionet as ln
from lionet import caffe, data

pytestmark = needs_shared

DEFINITIONS = CAFFE / "definitions"


def files(name):
    return CAFFE / f"{name}.prototxt", CAFFE / f"{name}.caffemodel"


def mnist(split, count=None):
    images, labels = next(iter(data.Loader(data.open(DATA / "mnist", split), batch_size=count or 10_000)))
    return np.asarray(images) * np.float32(255 / 256), np.asarray(labels)


@pytest.mark.parametrize(
    ("name", "shape", "scale", "layers"),
    [
        ("lenet", (3, 1, 28, 28), 1, ["prob"]),
        ("cifar10_quick_v1", (3, 3, 32, 32), 60, ["prob"]),
        ("mtcnn_det1", (2, 3, 37, 52), 1, ["conv4-2", "prob1"]),
        ("mtcnn_det2", (3, 3, 24, 24), 1, ["conv5-2", "prob1"]),
        ("ultraface_slim320", (1, 3, 240, 320), 1, ["boxes", "scores"]),
    ],
)
def test_models_agree_with_opencv(name, shape, scale, layers, reference):
    x = np.random.default_rng(0).uniform(-scale, scale, shape).astype(np.float32)
    net = caffe.load(*files(name))
    results = net(x) if len(layers) > 1 else [net(x)]
    assert [port.name for port in net.outputs] == layers
    assert net.inputs[0].shape[0] == net.outputs[0].shape[0] == (1 if name == "ultraface_slim320" else None)
    for result, expected in zip(results, in_opencv(*files(name), x, layers), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_lenet_reaches_its_accuracy():
    images, labels = mnist("test")
    net = ln.compile(caffe.load(*files("lenet")))
    guesses = np.concatenate([net(part).numpy().argmax(1) for part in np.split(images, 20)])
    assert (guesses == labels).sum() == 9914


def test_the_v1_model_reaches_its_accuracy():
    images, labels = [], []
    with tarfile.open(DATA / "cifar10" / "cifar10-jpeg.tar.xz") as archive:
        for member in archive:
            parts = member.name.split("/")
            if member.isfile() and parts[1] == "test" and int(parts[3][:4]) % 5 == 0:
                images.append(np.asarray(Image.open(io.BytesIO(archive.extractfile(member).read()))))
                labels.append(parts[2])
            if len(images) == 2000:
                break
    x = np.stack(images).transpose(0, 3, 1, 2) - caffe.read_mean(CAFFE / "cifar10_mean.binaryproto")
    net = ln.compile(caffe.load(*files("cifar10_quick_v1")))
    guesses = np.concatenate([net(part).numpy().argmax(1) for part in np.split(x, 20)])
    assert (guesses == np.unique(labels, return_inverse=True)[1]).mean() == pytest.approx(0.737, abs=0.001)


@pytest.mark.parametrize(
    ("name", "shape", "parameters", "outputs"),
    [
        ("alexnet_deploy", (3, 227, 227), 60_965_224, ["prob"]),
        ("alexnet_train_val", (3, 227, 227), 60_965_224, ["fc8"]),
        ("caffenet_deploy", (3, 227, 227), 60_965_224, ["prob"]),
        ("googlenet_deploy", (3, 224, 224), 6_998_552, ["prob"]),
        ("googlenet_train_val", (3, 224, 224), 13_378_280, [f"loss{n}/classifier" for n in (1, 2, 3)]),
        ("cifar10_quick_deploy", (3, 32, 32), 145_578, ["prob"]),
        ("cifar10_quick_train_test", (3, 32, 32), 145_578, ["ip2"]),
    ],
)
def test_definitions_have_their_published_sizes(name, shape, parameters, outputs, reference):
    net = caffe.load(DEFINITIONS / f"{name}.prototxt", transform=False).eval()
    result = net(np.random.default_rng(0).standard_normal((1, *shape)))
    assert np.ptp(np.asarray(result[-1])) > 0
    assert [port.name for port in net.outputs] == outputs
    assert sum(parameter.size for parameter in net.parameters().values()) == parameters


def test_a_solver_trains_its_net_from_the_fillers():
    solver = caffe.read_solver(DEFINITIONS / "lenet_solver.prototxt")
    net = solver.load_net()
    optimizer = solver.optimizer(net)
    step = ln.compile(lambda x, y: optimizer.minimize(net(x, y)))
    images, labels = mnist("train", 6400)
    for x, y in zip(np.split(images * 256, 100), np.split(labels, 100), strict=True):
        step(x, y)
    assert ln.metrics.accuracy(net.eval()(images[:64] * 256), labels[:64]).item() > 0.85
    assert net["conv1"].bias.lr_mult == 2
    assert optimizer.lr == pytest.approx(0.01 * 1.01**-0.75)


def test_weights_load_into_a_training_definition_and_a_net_can_be_cut(reference):
    x = mnist("test", 4)[0]
    training = caffe.load(DEFINITIONS / "lenet_train_test.prototxt", files("lenet")[1])
    assert training.state_dict()["ip1.weight"].shape == (500, 800)
    assert_close(training(x * 256).softmax(), caffe.load(*files("lenet"))(x))
    features = caffe.load(*files("lenet"), outputs="ip1")
    assert "ip2.weight" not in features.state_dict()
    assert_close(features(x), in_opencv(*files("lenet"), x, "relu1"), tolerance=1e-5)
