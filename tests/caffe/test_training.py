"""What data layers and solvers do in Caffe, against NumPy."""

import pickle

import numpy as np
import pytest
from support.caffe_files import layer, write_weights
from support.compare import assert_close

import lionet as ln
from lionet import caffe
from lionet._caffe import schema

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(64, 3, 6, 5), dtype=np.uint8)
MEAN = RNG.uniform(50, 150, (3, 6, 5)).astype(np.float32)
VALUES = "mean_value: 104 mean_value: 117 mean_value: 123"
X, Y, W = (RNG.standard_normal(shape).astype(np.float32) for shape in ((12, 2, 3), (12, 2, 1), (1, 3)))
REGRESSION = (
    layer("Data", "", "", "data label")
    + layer("InnerProduct", "inner_product_param { num_output: 1 bias_term: false }", top="ip")
    + layer("Power", 'power_param { scale: 2 } include { stage: "late" min_level: 1 }', "ip", "ip", "doubled")
    + layer("EuclideanLoss", "", "ip label", "loss")
)


@pytest.fixture
def transforming(tmp_path):
    """Loads a net that gives what its data layer makes of the images."""
    mean = schema.new("BlobProto")
    mean.shape.dim.extend(MEAN.shape)
    mean.data.extend(MEAN.ravel().tolist())
    (tmp_path / "mean.binaryproto").write_bytes(mean.SerializeToString())

    def load(settings, kind="Data", **options):
        (tmp_path / "net.prototxt").write_text(layer(kind, settings, "", "data label") + layer("Power"))
        return caffe.load(tmp_path / "net.prototxt", **options).eval()

    return load


@pytest.fixture
def solver_of(tmp_path):
    (tmp_path / "net.prototxt").write_text(REGRESSION)
    write_weights(tmp_path / "old.caffemodel", {"ip": [W]})

    def read(settings):
        text = f'net: "net.prototxt" weights: "models/old.caffemodel" base_lr: 0.1 {settings}'
        (tmp_path / "solver.prototxt").write_text(text)
        return caffe.read_solver(tmp_path / "solver.prototxt")

    return read


@pytest.mark.parametrize(
    ("settings", "kind", "expected"),
    [
        ("transform_param { scale: 0.00390625 mirror: true }", "Data", PIXELS / 256),
        (f"transform_param {{ {VALUES} scale: 2 }}", "Data", 2 * (PIXELS - np.reshape([104.0, 117, 123], (3, 1, 1)))),
        ('transform_param { mean_file: "a/mean.binaryproto" crop_size: 3 }', "Data", (PIXELS - MEAN)[..., 1:4, 1:4]),
        ('data_param { source: "db" mean_file: "mean.binaryproto" scale: 0.5 }', "Data", (PIXELS - MEAN) / 2),
        ("image_data_param { new_height: 3 new_width: 5 }", "ImageData", PIXELS.reshape(64, 3, 3, 2, 5).mean(3)),
        ("transform_param { force_gray: true }", "Data", np.average(PIXELS, 1, [114, 587, 299], keepdims=True)),
        ("transform_param { scale: 0.5 }", "Input", PIXELS * 1.0),
    ],
)
def test_in_testing_images_are_prepared_as_caffe_does(transforming, settings, kind, expected, reference):
    net = pickle.loads(pickle.dumps(transforming(settings, kind)))
    assert_close(net(PIXELS.astype(np.float32)), expected, tolerance=1e-5)
    assert_close(transforming(settings, kind, transform=False)(PIXELS / np.float32(255)), PIXELS / 255)


def test_in_training_each_image_has_its_own_crop_and_mirroring(transforming):
    net = transforming('transform_param { mean_file: "mean.binaryproto" crop_size: 4 mirror: true }').train()
    ln.seed(0)
    step, centred = ln.compile(net), PIXELS - MEAN
    crops = [centred[..., top : top + 4, left : left + 4] for top in range(3) for left in range(2)]
    views = np.stack([*crops, *np.flip(crops, -1)])
    first, second = (np.isclose(views, step(PIXELS).numpy(), atol=1e-4).all((2, 3, 4)) for _ in range(2))
    assert (first.sum(0) == 1).all() and (second.sum(0) == 1).all()
    assert (first | second).any(1).all() and (first != second).any()
    assert_close(net.eval()(PIXELS[..., 1:5, :4]), centred[..., 1:5, :4], tolerance=1e-5)


def test_a_transform_that_cannot_be_followed_is_an_error(transforming, reference):
    with pytest.raises(ln.DataError, match=r"no mean_file other.binaryproto.*transform=False"):
        transforming('transform_param { mean_file: "other.binaryproto" }')(PIXELS)
    with pytest.raises(ln.ShapeError, match="does not fit images"):
        transforming('transform_param { mean_file: "mean.binaryproto" }')(PIXELS[..., :4])
    with pytest.raises(ln.UnsupportedError, match=r"(?s)resize_param in line 1.*transform=False"):
        transforming("transform_param { resize_param { height: 300 } }", "AnnotatedData")
    for prepared in (PIXELS / 255, PIXELS - MEAN):
        with pytest.raises(ln.LionetError, match="needs pixels from 0 to 255"):
            transforming(f"transform_param {{ {VALUES} }}")(prepared)


@pytest.mark.parametrize("prepare", [lambda step: step, ln.compile])
def test_iter_size_makes_one_update_of_several_batches(solver_of, prepare):
    solver = solver_of('iter_size: 3 momentum: 0.9 weight_decay: 0.1 clip_gradients: 4 lr_policy: "fixed"')
    net = solver.load_net()
    optimizer = solver.optimizer(net)
    step = prepare(lambda optimizer, x, y: optimizer.minimize(net(x, y)))
    weight, velocity, total = W.astype(np.float64), 0, 0
    for count, (x, y) in enumerate(zip(X, Y, strict=True), 1):
        step(optimizer, x, y)
        total += (x @ weight.T - y).T @ x / len(x)
        if count % 3 == 0:
            total *= min(1, 4 / np.linalg.norm(total))
            velocity = 0.9 * velocity + 0.1 * (total / 3 + 0.1 * weight)
            weight, total = weight - velocity, 0
        assert_close(net["ip"].weight, weight, tolerance=1e-5)
        if count == 5:  # a checkpoint in the middle of an iteration
            state, optimizer = optimizer.state_dict(), solver.optimizer(net)
            optimizer.load_state_dict(state)
    assert optimizer.steps == 4


@pytest.mark.parametrize("kind", ["Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"])
def test_with_iter_size_each_solver_trains_as_on_larger_batches(solver_of, kind, reference):
    weights = []
    for iter_size in (1, 2):
        solver = solver_of(f'type: "{kind}" iter_size: {iter_size} momentum: 0.9 lr_policy: "exp" gamma: 0.5')
        net = solver.load_net()
        optimizer = solver.optimizer(net)
        for x, y in zip(X.reshape(6 * iter_size, -1, 3), Y.reshape(6 * iter_size, -1, 1), strict=True):
            optimizer.minimize(net(x, y))
        weights.append(net["ip"].weight.numpy())
    assert_close(*weights, tolerance=1e-5)


def test_a_solvers_weights_and_states_are_applied_or_missed(solver_of, reference):
    solver = solver_of('train_state { stage: "late" level: 1 }')
    net = solver.load_net()
    assert_close(net(X[0]), 2 * X[0] @ W.T)
    assert_close(net.eval()(X[0]), X[0] @ W.T)
    with pytest.raises(ln.ArgumentError, match=r"weights and train_state; make it with solver.load_net\(\)"):
        solver.optimizer(caffe.load(solver.net))
    with pytest.raises(ln.UnsupportedError, match="stages in line 1"):
        solver_of('train_state { stages: "late" }')
