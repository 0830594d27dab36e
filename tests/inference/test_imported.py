"""`lionet predict` and `eval` on ONNX and Caffe models."""

import json

import numpy as np
import pytest
from PIL import Image
from support import colours
from support.colours import by_index, lionet
from support.hub import unpack_photos
from support.photo_folders import shared, write_picture

import lionet as ln

onnx = pytest.importorskip("onnx")

COLOUR = np.array([200.0, 100.0, 50.0])
GAIN = 0.01


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def write_means(path, shape=("n", 3, 4, 4), ending="Identity", dtype="float", axes=(2, 3), keep=0):
    """A model whose scores are a hundredth of each channel's mean."""
    lengths = ", ".join(map(str, shape))
    text = f"""
        <ir_version: 8, opset_import: ["" : 13]>
        means ({dtype}[{lengths}] x) => (float[?, ?{", ?, ?" * keep}] y) <float gain = {{{GAIN}}}> {{
            real = Cast <to = 1> (x)
            means = ReduceMean <axes = {list(axes)}, keepdims = {keep}> (real)
            scores = Mul(means, gain)
            y = {ending}(scores)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture
def photo(tmp_path):
    return write_picture(tmp_path / "photo.png", (200, 100, 50))


def predicted(*words):
    (answer,) = json.loads(lionet("predict", *words, "--json", "--top", 10, "--device", "reference").stdout)
    return by_index(answer["predictions"])


@pytest.mark.parametrize(
    ("flags", "pixel"),
    [
        ("", COLOUR),
        ("--bgr --mean 104,117,123", COLOUR[::-1] - [104, 117, 123]),
        ("--scale 1/2", COLOUR / 2),
        ("--mean 127 --std 2,4,8", (COLOUR - 127) / [2, 4, 8]),
        ("--mean 0.485,0.456,0.406 --std 0.01", (COLOUR / 255 - [0.485, 0.456, 0.406]) / 0.01),
        ("--scale 2/255 --mean 1 --std 0.01", (COLOUR * 2 / 255 - 1) / 0.01),
        ("--mean-file MEAN --scale 3 --std 2", (COLOUR - [10, 20, 30]) * 3 / 2),
    ],
)
def test_the_flags_give_the_pixels_their_values(tmp_path, photo, flags, pixel):
    mean = np.full((3, 8, 8), 255.0)  # larger than the input, so only its middle counts
    mean[:, 2:6, 2:6] = np.reshape([10, 20, 30], (3, 1, 1))
    np.save(tmp_path / "mean.npy", mean)
    words = [tmp_path / "mean.npy" if word == "MEAN" else word for word in flags.split()]
    found = predicted(write_means(tmp_path / "net.onnx"), photo, *words)
    np.testing.assert_allclose(found, softmax(GAIN * pixel), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"ending": "Softmax"}, ""),
        ({"ending": "LogSoftmax"}, ""),
        ({"ending": "Neg"}, "--output scores"),
        ({"keep": 1}, ""),
        ({"shape": (5, 3, 4, 4), "ending": "Softmax"}, ""),
        ({"shape": (1, 4, 6, 3), "axes": (1, 2), "dtype": "uint8"}, ""),
        ({"shape": ("n", 3, "h", "w"), "dtype": "float16"}, "--image-size 5x7"),
    ],
)
def test_every_form_of_classifier_gives_the_same_answer(tmp_path, photo, settings, flags):
    found = predicted(write_means(tmp_path / "net.onnx", **settings), photo, *flags.split())
    np.testing.assert_allclose(found, softmax(GAIN * COLOUR), atol=1e-5)


@pytest.mark.parametrize(("ending", "flags"), [("Sigmoid", ""), ("Identity", "--activation sigmoid")])
def test_sigmoids_are_independent_probabilities(tmp_path, photo, ending, flags):
    found = predicted(write_means(tmp_path / "net.onnx", ending=ending), photo, *flags.split())
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-GAIN * COLOUR)), atol=1e-5)
    grey = write_picture(tmp_path / "grey.png", (90, 90, 90))
    no, yes = predicted(write_means(tmp_path / "one.onnx", ("n", 1, 4, 4), ending), grey, *flags.split())
    assert (no, yes) == pytest.approx(1 / (1 + np.exp([GAIN * 90, -GAIN * 90])), abs=1e-5)


@pytest.mark.parametrize(("shape", "flags"), [(("n", 2, 5), ""), ((1, "h", "w"), "--image-size 2x5")])
def test_a_model_without_a_channel_axis_gets_grey_images(tmp_path, shape, flags):
    Image.fromarray(np.repeat(np.uint8([[10], [200]]), 5, 1)).save(tmp_path / "rows.png")
    found = predicted(write_means(tmp_path / "net.onnx", shape, axes=(2,)), tmp_path / "rows.png", *flags.split())
    np.testing.assert_allclose(found, softmax(GAIN * np.array([10, 200])), atol=1e-5)


def test_logits_from_0_to_1_are_no_sigmoids(tmp_path, photo):
    found = predicted(write_means(tmp_path / "net.onnx"), photo, "--scale", 0.1)
    np.testing.assert_allclose(found, softmax(0.1 * GAIN * COLOUR), atol=1e-5)


def test_a_caffe_net_that_ends_in_sigmoids(tmp_path, photo):
    from support.caffe_files import header, layer, write_model

    layers = [
        layer("InnerProduct", "inner_product_param { num_output: 2 }", top="y"),
        layer("Sigmoid", bottom="y", top="y", name="sigmoid"),
        layer("Flatten", bottom="y"),
    ]
    files = write_model(tmp_path, header(1, 3, 1, 1) + "".join(layers))
    weight, bias = (each.numpy() for each in ln.caffe.load(*files).state_dict().values())
    found = predicted(files[0], photo, "--scale", GAIN)
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-weight @ (GAIN * COLOUR) - bias)), atol=1e-5)


def test_resize_crops_the_middle(tmp_path):
    framed = np.zeros((8, 16, 3), np.uint8)
    framed[2:6, 6:10] = COLOUR
    Image.fromarray(framed).save(tmp_path / "framed.png")
    found = predicted(write_means(tmp_path / "net.onnx"), tmp_path / "framed.png", "--resize", 8)
    np.testing.assert_allclose(found, softmax(GAIN * COLOUR), atol=1e-5)


def test_eval_matches_classes_by_their_labels_and_fills_a_fixed_batch(tmp_path):
    photos, model = colours.write_photos(tmp_path / "photos"), write_means(tmp_path / "net.onnx", (4, 3, 4, 4))
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    outcome = lionet("eval", model, photos, "--labels", tmp_path / "labels.txt", "--json", "--device", "reference")
    scores = json.loads(outcome.stdout)
    assert (scores["samples"], scores["accuracy"]) == (6, 1)
    assert scores["loss"] == pytest.approx(-np.log(softmax(GAIN * np.array([220, 20, 20]))[0]), abs=1e-5)
    assert "pixels from 0 to 255" in outcome.stderr


def test_a_converted_run_needs_no_flags(tmp_path, photo):
    run = colours.train(tmp_path)
    lionet("convert", run, tmp_path / "run.onnx")
    np.testing.assert_allclose(predicted(tmp_path / "run.onnx", photo), colours.probabilities(run, COLOUR), atol=1e-5)
    assert "red" in lionet("predict", tmp_path / "run.onnx", photo, "--device", "reference").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": ("n", 3, "h", "w")}, "give --image-size"),
        ({"shape": ("n", 5, 4, 4)}, "not a classifier of grey or colour images"),
        ({"shape": ("n", 3), "axes": (1,)}, "not a classifier of grey or colour images"),
        ({"shape": ("n", 1, 4, 4)}, "a single number"),
        ({"axes": (3,), "keep": 1}, "it gives shape (1, 3, 4, 1)"),
    ],
)
def test_what_is_no_classifier_is_refused(tmp_path, photo, settings, message):
    assert message in lionet("predict", write_means(tmp_path / "net.onnx", **settings), photo, status=1).stderr


def test_a_detector_is_refused(photo):
    model = shared("data/caffe/ultraface_slim320.caffemodel")
    assert "choose the classes' with --output" in lionet("predict", model, photo, status=1).stderr


@pytest.mark.parametrize(
    ("model", "flags", "accuracy"),
    [("caffe/lenet.prototxt", ["--scale", "1/256"], 0.9914), ("onnx/mnist.onnx", [], 0.9891)],
)
def test_digit_models_reach_their_published_accuracy(model, flags, accuracy):
    scores = json.loads(lionet("eval", shared(f"data/{model}"), shared("data/mnist"), *flags, "--json").stdout)
    assert scores["accuracy"] == pytest.approx(accuracy, abs=1e-4)


def test_a_mean_file_is_subtracted_as_opencv_does(tmp_path):
    from support.caffe_files import in_opencv

    folder = shared("data/caffe")
    prototxt, caffemodel = (folder / f"cifar10_quick_v1.{suffix}" for suffix in ("prototxt", "caffemodel"))
    planes = np.fromfile(shared("data/cifar10/data_batch_1_first1000.bin"), np.uint8, 3072, offset=1).reshape(3, 32, 32)
    Image.fromarray(planes.transpose(1, 2, 0)).save(tmp_path / "frog.png")
    mean = folder / "cifar10_mean.binaryproto"
    expected = in_opencv(prototxt, caffemodel, (planes - ln.caffe.read_mean(mean))[None])[0]
    found = predicted(prototxt, tmp_path / "frog.png", "--weights", caffemodel, "--mean-file", mean)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_folders_named_by_wordnet_ids_are_scored(tmp_path):
    unpack_photos("imagenet-250", tmp_path, every=10)
    flags = ["--labels", shared("data/imagenet/synset.txt"), "--resize", 256, "--bgr", "--mean", "104,117,123"]
    model, photos = shared("data/onnx/squeezenet_fp16.onnx"), tmp_path / "imagenet-250"
    assert json.loads(lionet("eval", model, photos, "--split", "train", *flags, "--json").stdout)["accuracy"] > 0.4
