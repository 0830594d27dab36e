"""Definitions, weights and solvers as people write them, and as they go wrong."""

import pickle

import numpy as np
import pytest
from support.caffe_files import header, layer, write_model, write_weights
from support.compare import assert_close

import lionet as ln
from lionet import caffe, optim
from lionet._caffe import schema
from lionet._caffe.files import find_pair

pytestmark = pytest.mark.usefixtures("reference")

X = np.array([[1.0, -2.0, 3.0], [0.5, 0.0, -1.0]], np.float32)
HEADER = header(2, 3)


def dense(count=3, more="", **ends):
    return layer("InnerProduct", f"inner_product_param {{ num_output: {count} }} {more}", **ends)


@pytest.fixture
def written(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "net.prototxt").write_bytes(text.encode(encoding))
        return tmp_path / "net.prototxt"

    return write


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_alike_however_it_was_saved(written, encoding):
    text = f"# café {{ odd: 1\n{HEADER}{layer('ReLU')}\n\n".replace("\n", " \r\n")
    assert_close(caffe.load(written(text, encoding))(X), X.clip(0))


def test_all_that_is_missing_is_listed_at_once(written):
    text = HEADER + layer("PriorBox", "prior_box_param { min_size: 30 }", top="a") + layer("LSTM", "", "a", "b")
    text += layer("Dropout", "dropout_param { scale_train: false }", "b", "c") + layer("PriorBox", "", "c", "d")
    with pytest.raises(ln.UnsupportedError) as caught:
        caffe.load(written(text + "colour: 3"))
    assert caught.value.message.splitlines()[1:] == [
        "  the layer type 'PriorBox', in a, d",
        "  the layer type 'LSTM', in b",
        "  the setting scale_train in line 5, in layer 'c' (Dropout)",
        "  the setting colour in line 7",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (layer("InnerProduct", "inner_product_param { num_output: 2 bias-term: false }"), "the setting bias-term"),
        (layer("ReLU", "relu_param { 1negative_slope: 0.1 }"), "the setting 1negative_slope"),
        (layer("TanH") + layer("ReLU", "exclude { phaze: TRAIN }", "out", name="r"), "the setting phaze"),
        (
            layer("TanH") + 'layer { name: "r" type: "ReLU" bottom: "out" tpo: "out" }' + dense(bottom="out", top="z"),
            "no top",
        ),
        (layer("Relu"), r"'Relu' \(perhaps 'ReLU'\)"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_typo_is_never_ignored(written, text, cause):
    with pytest.raises(ln.LionetError, match=cause):
        caffe.load(written(HEADER + text))


def test_a_layer_with_a_phase_of_its_own_keeps_it(written):
    assert_close(caffe.load(written(HEADER + layer("Dropout", "phase: TEST"))).train()(X), X)
    y = caffe.load(written(HEADER + layer("Dropout", "phase: TRAIN"))).eval()(np.ones((100, 3)))
    assert set(y.numpy().flat) == {0, 2}


def test_layers_beyond_the_outputs_need_not_be_supported(written):
    path = written(HEADER + layer("ReLU") + layer("DetectionOutput", "detection_output_param { top_k: 3 }", "out", "x"))
    assert_close(caffe.load(path, outputs=["out"])(X), X.clip(0))
    with pytest.raises(ln.DataError, match="no blob 'boxes'"):
        caffe.load(path, outputs="boxes")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "defines no layers"),
        ("base_lr: 0.1", "it is a solver"),
        (HEADER + layer("ReLU")[:-3], "not a valid prototxt"),
        (HEADER + layer("ReLU", 'relu_param { negative_slope: "x" }'), "not a valid prototxt: line 3"),
        ("a {" * 100_000, "nested too deeply"),
        (" " * (5 << 20), "the limit"),
        ("layer {}" * 10_001, "more layers than the limit"),
        ("a:1 " * 200_000, "full of unknown settings"),
        ('name: "' + "a" * 100_000, "endless"),
        (HEADER + dense(200_000_000), "a caffemodel holds 2 at most"),
        ("\x08\x00\x12", "binary"),
        ('layers { layer { name: "old" } }', "V0"),
        (HEADER + layer("ReLU") + "layers { type: RELU }", "mixes"),
        (HEADER + layer("ReLU", "", "b", "a") + layer("ReLU", "", "a", "b"), "'a' reads 'b', which no layer before"),
        (HEADER + layer("ReLU") + layer("TanH"), "writes 'out', which is written before"),
        (HEADER + layer("Slice", top="a b a"), "writes 'a', which is written before"),
        (2 * HEADER + layer("ReLU"), "two inputs named 'data'"),
        (HEADER + layer("Log", "log_param { base: 1 }"), "base cannot be 1"),
        (header(1, 1, 4, 4) + layer("Pooling", "pooling_param { kernel_size: 4000 pad: 2000 }"), "too far"),
        (HEADER + layer("ReLU", "", "data data"), "has 2 bottoms, where it takes 1"),
        (HEADER + dense(top="a", name="same") + dense(bottom="a", name="same"), "two layers with weights"),
        (HEADER + dense(0), "layer 'out' .*num_output must be at least 1"),
        (HEADER + dense(4_000_000_000, top="a") + dense(4_000_000_000, bottom="a"), "would give shape"),
        (header(1, 2**40, 2**20) + layer("ReLU"), "would give shape"),
        (header(1, -3) + layer("ReLU"), "do not suit"),
        (HEADER + layer("Pooling", "pooling_param { kernel_size: 2 }"), "expected images"),
        (header(1, 1, 4, 4) + layer("Pooling", "pooling_param { kernel_size: 9 }"), "does not fit"),
        (header(1, 1, 4, 4) + layer("Pooling"), "kernel size must be"),
        (HEADER + layer("Reshape", "reshape_param { shape { dim: 5 } }"), "cannot reshape"),
        (HEADER + layer("Slice", "slice_param { slice_point: 3 }", top="a b"), "do not cut"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_definitions_are_refused_with_file_and_cause(written, text, cause):
    with pytest.raises(ln.DataError, match=f"net.prototxt.*{cause}"):
        caffe.load(written(text))


def test_bad_weights_are_refused_with_file_and_cause(tmp_path):
    prototxt, caffemodel = write_model(tmp_path, HEADER + dense())
    whole = caffemodel.read_bytes()
    for length in range(len(whole)):
        caffemodel.write_bytes(whole[:length])
        with pytest.raises(ln.DataError, match=r"net\.caffemodel"):
            caffe.load(prototxt, caffemodel)
    for blobs, cause in (
        ({"out": [np.ones((3, 4)), np.ones(3)]}, r"needs shape \(3, 3\), but the one loaded has \(3, 4\)"),
        ({"out": [np.ones((3, 3))]}, "has 2 blobs, but 1"),
        ({"other": [np.ones(3)]}, "no weights for out"),
    ):
        with pytest.raises(ln.DataError, match=f"net.caffemodel does not fit .*{cause}"):
            caffe.load(prototxt, write_weights(caffemodel, blobs))
    assert caffe.load(prototxt, caffemodel, strict=False)["out"].weight.numpy().any()

    net = schema.new("NetParameter")
    net.layer.add(name="out").blobs.add(data=[1.0]).shape.dim.extend([2**40, 2**20])
    caffemodel.write_bytes(net.SerializeToString())
    with pytest.raises(ln.DataError, match="holds 1 numbers"):
        caffe.load(prototxt, caffemodel)
    with pytest.raises(ln.DataError, match="where a prototxt is needed"):
        caffe.load(caffemodel, prototxt)
    with pytest.raises(ln.DataError, match=r"net\.caffemodel"):
        caffe.read_mean(caffemodel)


def test_rules_follow_the_mode_and_the_stages(written):
    text = HEADER + dense(more="include { phase: TRAIN }") + dense(more="include { phase: TEST }")
    text += layer("Power", "power_param { scale: 2 } exclude { phase: TRAIN }", "out", name="double")
    text += layer("Power", 'power_param { shift: 1 } include { stage: "deploy" }', "out", name="more")
    net = caffe.load(written(text))
    plain = net(X)
    assert_close(net.eval()(X), 2 * plain)
    staged = caffe.load(written(text), stages=["deploy"])
    staged.load_state_dict(net.state_dict())
    assert_close(staged(X), plain + 1)
    assert_close(pickle.loads(pickle.dumps(staged))(X), plain + 1)


def test_named_parameters_are_shared_and_gradients_can_be_stopped(written):
    text = HEADER + dense(more='param { name: "w" lr_mult: 3 }', top="a")
    net = caffe.load(written(text + dense(more='param { name: "w" } propagate_down: false', bottom="a")))
    assert list(net.parameters()) == ["a.weight", "a.bias", "out.bias"]
    assert net["out"].weight.lr_mult == 3
    weight = net["a"].weight
    assert_close(ln.grad(net(X).sum(), [weight])[0], np.ones((3, 2)) @ X @ weight.numpy().T)
    with pytest.raises(ln.ArgumentError, match=r"takes \(data\), but got 2"):
        net(X, X)


def test_either_file_leads_to_the_other(tmp_path):
    prototxt, caffemodel = write_model(tmp_path, HEADER + dense())
    assert find_pair(prototxt) == find_pair(caffemodel) == (prototxt, caffemodel)
    deploy = prototxt.rename(tmp_path / "deploy.prototxt")
    assert find_pair(deploy) == find_pair(caffemodel) == (deploy, caffemodel)
    caffemodel.unlink()
    with pytest.raises(ln.DataError, match=r"no deploy\.caffemodel beside it"):
        find_pair(deploy)


STEPS = np.array([0, 9, 10, 25, 40])


@pytest.mark.parametrize(
    ("policy", "factors"),
    [
        ("fixed", np.ones(5)),
        ("step", 0.5 ** (STEPS // 10)),
        ("exp", 0.5**STEPS),
        ("inv", (1 + 0.5 * STEPS) ** -2.0),
        ("multistep", np.array([1, 1, 0.5, 0.5, 0.25])),
        ("poly", (1 - STEPS / 40) ** 2),
        ("sigmoid", 1 / (1 + np.exp(-0.5 * (STEPS - 10)))),
    ],
)
def test_rate_policies(written, policy, factors):
    text = f'base_lr: 0.1 lr_policy: "{policy}" gamma: 0.5 power: 2 stepsize: 10 max_iter: 40 stepvalue: [10, 30]'
    assert_close(caffe.read_solver(written(text)).schedule(STEPS), 0.1 * factors)


@pytest.mark.parametrize(
    ("text", "kind", "settings"),
    [
        ("clip_gradients: 5", optim.SGD, {"momentum": 0.8, "clip_norm": 5, "nesterov": False}),
        ("solver_type: NESTEROV", optim.SGD, {"nesterov": True}),
        ('type: "Adam" momentum2: 0.9', optim.Adam, {"betas": (0.8, 0.9), "eps": 1e-8}),
        ('type: "RMSProp" rms_decay: 0.7', optim.RMSProp, {"alpha": 0.7}),
        ('type: "AdaDelta"', optim.AdaDelta, {"rho": 0.8}),
        ('type: "AdaGrad" delta: 0.1', optim.AdaGrad, {"eps": 0.1}),
    ],
)
def test_solver_types(written, text, kind, settings):
    made = caffe.read_solver(written(f"base_lr: 0.1 momentum: 0.8 weight_decay: 0.01 {text}")).optimizer(
        ln.nn.Linear(1)
    )
    assert type(made) is kind
    assert (settings | {"weight_decay": 0.01}).items() <= vars(made).items()


def test_solvers_that_cannot_be_followed_are_refused(written):
    with pytest.raises(ln.UnsupportedError, match=r"(?s)warmup_iter in line 1.*'plateau'.*'L1'"):
        caffe.read_solver(written('base_lr: 1 warmup_iter: 5 lr_policy: "plateau" regularization_type: "L1"'))
    with pytest.raises(ln.DataError, match="stepsize must be at least 1"):
        caffe.read_solver(written('base_lr: 1 lr_policy: "step"'))
    for setting in ("gamma: nan", "momentum: -1"):
        with pytest.raises(ln.DataError, match=f"net.prototxt: {setting.partition(':')[0]}"):
            caffe.read_solver(written(f"base_lr: 1 {setting}"))
    with pytest.raises(ln.DataError, match="not a solver"):
        caffe.read_solver(written(HEADER))


def test_inputs_and_outputs_are_described_as_for_onnx(written):
    net = caffe.load(written(HEADER + dense(5)))
    assert [port[1:] for port in net.inputs + net.outputs] == [((None, 3), ln.float32), ((None, 5), ln.float32)]
