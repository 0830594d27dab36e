"""Reading files: good ones in all their forms, and damaged, cyclic or absurd ones."""

import os
import pickle

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_runs_alike, floats, model_of, node_model

import lionet as ln

pytestmark = pytest.mark.usefixtures("reference")

X, W = floats(2, 3), floats(3, 4)
DENSE = "g (float[n,3] x) => (float[n,4] y) {h = MatMul(x, w) y = Relu(h)}"
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def saved(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def assert_refused(model, folder, error, cause):
    with pytest.raises(error, match=cause) as caught:
        ln.onnx.load(saved(model, folder))
    assert "model.onnx" in caught.value.message


def with_external(location, **entries):
    model = model_of(DENSE, w=W)
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_a_model_loads_from_a_path_bytes_or_a_message(tmp_path):
    model = model_of(DENSE, w=W)
    model.metadata_props.add(key="author", value="us")
    for source in (model, model.SerializeToString(), saved(model, tmp_path), str(saved(model, tmp_path))):
        layer = pickle.loads(pickle.dumps(ln.onnx.load(source)))
        np.testing.assert_allclose(layer(X), np.maximum(X @ W, 0), rtol=1e-6)
    assert layer.inputs == (("x", ("n", 3), ln.float32),)
    assert layer.outputs == (("y", ("n", 4), ln.float32),)
    assert layer.metadata == {"author": "us"}


def test_nodes_may_come_in_any_order():
    assert_runs_alike(model_of("g (float[n,3] x) => (float[n,4] y) {y = Relu(h) h = MatMul(x, w)}", w=W), X)


def test_an_initialiser_that_is_also_an_input_is_a_weight():
    layer = ln.onnx.load(model_of(DENSE.replace("x)", "x, float[3,4] w)", 1), w=W))
    assert ([port.name for port in layer.inputs], list(layer.parameters())) == (["x"], ["w"])


def test_a_models_own_functions_are_inlined():
    text = f"""g (float[n,3] x) => (float[n,4] y) {{h = local.Block<slope = 0.3>(x, w) y = local.Leak(h)}}
        {LOCAL} Block <slope> (a, b) => (c) {{h = MatMul(a, b) c = local.Leak<alpha: float = @slope>(h)}}
        {LOCAL} Leak <alpha: float = 0.5> (a, low) => (b)
            {{h = LeakyRelu<alpha: float = @alpha>(a) b = Clip(h, low)}}"""
    layer, product = ln.onnx.load(model_of(text, w=W)), X @ W
    np.testing.assert_allclose(layer(X), np.where(product > 0, product, 0.15 * product), rtol=1e-6)
    assert list(layer.parameters()) == ["w"]


def test_everything_that_is_missing_is_listed_at_once(tmp_path):
    text = """g (float[2,2] x, string[2] s, bool c) => (float[2] y, float[2] z, string[2] t) {
        [first] a = Det(x)
        [second] b = com.acme.Magic(a)
        [third] d = Resize<mode = "lanczos">(b)
        y = If(c) <then_branch = p () => (float[2] u) {[inner] u = Det(d)},
                   else_branch = q () => (float[2] v) {v = Neg(d)}>
        e = RNN<activations = ["Swish"]>(x, x, x)
        z = AveragePool<kernel_shape = [2], strides = [2], dilations = [2], ceil_mode = 1, count_include_pad = 1>(e)
        t = Identity(s)}"""
    with pytest.raises(ln.UnsupportedError) as caught:
        ln.onnx.load(saved(model_of(text, 19), tmp_path))
    wanted = [
        "Det of opset 19, for 'first', 'inner'",
        "RNN with the activation 'Swish'",
        "AveragePool with dilations",
        "com.acme.Magic",
        "mode='lanczos', for 'third'",
        "string, for 's'",
    ]
    assert [each for each in wanted if each not in caught.value.message] == []


def test_a_cut_needs_nothing_of_what_lies_behind_it():
    model = model_of(
        "g (float[n,3] x) => (float y) {h = MatMul(x, w) k = MatMul(h, v) y = Det(k)}", w=W, v=floats(4, 2)
    )
    layer = ln.onnx.load(model, outputs=["h", "x"])
    np.testing.assert_allclose(layer(X)[0], X @ W, rtol=1e-6)
    assert list(layer.state_dict()) == ["w"]
    with pytest.raises(ln.ArgumentError, match="no value named 'hh'; similar names are 'h'"):
        ln.onnx.load(model, outputs="hh")


@pytest.mark.parametrize(
    ("model", "error", "cause"),
    [
        (b"", ln.DataError, "no graph"),
        (b"<html>Not found</html>", ln.DataError, "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", ln.DataError, "Git LFS"),
        (model_of(DENSE, w=W).SerializeToString()[:-40], ln.DataError, "cut short"),
        (model_of(DENSE), ln.DataError, "'w', which nothing defines"),
        (model_of(DENSE, opset=999, w=W), ln.UnsupportedError, "opset 999"),
        (model_of("g (float x) => (float y) {y = Add(x, x)}", opset=6), ln.UnsupportedError, "Opsets from 7"),
        (model_of("g (float x) => (float y) {y = Add(x, z) z = Neg(y)}"), ln.DataError, "cycle: '[yz]' -> '[yz]'"),
        (model_of("g (float x) => (float y) {y = Add(x, y)}"), ln.DataError, "cycle"),
        (model_of("g (float x) => (float y) {y = Neg(x) y = Abs(x)}"), ln.DataError, "'y' a second time"),
        (model_of("g (float x) => (float y) {y = Add(x)}"), ln.DataError, "inputs"),
        (model_of("g (float x, float x) => (float y) {y = Neg(x)}"), ln.DataError, "two inputs named 'x'"),
        (model_of("g (float x) => (float y) {y = Elu<alpha = 1.0, alpha = 2.0>(x)}"), ln.DataError, "two attributes"),
        (model_of("g (float x) => (float y) {y = Cast<to = 0>(x)}"), ln.DataError, "not the number of an element"),
        (model_of("g (float x) => (float y) {y = ReduceSum<keepdims = 2>(x)}"), ln.DataError, "0 or 1, not 2"),
        (model_of("g (float x) => (float y) {y = Concat(x)}"), ln.DataError, "lacks the attribute axis"),
        (model_of('g (float x) => (float y) {y = Concat<axis = "0">(x)}'), ln.DataError, "wrong type"),
        (
            model_of(f"g (float x) => (float y) {{y = local.F(x)}} {LOCAL} F (a) => (b) {{b = local.F(a)}}"),
            ln.DataError,
            "calls itself",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(model, error, cause, tmp_path):
    assert_refused(model, tmp_path, error, cause)


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("absent", "No such file"), ("pipe", "not a regular file"), ("", "not a regular file")):
        with pytest.raises(ln.DataError, match=cause):
            ln.onnx.load(tmp_path / name)


def test_functions_that_multiply_are_counted_before_they_are_inlined(tmp_path):
    doubling = [f"{LOCAL} F{n} (a) => (c) {{b = local.F{n + 1}(a) c = local.F{n + 1}(b)}}" for n in range(50)]
    text = f"g (float x) => (float y) {{y = local.F0(x)}} {' '.join(doubling)} {LOCAL} F50 (a) => (b) {{b = Neg(a)}}"
    assert_refused(model_of(text), tmp_path, ln.DataError, "more than 100,000 nodes")


def test_functions_cannot_multiply_a_tensor_or_a_graph(tmp_path, monkeypatch):
    monkeypatch.setattr("lionet._onnx.importer.parsing.MAX_INLINED_BYTES", 1 << 20)
    copies = " ".join(f"c{n} = Constant<value: tensor = @big>()" for n in range(300))
    model = model_of(f"g (float x) => (float y) {{y = local.F(x)}} {LOCAL} F <big> (a) => (b) {{{copies} b = Neg(a)}}")
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("big", onnx.numpy_helper.from_array(floats(1024))))
    assert_refused(model, tmp_path, ln.DataError, "more than 1 MiB")
    model.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("big", model_of(DENSE).graph))
    assert_refused(model, tmp_path, ln.UnsupportedError, "is passed a graph")


@pytest.mark.parametrize("shape", [(2**40, 2**20), (-1, 4), (3, 5)])
def test_a_tensor_must_hold_what_its_shape_says(shape, tmp_path):
    model = model_of(DENSE, w=W)
    model.graph.initializer[0].dims[:] = shape
    assert_refused(model, tmp_path, ln.DataError, "the tensor 'w'")


@pytest.mark.parametrize(
    ("kind", "constants", "attributes"),
    [
        ("Expand", [[2**20, 2**20, 1, 1, 1]], {}),
        ("Tile", [[2**20, 2**20, 1]], {}),
        ("Pad", [[0, 0, 0, 0, 0, 2**40]], {"mode": "wrap"}),
        ("Resize", [None, None, [1, 2**20, 2**20]], {}),
        ("MaxPool", [], {"kernel_shape": [2**40]}),
        ("MaxPool", [], {"kernel_shape": [2**23], "strides": [2**23], "pads": [2**40, 0]}),
        ("MaxPool", [], {"kernel_shape": [2**23], "auto_pad": "SAME_UPPER"}),
        ("AveragePool", [], {"kernel_shape": [2**23], "strides": [2**24], "ceil_mode": 1}),
        ("Col2Im", [[1], [2**23]], {"pads": [2**23, 0]}),
        ("Pad", [[0, 0, 2**63 - 1, 0, 0, 2**63 - 1]], {}),
        ("SplitToSequence", [np.zeros(200_000, np.int64)], {}),
        ("ConvTranspose", [floats(2, 1, 1)], {"strides": [2**40]}),
    ],
)
def test_an_absurd_result_is_refused_before_it_is_made(kind, constants, attributes, tmp_path):
    layer = ln.onnx.load(saved(node_model(kind, 19, [X[None]], constants, **attributes), tmp_path))
    with pytest.raises(ln.LionetError, match=rf"model.onnx: node 'y0' \({kind}\)"):
        layer(X[None])


def test_absurd_constants_and_endless_loops_are_errors(monkeypatch):
    monkeypatch.setattr("lionet._onnx.importer.interpreter.MAX_ITERATIONS", 50)
    endless = 'Loop("", "", one) <body = b (int64 i, bool c, int64 a) => (bool c, int64 d) {d = Neg(a)}>'
    for call, cause in (("ConstantOfShape(big)", "shape"), ("Range(one, big, one)", "shape"), (endless, "not ended")):
        with pytest.raises(ln.LionetError, match=cause):
            ln.onnx.load(model_of(f"g () => (int64[n] y) {{y = {call}}}", big=[2**45], one=1))()


def test_loops_within_loops_share_the_limit(monkeypatch):
    monkeypatch.setattr("lionet._onnx.importer.interpreter.MAX_ITERATIONS", 50)
    inner = "Loop(count, , a) <body = inner (int64 j, bool d, int64 b) => (bool d, int64 e) {e = Add(b, one)}>"
    outer = f"Loop(count, , one) <body = outer (int64 i, bool c, int64 a) => (bool c, int64 f) {{f = {inner}}}>"
    layer = ln.onnx.load(model_of(f"g (int64 count) => (int64 y) {{y = {outer}}}", one=1))
    assert [layer(np.array(6)).item() for _ in range(2)] == [37, 37]
    with pytest.raises(ln.DataError, match="not ended after 50 iterations"):
        layer(np.array(7))


def test_a_sequence_cannot_hold_sequences():
    text = "g (float[2,3] x) => (seq(float) y) {s = SequenceConstruct(x) y = SequenceConstruct(s, s)}"
    with pytest.raises(ln.DTypeError, match="only tensors"):
        ln.onnx.load(model_of(text))(X)


def test_metadata_that_is_not_utf8_is_still_text():
    model = model_of(DENSE, w=W)
    model.metadata_props.add(key="author", value="Ren?")
    assert ln.onnx.load(model.SerializeToString().replace(b"Ren?", b"Ren\xe9")).metadata == {"author": "Ren\ufffd"}


def test_external_data_is_read_from_the_models_folder(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/w.bin").write_bytes(bytes(5) + W.tobytes() + bytes(3))
    layer = ln.onnx.load(saved(with_external("parts/w.bin", offset=5, length=48), tmp_path))
    np.testing.assert_array_equal(layer.state_dict()["w"], W)
    assert_refused(with_external("parts/w.bin", offset=9), tmp_path, ln.DataError, "needs 48 bytes from offset 9")
    assert_refused(with_external("parts/w.bin", length=2**50), tmp_path, ln.DataError, "needs 48 bytes")
    assert_refused(with_external("gone.bin"), tmp_path, ln.DataError, "gone.bin: No such file")
    with pytest.raises(ln.UnsupportedError, match="by its path"):
        ln.onnx.load(with_external("parts/w.bin"))


def test_weights_that_cannot_all_be_held_are_refused_before_any_is_read(tmp_path):
    model = with_external("w.bin")
    model.graph.initializer[0].dims[:] = [2**22, 2**22]
    assert_refused(model, tmp_path, ln.OutOfMemoryError, "more than this machine can hold")


def test_external_data_cannot_leave_the_models_folder(tmp_path):
    outside, folder = tmp_path / "other.bin", tmp_path / "model"
    outside.write_bytes(W.tobytes())
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    for location in ("../other.bin", outside, "link.bin"):
        assert_refused(with_external(location), folder, ln.DataError, "outside the model's folder")


def test_external_data_is_found_in_a_hubs_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in (blobs, snapshot):
        folder.mkdir()
    (blobs / "1234").write_bytes(W.tobytes())
    (snapshot / "w.bin").symlink_to(blobs / "1234")
    (snapshot / "model.onnx").symlink_to(saved(with_external("w.bin"), blobs))
    np.testing.assert_array_equal(ln.onnx.load(snapshot / "model.onnx").state_dict()["w"], W)
