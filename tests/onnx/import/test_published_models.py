"""Other people's trained models, against onnxruntime and their published accuracy."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.hub import published, unpack_photos
from support.onnx_models import assert_agrees, assert_runs_alike, runtime
from support.photo_folders import shared

import lionet as ln
from lionet import data, losses, nn, optim

SLICE = Path(ln.__file__).parent / "_data" / "fashion-mnist-slice"


def digits(split, count):
    images, labels = next(iter(data.Loader(data.open(shared("data/mnist"), split), batch_size=count)))
    return np.round(np.asarray(images) * 255), np.asarray(labels)


def photos(archive, folder):
    """Centre crops in BGR less the mean, as SqueezeNet takes them, and their files."""
    paths, crops = unpack_photos(archive, folder), []
    for path in paths:
        image = Image.open(path).convert("RGB")
        image = image.resize([round(length * 256 / min(image.size)) for length in image.size], Image.BILINEAR)
        left, top = (image.width - 224) // 2, (image.height - 224) // 2
        crops.append(
            np.asarray(image.crop((left, top, left + 224, top + 224)))[..., ::-1] - np.float32([104, 117, 123])
        )
    return np.stack(crops).transpose(0, 3, 1, 2).astype(np.float16), paths


def test_mnist_agrees_and_reaches_its_accuracy():
    path, (images, labels) = shared("data/onnx/mnist.onnx"), digits("test", 10_000)
    net = ln.compile(assert_runs_alike(path, images[:1]))
    assert (np.concatenate([net(part).numpy().argmax(1) for part in np.split(images, 20)]) == labels).sum() == 9891


def test_squeezenet_in_half_precision_agrees_and_reaches_its_accuracy(tmp_path):
    path, (images, files) = shared("data/onnx/squeezenet_fp16.onnx"), photos("imagenet-250", tmp_path)
    classes = [line.split()[0] for line in shared("data/imagenet/synset.txt").read_text().splitlines()]
    net, theirs = ln.compile(ln.onnx.load(path)), runtime(path)
    with ln.no_grad():
        scores = np.concatenate([net(part).numpy() for part in np.split(images, 25)])
    for place in range(0, 250, 50):
        assert_agrees(scores[place : place + 1], theirs(images[place : place + 1]), tolerance=1e-2)
    hits = [classes[guess] == file.parent.name for guess, file in zip(scores.argmax(1).ravel(), files, strict=True)]
    assert sum(hits) == 152


def test_the_face_detector_agrees_on_a_batch(reference):
    path = shared("data/onnx/ultraface_slim320.onnx")
    images, theirs = np.random.default_rng(0).uniform(-1, 1, (2, 3, 240, 320)).astype(np.float32), runtime(path)
    layer, expected = ln.onnx.load(path), zip(*(theirs(image[None]) for image in images), strict=True)
    for own, parts in zip(ln.compile(layer)(images), expected, strict=True):
        np.testing.assert_allclose(own, np.concatenate(parts), rtol=0, atol=1e-4)
    assert layer.train()(images)[0].shape == (2, 4420, 2)  # its batch norms see the whole batch


def test_a_model_older_than_opsets_is_refused():
    with pytest.raises(ln.UnsupportedError, match=r"super_resolution_ir1\.onnx: it has IR version 1"):
        ln.onnx.load(shared("data/onnx/super_resolution_ir1.onnx"))


def test_minilm_agrees_at_several_batch_sizes_and_lengths():
    path = published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    layer, theirs, rng = ln.onnx.load(path), runtime(path), np.random.default_rng(0)
    compiled = ln.compile(layer)
    for batch, length, run in ((1, 5, compiled), (3, 37, compiled), (2, 130, compiled), (2, 9, layer)):
        words = rng.integers(1000, 30_000, (batch, length))
        mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
        with ln.no_grad():
            own = run(words, mask, 0 * words)
        np.testing.assert_allclose(own, theirs(words, mask, 0 * words)[0], rtol=0, atol=1e-4)
    assert sum(each.size for each in layer.parameters().values()) == 22_713_216 - (384 * 384 + 384)  # less the pooler


def test_a_classifier_fine_tunes_on_new_classes():
    """The network for digits learns garments, and its own weights do part of that."""
    body = ln.onnx.load(shared("data/onnx/mnist.onnx"), outputs="Pooling160_Output_0")
    before = body.state_dict()
    net = nn.Sequential(body, nn.Flatten(), nn.LayerNorm(), nn.Linear(10)).train()
    adam = optim.Adam(net, lr=3e-3)

    @ln.compile
    def step(x, y):
        adam.minimize(losses.cross_entropy(net(x * 255), y))

    loader = data.Loader(data.open(SLICE, "train"), batch_size=50, shuffle=True)
    for _ in range(3):
        for x, y in loader:
            step(x, y)
    x, y = next(iter(data.Loader(data.open(SLICE, "test"), batch_size=500)))
    assert (ln.compile(net.eval())(x * 255).argmax(1) == y).mean() > 0.8
    assert len(before) == 4
    assert not any(ln.array_equal(value, before[name]) for name, value in body.state_dict().items())
