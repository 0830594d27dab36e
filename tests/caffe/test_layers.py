"""Each kind of layer, against OpenCV or a formula in NumPy."""

import numpy as np
import pytest
from support.caffe_files import header, in_opencv, layer, write_model, write_weights
from support.compare import assert_close

import lionet as ln
from lionet import caffe

pytestmark = pytest.mark.usefixtures("reference")

SHAPE = (2, 6, 9, 8)
X = np.random.default_rng(1).standard_normal(SHAPE).astype(np.float32)


def conv(settings, kind="Convolution", **ends):
    return layer(kind, f"convolution_param {{ {settings} }}", **ends)


def pool(settings):
    return layer("Pooling", f"pooling_param {{ {settings} }}")


OTHER = conv("num_output: 6 kernel_size: 1", top="other")
IN_OPENCV = {
    "grouped": conv("num_output: 4 kernel_size: 3 group: 2 pad: 1 stride: 2"),
    "uneven": conv("num_output: 3 kernel_h: 3 kernel_w: 2 pad_h: 2 pad_w: 0 stride_h: 1 stride_w: 2 bias_term: false"),
    "dilated": conv("num_output: 3 kernel_size: 3 kernel_size: 2 dilation: 2"),
    "deconvolution": conv("num_output: 4 kernel_size: 4 stride: 2 pad: 1 group: 2", "Deconvolution"),
    "dense": layer("InnerProduct", "inner_product_param { num_output: 5 }"),
    "dense over an axis": layer("InnerProduct", "inner_product_param { num_output: 5 axis: 2 }"),
    "max": pool("pool: MAX kernel_size: 3 stride: 2"),
    "padded max": pool("pool: MAX kernel_size: 3 stride: 2 pad: 2"),
    "mean": pool("pool: AVE kernel_size: 3 stride: 2"),
    "padded mean": pool("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "mean that drops a window": pool("pool: AVE kernel_size: 2 stride: 2 pad: 1"),
    "uneven mean": pool("pool: AVE kernel_h: 4 kernel_w: 3 stride_h: 3 stride_w: 2"),
    "rounded down": pool("pool: MAX kernel_size: 2 stride: 2 ceil_mode: false"),
    "global mean": pool("pool: AVE global_pooling: true"),
    "global max": pool("pool: MAX global_pooling: true"),
    "lrn": layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 }"),
    "lrn within": layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"),
    "batch norm in place": layer("BatchNorm", "batch_norm_param { eps: 0.01 }")
    + layer("Scale", "scale_param { bias_term: true }", "out", name="scale")
    + layer("ReLU", "", "out", name="relu"),
    "scale by a bottom": pool("pool: AVE global_pooling: true").replace('"out"', '"mean"')
    + layer("Flatten", "", "mean", "flat")
    + layer("Scale", "scale_param { axis: 0 }", "data flat"),
    "prelu": layer("PReLU"),
    "shared prelu": layer("PReLU", "prelu_param { channel_shared: true }"),
    "leaky": layer("ReLU", "relu_param { negative_slope: 0.2 }"),
    "sum": OTHER + layer("Eltwise", "eltwise_param { coeff: 2 coeff: -1 }", "data other"),
    "product": OTHER + layer("Eltwise", "eltwise_param { operation: PROD }", "data other"),
    "maximum": OTHER + layer("Eltwise", "eltwise_param { operation: MAX }", "data other"),
    "concat": OTHER + layer("Concat", "concat_param { axis: 2 }", "data other"),
    "slice": layer("Slice", "slice_param { slice_point: 1 slice_point: 4 }", top="a b c")
    + layer("Concat", "", "c a b"),
    "even slice": layer("Slice", "slice_param { axis: 3 }", top="a b") + layer("Concat", "", "b a"),
    "split": layer("Split", top="a b") + layer("TanH", "", "a", "c") + layer("Eltwise", "", "c b"),
    "reshape": layer("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 4 } }"),
    "reshape of some axes": layer("Reshape", "reshape_param { shape { dim: 2 dim: 3 } axis: 1 num_axes: 1 }"),
    "permute": layer("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
    "flatten": layer("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    "crop": conv("num_output: 2 kernel_size: 4", top="small") + layer("Crop", "crop_param { offset: 2 }", "data small"),
    "softmax": layer("Softmax", "softmax_param { axis: 2 }"),
    "power": layer("Power", "power_param { power: 2 scale: 0.5 shift: 1 }"),
    "exp": layer("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    "mvn": layer("MVN", "mvn_param { across_channels: true }"),
    **{kind: layer(kind) for kind in ("AbsVal", "BNLL", "ELU", "ReLU6", "Sigmoid", "TanH")},
}


@pytest.mark.parametrize("case", IN_OPENCV)
def test_layers_agree_with_opencv(case, tmp_path):
    files = write_model(tmp_path, header(*SHAPE) + IN_OPENCV[case])
    assert_close(caffe.load(*files).eval()(X), in_opencv(*files, X), tolerance=1e-5)


ROWS = X.reshape(2, -1)
FORMULAS = {
    layer("Clip", "clip_param { min: -0.5 max: 1 }"): X.clip(-0.5, 1),
    layer("Swish", "swish_param { beta: 2 }"): X / (1 + np.exp(-2 * X)),
    layer("Threshold", "threshold_param { threshold: 0.5 }"): (X > 0.5) * 1.0,
    layer("Log", "log_param { base: 10 shift: 9 }"): np.log10(X + 9),
    layer("Tile", "tile_param { axis: 2 tiles: 3 }"): np.tile(X, (1, 1, 3, 1)),
    layer("Reduction", "reduction_param { operation: SUMSQ axis: 1 coeff: 2 }"): 2 * (ROWS**2).sum(1),
    layer("ArgMax", "argmax_param { axis: 1 }"): X.argmax(1, keepdims=True),
    layer("ArgMax", "argmax_param { top_k: 2 }"): np.argsort(-ROWS)[:, None, :2, None],
    layer("Bias", "bias_param { axis: 2 num_axes: -1 filler { value: 3 } }"): X + 3,
    layer("Permute", "permute_param { order: 2 }"): X.transpose(2, 0, 1, 3),
    pool("pool: MAX kernel_size: 2 stride: 2 round_mode: FLOOR"): X[:, :, :8].reshape(2, 6, 4, 2, 4, 2).max((3, 5)),
    pool("pool: AVE kernel_size: 1 stride: 2"): np.pad(X[..., ::2, ::2], [(0, 0), (0, 0), (0, 0), (0, 1)]),
}


@pytest.mark.parametrize("text", FORMULAS)
def test_layers_that_opencv_lacks(text, tmp_path):
    (tmp_path / "net").write_text(header(*SHAPE) + text)
    assert_close(caffe.load(tmp_path / "net")(X), FORMULAS[text])


def test_a_transposed_inner_product_and_an_embedding(tmp_path):
    text = layer("Embed", "embed_param { input_dim: 5 num_output: 3 bias_term: false }", top="rows")
    text += layer("InnerProduct", "inner_product_param { num_output: 4 transpose: true }", "rows")
    net = caffe.load(*write_model(tmp_path, header(2) + text))
    table, weight, bias = (value.numpy() for value in net.state_dict().values())
    assert_close(net(np.array([4.0, 1.0])), table[[4, 1]] @ weight + bias)
    with pytest.raises(ln.BoundsError, match=r"layer 'rows'.* -1"):
        net(np.array([-1.0, 1.0]))


def test_batch_norm_keeps_the_statistics_that_caffe_would(tmp_path):
    (tmp_path / "net").write_text(
        header(*SHAPE) + layer("BatchNorm", "batch_norm_param { moving_average_fraction: 0.5 }")
    )
    sums = [np.full(6, 4.0), np.full(6, 6.0), np.array([2.0])]
    net = caffe.load(tmp_path / "net", write_weights(tmp_path / "weights", {"out": sums})).train()
    for x in (X, 2 * X + 1):
        mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        assert_close(net(x), (x - mean) / np.sqrt(variance + 1e-5))
        sums = [0.5 * old + new for old, new in zip(sums, (mean.ravel(), x.var((0, 2, 3), ddof=1), 1), strict=True)]
    assert_close(net["out"].running_mean, sums[0] / sums[2])
    assert_close(net["out"].running_var, sums[1] / sums[2])


def test_an_in_place_layer_leaves_what_earlier_layers_read(tmp_path):
    text = layer("TanH", top="a") + layer("Power", "", "a", "before") + layer("ReLU", "", "a", "a", name="relu")
    (tmp_path / "net").write_text(header(*SHAPE) + text)
    net = caffe.load(tmp_path / "net")
    assert [port.name for port in net.outputs] == ["before", "a"]
    assert_close(ln.stack(net(X)), [np.tanh(X), np.tanh(X).clip(0)])


LABELS = np.random.default_rng(2).integers(0, 6, (2, 9, 8))
SURPRISE = np.log(np.exp(X).sum(1)) - np.take_along_axis(X, LABELS[:, None], 1)[:, 0]
BITS = (np.roll(X, 1) > 0) * 1.0


@pytest.mark.parametrize(
    ("kind", "settings", "target", "expected"),
    [
        ("SoftmaxWithLoss", "", LABELS, SURPRISE.mean()),
        ("SoftmaxWithLoss", "loss_weight: 0.3", LABELS[:, None] * 1.0, 0.3 * SURPRISE.mean()),
        ("SoftmaxWithLoss", "loss_param { ignore_label: 2 }", LABELS, SURPRISE[LABELS != 2].mean()),
        ("SoftmaxWithLoss", "loss_param { normalize: false }", LABELS, SURPRISE.sum() / 2),
        ("SoftmaxWithLoss", "loss_param { normalization: NONE }", LABELS, SURPRISE.sum()),
        ("SigmoidCrossEntropyLoss", "", BITS, (np.logaddexp(0, X) - BITS * X).sum() / 2),
        ("EuclideanLoss", "", BITS, ((X - BITS) ** 2).sum() / 4),
    ],
)
def test_losses(kind, settings, target, expected, tmp_path):
    text = layer("Data", "data_param { batch_size: 2 }", "", "data label") + layer("Power", top="scores")
    (tmp_path / "net").write_text(text + layer(kind, settings, "scores label"))
    net = caffe.load(tmp_path / "net")
    assert_close(net(X, target), expected)
    assert_close(net(X), X)


@pytest.mark.parametrize(
    ("filler", "mean", "std"),
    [
        ("value: 2", 2, 0),
        ('type: "gaussian" mean: 1 std: 0.5', 1, 0.5),
        ('type: "gaussian" sparse: 16', 0, 0.5),
        ('type: "uniform" min: 1 max: 4', 2.5, 0.75**0.5),
        ('type: "xavier"', 0, (6 * 16) ** -0.5),
        ('type: "msra" variance_norm: FAN_OUT', 0, (2 / (64 * 16)) ** 0.5),
        ('type: "positive_unitball"', 1 / 96, 1 / 96 / 3**0.5),
        ('type: "bilinear"', 0.25, np.outer([1, 3, 3, 1], [1, 3, 3, 1]).std() / 16),
    ],
)
def test_fillers(filler, mean, std, tmp_path):
    (tmp_path / "net").write_text(header(*SHAPE) + conv(f"num_output: 64 kernel_size: 4 weight_filler {{ {filler} }}"))
    weight = caffe.load(tmp_path / "net")["out"].weight.numpy()
    assert abs(weight.mean() - mean) <= 0.05 * std
    assert weight.std() == pytest.approx(std, rel=0.05)
