"""What `onnx.export` promises of files, names, free axes and the layer itself."""

import numpy as np
import onnx
import pytest
from support.caffe_files import CAFFE, DATA, in_opencv, needs_shared
from support.compare import assert_close
from support.exported import Exported, drawn
from support.onnx_models import model_of

import lionet as ln
from lionet import nn
from lionet._onnx.exporter import exporting

pytestmark = pytest.mark.usefixtures("reference")


def test_masks_and_tables_from_numpy_follow_the_length(exported):
    table = drawn(300, 4)

    def function(x):
        steps = x.shape[1]
        x = x + table[:steps]
        return ln.where(np.tri(steps, dtype=bool), x @ x.mT, 0), np.triu(np.full((steps, steps), -np.inf)) + x[..., :1]

    model = exported(function, drawn(1, 5, 4))
    for shape in ((1, 1, 4), (2, 9, 4), (1, 300, 4)):
        model.check(function, ln.tensor(drawn(*shape)))


def test_a_rounded_fraction_of_a_length_is_right_at_every_length(exported):
    def function(x):
        pooled = nn.functional.avg_pool1d(x.reshape(len(x), 1, -1, 2).sum(3)[..., 1:], 2, ceil_mode=True)
        return pooled[..., : (pooled.shape[2] + 1) // 2]

    model = exported(function, drawn(2, 16))
    for length in range(4, 50, 2):
        model.check(function, ln.tensor(drawn(3, length)), imported=False)


def test_a_limit_as_far_out_as_sound_has_is_kept(exported):
    def function(x):
        return x[:, :480_000] * 2

    model = exported(function, drawn(1, 6))
    for length in (9, 500_000):
        model.check(function, ln.tensor(drawn(1, length)))


def test_a_squeeze_that_would_take_the_batch_keeps_it_fixed(tmp_path):
    with pytest.warns(UserWarning, match="axis 0 of 'input' is fixed at 2: .*squeeze"):
        ln.onnx.export(nn.Sequential(nn.Linear(1), ln.squeeze), drawn(2, 6), tmp_path / "model.onnx")


def test_images_of_any_size_on_request(exported):
    down = nn.Conv2d(4, 3, stride=2, padding="same"), nn.MaxPool2d(3, stride=2, ceil_mode=True)
    net = nn.Sequential(*down, nn.Upsample(scale_factor=2), nn.ConvTranspose2d(2, 4, stride=2), nn.GroupNorm(1))
    names = {"input_names": "image", "output_names": ["mask"], "metadata": {"by": "me"}}
    model = exported(net, drawn(1, 3, 16, 16), free_axes={"image": {0: "n", 2: "h", -1: "w"}}, **names)
    assert model.inputs == {"image": ["n", 3, "h", "w"]}
    assert model.outputs["mask"][:2] == ["n", 2]
    assert model.session.get_modelmeta().custom_metadata_map == {"by": "me"}
    model.check(net, drawn(2, 3, 23, 42))
    assert exported(net, drawn(1, 3, 16, 16), free_axes={}).inputs == {"input": [1, 3, 16, 16]}


class Remembering(nn.Layer):
    def __init__(self):
        self.norm, self.seen = nn.BatchNorm1d().eval(), []

    def initialize(self, x):
        self.late = nn.Dropout(0.5)

    def forward(self, x):
        self.last = x
        self.seen.append(x)
        return self.late(self.norm(x))


def test_the_layer_is_left_as_it_was_but_set_up(exported):
    net = Remembering()
    model = exported(ln.compile(net), drawn(2, 3))
    assert (net.training, net.norm.training, net.late.training) == (True, False, True)
    assert not net.seen
    assert not hasattr(net, "last")
    assert net.norm.running_mean.shape == (3,)
    model.check(net.eval(), drawn(4, 3))


def test_a_shared_weight_is_written_once_and_keywords_name_inputs(tmp_path):
    dense = nn.Linear(3)
    ln.onnx.export(nn.Sequential(dense, nn.Tanh(), dense), {"x": drawn(2, 3)}, tmp_path / "model.onnx")
    model = Exported(tmp_path / "model.onnx")
    assert [each.name for each in model.model.graph.initializer] == ["0.weight", "0.bias"]
    assert list(model.inputs) == ["x"]


class Counting(nn.Layer):
    def __init__(self):
        self.calls = nn.State(0.0)

    def forward(self, x):
        self.calls.assign(self.calls + 1)
        return x * self.calls


@pytest.mark.parametrize(
    ("layer", "inputs", "options", "error", "cause"),
    [
        (Counting, drawn(2), {}, ln.UnsupportedError, "changes calls"),
        (lambda: lambda x: x + ln.random.normal(x.shape), drawn(2), {}, ln.UnsupportedError, "random numbers"),
        (lambda: lambda x: x if x.sum() > 0 else -x, drawn(2), {}, ln.CaptureError, "branched on the value"),
        (lambda: lambda x: None, drawn(2), {}, ln.ArgumentError, "gives tensors"),
        (nn.ReLU, (1, 3, 8, 8), {}, ln.ArgumentError, "must hold tensors or arrays"),
        (nn.ReLU, drawn(2), {"input_names": ["a", "b"]}, ln.ArgumentError, "each of 1 tensors"),
        (nn.ReLU, drawn(2), {"output_names": "input"}, ln.ArgumentError, "a name of its own"),
        (nn.ReLU, drawn(2), {"free_axes": {"x": {0: "n"}}}, ln.ArgumentError, "some of the inputs"),
        (nn.ReLU, drawn(2, 3), {"free_axes": {"input": {0: "n", 1: "n"}}}, ln.ArgumentError, "different lengths"),
        (lambda: nn.Linear(2), drawn(2, 3), {"free_axes": {"input": {1: "n"}}}, ln.UnsupportedError, "no other size"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_old_file(layer, inputs, options, error, cause, tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(error, match=cause):
        ln.onnx.export(layer(), inputs, tmp_path / "model.onnx", **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ln.DataError, match=r"cannot write .*nowhere"):
        ln.onnx.export(nn.ReLU(), drawn(2), tmp_path / "nowhere" / "model.onnx")


def test_large_weights_go_to_a_file_of_their_own(exported, monkeypatch):
    monkeypatch.setattr(exporting, "EXTERNAL_BYTES", 10_000)
    net = nn.Sequential(nn.Linear(70), nn.Linear(50))
    model = exported(net, drawn(1, 60))
    assert sorted(path.name for path in model.path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert model.path.stat().st_size < 2000
    onnx.checker.check_model(model.path, full_check=True)
    model.check(net, drawn(3, 60))


@needs_shared
@pytest.mark.parametrize(("name", "shape"), [("cifar10_quick_v1", (3, 32, 32)), ("mtcnn_det2", (3, 24, 24))])
def test_caffe_models(name, shape, exported):
    files = CAFFE / f"{name}.prototxt", CAFFE / f"{name}.caffemodel"
    net = ln.caffe.load(*files)
    model = exported(net, drawn(1, *shape))
    assert (list(model.inputs), list(model.outputs)) == (["data"], [port.name for port in net.outputs])
    for got, expected in zip(
        model(drawn(3, *shape)), in_opencv(*files, drawn(3, *shape), [port.name for port in net.outputs]), strict=True
    ):
        assert_close(got, expected, tolerance=1e-5)


@needs_shared
def test_an_imported_model_for_one_sample_comes_out_for_any_batch(exported):
    original, x = Exported(DATA / "onnx" / "mnist.onnx"), drawn(2, 1, 28, 28)
    model = exported(ln.onnx.load(original.path), x[:1])
    assert (list(model.inputs), list(model.outputs)) == (list(original.inputs), list(original.outputs))
    assert_close(model(x)[0][1:], original(x[1:])[0], tolerance=1e-5)


def test_an_imported_model_keeps_the_free_axes_from_which_it_builds_masks(exported):
    text = """g (float[batch,steps] x) => (float[batch,steps] y) {
        shape = Shape(x)  rows = Gather(shape, zero)  steps = Gather(shape, one)
        down = Range(zero, rows, one)  across = Range(zero, steps, one)  column = Unsqueeze(down, last)
        starts = Mul(column, steps)  places = Add(starts, across)  is_early = Less(places, seven)
        filler = Expand(half, shape)  y = Where(is_early, x, filler)}"""
    layer = ln.onnx.load(model_of(text, zero=0, one=1, seven=7, last=[-1], half=np.float32(0.5)))
    model = exported(layer, drawn(1, 5))
    assert model.inputs == {"x": ["batch", "steps"]}
    model.check(layer, drawn(3, 14))
