"""`sonnx.prepare` and `SONNXModel`."""

import numpy as np
import pytest
from support.photo_folders import shared

import lionet as ln
from lionet.singa import autograd, device, layer, opt, tensor

onnx = pytest.importorskip("onnx")
sonnx = ln.singa.sonnx
pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")
array = tensor.to_numpy


def parsed(text, opset=11):
    return onnx.parser.parse_model(f'<ir_version: 6, opset_import: ["": {opset}]> {text}')


CHAIN = """chain (float[2] x) => (float[2] y) <float[2, 2] w = {2, 0, 0, 3}> {
    ["first.node"] a = MatMul(x, w)
    ten = Constant<value = float {10}>()
    b = Add(a, ten)
    c = Neg(b)
    y = Abs(c)
}"""


@pytest.fixture
def golden():
    folder = shared("singa/golden")
    return sonnx.load(folder / "convnet.onnx"), np.load(folder / "convnet_onnx.npz"), np.load(folder / "convnet.npz")


def test_what_real_singa_exported_runs_at_any_batch_size(golden):
    model, expected, _ = golden
    rep = sonnx.prepare(model, device="CPU")
    for count in (6, 2):
        np.testing.assert_allclose(rep.run([expected["x"][:count]])[0], expected["output"][:count], atol=1e-5)


def test_the_global_flag_switches_batch_normalisation_and_all_weights_train(golden):
    model, _, expected = golden
    rep, x = sonnx.prepare(model, device=device.get_default_device()), tensor.from_numpy(expected["x"])
    rep.is_graph = autograd.training = True
    before = {name: array(t) for name, t in rep.get_states().items()}
    (y,) = rep.run([x])
    np.testing.assert_allclose(array(y), expected["step1/train_output"], atol=1e-5)
    sgd = opt.SGD(0.05, momentum=0.9, weight_decay=0.01)
    sgd(autograd.softmax_cross_entropy(y, tensor.from_numpy(expected["y"])))
    states = rep.get_states()
    for name, known in (("Dummy#18", "conv.W"), ("Dummy#21", "bn.scale"), ("Dummy#22", "bn.bias")):
        np.testing.assert_allclose(array(states[name]), expected[f"step1/{known}"], atol=1e-5)
    assert sorted(rep.get_params()) == [f"Dummy#{number}" for number in (18, 19, 21, 22, 29, 30)]
    np.testing.assert_allclose(array(states["Dummy#29"]), expected["step1/fc.W"], atol=1e-5)
    mean = "_BatchNorm2d#42:mean"
    of_batch = (expected["step1/bn.running_mean"] - 0.1 * expected["step0/bn.running_mean"]) / 0.9
    np.testing.assert_allclose(array(states[mean]), 0.9 * before[mean] + 0.1 * of_batch, atol=1e-6)


@pytest.mark.parametrize(("last", "expected"), [(0, 2), (2, -12), (-1, -12), (-2, 12), (-3, -12), (-4, 12), (-5, 2)])
def test_last_layers(last, expected):
    assert sonnx.prepare(parsed(CHAIN)).run([np.ones(2)], last_layers=last)[0][0] == expected


def test_nodes_and_other_values():
    rep, x = sonnx.SingaBackend.prepare(parsed(CHAIN)), tensor.ones((2,))
    assert [node.name for node, _ in rep.layers] == ["first_node", "Add_2", "Neg_3", "Abs_4"]
    assert [y.tolist() for y in rep.run([array(x)], aux_output=["a", "c"])] == [[12, 13], [2, 3], [-12, -13]]
    for _, operator in rep.layers[:3]:
        (x,) = operator(x)
    assert array(x).tolist() == [-12, -13]
    for options, cause in (({"last_layers": 4}, "has 4 nodes"), ({"aux_output": ["d"]}, "no value named 'd'")):
        with pytest.raises(ValueError, match=cause):
            rep.run([x], **options)
    with pytest.raises(AssertionError, match="not 2 inputs"):
        rep.run([x, x])


def test_types_are_declared_for_arrays_and_singas_for_tensors():
    rep = sonnx.prepare(
        parsed("""types (int64[2] i, bool[2] b, double d) => (int64[2] j, bool[2] c, double e) {
            j = Neg(i)
            c = Not(b)
            e = Neg(d)
        }""")
    )
    found = rep.run([np.array([1, 2]), np.array([True, False]), np.array(0.5)])
    assert [(y.dtype.name, y.tolist()) for y in found] == [("int64", [-1, -2]), ("bool", [0, 1]), ("float64", [-0.5])]
    rep.is_graph = True
    found = map(array, rep.run([tensor.from_numpy(np.array(x)) for x in ([1, 2], [1.0, 0], [0.5])]))
    assert [(y.dtype.name, y.tolist()) for y in found] == [
        ("int32", [-1, -2]),
        ("float32", [0, 1]),
        ("float32", [-0.5]),
    ]


def test_a_sequence_is_refused():
    rep = sonnx.prepare(parsed("listing (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }"))
    with pytest.raises(ln.UnsupportedError, match="gives a sequence"):
        rep.run([np.ones(2)])


def test_a_matmuls_weight_trains_unless_it_is_frozen(training):
    model = sonnx.SONNXModel(parsed(CHAIN))
    ((weight, gradient),) = autograd.backward(autograd.reduce_sum(model.forward(tensor.ones((2,)) * 3)[0]))
    assert weight is model.get_params()["w"] and array(gradient).tolist() == [[3, 3]] * 2
    weight.stores_grad = False
    assert model.get_params() == {}


def test_the_backend(monkeypatch):
    backend, node = sonnx.SingaBackend, onnx.helper.make_node("Softmax", ["x"], ["y"])
    assert issubclass(backend, onnx.backend.base.Backend) and backend.supports_device("CPU")
    assert len(backend._rename_operators) == 82 and all(map(onnx.defs.has, backend._rename_operators))
    assert sonnx.run_node(node, [np.zeros((1, 2, 2), "f4")])[0].max() == 0.25
    assert backend.run_node(node, [tensor.zeros((1, 2, 2))], opset_version=13)[0].max() == 0.5
    assert backend.run_model(parsed(CHAIN), [np.ones(2)])[0].tolist() == [12, 13]
    monkeypatch.setenv("LIONET_CUDA_AS", "reference")
    rep = sonnx.prepare(parsed(CHAIN), device="GPU")
    assert rep.run([np.ones(2)])[0].tolist() == [12, 13] and rep.get_states()["w"].device.id() == 0
    assert tensor.to_numpy(rep.run([tensor.ones((2,))])[0]).tolist() == [12, 13]
    assert rep.get_states()["w"].device.id() == -1
    with pytest.raises(TypeError, match=r"sonnx\.load"):
        sonnx.prepare("model.onnx")


class Tuned(sonnx.SONNXModel):
    """As SINGA's example of fine-tuning has it: without the last nodes, and with a new classifier."""

    def __init__(self, onnx_model):
        super().__init__(onnx_model)
        self.linear = layer.Linear(3)

    def forward(self, *x):
        y = super().forward(*x, last_layers=-5)[0]
        return self.linear(autograd.reshape(y, (y.shape[0], -1)))

    def train_one_batch(self, x, y, dist_option, spars):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.optimizer(loss)
        return out, loss


def test_a_script_fine_tunes_alike_with_and_without_the_graph(golden, tmp_path, monkeypatch):
    monkeypatch.setenv("LIONET_CUDA_AS", "cpu")
    model, _, batch = golden
    dev, losses, labels = device.create_cuda_gpu(), {}, np.arange(6, dtype="i4") % 3
    for use_graph in (False, True):
        dev.SetRandSeed(0)
        tuned, x, y = Tuned(model), tensor.PlaceHolder((6, 3, 8, 6), device=dev), tensor.Tensor((6,), dev, tensor.int32)
        tuned.optimizer = opt.SGD(lr=0.02, momentum=0.9, weight_decay=1e-5)
        tuned.compile([x], is_train=True, use_graph=use_graph, sequential=True)
        losses[use_graph] = []
        for _ in range(12):
            x.copy_from_numpy(batch["x"])
            y.copy_from_numpy(labels)
            losses[use_graph].append(array(tuned(x, y, "plain", None)[1])[0])
        tuned.eval()
        scores = array(tensor.softmax(tuned(x)))
        assert scores.argmax(1).tolist() == labels.tolist()
        losses[use_graph] += list(scores.ravel())
    np.testing.assert_allclose(losses[True], losses[False], atol=1e-4)
    assert {"Dummy#18", "linear.W"} <= tuned.get_params().keys()

    tuned.save_states(tmp_path / "tuned.zip")
    again = Tuned(model)
    again.compile([x], is_train=False)
    again.load_states(tmp_path / "tuned.zip")
    np.testing.assert_allclose(array(tensor.softmax(again(x))), scores, atol=1e-6)
