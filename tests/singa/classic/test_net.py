"""`net.FeedForwardNet`."""

import pickle

import numpy as np
import pytest

import lionet as ln
from lionet._checkpoint.singa import read_weights
from lionet.singa import device, layer, loss, metric, net, optimizer, snapshot, tensor

RNG = np.random.default_rng(0)
X, Y = tensor.from_numpy(RNG.standard_normal((6, 2, 5, 5))), tensor.from_numpy(np.arange(6) % 3)
array = tensor.to_numpy


class Scale(layer.Layer):
    """As scripts write a layer of their own."""

    def __init__(self, name):
        super().__init__(name)
        self.factor = tensor.ones((1,))

    def setup(self, in_shape):
        self.shape = in_shape

    def get_output_sample_shape(self):
        return self.shape

    def param_names(self):
        return [f"{self.name}/factor"]

    def param_values(self):
        return [self.factor]

    def forward(self, flag, x):
        self.flag, self.x = flag, x
        return x * self.factor

    def backward(self, flag, dy):
        return dy * self.factor, [tensor.sum(dy * self.x).reshape((1,))]


def residual_net():
    ffn = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    ffn.add(layer.Conv2D("conv/3x3", 4, input_sample_shape=(2, 5, 5)))
    split = ffn.add(layer.Split("split", 2))
    ffn.add(layer.BatchNormalization("bn"))
    branch = ffn.add(layer.Activation("tanh", "tanh"))
    ffn.add(layer.Merge("sum"), [branch, ffn.add(Scale("scale"), split)])
    cut = ffn.add(layer.Slice("cut", 1, [1]))
    ffn.add(layer.Concat("join", 1), [ffn.add(layer.Dummy("left"), cut), cut])
    ffn.add(layer.Flatten("flat"))
    ffn.add(layer.Dense("dense", 3))
    for value in ffn.param_values():
        value.uniform(0.05, 0.3)
    return ffn


def test_layers_are_set_up_and_listed_as_they_are_added(capsys):
    ffn = residual_net()
    ffn.to_device(device.get_default_device())
    assert capsys.readouterr().out.splitlines()[-2:] == ["flat (100,)", "dense (3,)"]
    assert [each.name for each in ffn.layers[:3]] == ["conv/3x3", "split", "bn"]
    assert ffn.param_names()[:3] == [spec.name for spec in ffn.param_specs()[:3]]
    assert ffn.param_names()[:3] == ["conv/3x3/weight", "conv/3x3/bias", "bn/gamma"]
    assert [value.shape for value in ffn.param_values()] == [(4, 18), *[(4,)] * 5, (1,), (100, 3), (3,)]


def test_train_gives_the_gradients_of_the_mean_loss_and_updates_nothing():
    ffn = residual_net()
    before = list(map(array, ffn.param_values()))
    grads, (mean_loss, accuracy) = ffn.train(X, Y)
    scores = array(ffn.forward(True, X)).astype("f8")
    assert mean_loss == pytest.approx((np.log(np.exp(scores).sum(1)) - scores[range(6), array(Y)]).mean(), rel=1e-5)
    assert accuracy == pytest.approx((scores.argmax(1) == array(Y)).mean())
    for name, value, grad, start in zip(ffn.param_names(), ffn.param_values(), grads, before, strict=True):
        assert grad.is_empty() == (name in ("bn/mean", "bn/var"))
        if not grad.is_empty():
            np.testing.assert_array_equal(array(value), start)
            step, losses = RNG.standard_normal(start.shape) * 1e-3, []
            for sign in (1, -1, 0):
                value.copy_from_numpy(start + sign * step)
                losses.append(ffn.backprob(X, Y)[1][0])
            assert (losses[0] - losses[1]) / 2 == pytest.approx((array(grad) * step).sum(), rel=0.02, abs=2e-6)


def test_a_script_trains_evaluates_and_predicts(native):
    ffn, sgd = residual_net(), optimizer.SGD(momentum=0.9, weight_decay=1e-4)
    for epoch in range(30):
        grads, _ = ffn.train(X, Y)
        for name, value, grad in zip(ffn.param_names(), ffn.param_values(), grads, strict=True):
            sgd.apply_with_lr(epoch, 0.02, grad, value, name)
    mean_loss, accuracy = ffn.evaluate(X, Y)
    assert mean_loss < 0.2 and accuracy == 1
    assert -np.log(array(ffn.predict(X))[range(6), array(Y)]).mean() == pytest.approx(mean_loss, abs=1e-5)
    ffn.loss = None
    assert ffn.evaluate(X, Y) == (None, 1)


def test_outputs_and_gradients_by_name_and_freezing(capsys, monkeypatch):
    ffn = residual_net()
    monkeypatch.setattr(net, "verbose", True)
    mean = array(ffn.param_values()[4])
    out = ffn.forward(True, X, output=["flat"], freeze="join")
    assert {name: t.shape for name, t in out.items()} == {"dense": (6, 3), "flat": (6, 100)}
    assert capsys.readouterr().out.splitlines()[-1] == f"dense: {np.abs(array(out['dense'])).mean():f}"
    assert ffn.layers[4].flag is False and (array(ffn.param_values()[4]) == mean).all()
    steps = list(ffn.backward(tensor.ones((6, 3)), output=["dense"], freeze="join"))
    assert [names for names, *_ in steps] == [["dense/weight", "dense/bias"], [], []]
    _, (weight, _), (_, dbias), requested = steps[0]
    assert array(dbias).tolist() == [6] * 3 and weight is ffn.param_values()[-2]
    np.testing.assert_allclose(array(requested["dense"])[0], array(weight).sum(1), rtol=1e-5)


def test_several_inputs_and_outputs():
    ffn = net.FeedForwardNet()
    sources = [ffn.add(layer.Activation(name, input_sample_shape=(2,)), []) for name in "ab"]
    ffn.add(layer.Merge("sum"), sources)
    split = ffn.add(layer.Split("split", 3))
    ffn.add(layer.Dummy("first"), split)
    x = {"a": tensor.from_numpy(np.array([[1.0, -1]])), "b": tensor.from_numpy(np.array([[2.0, 1]]))}
    out = ffn.forward(True, x)
    assert array(out["first"]).tolist() == [[3, 1]] and [array(t).tolist() for t in out["split"]] == [[[3, 1]]] * 2
    *_, (_, _, _, requested) = ffn.backward({"first": x["b"]}, output=["a", "b"])
    assert {name: array(t).tolist() for name, t in requested.items()} == {"a": [[2, 0]], "b": [[2, 1]]}
    np.testing.assert_allclose(array(ffn.predict(x)), [[1 / (1 + np.e**-2), 1 / (1 + np.e**2)]], rtol=1e-5)
    with pytest.raises(ValueError, match="must be a dict"):
        next(ffn.backward(x["a"]))
    with pytest.raises(ValueError, match="b has no input"):
        ffn.forward(False, x["a"])


def test_mistakes_in_the_wiring():
    ffn = residual_net()
    with pytest.raises(AssertionError, match="branch with a Split"):
        ffn.add(layer.Dummy("again"), ffn.layers[0])
    with pytest.raises(AssertionError, match="named 'bn' already"):
        ffn.add(layer.Dummy("bn"))
    with pytest.raises(AssertionError, match="no layer named 'other'"):
        ffn.forward(True, X, freeze="other")
    with pytest.raises(TypeError, match="classic layers"):
        ffn.add(layer.ReLU())
    with pytest.raises(ValueError, match="input_sample_shape"):
        net.FeedForwardNet().add(layer.Dense("d", 2))
    assert len(ffn.layers) == 11


@pytest.mark.parametrize(
    ("saved", "file", "loaded"),
    [("m", "m.bin", "m.bin"), ("m.bin", "m.bin", "m"), ("m", "m.pickle", "m"), ("m.pickle", "m.pickle", "m.pickle")],
)
def test_parameters_are_saved_and_loaded(saved, file, loaded, tmp_path):
    first, second, use_pickle = residual_net(), residual_net(), file.endswith("pickle")
    first.save(str(tmp_path / saved), use_pickle=use_pickle)
    second.load(str(tmp_path / loaded), 10, use_pickle)
    np.testing.assert_array_equal(array(second.predict(X)), array(first.predict(X)))
    assert list(read_weights(tmp_path / file)) == first.param_names()
    if not use_pickle:
        name, version = next(iter(snapshot.Snapshot(tmp_path / "m", False).read().items()))
        assert (name, array(version).tolist(), version.dtype) == ("SINGA_VERSION", [5100], tensor.int32)


def test_an_old_pickle_is_loaded_by_count_or_not_at_all(tmp_path, capsys):
    ffn, kernels = residual_net(), RNG.standard_normal((4, 2, 3, 3))
    before = array(ffn.param_values()[0])
    (tmp_path / "old").write_bytes(pickle.dumps({"conv/3x3_weight": kernels, "dense_bias": np.ones(4)}))
    with pytest.raises(ln.ShapeError, match=r"dense/bias has shape \(3,\)"):
        ffn.load(tmp_path / "old", use_pickle=True)
    np.testing.assert_array_equal(array(ffn.param_values()[0]), before)
    (tmp_path / "old").write_bytes(pickle.dumps({"conv/3x3_weight": kernels}))
    ffn.load(tmp_path / "old.pickle", use_pickle=True)
    np.testing.assert_allclose(array(ffn.param_values()[0]), kernels.reshape(4, 18), rtol=1e-6)
    assert "dense/bias missing" in capsys.readouterr().out
    with pytest.raises(ln.DataError, match="use_pickle=True"):
        ffn.load(tmp_path / "missing")


@pytest.mark.parametrize("name", ["model", "model.bin"])
def test_a_pickle_of_singa_1_needs_no_flag(name, tmp_path):
    ffn = residual_net()
    (tmp_path / name).write_bytes(pickle.dumps({"dense_bias": np.arange(3.0)}, 0))
    ffn.load(tmp_path / name)
    assert array(ffn.param_values()[-1]).tolist() == [0, 1, 2]
