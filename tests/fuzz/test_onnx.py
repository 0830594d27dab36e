"""Mutated ONNX models are refused or run, and then agree with onnxruntime. So do random programs once exported."""

import contextlib
import math
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.exported import Exported, drawn
from support.fuzzing import ODD_TEXTS, fuzz, mutate_bytes, one_of
from support.messages import REALS, change_a_field, odd_integer, wrapped
from support.onnx_models import floats, model_of, node_cases, runtime
from support.programs import random_program

import lionet as ln
from lionet._onnx.importer import registry
from lionet._onnx.importer.values import storage_dtype
from lionet._tools.convert import ConvertRequest, convert

pytestmark = [pytest.mark.usefixtures("reference", "small_machine"), pytest.mark.filterwarnings("ignore")]

LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
NETWORK = f"""g (float[1,2,6,6] x) => (float[1,n] y, float[2,1,3] all) {{
    a = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, w)  b = BatchNormalization(a, k, k, k, k)
    c = local.Block<slope = 0.3>(b)  d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
    s = Shape(d)  zeros = ConstantOfShape(s)  e = Add(d, zeros)  f = Tile(e, tiles)  g = Expand(f, ones)
    flat = Constant<value = int64[2] {{1, -1}}>()  h = Reshape(g, flat)  i = Gemm(h, v)
    steps = Range(zero, two, one)  count = Size(steps)
    j, all = Loop(count, , i) <body = turn (int64 t, bool on, float[1,3] old) => (bool on, float[1,3] new, float[1,3] u)
        {{new = Tanh(old)  u = If(on) <then_branch = p () => (float[1,3] l) {{l = Neg(new)}},
                                      else_branch = q () => (float[1,3] r) {{r = Abs(i)}}>}}>
    y = Softmax<axis = 1>(j)}}
    {LOCAL} Block <slope> (a) => (c) {{b = local.Leak<alpha: float = @slope>(a)  c = Add(a, b)}}
    {LOCAL} Leak <alpha> (a) => (b) {{b = LeakyRelu<alpha: float = @alpha>(a)}}"""
TYPES = (bool, np.uint8, np.int8, np.int32, np.int64, np.float16, np.float32, np.float64)


@pytest.fixture
def small_machine(monkeypatch):
    """A model may ask for tensors as large as the memory. With little of it, a missing check shows as an allocation."""
    monkeypatch.setattr("lionet._engine.core.dispatch.MAX_BYTES", 4 << 20)
    monkeypatch.setattr("lionet._onnx.importer.interpreter.MAX_ITERATIONS", 200)


@pytest.fixture
def network(tmp_path):
    weights = {"w": floats(2, 2, 3, 3), "k": abs(floats(2)), "v": floats(36, 3)}
    onnx.save(
        model_of(NETWORK, tiles=[1, 1, 2, 1], ones=[1, 1], zero=0, one=1, two=2, **weights), tmp_path / "net.onnx"
    )
    return tmp_path / "net.onnx"


# Mutations


def change_an_attribute(model, rng):
    """Give a node any attribute that it may have, with a value of the right type."""
    node = rng.choice(model.graph.node)
    try:
        schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
    except onnx.defs.SchemaError:
        return
    if not schema.attributes:
        return
    name = rng.choice(sorted(schema.attributes))
    item = next((item for item in node.attribute if item.name == name), None)
    if item is None:
        item = node.attribute.add(name=name, type=int(schema.attributes[name].type))
    if item.type == item.INT:
        item.i = wrapped(rng.choice((0, 1, odd_integer(rng))))
    elif item.type == item.FLOAT:
        item.f = rng.choice(REALS)
    elif item.type == item.STRING:
        operator = registry.find(node.op_type, schema.since_version)
        item.s = rng.choice(operator.choices.get(name, [""]) if operator else [""]).encode()
    elif item.type == item.INTS and item.ints:
        item.ints[rng.randrange(len(item.ints))] = wrapped(odd_integer(rng))
    elif item.type == item.INTS:
        item.ints[:] = [rng.randint(name in ("strides", "dilations"), 3) for _ in range(rng.choice((1, 2, 2, 4, 4, 6)))]


def change_a_length(model, rng):
    """In one input, or wherever that length is declared."""
    dims = [dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim]
    if dims:
        chosen, new = rng.choice(dims), rng.randint(1, 7)
        for dim in rng.choice(([chosen], [dim for dim in dims if dim.dim_value == chosen.dim_value])):
            dim.dim_value = new


def change_a_constant(model, rng):
    """One of its elements, its shape or its type."""
    if not model.graph.initializer:
        return
    tensor = rng.choice(model.graph.initializer)
    array, change = numpy_helper.to_array(tensor).copy(), rng.choice(("element",) * 4 + ("shape", "type"))
    if change == "type":
        array = array.astype(rng.choice(TYPES))
    elif change == "shape":
        shape = [*array.shape[: rng.randint(0, array.ndim)], rng.randint(0, 4)]
        array = np.resize(array, rng.choice((shape, shape[:-1], shape[-1:] + list(array.shape[1:]))))
    elif array.size:
        number = np.array(wrapped(odd_integer(rng)) if array.dtype.kind in "iub" else rng.choice(REALS))
        array.flat[rng.randrange(array.size)] = number.astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_the_opset(model, rng):
    model.opset_import[0].version = rng.randint(7, max(model.opset_import[0].version, 7))


def change_the_type(model, rng):
    """Of everything that is float32."""
    dtype = np.dtype(rng.choice(TYPES))
    for port in (*model.graph.input, *model.graph.output):
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))


CHANGES = (*[change_an_attribute] * 4, *[change_a_constant, change_a_length] * 3, change_the_opset, change_the_type)


def mutated(model, rng):
    for change in rng.choices(CHANGES, k=rng.randint(1, 3)):
        change(model, rng)
    while rng.random() < 0.2:
        change_a_field(model, rng)
    return model.SerializeToString()


def mutate_model(data, rng):
    return mutated(onnx.ModelProto.FromString(data), rng)


def with_constants(case, rng):
    """The model of a node test, in which all inputs but some floating-point ones have become constants."""
    model, (inputs, _) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    for port, x in zip(list(model.graph.input), inputs, strict=False):
        if isinstance(x, np.ndarray | np.generic) and (x.dtype.kind != "f" or x.ndim < 2 or rng.random() < 0.3):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), port.name))
            model.graph.input.remove(port)
    for port in model.graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    return model


# Checks


def inputs_for(layer):
    """None if the model asks for something large or unusual."""
    shapes = [[length if isinstance(length, int) else 2 for length in port.shape or ()] for port in layer.inputs]
    if any(port.dtype is None for port in layer.inputs) or max(map(math.prod, shapes), default=0) > 5_000:
        return None
    pairs = enumerate(zip(layer.inputs, shapes, strict=True))
    return [of_type(floats(*shape, seed=place), port.dtype) for place, (port, shape) in pairs]


def of_type(x, dtype):
    return np.asarray(x if dtype.kind in "fV" else (5 * x).astype(np.int64), dtype)


def load_and_call(path):
    layer = ln.onnx.load(path)
    if (inputs := inputs_for(layer)) is None:
        return None, None
    with ln.no_grad():
        results = [layer(*inputs)]
        with contextlib.suppress(ln.CaptureError):
            results.append(ln.compile(layer)(*inputs))
    return inputs, [each if isinstance(each, tuple) else (each,) for each in results]


def check_against_onnxruntime(path):
    inputs, results = load_and_call(path)
    model = onnx.load(path, load_external_data=False)
    if inputs is None or is_left_open(model):
        raise ln.UnsupportedError(f"{path} cannot be compared")
    try:
        expected = runtime(model)(*inputs)
    except Exception:  # it refuses in many ways
        raise ln.UnsupportedError(f"onnxruntime refuses {path}") from None
    for outputs in results:
        for own, theirs in zip(outputs, expected, strict=True):
            if isinstance(theirs, np.ndarray):
                assert_alike(own.numpy(), theirs)


def assert_alike(own, theirs):
    if theirs.dtype.kind != "f":
        return np.testing.assert_array_equal(own, theirs.astype(storage_dtype(theirs.dtype)), strict=True)
    margin = (1e-2 if theirs.dtype == np.float16 else 1e-4) * (1 + abs(theirs[np.isfinite(theirs)]).max(initial=0))
    return np.testing.assert_allclose(own, theirs, rtol=0, atol=margin, strict=True)


def is_left_open(model):
    """Whether ONNX lets runtimes differ on this model, or onnxruntime is known to depart from it."""
    numbers = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    numbers += [np.array([item.f, *item.floats]) for node in model.graph.node for item in node.attribute]
    if any(array.dtype.kind == "f" and not (abs(array) < 6e4).all() for array in numbers):
        return True
    types = [port.type.tensor_type.elem_type for port in model.graph.output]
    gives_floats = types[0] in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    return not all(types) or any(is_disputed(node, gives_floats) for node in model.graph.node)


def is_disputed(node, gives_floats):
    given = {item.name: item.s or item.i for item in node.attribute}
    match node.op_type:
        case "Bernoulli" | "Dropout" | "RandomNormal" | "RandomNormalLike" | "RandomUniform" | "RandomUniformLike":
            return True
        case "BatchNormalization":  # a layer starts in eval mode
            return len(node.output) > 1
        case "AveragePool" | "LpPool" | "MaxPool":
            return given.get("auto_pad") in (b"SAME_LOWER", b"SAME_UPPER") and "dilations" in given
        case "MaxUnpool" | "Pow" | "Shrink":  # how integers round and overflow
            return not gives_floats
        case "MeanVarianceNormalization":  # onnxruntime divides by a deviation of 0
            return "axes" in given
        case "Resize":
            return not gives_floats or given.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
        case "ScatterElements" | "ScatterND":  # onnxruntime takes a reduction that it does not know for none
            return given.get("reduction") == b"mean"
        case "TopK":
            return given.get("sorted") == 0
    return False


def test_every_operator(network):
    cases = {}
    for case in node_cases():
        is_small = sum(np.size(x) for x in case.data_sets[0][0] if isinstance(x, np.ndarray)) < 2_000
        if is_small and len(case.model.graph.node) == 1 and ln.onnx.backend.is_compatible(case.model):
            cases.setdefault(case.model.graph.node[0].op_type, []).append(case)

    def mutate(_, rng):
        return mutated(with_constants(rng.choice(cases[rng.choice(sorted(cases))]), rng), rng)

    outcomes = fuzz(check_against_onnxruntime, network, seeds=600, mutate=mutate)
    assert outcomes["read"] > outcomes["refused"] / 4 > 0


def test_a_network_with_functions_and_loops(network):
    outcomes = fuzz(load_and_call, network, seeds=300, mutate=one_of(mutate_model, mutate_bytes))
    assert min(outcomes["read"], outcomes["refused"]) > 0


def test_external_data(network):
    onnx.save(onnx.load(network), network, save_as_external_data=True, location="weights", size_threshold=64)

    def mutate(data, rng):
        model = onnx.ModelProto.FromString(data)
        tensor = rng.choice([tensor for tensor in model.graph.initializer if tensor.external_data])
        odd = rng.choice((*ODD_TEXTS, "net.onnx", "a/../weights", str(odd_integer(rng)), str(odd_integer(rng))))
        rng.choice(tensor.external_data).value = odd.encode(errors="replace").decode()
        if rng.random() < 0.5:
            change_a_field(tensor, rng)
        return model.SerializeToString()

    assert fuzz(load_and_call, network, seeds=80, mutate=mutate)["refused"] > 0


@pytest.mark.parametrize("suffix", [".onnx", ".safetensors"])
def test_converting(suffix, network):
    def read(path):
        with contextlib.redirect_stdout(None), contextlib.redirect_stderr(None):
            convert(ConvertRequest(str(path), path.with_name(f"out{suffix}"), None, None, (), ()))

    assert fuzz(read, network, seeds=15, mutate=mutate_model)["read"] > 0


def check_exported_program(seed, path):
    """At the example's size, and at others along the axes that the model calls free."""
    program = random_program(seed)
    program.source = re.sub(r".*(\.assign\(|grads|  s\d+\[).*\n", "", program.source)  # less all that writes state
    step, _ = program.load("reference", ln.float32)
    ln.onnx.export(step, [drawn(*shape) for shape in program.arguments.values()], path)
    model = Exported(path)
    for growth in (0, 1, 6):
        shapes = [
            [length + growth * isinstance(said, str) for length, said in zip(shape, declared, strict=True)]
            for shape, declared in zip(program.arguments.values(), model.inputs.values(), strict=True)
        ]
        inputs = [drawn(*shape) for shape in shapes]
        try:
            expected = step(*map(ln.tensor, inputs))
        except ln.LionetError:  # a program may take only some lengths
            assert growth
            continue
        imported = ln.onnx.load(path)(*inputs)
        for theirs, own, wanted in zip(model(*inputs), imported, expected, strict=True):
            assert_alike(theirs, wanted.numpy())
            assert_alike(own.numpy(), wanted.numpy())


def test_exported_programs(tmp_path):
    (tmp_path / "seed").write_text("0")

    def read(path):
        try:
            check_exported_program(int(path.read_text()), tmp_path / "model.onnx")
        except ln.LionetError as error:
            raise AssertionError("a program was refused") from error

    fuzz(read, tmp_path / "seed", seeds=8, mutate=lambda _, rng: b"%d" % rng.getrandbits(20), seconds=20)
