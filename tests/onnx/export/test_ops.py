"""Every op in the table, in onnxruntime against its own reference."""

import numpy as np
import pytest
from support.drawing import draw_inputs, exact, op_cases
from support.exported import drawn

import lionet as ln
from lionet._engine.core.dispatch import apply

REFUSED = ("ConvWeightGrad", "Unpool", "GatherArgmax", "SplitMix64")
TYPES = (ln.bool, ln.uint8, ln.int32, ln.int64, ln.float16, ln.float32)


@pytest.mark.parametrize(("op", "sample"), op_cases(lambda cls: cls.__name__ not in (*REFUSED, "Iota")))
def test_each_op_in_each_type(op, sample, exported):
    if op.name == "Cast" and op.dtype == ln.bfloat16:
        op = type(op)(ln.float32)
    for dtype in (each for each in op.accepts if each in TYPES):
        inputs = [exact(x) for x in draw_inputs(np.random.default_rng(0), sample, dtype)]
        is_half = ln.float16 in (dtype, getattr(op, "dtype", dtype))
        exported(op, *inputs, free_axes={}).check(op, *inputs, tolerance=4e-3 if is_half else 1e-5, imported=False)


@pytest.mark.parametrize(
    ("op", "sample"), op_cases(lambda cls: cls.__name__ in ("BatchNorm", "LayerNorm", "Recurrent"))
)
def test_outputs_that_the_operator_lacks_are_decomposed(op, sample, exported):
    inputs = [exact(x) for x in draw_inputs(np.random.default_rng(0), sample, ln.float32)]
    exported(lambda *xs: apply(op, *xs), *inputs, free_axes={}).check(lambda *xs: apply(op, *xs), *inputs)


@pytest.mark.parametrize(("op", "sample"), op_cases(lambda cls: cls.__name__ in REFUSED))
def test_the_others_are_refused_by_name(op, sample, exported):
    inputs = [exact(x) for x in draw_inputs(np.random.default_rng(0), sample, op.accepts[-1])]
    with pytest.raises(ln.UnsupportedError, match=f"no operator for:\n  {op.name}"):
        exported(op, *inputs)


EDGES = np.array([0.0, -0.0, 1e-9, -0.7, 1, -1, 2.5, -300, 3e9, np.inf, -np.inf, np.nan], np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (ln.expm1(x), ln.log1p(x), ln.trunc(x), ln.atan2(x, y)),
        lambda x, y: (x.astype(ln.uint8), x.astype(ln.int32), x.astype(ln.int64), x.astype(ln.bool), x != y),
        lambda x, y: (x % y, x.clip(-9, 9) // y, x.astype(ln.uint8) // y.astype(ln.uint8)),
    ],
)
def test_special_values(function, exported):
    x, y = EDGES[:, None], EDGES[None]
    model = exported(function, x, y, free_axes={})
    for got, expected in zip(model(x, y), function(ln.tensor(x), ln.tensor(y)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_an_empty_tensor_gets_its_shape(exported):
    assert exported(lambda x: ln.tile(x, (0, 2)), drawn(2, 2), free_axes={})(drawn(2, 2))[0].shape == (0, 4)


def written(x):
    y = x * 1
    y[:, 1::2] = 5
    y[:, -1] = x[:, 0]
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[:, -1], x[:, 1:], x[:, :-1], x[:, ::2], x[::-1, ::-3], x[:, :6], x[:, -6:], x[:, 1:-1]),
        lambda x: (x[:, -2::-2], x[:, 5:0:-1], x[:, x.shape[1] // 2 :: -1], x[:, 1 : x.shape[1] - 1 : 3]),
        lambda x: (x.mean(1), x.var((0, 1)), x.sum() / x.shape[1] ** 0.5, x.max(1), ln.logsumexp(x, 1)),
        lambda x: (x.argmax(1), x.argmin(), ln.sort(x, 1), ln.topk(x, 1, 1), ln.cumsum(x, 1)),
        lambda x: (x.reshape(-1, 2), x.flatten(), x.reshape(len(x), -1), ln.tile(x, (2, 3, 1)), ln.repeat(x, 2, 1)),
        lambda x: (ln.tril(x @ x.mT), ln.einsum("btd,bsd->bts", x, x), ln.eye(x.shape[1])),
        lambda x: (ln.arange(x.shape[1]) * x[..., 0], ln.arange(1, 2 * len(x), 2), ln.tensor(np.ones(x.shape))),
        lambda x: (ln.pad(x, [(0, 0), (2, 1), (0, 0)]), ln.concat([ln.broadcast_to(ln.ones(4), (len(x), 1, 4)), x], 1)),
        lambda x: (x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2], ln.roll(x, 1, 2), written(x)),
        lambda x: x[ln.arange(len(x)), x[..., 0].argmax(1)],
    ],
)
def test_array_functions_follow_the_sizes(function, exported):
    model = exported(function, drawn(1, 7, 4), free_axes={"input": {0: "batch", 1: "length"}})
    for shape in ((1, 1, 4), (4, 6, 4), (3, 23, 4)):
        model.check(function, ln.tensor(drawn(*shape)))
