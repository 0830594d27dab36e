"""Mutated definitions, weights, solvers and mean images are refused, or give something that can be used."""

import contextlib
import math

import numpy as np
import pytest
from google.protobuf import text_format
from support.caffe_files import header, layer, write_model
from support.fuzzing import fuzz, mutate_bytes, mutate_text, one_of
from support.messages import change_a_field

import lionet as ln
from lionet import caffe
from lionet._caffe import schema
from lionet._tools.convert import ConvertRequest, convert

pytestmark = [pytest.mark.usefixtures("reference", "small_machine"), pytest.mark.filterwarnings("ignore")]


def chain(*layers):
    """Layers that work in place, from their types and settings."""
    return "".join(layer(kind, settings, "x", "x", f"{kind}{n}") for n, (kind, settings) in enumerate(layers))


IMAGES = (
    header(1, 2, 6, 6)
    + layer(
        "Convolution",
        'convolution_param { num_output: 4 kernel_size: 3 pad: 1 bias_filler { type: "uniform" } }',
        top="x",
    )
    + chain(
        ("BatchNorm", "batch_norm_param { eps: 0.01 }"),
        ("Scale", "scale_param { bias_term: true }"),
        ("PReLU", 'prelu_param { filler { type: "gaussian" sparse: 2 } } param { name: "w" lr_mult: 2 }'),
        ("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"),
        ("Deconvolution", 'convolution_param { num_output: 2 kernel_size: 2 weight_filler { type: "bilinear" } }'),
        ("MVN", "mvn_param {}"),
    )
    + layer("Crop", "crop_param { axis: 2 offset: 1 }", "data x", "cropped")
    + layer("Eltwise", "eltwise_param { coeff: 1 coeff: 2 }", "cropped x", "sum")
)
SHAPES = (
    'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 2 dim: 4 dim: 3 } } }\n'
    + chain(
        ("Tile", "tile_param { tiles: 2 }"),
        ("Permute", "permute_param { order: 0 order: 2 }"),
        ("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }"),
        ("Bias", "bias_param { num_axes: 2 }"),
        ("Exp", "exp_param { base: 2 }"),
        ("Log", "log_param { shift: 1 }"),
        ("Power", "power_param { power: 2 }"),
        ("Clip", "clip_param { min: 0 max: 3 }"),
        ("Softmax", "softmax_param { axis: 1 }"),
    )
    + layer("Slice", "slice_param { slice_point: 5 }", "x", "a b")
    + layer("Concat", "concat_param { axis: 1 }", "b a", "c")
    + layer("ArgMax", "argmax_param { top_k: 2 }", "c", "d")
    + layer("Embed", "embed_param { input_dim: 24 num_output: 2 }", "d", "e")
    + layer("Flatten", "flatten_param { end_axis: 2 }", "e", "f")
    + layer("Reduction", "reduction_param { axis: 1 }", "f", "g")
)
TRAINING = """name: "old"  # in the V1 form
layers { name: "d" type: DATA top: "x" top: "label" transform_param { crop_size: 4 } include { phase: TRAIN } }
layers { name: "d" type: DATA top: "x" top: "label" data_param { batch_size: 2 } include { phase: TEST } }
layers { name: "p" type: POOLING bottom: "x" top: "p" pooling_param { kernel_size: 2 stride: 2 } }
layers { name: "drop" type: DROPOUT bottom: "p" top: "p" dropout_param { dropout_ratio: 0.5 } }
layers { name: "ip" type: INNER_PRODUCT bottom: "p" top: "ip" blobs_lr: 1 inner_product_param { num_output: 3 } }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "ip" bottom: "label" loss_param { ignore_label: 2 } }
layers { name: "right" type: ACCURACY bottom: "ip" bottom: "label" top: "right" }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.01 momentum: 0.9 weight_decay: 5e-4 type: "Adam" clip_gradients: 5
lr_policy: "step" gamma: 0.1 stepsize: 10 power: 0.75 max_iter: 100 stepvalue: 30 snapshot_prefix: "poly"
"""


@pytest.fixture
def small_machine(monkeypatch):
    """A net may ask for tensors as large as the memory. With little of it, a missing check shows as an allocation."""
    monkeypatch.setattr("lionet._engine.core.dispatch.MAX_BYTES", 4 << 20)
    monkeypatch.setattr("lionet._caffe.net.MAX_WEIGHT_BYTES", 8 << 20)


def mutate_fields(kind, *, is_text):
    def mutate(data, rng):
        message = schema.new(kind)
        if is_text:
            text_format.Parse(data, message, allow_unknown_field=True)
        else:
            message.ParseFromString(data)
        for _ in range(rng.randint(1, 3)):
            change_a_field(message, rng)
        return text_format.MessageToBytes(message) if is_text else message.SerializeToString()

    return one_of(mutate, mutate, mutate_text if is_text else mutate, mutate_bytes)


def load_and_call(*files, labels=()):
    net = caffe.load(*files)
    shapes = [[length or (2 if axis < 2 else 4) for axis, length in enumerate(port.shape)] for port in net.inputs]
    if max(map(math.prod, shapes)) < 5_000:
        inputs = [ln.random.normal(shape) for shape in shapes]
        results = net.eval()(*inputs)
        for port, result in zip(net.outputs, results if isinstance(results, tuple) else [results], strict=True):
            assert port.shape is None or result.shape[1:] == port.shape[1:]
        net.train()(*inputs, *labels)


@pytest.mark.parametrize("text", [IMAGES, SHAPES, TRAINING], ids=["images", "shapes", "training"])
def test_definitions(text, tmp_path):
    (tmp_path / "net.prototxt").write_text(text)
    mutate = mutate_fields("NetParameter", is_text=True)
    labels = [np.array([0, 1])] if text is TRAINING else []
    outcomes = fuzz(
        lambda path: load_and_call(path, labels=labels), tmp_path / "net.prototxt", seeds=100, mutate=mutate
    )
    assert min(outcomes["read"], outcomes["refused"]) > 0


def test_weights(tmp_path):
    prototxt, caffemodel = write_model(tmp_path, IMAGES)
    mutate = mutate_fields("Weights", is_text=False)
    outcomes = fuzz(lambda path: load_and_call(prototxt, path), caffemodel, seeds=60, mutate=mutate)
    assert min(outcomes["read"], outcomes["refused"]) > 0


def test_converting(tmp_path):
    def read(path):
        with contextlib.redirect_stdout(None), contextlib.redirect_stderr(None):
            convert(ConvertRequest(str(path), tmp_path / "out.onnx", None, None, (), ()))

    prototxt, _ = write_model(tmp_path, IMAGES)
    assert fuzz(read, prototxt, seeds=12, mutate=mutate_fields("NetParameter", is_text=True))["read"] > 0


def test_solvers(tmp_path):
    def read(path):
        solver, weight = caffe.read_solver(path), ln.nn.Parameter(1.0)
        solver.optimizer(weight).minimize(weight * 2)

    (tmp_path / "solver.prototxt").write_text(SOLVER)
    mutate = mutate_fields("SolverParameter", is_text=True)
    outcomes = fuzz(read, tmp_path / "solver.prototxt", seeds=100, mutate=mutate)
    assert min(outcomes["read"], outcomes["refused"]) > 0


def test_mean_images(tmp_path):
    def read(path):
        assert caffe.read_mean(path).ndim == 3

    blob = type(schema.new("BlobProto"))(num=1, channels=3, height=2, width=2, data=range(12))
    (tmp_path / "mean.binaryproto").write_bytes(blob.SerializeToString())
    outcomes = fuzz(read, tmp_path / "mean.binaryproto", seeds=100, mutate=mutate_fields("BlobProto", is_text=False))
    assert min(outcomes["read"], outcomes["refused"]) > 0
