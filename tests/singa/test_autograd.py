"""Each operator against NumPy in float64, and its gradient against finite differences of that."""

import math

import numpy as np
import pytest
from support.singa_tensors import assert_holds, drawn, elements, of, parameter

import lionet as ln
from lionet.singa import autograd, layer, singa_wrap, tensor

pytestmark = pytest.mark.usefixtures("reference", "training")

X, Y, ROW, CUBE, IMAGES = drawn(3, 4), drawn(3, 4, seed=1), drawn(4), drawn(2, 3, 4), drawn(2, 8, 2, 4)
POSITIVE, CHANCES = np.abs(X) + 1.1, drawn(3, 4, low=0.1, high=0.9)
WEIGHTS, LABELS = drawn(3, 4, low=0, high=1, seed=2), np.array([2, 0, 3])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def nll(x, weights=None):
    return -np.average(np.log(softmax(x)), 1, np.eye(4)[LABELS] if weights is None else weights).mean()


def binary_nll(x):
    return -(WEIGHTS * np.log(x + 1e-4) + (1 - WEIGHTS) * np.log(1.0001 - x)).sum() / 3


def scattered(x):
    y = x.copy()
    y[0, [1, 3]], y[1, [0, 2]] = [5, 6], [7, 8]
    return y


def to_space(x, mode):
    y = np.empty((2, 2, 4, 8))
    for c, i, j in np.ndindex(2, 2, 2):
        y[:, c, i::2, j::2] = x[:, (i * 2 + j) * 2 + c if mode == "DCR" else c * 4 + i * 2 + j]
    return y


def to_depth(x):
    return np.concatenate([x[:, :, i::2, j::2] for i, j in np.ndindex(2, 2)], 1)


def case(name, cls, oracle, *inputs, **settings):
    return pytest.param(name, cls, oracle, inputs or (X,), settings, id=name)


CASES = [
    *(case(name, name.title(), getattr(np, name)) for name in ("tanh", "exp", "abs", "sign", "negative", "sin", "cos")),
    *(case(name, name.title(), getattr(np, name)) for name in ("sinh", "cosh", "ceil", "floor")),
    *(case(name, name.title(), getattr(np, name), POSITIVE) for name in ("log", "sqrt", "reciprocal")),
    *(case(f"a{name}", f"A{name}", getattr(np, f"arc{name}"), CHANCES) for name in ("sin", "cos", "tan")),
    *(case(f"a{name}", f"A{name}", getattr(np, f"arc{name}"), CHANCES) for name in ("sinh", "tanh")),
    case("tan", "Tan", np.tan, CHANCES),
    case("acosh", "Acosh", np.arccosh, POSITIVE),
    case("relu", "ReLU", lambda x: np.maximum(x, 0)),
    case("sigmoid", "Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    case("identity", "Identity", lambda x: x),
    case("softplus", "SoftPlus", lambda x: np.log1p(np.exp(x))),
    case("softsign", "SoftSign", lambda x: x / (1 + abs(x))),
    case("erf", "Erf", np.vectorize(math.erf)),
    case("round", "Round", np.round),
    case("rounde", "Rounde", np.round),
    case("leakyrelu", "LeakyRelu", lambda x: np.where(x > 0, x, 0.01 * x)),
    case("elu", "Elu", lambda x: np.where(x > 0, x, 0.2 * np.expm1(x)), alpha=0.2),
    case("selu", "SeLU", lambda x: 1.0507 * np.where(x > 0, x, 1.67326 * np.expm1(x))),
    case("prelu", "PRelu", lambda x, slope: np.where(x > 0, x, x * slope), X, ROW),
    case("hardsigmoid", "HardSigmoid", lambda x: np.clip(0.5 * x + 0.4, 0, 1), alpha=0.5, gamma=0.4),
    case("clip", "Clip", lambda x: np.clip(x, -1, 0.5), min=-1, max=0.5),
    case("clip", "Clip", lambda x: np.minimum(x, 0.5), min=None, max=0.5),
    case("softmax", "SoftMax", lambda x: softmax(x.reshape(2, 12)).reshape(x.shape), CUBE),
    case("softmax", "SoftMax", softmax, CUBE, axis=-1),
    case("add", "Add", np.add, CUBE, ROW),
    case("sub", "Sub", np.subtract, ROW, X),
    case("mul", "Mul", np.multiply, CUBE, X[:, :1]),
    case("div", "Div", np.divide, CUBE, POSITIVE),
    case("pow", "Pow", np.power, POSITIVE, ROW),
    case("sum", "Sum", lambda a, b, c: a + b + c, X, Y, ROW),
    case("mean", "Mean", lambda a, b: (a + b) / 2, X, Y),
    case("max", "Max", lambda a, b, c: np.maximum(np.maximum(a, b), c), X, Y, CHANCES),
    case("min", "Min", np.minimum, X, Y),
    case("min", "Min", lambda x: x),
    case("where", "Where", lambda x, y: np.where([1, 0, 0, 1], x, y), X, Y, condition=[True, False, False, True]),
    case("matmul", "Matmul", np.matmul, CUBE, Y.T),
    case("add_bias", "AddBias", np.add, X, ROW),
    case("add_bias", "AddBias", lambda x, b: x + b[:, None], X, ROW[:3], axis=1),
    case("gemm", "Gemm", lambda a, b, c: 2 * a.T @ b + 3 * c, X, Y, ROW, alpha=2, beta=3, transA=1),
    case("gemm", "Gemm", lambda a, b: a @ b.T, X, Y, alpha=1, beta=1, transA=0, transB=1),
    case("cossim", "CosSim", lambda a, b: (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)), X, Y),
    case("reduce_sum", "ReduceSum", lambda x: x.sum(keepdims=True), CUBE),
    case("reduce_sum", "ReduceSum", lambda x: x.sum((0, 2)), CUBE, axes=[0, -1], keepdims=0),
    case("reduce_mean", "ReduceMean", lambda x: x.mean(1, keepdims=True), CUBE, axes=[1]),
    case("reduce_mean", "ReduceMean", lambda x: x.mean().reshape(1), CUBE, axes=None, keepdims=0),
    case("globalaveragepool", "GlobalAveragePool", lambda x: x.mean((2, 3), keepdims=True), IMAGES),
    case("globalaveragepool", "GlobalAveragePool", lambda x: x.mean(1)[:, None], CUBE, data_format="channels_last"),
    case("globalaveragepool", "GlobalAveragePool", lambda x: x.mean(1)[:, None], CUBE, data_format="channel_last"),
    case("reshape", "Reshape", lambda x: x.reshape(2, 6, 2), CUBE, shape=[0, -1, 2]),
    case("flatten", "Flatten", lambda x: x.reshape(2, 12), CUBE),
    case("flatten", "Flatten", lambda x: x.reshape(1, 24), CUBE, axis=0),
    case("flatten", "Flatten", lambda x: x.reshape(6, 4), CUBE, axis=-1),
    case("transpose", "Transpose", lambda x: x.transpose(1, 2, 0), CUBE, shape=(1, 2, 0)),
    case("squeeze", "Squeeze", np.squeeze, X[None, :, None]),
    case("squeeze", "Squeeze", lambda x: x[0], X[None, :, None], axis=[0]),
    case("squeeze", "Squeeze", lambda x: x, X[:1, :1]),
    case("unsqueeze", "Unsqueeze", lambda x: x[..., None]),
    case("unsqueeze", "Unsqueeze", lambda x: x[..., None, :], axis=[-1]),
    case("unsqueeze", "Unsqueeze", lambda x: x[None, :, None], ROW, axis=[0, 5]),
    case("slice", "Slice", lambda x: x[1:9, :-1], starts=[1, 0], ends=[9, -1]),
    case("slice", "Slice", lambda x: x[:, :, 20:0:-2], CUBE, starts=[20], ends=[0], axes=[-1], steps=[-2]),
    case("gather", "Gather", lambda x: x[:, [[3, 0], [-1, 1]]], axis=1, indices=[[3, 0], [-1, 1]]),
    case("scatter_elements", "ScatterElements", scattered, indices=[[1, -1], [0, 2]], updates=[[5, 6], [7, 8]], axis=1),
    case("tile", "Tile", lambda x: np.tile(x, [2, 1, 2]), repeats=[2, 1, 2]),
    case("tile", "Tile", lambda x: np.tile(x, 2), ROW, repeats=2),
    case("tile", "Tile", lambda x: np.concatenate([x, x, x]), repeats=[3]),
    case("expand", "Expand", lambda x: x * np.ones((2, 1, 5)), X[:, :1], shape=[2, 1, 5]),
    case("pad", "Pad", lambda x: np.pad(x, (2, 1), constant_values=7), mode="constant", pads=[2, 2, 1, 1], constant=7),
    case("pad", "Pad", lambda x: np.pad(x, [(1, 0), (2, 3)], "reflect"), mode="reflect", pads=[1, 2, 0, 3]),
    case("pad", "Pad", lambda x: np.pad(x, [(1, 0), (2, 3)], "edge"), mode="edge", pads=np.array([1, 2, 0, 3])),
    case("upsample", "UpSample", lambda x: x.repeat(2, 1).repeat(3, 2), CUBE, mode="nearest", scales=[1.0, 2.0, 3.0]),
    case("depth_to_space", "DepthToSpace", lambda x: to_space(x, "DCR"), IMAGES, blocksize=2),
    case("depth_to_space", "DepthToSpace", lambda x: to_space(x, "CRD"), IMAGES, blocksize=2, mode="CRD"),
    case("space_to_depth", "SpaceToDepth", to_depth, IMAGES, blocksize=2),
]

LOSSES = [
    ("softmax_cross_entropy", "SoftMaxCrossEntropy", X, LABELS, nll),
    ("softmax_cross_entropy", "SoftMaxCrossEntropy", X, LABELS[:, None] * 1.0, nll),
    ("softmax_cross_entropy", "SoftMaxCrossEntropy", X, WEIGHTS, lambda x: nll(x, WEIGHTS)),
    ("cross_entropy", "CrossEntropy", CHANCES, WEIGHTS, lambda x: -(WEIGHTS * np.log(x)).sum() / 3),
    ("binary_cross_entropy", "BinaryCrossEntropy", CHANCES, WEIGHTS, binary_nll),
    ("mse_loss", "MeanSquareError", X, Y, lambda x: ((x - Y) ** 2).mean()),
]


def finite_differences(oracle, arrays, dy):
    arrays = [array.astype(np.float64) for array in arrays]
    for array in arrays:
        gradient = np.zeros_like(array)
        for place in np.ndindex(array.shape):
            middle = array[place]
            for sign in (1, -1):
                array[place] = middle + sign * 1e-6
                gradient[place] += sign * (oracle(*arrays) * dy).sum()
            array[place] = middle
        yield gradient / 2e-6


@pytest.mark.parametrize(("name", "cls", "oracle", "inputs", "settings"), CASES)
def test_an_operator_and_its_gradient(name, cls, oracle, inputs, settings):
    expected = oracle(*(x.astype(np.float64) for x in inputs))
    y = getattr(autograd, name)(*map(of, inputs), **settings)
    assert_holds(y, expected)
    assert type(y.creator) is getattr(autograd, cls) and y.name == f"{y.creator.name}:0"
    (by_class,) = getattr(autograd, cls)(*settings.values())(*map(of, inputs))
    assert_holds(by_class, expected)

    dy = drawn(*expected.shape, seed=9)
    direct = y.creator.backward(of(dy).data)
    parameters = [parameter(x) for x in inputs]
    weighted = autograd.mul(getattr(autograd, name)(*parameters, **settings), of(dy))
    walked = autograd.gradients(autograd.reduce_sum(weighted))
    wanted = finite_differences(oracle, inputs, dy)
    for dx, x, gradient in zip([direct] if len(inputs) == 1 else direct, parameters, wanted, strict=True):
        assert isinstance(dx, singa_wrap.Tensor)
        assert_holds(dx, gradient)
        assert_holds(walked[id(x)], gradient)


@pytest.mark.parametrize(("name", "cls", "x", "target", "oracle"), LOSSES)
def test_a_loss_and_its_gradient(name, cls, x, target, oracle):
    weight, t = parameter(x), of(target)
    t.stores_grad = True
    loss = getattr(autograd, name)(weight, t)
    (gradient,) = finite_differences(oracle, [x], 1)
    for each in (loss, getattr(autograd, cls)(t)(weight)[0], getattr(layer, cls)()(weight, t)):
        assert_holds(each, [oracle(x)])
    assert_holds(loss.creator.backward(), gradient)
    ((found, scaled),) = autograd.backward(autograd.mul(loss, of([2.0])), 3.0)
    assert found is weight
    assert_holds(scaled, 6 * gradient)


def test_clamping_a_probability_bounds_the_loss_but_not_the_gradient():
    loss = autograd.softmax_cross_entropy(of([[0.0, 500.0, -np.inf]]), of([0]))
    assert_holds(loss, [-np.log(np.finfo(np.float32).tiny)])
    assert_holds(loss.creator.backward(), [[-1, 1, 0]])


def test_the_ranking_loss_divides_its_gradient_by_the_element_count():
    loss = autograd.ranking_loss(of(X), of(Y), M=0.5)
    assert type(loss.creator) is autograd.RankingLoss
    assert_holds(loss, [np.maximum(0.5 - X + Y, 0).sum() / 3])
    for dx, sign in zip(loss.creator.backward(), (-1, 1), strict=True):
        assert_holds(dx, sign * (0.5 - X + Y > 0) / 12)


@pytest.mark.parametrize(
    ("name", "cls", "expected"),
    [
        ("less", "Less", [1, 0, 0, 0]),
        ("greater", "Greater", [0, 1, 0, 0]),
        ("equal", "Equal", [0, 0, 1, 1]),
        ("_and", "And", [0, 0, 1, 0]),
        ("_or", "Or", [1, 1, 1, 0]),
        ("_xor", "Xor", [1, 1, 0, 0]),
        ("_not", "Not", [1, 0, 0, 1]),
    ],
)
def test_truth_values_are_numbers_without_a_gradient(name, cls, expected):
    y = getattr(autograd, name)(*[of([0, 0.5, -2, 0]), of([3, 0, -2.0, 0])][: 1 if name == "_not" else 2])
    assert_holds(y, expected)
    assert y.dtype == tensor.float32 and type(y.creator) is getattr(autograd, cls)
    with pytest.raises(ln.GradientError, match="has no gradient"):
        y.creator.backward(y.data)


def test_halves_ties_and_bounds():
    halves = of([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5])
    assert_holds(autograd.round(halves), [-3, -1, 0, 1, 2, 3])
    assert_holds(autograd.rounde(halves), [-2, 0, 0, 0, 2, 2])
    for extreme in (autograd.max, autograd.min):
        first, second = extreme(of([1.0]), of([1.0])).creator.backward(of([5.0]).data)
        assert (elements(first), elements(second)) == (5, 0)
    assert_holds(autograd.clip(of([0.0, 1.0]), 0, 1).creator.backward(of([2.0, 3.0]).data), [2, 3])
    assert np.isnan(elements(autograd.acosh(of([-3.0, 0.5])).creator.backward(1.0))).all()


def test_joining_and_splitting():
    joined = autograd.cat((of(X), of(Y[:, :2])), 1)
    assert_holds(joined, np.hstack([X, Y[:, :2]]))
    assert_holds(autograd.Concat(1)(of(X), of(Y))[0], np.hstack([X, Y]))
    assert_holds(joined.creator.backward(joined.data)[1], Y[:, :2])
    parts = autograd.split(of(X), 1, (1, 3))
    assert_holds(parts[1], X[:, 1:])
    assert_holds(parts[0].creator.backward(*(part.data for part in parts)), X)
    weight = parameter(X)
    _, second = autograd.split(weight, -1, None, 2)
    assert_holds(autograd.gradients(autograd.reduce_sum(second))[id(weight)], [[0, 0, 1, 1]] * 3)
    assert_holds(autograd.add_all(of(X), of(Y), of(X)), 2 * X + Y)


def test_embedding_sums_the_gradients_of_a_repeated_index():
    y = autograd.embedding(of([[2, 0], [2, 2]]), of(X))
    assert_holds(y, X[[[2, 0], [2, 2]]])
    dx, dw = y.creator.backward(tensor.ones(y.shape).data)
    assert dx.shape() == (2, 2)
    assert_holds(dw, np.outer([1, 0, 3], np.ones(4)))


def test_operators_that_describe_or_convert():
    shape = autograd.shape(of(X))
    assert elements(shape).tolist() == [3, 4] and shape.dtype == tensor.int32
    assert shape.creator.backward(of(CUBE).data) == [2, 3, 4]
    assert_holds(autograd.constant_of_shape(shape, 2), np.full((3, 4), 2))
    places = autograd.nonzero(of([[1.0, 0], [1, 1]]))
    assert elements(places).tolist() == [[0, 1, 1], [0, 0, 1]] and places.dtype == tensor.int32
    assert elements(autograd.cast(of([1.7, -1.7]), tensor.int32)).tolist() == [1, -1]
    assert_holds(autograd.onehot(0, of([1.0, -1.0, 3.0]), np.array([3.0]), [5, 7]), [[5, 5, 7], [7, 5, 5], [5, 7, 5]])
    np.testing.assert_array_equal(autograd.ctensor2numpy(of(X).data), X)


def test_the_classes_of_the_other_functions():
    x, lengths = of(X), of([2, 1])
    assert_holds(autograd.ConstantOfShape(3)(lengths)[0], [[3], [3]])
    assert_holds(autograd.NonZero()(of([0, 5]))[0], [[1]])
    assert_holds(autograd.OneHot(-1, 3, (0, 1))(lengths)[0], [[0, 0, 1], [0, 1, 0]])
    assert_holds(autograd.Cast(tensor.int32)(x)[0], X.astype(int))
    assert_holds(autograd.Split(0, [2, 1])(x)[1], X[2:])
    assert_holds(autograd.Embedding()(lengths, x)[0], X[[2, 1]])
    assert_holds(autograd.Dropout(0, 0.0)(x)[0], X)
    assert_holds(autograd.Shape()(x)[0], [3, 4])


def test_dropout_scales_up_and_draws_afresh():
    ones = tensor.ones((50, 40))
    y = autograd.dropout(ones, 0, 0.75)
    assert set(elements(y).ravel()) == {0, 4} and abs(elements(y).mean() - 1) < 0.15
    assert_holds(y.creator.backward(ones.data), elements(y))
    assert (elements(autograd.dropout(ones, 0, 0.75)) != elements(y)).any()
    autograd.training = False
    assert_holds(autograd.dropout(ones), np.ones((50, 40)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: autograd.softmax_cross_entropy(of(X), of(CUBE)),
        lambda: autograd.mse_loss(of(X), of(ROW)),
        lambda: autograd.add_bias(of(X), of(ROW), 3),
        lambda: autograd.add_bias(of(CUBE), of(ROW)),
        lambda: autograd.ranking_loss(of(X), of(ROW)),
        lambda: autograd.slice(of(X), [2], [2]),
        lambda: autograd.split(of(X), 0, [1, 1]),
        lambda: autograd.upsample(of(X), "nearest", [1, 1.5]),
        lambda: autograd.add(of(X), 1.0),
        lambda: next(autograd.backward(autograd.relu(parameter(X)))),
    ],
)
def test_a_misfit_is_an_assertion_error_and_one_of_lionets(call):
    with pytest.raises(AssertionError) as caught:
        call()
    assert isinstance(caught.value, ln.LionetError)


class TestBackward:
    def test_last_layers_come_first_and_uses_are_summed(self):
        first, second = parameter([2.0]), parameter([3.0])
        shared = autograd.add(first, first)
        loss = autograd.mul(autograd.add(shared, shared), second)
        for _ in range(2):
            pairs = list(autograd.backward(loss))
            assert [id(p) for p, _ in pairs] == [id(second), id(first)]
            assert [elements(g).item() for _, g in pairs] == [8, 12]
        assert_holds(autograd.gradients(loss, of([0.5]))[id(first)], [6])

    def test_writing_to_a_gradient_or_a_parameter_changes_no_other(self):
        a, b = parameter([2.0]), parameter([3.0])
        seen = []
        for p, g in autograd.backward(autograd.exp(autograd.add(a, b))):
            seen.append(elements(g).item())
            g *= 0
            p.set_value(0)
        assert seen == pytest.approx([math.exp(5)] * 2)

    def test_only_autograd_records(self):
        weight = parameter([2.0])
        for leaf in (weight + 1, weight[0], weight.reshape((1, 1)), tensor.square(weight), weight.clone()):
            assert isinstance(leaf.creator, autograd.Dummy)
            assert list(autograd.backward(autograd.relu(leaf))) == []

    def test_requires_grad_propagates_and_stops_gradients(self):
        fixed, weight = tensor.Tensor(data=np.ones(1), requires_grad=False), parameter([2.0])
        assert not autograd.relu(fixed).requires_grad
        middle = autograd.mul(fixed, weight)
        assert middle.requires_grad
        middle.requires_grad = False
        assert autograd.gradients(autograd.relu(middle)) == {}

    def test_an_inner_tensor_can_store_its_gradient(self):
        weight = parameter([2.0])
        middle = autograd.mul(weight, weight)
        middle.stores_grad = True
        found = autograd.gradients(autograd.mul(middle, middle))
        assert (elements(found[id(middle)]), elements(found[id(weight)])) == (8, 32)

    def test_a_converted_tensor_keeps_its_history(self):
        weight = parameter([2.0])
        half = autograd.mul(weight, weight).to_type(tensor.float16)
        gradient = autograd.gradients(autograd.mul(half, half))[id(weight)]
        assert gradient.dtype == tensor.float32 and elements(gradient) == 32

    def test_nothing_is_kept_outside_training(self):
        autograd.training = False
        y = autograd.relu(parameter([2.0]))
        assert type(y.creator) is autograd.ReLU
        for attempt in (lambda: list(autograd.backward(y)), lambda: y.creator.backward(y.data)):
            with pytest.raises(ln.GradientError, match=r"autograd\.training = True"):
                attempt()


class SumAndProduct(autograd.Operation):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, a, b):
        self.inputs = a, b
        return singa_wrap.MultFloat(singa_wrap.__add__(a, b), self.scale), singa_wrap.__mul__(a, b)

    def backward(self, dsum, dproduct):
        shared = singa_wrap.MultFloat(dsum, self.scale)
        return tuple(singa_wrap.__add__(shared, singa_wrap.__mul__(dproduct, other)) for other in self.inputs[::-1])


class TestCustomOperators:
    def test_several_inputs_and_outputs(self):
        a, b = parameter([2.0]), parameter([5.0])
        total, product = SumAndProduct(3)(autograd.identity(a), b)
        assert product.name == f"{total.creator.name}:1" and total.creator.name.startswith("SumAndProduct#")
        for y, expected in ((total, [3, 3]), (product, [5, 2]), (autograd.add(total, product), [8, 5])):
            found = autograd.gradients(y, of([1.0]))
            assert [elements(found[id(x)]).item() for x in (a, b)] == expected

    def test_a_loss_receives_a_float(self):
        class Total(autograd.Operator):
            def forward(self, x):
                self.x = x
                return singa_wrap.SumAll(x)

            def backward(self, dy):
                assert type(dy) is float
                dx = self.x.Clone()
                dx.SetFloatValue(dy)
                return dx

        weight = parameter(X)
        assert_holds(autograd.gradients(Total()(weight)[0])[id(weight)], np.ones((3, 4)))

    def test_a_built_in_operator_can_be_extended(self):
        class Reversing(autograd.Tanh):
            def backward(self, dy):
                return singa_wrap.MultFloat(super().backward(dy), -1)

        weight = parameter([0.5])
        assert_holds(autograd.gradients(Reversing()(weight)[0])[id(weight)], [np.tanh(0.5) ** 2 - 1])

    def test_an_instance_that_is_called_twice_keeps_both_calls(self):
        op, a, b = SumAndProduct(1), parameter([2.0]), parameter([5.0])
        _, first = op(a, b)
        _, second = op(first, a)
        assert_holds(autograd.gradients(second)[id(a)], [20])

    def test_a_gradient_of_the_wrong_shape_is_named(self):
        class Careless(autograd.Operator):
            def forward(self, x):
                return singa_wrap.SumAll(x)

            def backward(self, dy):
                return singa_wrap.Tensor([2])

        with pytest.raises(ln.GradientError, match=r"Careless.backward\(\).*\(3, 4\).*\(2,\)"):
            autograd.gradients(Careless()(parameter(X))[0])


def test_the_older_names_of_layers():
    names = (
        "Linear Conv2d SeparableConv2d BatchNorm2d Pooling2d MaxPool2d AvgPool2d MaxPool1d AvgPool1d RNN_Base RNN LSTM"
    )
    assert all(getattr(autograd, name) is getattr(layer, name) for name in names.split())
    assert all(hasattr(autograd, name) for name in autograd.__all__)


def test_only_the_operator_of_the_squared_error_repeats_its_target(reference, training):
    column = Y[:, :1]
    (loss,) = autograd.MeanSquareError(of(column))(of(X))
    assert_holds(loss, [((X - column) ** 2).mean()])
    assert_holds(tensor.from_raw_tensor(loss.creator.backward()), 2 * (X - column) / X.size)
    with pytest.raises(AssertionError, match="of one shape"):
        autograd.mse_loss(of(X), of(column))
