"""Branches and loops that data decides give under `ln.compile` what they give eagerly."""

import numpy as np
import pytest
from support.compare import assert_close
from support.onnx_models import assert_agrees, floats, model_of, runtime

import lionet as ln
from lionet._optim.accumulation import GradientAccumulator

YES, NO, X = np.array(True), np.array(False), floats(4, 3)


def branching(first, second, inputs="", **constants):
    """A model whose branches compute `u` and `v` from `x`."""
    text = f"""g (float[n,m] x, bool c{inputs}) => (float[a,b] y) {{y = If(c) <
        then_branch = p () => (float[a,b] u) {{{first}}}, else_branch = q () => (float[a,b] v) {{{second}}}>}}"""
    return model_of(text, **constants)


def assert_follows(model, *calls):
    compiled = ln.compile(ln.onnx.load(model))
    for inputs in calls:
        assert_agrees(compiled(*inputs), runtime(model)(*inputs))
    return compiled


def test_each_branch_may_fit_only_its_own_shapes():
    model = branching("u = MatMul(x, w)", "v = MatMul(x, k)", w=floats(3, 2), k=floats(5, 2))
    compiled = assert_follows(model, (X, YES), (floats(4, 5), NO), (-X, YES))
    with pytest.raises(ln.LionetError, match=r"chose a branch that does not fit.*node 'v' \(MatMul\)"):
        compiled(X, NO)
    with pytest.raises(ln.ShapeError, match=r"node 'u' \(MatMul\)"):
        compiled(floats(4, 7), YES)


def test_branches_of_different_shapes_are_refused():
    with pytest.raises(ln.CaptureError, match=r"shapes \(4, 3\) and \(3, 4\).*uncompiled"):
        ln.compile(ln.onnx.load(branching("u = Neg(x)", "v = Transpose(x)")))(X, YES)


@pytest.mark.parametrize(
    "nodes",
    [
        "u = Gather(x, i)",
        "k = Unsqueeze(i, one) u = GatherND(x, k)",
        "k = Unsqueeze(i, one) u = ScatterND(x, k, x)",
        "k = Unsqueeze(i, one) e = Expand(k, size) u = GatherElements(x, e)",
        """yes = Greater(i, low) first = Gather(yes, zero) u = If(first) <
            then_branch = r () => (float[a,b] s) {s = Gather(x, i)},
            else_branch = t () => (float[a,b] z) {z = Abs(x)}>""",
    ],
)
def test_only_the_chosen_branch_checks_its_indices(nodes):
    model = branching(nodes, "v = Neg(x)", ", int64[4] i", one=[1], size=[4, 3], zero=0, low=-1)
    good, bad = np.array([3, 1, 0, 2]), np.array([3, 1 << 40, 0, 2])
    compiled = assert_follows(model, (X, NO, bad), (X, YES, good))
    with pytest.raises(ln.BoundsError):
        compiled(X, YES, bad)


def test_the_other_branch_leaks_no_nan_through_weights_of_its_own():
    first = "w = Constant<value = float[3,1] {0.3, 0.7, 1.1}>() h = MatMul(x, w) u = Log(h)"
    second = "w = Constant<value = float[3,1] {0.2, 0.1, 0.4}>() v = MatMul(x, w)"
    layer, x = ln.onnx.load(branching(first, second)), -abs(X)
    x[0] = 0
    y, gradients = ln.compile(lambda x, c: (y := layer(x, c), ln.grad(y.sum(), layer.parameters())))(x, NO)
    assert_close(y, x @ np.float32([[0.2], [0.1], [0.4]]))
    assert_close(gradients["w"], np.zeros((3, 1)))
    assert_close(gradients["w#2"], x.sum(0)[:, None])


def nested_weights():
    """`k` is used in one branch, `w` in a branch within the other, `early` only through that, and `gain` always."""
    text = """g (float[4,3] x, bool c, bool d) => (float[4,3] y) {g = Mul(x, gain)  e = MatMul(x, early)  y = If(c) <
        then_branch = p () => (float[4,3] u) {u = If(d) <
            then_branch = r () => (float[4,3] s) {h = MatMul(e, w) s = Add(h, g)},
            else_branch = t () => (float[4,3] z) {z = Neg(g)}>},
        else_branch = q () => (float[4,3] v) {v = MatMul(g, k)}>}"""
    return ln.onnx.load(model_of(text, gain=floats(3), **dict.fromkeys(("early", "w", "k"), floats(3, 3))))


@pytest.mark.parametrize("accumulates", [False, True])
def test_an_update_skips_the_weights_of_the_other_branch(accumulates, reference):
    def trained(wrap):
        layer = nested_weights()
        adam = ln.optim.AdamW(layer, lr=0.1, weight_decay=0.3, clip_norm=1)
        sums = GradientAccumulator(adam, None)
        use = (lambda loss: sums.add(loss, ln.ones(()))) if accumulates else adam.minimize
        step, names = wrap(lambda x, c, d: use(ln.sin(layer(x, c, d)).sum())), set()
        for number, (c, d) in enumerate([(YES, YES), (YES, NO), (NO, YES), (YES, NO), (NO, NO), (YES, YES)], 1):
            names.update(step(X, c, d) or ())
            if accumulates and number % 2 == 0:
                sums.apply(names, ln.tensor(2.0))
                names = set()
        return layer.state_dict() | adam.state_dict()

    eager, compiled = trained(lambda step: step), trained(ln.compile)
    assert [eager[f"{name}.step"] for name in ("early", "w", "k")] == [2, 2, 2]
    assert compiled.keys() == eager.keys()
    for name, value in eager.items():
        assert_close(compiled[name], value.numpy(), tolerance=1e-5, note=name)


def test_only_the_chosen_branch_moves_statistics_and_the_generator(reference):
    ones, zeros = np.ones(3, np.float32), np.zeros(3, np.float32)
    first = "h = BatchNormalization(x, gain, shift, mean, var) u = Dropout(h)"
    model = branching(first, "v = Dropout(x)", gain=ones, shift=zeros, mean=zeros, var=ones)
    results = []
    for prepare in (lambda layer: layer, ln.compile):
        layer = ln.onnx.load(model).train()
        run = prepare(layer)
        ln.seed(0)
        results.append([run(X, c).numpy() for c in (NO, YES, NO)])
        assert_close(layer.state_dict()["mean"], 0.1 * X.mean(0), tolerance=1e-5)
    assert_close(np.stack(results[1]), np.stack(results[0]), tolerance=1e-5)


def test_branches_may_give_sequences_and_shapes(reference):
    text = """g (float[4,3] x, bool c) => (float[a,b] y) {parts, size = If(c) <
        then_branch = p () => (seq(float) u, int64[2] s) {u = SequenceConstruct(x, x) s = Shape(x)},
        else_branch = q () => (seq(float) v, int64[2] t) {n = Neg(x) v = SequenceConstruct(x, n) t = Shape(n)}>
        last = SequenceAt(parts, one)  y = Reshape(last, size)}"""
    assert_follows(model_of(text, one=1), (X, YES), (X, NO))


LOOP = """g (float[4,3] x, bool c) => (float[4,3] y) {y = Loop(most, c, x)
    <body = b (int64 i, bool going, float[4,3] h) => (bool again, float[4,3] next) {
        next = Mul(h, rate)  top = ReduceMax<keepdims = 0>(next)  again = Less(top, bound)}>}"""


def test_data_may_end_a_counted_loop_early(reference):
    model = model_of(LOOP, most=5, rate=np.float32([2.1, 2.2, 2.3]), bound=np.float32(10))
    assert_follows(model, (X, YES), (X, NO), (X * 20, YES), (X / 1000, YES))
    layer = ln.onnx.load(model)
    gradient = ln.compile(lambda x, c: ln.grad(layer(x, c).sum(), layer.parameters())["rate"])
    assert_close(gradient(abs(X) * 1e37, YES) / 1e37, abs(X).sum(0), tolerance=1e-5)  # later turns would overflow


def test_a_loop_that_only_data_ends_is_refused(reference):
    layer = ln.onnx.load(model_of(LOOP, most=2**63 - 1, rate=np.float32(2), bound=np.float32(10)))
    assert layer(X, YES).max().item() >= 10
    with pytest.raises(ln.CaptureError, match="data decides when it ends"):
        ln.compile(layer)(X, YES)
