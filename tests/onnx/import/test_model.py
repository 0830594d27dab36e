"""An imported model as a layer: its weights, modes, inputs, batches and control flow."""

import warnings
import weakref

import numpy as np
import pytest
from support.compare import assert_close
from support.onnx_models import assert_runs_alike, floats, model_of, runtime

import lionet as ln
from lionet import nn
from lionet._onnx.importer.batching import _SingleSampleInterpreter
from lionet._onnx.importer.interpreter import OnnxInterpreter

pytestmark = pytest.mark.usefixtures("reference")

X = floats(2, 3)


def test_weights_are_told_from_other_constants():
    text = """g (float[n,2,2,2] x) => (float[n,2,4,4] y) {
        centred = Sub(x, pixel_mean)  a = Conv(centred, filters)  b = BatchNormalization(a, gain, shift, mean, var)
        c = Resize(b, , scales)  d = Add(c, mask)  e = Add(d, grid)  f = Mul(e, half)
        turned = Transpose(places)  h = Add(f, turned)  y = Add(h, last_bias)}"""
    vectors = {name: abs(floats(2, seed=seed)) for seed, name in enumerate(["gain", "shift", "mean", "var"])}
    fixed = {"pixel_mean": floats(2, 1, 1), "scales": np.float32([1, 1, 2.1, 2.1]), "half": np.float32(0.3)}
    fixed |= {"mask": np.float32([0.1, 0, 0, -1e9]), "grid": np.float32([0.5, 1.5, 2.5, 3.5])}
    model = model_of(text, filters=floats(2, 2, 1, 1), places=floats(4, 4), last_bias=floats(1), **vectors, **fixed)
    layer = assert_runs_alike(model, floats(3, 2, 2, 2))
    assert set(layer.parameters()) == {"filters", "gain", "shift", "places", "last_bias"}
    assert set(layer.state_dict()) - set(layer.parameters()) == {"mean", "var"}


def test_position_codes_and_pruning_masks_are_not_trained():
    text = """g (float[4,3] x, float[4,1] places) => (float[4,3] y) {
        row = Unsqueeze(frequencies, first)  angles = MatMul(places, row)  s = Sin(angles)  c = Cos(angles)
        pruned = Mul(w, kept)  h = MatMul(x, pruned)  y = Sum(h, s, c, positions_weight, cosines, learned)}"""
    angles = np.float32(np.arange(4)[:, None] * [1, 0.1, 0.01])
    fixed = {"frequencies": angles[1], "positions_weight": np.sin(angles), "cosines": np.cos(angles)}
    model = model_of(text, first=[0], w=floats(3, 3), kept=np.eye(3, dtype="f"), learned=floats(4, 3), **fixed)
    assert set(ln.onnx.load(model).parameters()) == {"w", "learned"}


def test_a_model_without_initialisers_has_its_weights_among_its_literals():
    text = "g (float[2] x) => (float[2] y) {b = Constant<value = float[2] {0.3, 0.1}>() y = Add(x, b)}"
    assert set(ln.onnx.load(model_of(text)).parameters()) == {"b"}


def test_the_parameters_can_be_chosen():
    text = "g (float[n,3] x) => (float[n,3] y) {h = MatMul(x, w) y = Div(h, temperature)}"
    model = model_of(text, w=floats(3, 3), temperature=np.float32(2))
    layer = ln.onnx.load(model, parameters="temperature")
    assert (list(layer.parameters()), set(layer.state_dict())) == (["temperature"], {"w", "temperature"})
    assert_close(ln.grad(layer(X).sum(), layer.parameters())["temperature"], -(X @ floats(3, 3)).sum() / 4)
    with pytest.raises(ln.ArgumentError, match="no trainable constant named 'h'"):
        ln.onnx.load(model, parameters=["w", "h"])


def test_nodes_that_keep_weights_from_learning_are_all_listed_before_training():
    text = """g (float[n,3] x) => (float[n,3] y) {
        a = MatMul(x, first)  [rounding] b = Round(a)  c = MatMul(b, second)
        [to_bytes] d = QuantizeLinear(c, step)  e = DequantizeLinear(d, step)
        [unpacking] w = DequantizeLinear(packed, step)  f = MatMul(e, w)  y = MatMul(f, last)}"""
    weights = {name: floats(3, 3, seed=seed) for seed, name in enumerate(["first", "second", "last"])}
    model = model_of(text, packed=np.eye(3, dtype=np.int8), step=np.float32(0.1), **weights)
    layer = ln.onnx.load(model)
    assert (list(layer.parameters()), set(layer.state_dict())) == (["last"], set(weights))
    with pytest.warns(UserWarning, match="will not learn") as caught:
        nn.Sequential(layer, nn.Linear(2)).train()
    assert str(caught[0].message).splitlines()[1:] == [
        "  the operator Round of opset 18, for 'rounding'",
        "  the operator QuantizeLinear of opset 18, for 'to_bytes'",
        "  the operator DequantizeLinear of opset 18, for 'e', 'unpacking'",
    ]
    with warnings.catch_warnings(action="error"):
        assert list(ln.onnx.load(model, outputs="a").train().parameters()) == ["first"]


def test_integers_that_do_not_fit_an_input_are_refused():
    layer = ln.onnx.load(model_of("g (uint8[n] x) => (float[n] y) {y = Cast<to = 1>(x)}"))
    assert_close(layer(np.array([0, 255])), [0.0, 255.0])
    for run in (layer, ln.compile(layer)):
        with pytest.raises(ln.BoundsError, match="'x', the number 256 at position 1"):
            run(np.array([0, 256]))


def test_state_is_saved_loaded_and_converted(tmp_path):
    model = model_of("g (float[n,3] x) => (float[n,3] y) {a = MatMul(x, w) y = Div(a, k)}", w=floats(3, 3), k=floats(3))
    first, second = ln.onnx.load(model), ln.onnx.load(model)
    compiled = ln.compile(second)
    compiled(X)
    first.parameters()["w"].assign(1)
    ln.save(tmp_path / "weights.safetensors", first.state_dict())
    second.load_state_dict(ln.load(tmp_path / "weights.safetensors"))
    assert_close(compiled(X), X.sum(1, keepdims=True) / floats(3))
    assert [second.to(dtype)(X).dtype for dtype in (ln.float64, ln.bfloat16)] == [ln.float64, ln.bfloat16]


def test_dropout_follows_the_mode():
    layer = ln.onnx.load(model_of("g (float[n] x) => (float[n] y) {y = Dropout(x, p)}", p=np.float32(0.25)))
    compiled, ones = ln.compile(layer), np.ones(4000, np.float32)
    assert_close(compiled(ones), ones)
    layer.train()
    first, second = compiled(ones).numpy(), compiled(ones).numpy()
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert first.max() == np.float32(4 / 3)
    assert (first != second).any()


def test_random_operators_follow_the_seed():
    layer = ln.onnx.load(model_of("g (float[n] x) => (float[n] y) {y = RandomNormalLike<mean = 2.0, scale = 3.0>(x)}"))
    ln.seed(1)
    first = layer(floats(4000)).numpy()
    ln.seed(1)
    np.testing.assert_array_equal(layer(floats(4000)), first)
    assert (first.mean(), first.std()) == pytest.approx((2, 3), abs=0.2)


def test_batch_norms_that_share_statistics_in_the_file_each_get_their_own():
    text = """g (float[n,3] x) => (float[n,3] a, float[n,3] b) {
        a = BatchNormalization(x, one, zero, zero, one)
        minus = Neg(x)  b = BatchNormalization(minus, one, zero, zero, one)}"""
    layer = ln.onnx.load(model_of(text, one=np.ones(3, np.float32), zero=np.zeros(3, np.float32))).train()
    layer(X)
    state = layer.state_dict()
    assert_close(state["a.running_mean"], 0.1 * X.mean(0), tolerance=1e-5)
    assert_close(state["b.running_mean"], -0.1 * X.mean(0), tolerance=1e-5)
    assert_close(state["zero"], np.zeros(3))


def test_inputs_are_checked_and_converted():
    layer = ln.onnx.load(model_of("g (double[n,3] x, int64[m] rows) => (double[m,3] y) {y = Gather(x, rows)}"))
    exact = np.full((2, 3), 0.1)
    np.testing.assert_array_equal(layer(rows=np.int32([1]), x=exact), exact[:1])
    for inputs, error, cause in [
        ((exact,), ln.ArgumentError, "got no rows"),
        ((exact, [0], 1), ln.ArgumentError, "takes the inputs x, rows"),
        ((exact[:, :2], [0]), ln.ShapeError, r"'x' has shape \('n', 3\), but got \(2, 2\)"),
        ((exact, [0.5]), ln.DTypeError, "'rows' takes int64"),
        ((exact, [2]), ln.BoundsError, r"node 'y' \(Gather\): index 2"),
    ]:
        with pytest.raises(error, match=cause):
            layer(*inputs)


def test_half_precision_is_computed_in_float32_but_rounded_where_the_file_casts():
    text = "g (float16[n] x) => (float16[n] y) {square = Mul(x, x) y = Sqrt(square)}"
    assert_close(ln.onnx.load(model_of(text))(np.float16([300, 1000])), np.float16([300, 1000]))
    assert ln.onnx.load(model_of(text))(X[0]).dtype == ln.float16
    there_and_back = model_of("g (float[n] x) => (float[n] y) {h = Cast<to = 10>(x) y = Cast<to = 1>(h)}")
    np.testing.assert_array_equal(ln.onnx.load(there_and_back)(X[0]), X[0].astype(np.float16))


def test_values_are_dropped_once_nothing_needs_them(monkeypatch):
    layer = ln.onnx.load(model_of("g (float[n,3] x) => (float[n,3] y) {a = Neg(x) b = Exp(a) c = Abs(b) y = Sin(c)}"))
    made, alive, run_node = [], [], OnnxInterpreter.node

    def watched(*arguments):
        alive.append(sum(each() is not None for each in made))
        results = run_node(*arguments)
        made.append(weakref.ref(results[0]))
        return results

    monkeypatch.setattr(OnnxInterpreter, "node", watched)
    layer(X)
    assert alive == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("nodes", "passes"),
    [
        ("r = Reshape(x, flat) y = MatMul(r, w)", 1),
        ("s = Shape<end = 1>(x) t = Concat<axis = 0>(s, rest) r = Reshape(x, t) y = Softmax(r)", 1),
        ('a = Resize<mode = "linear">(x, , , sizes) b = Pad(a, pads) c = Gather<axis = 1>(b, rest) y = Flatten(c)', 1),
        ("m = ReduceMean(x) r = Sub(x, m) y = Reshape(r, flat)", 3),
        ("r = Softmax<axis = 0>(x) y = Flatten(r)", 3),
        ('r = Resize<mode = "linear">(x, , scales) y = Flatten(r)', 3),
        ("a = Squeeze(x) b = Transpose(a) y = Reshape(b, flat)", 3),
        ("a = Add(x, column) y = Reshape(a, flat)", 3),
    ],
)
def test_a_model_for_one_sample_takes_a_batch(nodes, passes, monkeypatch):
    constants = {"flat": [1, -1], "rest": [-1], "w": floats(6, 2), "column": floats(3, 1, 1)}
    constants |= {"sizes": [1, 2, 5], "pads": [0, 0, 1, 0, 0, 2], "scales": np.float32([1.2, 1, 2])}
    model, x = model_of(f"g (float[1,2,3] x) => (float[1,n] y) {{{nodes}}}", **constants), floats(3, 2, 3)
    layer, expected = ln.onnx.load(model), np.concatenate([runtime(model)(each[None])[0] for each in x])
    assert_close(ln.compile(layer)(x), expected)
    calls, run_graph = [], OnnxInterpreter.graph
    monkeypatch.setattr(
        OnnxInterpreter,
        "graph",
        lambda run, *rest: calls.append(type(run) is _SingleSampleInterpreter) or run_graph(run, *rest),
    )
    assert_close(layer(x), expected)
    assert max(sum(calls), 1) == passes


def test_the_steps_of_a_sequence_are_not_taken_for_a_batch():
    text = "g (float[1,1,3] x) => (float[1,1,1,2] y) {y = RNN<hidden_size = 2>(x, w, r)}"
    with pytest.raises(ln.ShapeError, match="exported for one step"):
        ln.onnx.load(model_of(text, w=floats(1, 2, 3), r=floats(1, 2, 2)))(floats(5, 1, 3))


def test_batch_norms_are_never_trained_on_one_sample_after_another():
    text = """g (float[1,2,3] x) => (float[1,2,3] y) {a = BatchNormalization(x, k, k, k, k)  y = If(yes) <
        then_branch = p () => (float[1,2,3] u) {u = Neg(a)}, else_branch = q () => (float[1,2,3] v) {v = Abs(a)}>}"""
    with pytest.raises(ln.ShapeError, match="cannot train on a batch"):
        ln.onnx.load(model_of(text, k=abs(floats(2)), yes=True)).train()(floats(4, 2, 3))


def test_a_shape_that_depends_on_data_runs_eagerly_and_raises_under_capture():
    layer = ln.onnx.load(model_of("g (float[n] x) => (int64[1,m] y) {[found] y = NonZero(x)}"))
    np.testing.assert_array_equal(layer(np.float32([0, 2, 0, 1])), [[1, 3]])
    with pytest.raises(ln.CaptureError, match=r"node 'found' \(NonZero\)"):
        ln.compile(layer)(np.float32([0, 2]))


def test_a_compiled_branch_follows_the_data_and_only_it_gives_gradients():
    text = """g (float[3] x, bool c) => (float[3] y) {y = If(c) <
        then_branch = p () => (float[3] u) {a = Mul(x, w) u = Sqrt(a)},
        else_branch = q () => (float[3] v) {v = Mul(x, w)}>}"""
    w = np.float32([0.3, 0.7, 1.1])
    layer, x = ln.onnx.load(model_of(text, w=w)), np.float32([1, 2, 3])
    gradient = ln.compile(lambda x, c: ln.grad(layer(x, c).sum(), layer.parameters())["w"])
    assert_close(gradient(x, np.array(True)), x / 2 / np.sqrt(x * w))
    assert_close(gradient(-x, np.array(False)), -x)


def test_a_loop_whose_length_is_a_shape_compiles():
    text = """g (float[n,3] x) => (float[3] y, float[n,3] all) {s = Shape(x) count = Gather(s, zero)
        y, all = Loop(count, , start)
        <body = b (int64 i, bool c, float[3] h) => (bool d, float[3] next, float[3] shown) {
            d = Identity(c) row = Gather(x, i) sum = Add(h, row) next = Tanh(sum) shown = Neg(next)}>}"""
    assert_runs_alike(model_of(text, zero=0, start=floats(3)), floats(4, 3))


def test_a_quantised_model_keeps_its_narrow_weights():
    text = """g (float[n,80] x) => (float[n,64] y) {
        q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)  wide = Cast<to = 1>(sums)
        a = Mul(wide, scale)  b = QuantizeLinear(a, step, middle)  y = DequantizeLinear(b, step, middle)}"""
    w = (floats(80, 64) * 20).clip(-60, 60).astype(np.int8)
    layer = assert_runs_alike(model_of(text, w=w, step=np.float32(3), middle=np.int8(-4)), floats(2, 80))
    np.testing.assert_array_equal(layer.state_dict()["w"], w)
