"""An axis is free only where the file is right at every length, and is fixed wherever the code branched on it."""

import builtins
import contextlib
import functools
import json
import math
import operator
import struct
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from math import sqrt

import numpy as np
import pytest
from support.exported import Exported, drawn, tokens
from support.onnx_models import model_of, runtime

import lionet as ln
from lionet import nn
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("reference")

LENGTHS = (1, 2, 3, 5, 8, 37, 64, 101, 600)
TABLE = drawn(600, 4)


def swallowing(x):
    with contextlib.suppress(BaseException):
        return x * [1, 2, 3][int(x.shape[1]) // 100]
    return x


def falling_back(x):
    try:
        return x[0].reshape(3, -1, 4).sum(1)
    except ln.ShapeError:
        return x


def padded_if_needed(x):
    if x.shape[1] % 3:
        x = ln.pad(x, [(0, 0), (0, -x.shape[1] % 3), (0, 0)])
    return x


def refusing_some_long_ones(x):
    if x.shape[1] > 100:
        assert x.shape[1] == 120
        return -x
    return x


def halving(x):
    while x.shape[1] > 16:
        x = x[:, ::2]
    return x


def matching(x):
    match x.shape:
        case (_, 37, _):
            return -x
    return x


def writing_through_a_view(x):
    weights = np.ones(x.shape[1:])
    weights[:2][0] = 0
    return x * weights


@functools.cache
def cached_scale(length):
    return 2.0 if length == 37 else 1.0


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * 2 if 100 <= x.shape[1] <= 128 else x, "branches"),
        (lambda x: -x if x.shape[1] == 37 else x, "branches"),
        (lambda x: -x if x.shape[1] == 9 else x, "branches"),
        (lambda x: -x if x.shape[1] == 1 else x, "branches"),
        (lambda x: -x if x.shape[1] > 10**9 else x, "branches"),
        (lambda x: -x if x.shape[1] in (50, 70) else x, "branches"),
        (lambda x: -x if x.shape[1] in range(100, 129) else x, "branches"),
        (lambda x: -x if x.shape[1:] == (37, 4) else x, "branches"),
        (lambda x: x if x.shape[1] % 101 else -x, "branches"),
        (lambda x: -x if len(x[0]) == 37 else x, "branches"),
        (lambda x: -x if x[0].size == 400 else x, "branches"),
        (lambda x: -x if x[0].nbytes > 4000 else x, "branches"),
        (lambda x: -x if x[:, ::2].shape[1] == 19 else x, "branches"),
        (lambda x: -x if math.sqrt(x.shape[1]) > 30 else x, "branches"),
        (lambda x: -x if np.prod(x.shape[1:]) == 148 else x, "branches"),
        (lambda x: -x if len(np.arange(x.shape[1])) == 37 else x, "branches"),
        (lambda x: -x if len(TABLE[: x.shape[1]]) == 37 else x, "branches"),
        (lambda x: x * (1 + (x.shape[1] == 37)), "branches"),
        (lambda x: x * sorted([x.shape[1], 50])[0], "branches"),
        (lambda x: x * max(x.shape[1], 50, key=abs), "branches"),
        (lambda x: x * np.minimum(x.shape[1], 50), "branches"),
        (lambda x: x[0].squeeze(), "in squeeze"),
        (lambda x: ln.cumprod(x, 1), "in cumprod"),
        (falling_back, "branches"),
        (padded_if_needed, "branches"),
        (refusing_some_long_ones, "branches"),
        (halving, "branches"),
        (matching, "branches"),
        (lambda x: sum(x[:, step] for step in range(x.shape[1])), "Python loop"),
        (lambda x: sum(x.swapaxes(0, 1)), "Python loop"),
        (lambda x: x * [1, 2][x.shape[1] // 100 % 2], "plain number"),
        (lambda x: x * len([0] * x.shape[1]), "plain number"),
        (lambda x: -x if int(x.shape[1]) == 37 else x, "branches"),
        (lambda x: -x if float(x.shape[1]) == 37 else x, "branches"),
        (lambda x: x * int(x.shape[1]) if type(x.ndim) is int else x, "plain number"),
        (lambda x: -x if operator.index(x.shape[1]) == 37 else x, "plain number"),
        (lambda x: -x if np.int64(x.shape[1]) == 37 else x, "plain number"),
        (lambda x: -x if x.shape[1] & 64 else x, "plain number"),
        (lambda x: x * struct.pack("i", x.shape[1])[1], "plain number"),
        (lambda x: x * np.hanning(x.shape[1])[:, None], "NumPy"),
        (lambda x: x * np.cumsum(np.ones(x.shape[1:]), 0), "NumPy"),
        (lambda x: F.leaky_relu(x, x.shape[1]), "plain number"),
        (swallowing, "plain number"),
        (lambda x: -x if x.shape[1] in {50, 70} else x, "as a key"),
        (lambda x: x * {(37, 4): 2}.get(x.shape[1:], 1), "as a key"),
        (lambda x: x * cached_scale(x.shape[1]), "as a key"),
        (lambda x: x * {"n37": 2}.get(f"n{x.shape[1]}", 1), "as text"),
        (lambda x: x * len(str(x.shape[1:])), "as text"),
        (lambda x: x * x.shape[1].bit_length(), "symbolic length"),
        (lambda x: x * len(json.dumps(x.shape[1])), "symbolic length"),
        (lambda x: -x if ln.arange(x.shape[1]).sum() > 999 else x, "symbolic length"),
        (writing_through_a_view, "symbolic length"),
    ],
)
def test_an_axis_is_fixed_if_the_code_branched_on_its_length(function, cause, tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.warns(UserWarning, match=f"axis 1 of 'input' is fixed at 9: .*{cause}"):
        ln.onnx.export(function, drawn(2, 9, 4), path)
    model = Exported(path)
    assert model.inputs["input"][:2] == ["batch", 9]
    model.check(function, ln.tensor(drawn(5, 9, 4)))
    with pytest.raises(Exception, match="invalid dimensions"):
        model(drawn(2, 37, 4))
    with pytest.raises(ln.UnsupportedError, match=f"'steps' cannot be free: .*{cause}"):
        ln.onnx.export(function, drawn(2, 9, 4), path, free_axes={"input": {1: "steps"}})


def test_the_error_names_the_line(exported):
    with pytest.raises(ln.UnsupportedError, match=r"test_free_axes.py:\d+\n  while x.shape\[1\] > 16:"):
        exported(halving, drawn(2, 9, 4), free_axes={"input": {1: "steps"}})


def test_a_branch_on_two_lengths_fixes_both(tmp_path):
    with pytest.warns(UserWarning, match="branches"):
        ln.onnx.export(lambda a, b: -a if len(a) == len(b) else a, (drawn(3), drawn(3)), tmp_path / "model.onnx")
    assert Exported(tmp_path / "model.onnx").inputs == {"a": [3], "b": [3]}


def checking(x):
    assert x.shape[1] <= 600, f"{x.shape[1]} steps are too many"
    if x.shape[1] == 7 or (len(x) > 50 and x.shape[1] > 50):
        raise ValueError(f"unlucky: {x.shape}")
    print("got", x.shape, f"of {x.shape[1]} steps")
    return x * 2 if isinstance(x.shape[1], int) else x


def position_codes(x):
    angles = np.arange(x.shape[1])[:, None] * np.exp(-np.arange(2.0))
    codes = np.zeros(x.shape[1:], np.float32)
    codes[:, 0::2], codes[:, 1::2] = np.sin(angles), np.cos(angles)
    return x + codes


def rows_of_the_table(count):
    return TABLE[: int(count)]


def codes_in_place(x):
    angles = np.outer(np.arange(x.shape[1]), [1, 1, 0.1, 0.1])
    kept = angles.astype(np.float64)
    angles[:, 0::2] = np.sin(angles[:, 0::2])
    angles[:, 1::2] = np.cos(angles[:, 1::2])
    return x + angles, x + kept


class Scaled(nn.Layer):
    def forward(self, x):
        return self.scaled(x) + rows_of_the_table(x.shape[1])

    @staticmethod
    def scaled(x):
        return x / float(x.shape[1]) ** 0.5


def causal(x):
    steps = x.shape[1]
    hidden = np.triu(np.ones((steps, steps)), k=1)
    hidden *= -1e9
    return (x @ x.mT + hidden).softmax(), ln.where(~np.tri(steps, dtype=bool), 0, x @ x.mT)


@pytest.mark.parametrize(
    "function",
    [
        checking,
        lambda x: (x * (x.shape[1] % 3), x * (x.shape[1] // 7), x * ((3 - x.shape[1]) // 2), x * abs(x.shape[1] - 20)),
        lambda x: (x / math.sqrt(x.shape[1]), x * np.sqrt(x.size), x * x.shape[1] ** -0.5, x * math.log(x.shape[1])),
        lambda x: (x * min(x.shape[1], 50), x * max(x.shape[1] / 8, 1), x * max(x.shape), x * round(x.shape[1] / 2)),
        lambda x: (x[:, : min(x.shape[1], 50)], x[:, : math.ceil(x.shape[1] / 3)], x[:, math.floor(0.3 * len(x[0])) :]),
        lambda x: (x[:, : x.shape[1] - 4], x[:, x.shape[1] - 2], x[:, 3 - x.shape[1] : 40 : 3], x[:, 50:2:-2]),
        lambda x: ln.pad(x, [(0, 0), (0, -x.shape[1] % 8), (0, 0)]).reshape(len(x), -1, 8, 4).mean(2),
        lambda x: (ln.roll(x, 3, 1), ln.diff(x, axis=1), ln.stack([x, ln.flip(x, 1)]), *ln.split(x, [2, 5], 1)),
        lambda x: (ln.tensor(x.shape), ln.full((len(x),), x.shape[1]), ln.arange(x.shape[1], 0, -2) / x.shape[1]),
        lambda x: ln.arange(0, 1, 1 / 2**3) * ln.arange(0.5, x.shape[1])[:, None],
        lambda x: (ln.diagonal(x @ x.mT, 0, 1, 2), F.pad(x, (0, 0, 2, 0)), x.std(1, ddof=0.5)),
        lambda x: (x + TABLE[: x.shape[1]] * 2, x / sqrt(x.shape[1]), ln.diag(x[0, :, 0], -1)),
        lambda x: F.conv1d(x.mT, TABLE[:2, :, None], stride=2, padding="same"),
        lambda x: (x.reshape(int(x.shape[0]), int(np.prod(x.shape[1:]))), x[:, : int(x.shape[1] / 2) + int("1")]),
        lambda x: tuple(x * int((4 - n) / 3) for n in x.shape),
        lambda x: x + np.tile(np.expand_dims(np.arange(x.shape[1]), 1), (1, 4)),
        lambda x: x + np.broadcast_to(np.arange(x.shape[1])[:, None], x.shape),
        lambda x: -x if type(x.shape[1]) is int else x,
        Scaled(),
        codes_in_place,
        position_codes,
        causal,
    ],
)
def test_a_free_axis_is_right_at_every_length(function, exported):
    model = exported(function, drawn(2, 9, 4), free_axes={"input": {0: "batch", 1: "length"}})
    for length in LENGTHS:
        model.check(function, ln.tensor(drawn(1 + length % 3, length, 4)), imported=length < 100)


HELPERS = """
def signed(x):
    return -x if type(x.shape[1]) is int else x

class Signer:
    def signed(self, x):
        return -x if type(x.shape[1]) is int else x
"""


@pytest.mark.parametrize(
    "source",
    [
        "def f(x): return helpers.signed(x)",
        "def f(x): return package.helpers.signed(x)",
        "def f(x): return signer.signed(x)",
        "def f(x): return helpers.Signer().signed(x)",
        "def f(x): return [signed(each) for each in (x, x)]",
        "def f(x):\n from length_helpers import signed as local\n return local(x)",
    ],
)
def test_the_type_of_a_length_is_int_however_a_helper_is_named(source, exported, monkeypatch):
    helpers, package = types.ModuleType("length_helpers"), types.ModuleType("package")
    exec(HELPERS, vars(helpers))
    package.helpers = helpers
    monkeypatch.setitem(sys.modules, "length_helpers", helpers)
    namespace = {"helpers": helpers, "package": package, "signer": helpers.Signer(), "signed": helpers.signed}
    exec(source, namespace)
    model = exported(namespace["f"], drawn(2, 9, 4), free_axes={"input": {1: "length"}})
    model.check(namespace["f"], ln.tensor(drawn(2, 5, 4)))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_windows_are_right_at_every_length(stride, exported):
    layers = nn.Conv1d(2, 3, stride=stride, padding="same"), nn.MaxPool1d(4, stride=stride, padding=1, ceil_mode=True)
    net = nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.ConvTranspose1d(2, 3, stride=stride))
    model = exported(net, drawn(1, 2, 12))
    assert model.inputs == {"input": ["batch", 2, "length"]}
    for length in (*range(2 * stride, 20), 10_001):
        model.check(net, drawn(2, 2, length))


def test_an_imported_model_keeps_the_axes_of_its_shape_arithmetic_pools_and_resizes(exported):
    text = """g (float[batch,2,steps] x) => (float[batch,2,?] y) {
        pooled = MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x)
        wide = Resize<mode="nearest">(pooled, , scales)
        shape = Shape(wide)  steps = Gather(shape, two)  real = Cast<to=1>(steps)  part = Mul(real, share)
        whole = Cast<to=7>(part)  half = Div(whole, two)  y = Slice(wide, zero, half, two)}"""
    original = model_of(text, scales=np.float32([1, 1, 2]), share=np.float32([0.7]), zero=[0], two=[2])
    model = exported(ln.onnx.load(original), drawn(1, 2, 9))
    assert model.inputs == {"x": ["batch", 2, "steps"]}
    for length in (*range(3, 45), 20_001):
        np.testing.assert_array_equal(model(drawn(2, 2, length))[0], runtime(original)(drawn(2, 2, length))[0])


def test_axes_that_the_weights_fix_are_fixed_in_silence(exported):
    net = nn.Sequential(nn.Conv1d(2, 3), nn.MaxPool1d(4), nn.Flatten(), nn.Linear(2))
    assert exported(net, drawn(1, 2, 20)).inputs == {"input": ["batch", 2, 20]}
    dense = nn.Linear(2)
    assert exported(lambda x: dense(x / np.int64(x.shape[1])), drawn(1, 5)).inputs == {"input": ["batch", 5]}


def test_an_axis_that_is_broadcast_stays_one(exported):
    model = exported(lambda x, y: x + y, drawn(3, 5), drawn(1, 5))
    assert model.inputs == {
        "x": ["batch", "length"],
        "y": [1, "length"],
    }


def test_axes_that_must_change_together_share_a_name(exported):
    def function(words, keys):
        return words.flatten()[:, None] * keys.swapaxes(1, 2).reshape(-1, 6)

    model = exported(function, tokens(2, 5), drawn(2, 3, 5, 2))
    assert model.inputs == {"words": ["batch", "length"], "keys": ["batch", 3, "length", 2]}
    model.check(function, ln.tensor(tokens(3, 4)), ln.tensor(drawn(3, 3, 4, 2)))


def test_another_thread_works_and_keeps_its_writes_during_a_trace(exported):
    table, results = TABLE, []
    compiled = ln.compile(lambda x: x * max(len(x), 2) / math.sqrt(4) + np.ones(3, np.float32))

    def work():
        nonlocal table
        table = drawn(600, 4)
        results.append((table, compiled(ln.ones(3)).tolist()))

    def function(x):
        pool.submit(work).result()
        return x * float(table.ndim)

    code = function.__code__
    with ThreadPoolExecutor(1) as pool:
        exported(function, drawn(2, 9, 4))
    assert table is results[-1][0]
    assert all(values == [2.5] * 3 for _, values in results)
    assert function.__code__ is code


def test_nothing_stays_patched_and_a_length_that_is_kept_acts_as_a_number(exported):
    before, seen = (builtins.len, builtins.min, math.sqrt, np.ones, TABLE), []
    exported(lambda x: (seen.append(x.shape[1]), x + TABLE[: x.shape[1]])[1], drawn(2, 9, 4))
    assert all(map(operator.is_, before, (builtins.len, builtins.min, math.sqrt, np.ones, TABLE)))
    assert all(ln.ones(length).numpy().shape == (length,) for length in seen)
