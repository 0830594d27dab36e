"""Bad input gets a quick error that names the cause, and leaves the process usable."""

import inspect
import itertools
import math
import pickle

import numpy as np
import pytest

import lionet as ln

TOO_LARGE = (ln.OutOfMemoryError, ln.ShapeError)
HUGE = 10**13


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("x + ln.ones(4)", ln.ShapeError, r"Add cannot broadcast shapes \(2, 3\) and \(4,\)"),
        ("x @ x", ln.ShapeError, r"matmul needs .* \(2, 3\) and \(2, 3\)"),
        ("x.reshape(4, -1)", ln.ShapeError, "6 elements"),
        ("x.sum(2)", ln.ShapeError, "axis 2 is out of range"),
        ("x.sum((0, -2))", ln.ShapeError, "twice"),
        ("x[:0].max()", ln.ShapeError, "Max needs elements"),
        ("x.transpose(0)", ln.ShapeError, "each axis once"),
        ("x.item()", ln.ShapeError, "one element"),
        ("bool(x)", ln.ShapeError, "one element"),
        ("x.assign([1, 2])", ln.ShapeError, r"\(2,\) to a place of shape \(2, 3\)"),
        ("ln.concat([x, x.T])", ln.ShapeError, "differ only along axis 0"),
        ("ln.zeros(-1)", ln.ShapeError, "negative"),
        ("ln.zeros((1,) * 33)", ln.ShapeError, "32 axes"),
        ("ln.tensor([[1], [2, 3]])", ln.ShapeError, "differ in length"),
        ("ln.einsum('ij,ij', x, x.T)", ln.ShapeError, "two lengths"),
        ("ln.pad(x[:0], 1, 'edge')", ln.ShapeError, "no elements"),
        ("ln.einsum('ij->k', x)", ln.ArgumentError, "output"),
        ("ln.arange(0, 1, 0)", ln.ArgumentError, "step"),
        ("ln.tensor([2]) ** -1", ln.ArgumentError, "integers have no power"),
        ("ln.tensor('text')", ln.DTypeError, "str"),
        ("ln.tensor([1j])", ln.DTypeError, "complex"),
        ("ln.tensor([1], requires_grad=True)", ln.DTypeError, "floating-point"),
        ("ln.zeros(2.5)", ln.DTypeError, "integer"),
        ("ln.Tensor([1])", ln.DTypeError, "ln.tensor"),
        ("x.astype('int16')", ln.DTypeError, "choose from"),
        ("x.astype(None)", ln.DTypeError, "choose from"),
        ("x & x", ln.DTypeError, "And takes .* float32"),
        ("x + 10**400", ln.DTypeError, "does not fit"),
        ("x + None", ln.DTypeError, "NoneType"),
        ("ln.one_hot([0, 5], 3)", ln.BoundsError, "label 5 at position 1 .* from 0 to 2"),
        ("x.to('gpu')", ln.DeviceError, "no device 'gpu'"),
        ("x.to('cpu') + x.to('reference')", ln.DeviceError, "on cpu and on reference"),
        ("x.backward()", AttributeError, "ln.grad"),
        ("x.requires_grad_()", AttributeError, "requires_grad=True"),
        ("x.unsqueeze(0)", AttributeError, "ln.expand_dims"),
        ("x[None].transpose(1, 2)", ln.ShapeError, r"swapaxes\(1, 2\)"),
        ("ln.zeros(2, 3)", ln.DTypeError, r"ln.zeros\(\(2, 3\)\)"),
        ("x.to(ln.float16, ln.float64)", ln.ArgumentError, "a device and a type"),
        ("ln.pad(x, 1, constant_values=(1, 2))", ln.DTypeError, "one number"),
        ("x.var(ddof='1')", ln.DTypeError, "ddof"),
        ("ln.grad(x.sum(), ln.nn.ReLU())", ln.DTypeError, r"parameters\(\)"),
    ],
)
def test_messages(source, error, words, device):
    x = ln.ones((2, 3))
    with pytest.raises(error, match=words):
        eval(source)
    assert x.sum().item() == 6


def test_an_error_names_the_callers_line_and_survives_pickling(reference):
    with pytest.raises(ln.ShapeError) as caught:
        ln.ones(2) + ln.ones(3)
    assert str(caught.value).splitlines()[-1].split(None, 1) == [
        f"test_bad_input.py:{caught.tb.tb_lineno}",
        "ln.ones(2) + ln.ones(3)",
    ]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("size", [HUGE, 2**63, 10**30])
@pytest.mark.parametrize(
    "source",
    [
        *("ln.zeros(n).sum()", "ln.zeros((n, 0, n))", "ln.arange(n)", "ln.linspace(0, 1, n)", "ln.eye(n)"),
        *("ln.broadcast_to(x, (n, 2, 3)).max()", "ln.tile(x, n)", "ln.repeat(x, n)", "ln.repeat(x, [n, 1], 0)"),
        *("ln.one_hot([1], n)", "ln.diag(x[0], n)", "ln.split(x[:0], n)", "ln.tensor(range(n))"),
        *("ln.random.normal(n)", "ln.random.permutation(n)", "ln.compile(lambda x: ln.tile(x, n))(x)"),
    ],
)
def test_absurd_sizes(source, size, device):
    with pytest.raises(TOO_LARGE):
        eval(source, {"ln": ln, "n": size, "x": ln.ones((2, 3))})


def test_absurd_results_of_modest_inputs(device):
    column = ln.ones((10**7, 1))
    for attempt in (
        lambda: column + column.T,
        lambda: column @ column.T,
        lambda: ln.pad(column, 10**7),
        lambda: ln.pad(column, 10**7, "wrap"),
        lambda: ln.tensor(np.broadcast_to(0.0, HUGE)),
    ):
        with pytest.raises(TOO_LARGE):
            attempt()
    assert ln.diff(ln.ones(3), HUGE).shape == (0,)


def public_functions():
    functions = {name: getattr(ln, name) for name in ln.__all__} | {n: getattr(ln.random, n) for n in ln.random.__all__}
    modules = ("lionet._array", "lionet.random")
    return [f for f in dict.fromkeys(functions.values()) if inspect.isfunction(f) and f.__module__.startswith(modules)]


@pytest.mark.parametrize("function", public_functions(), ids=lambda function: function.__name__)
def test_any_arguments_give_a_result_or_one_of_our_errors(function, reference):
    tensors = [ln.ones((2, 3)), ln.ones((0, 2)), ln.tensor(1), ln.tensor([True, False])]
    others = [None, "ij", -1, 0, 2, HUGE, -(10**30), 0.5, math.nan, (), (1, 0), [[1], [2, 3]], {}]
    signature, wrong = inspect.signature(function), {}
    calls = [args for count in (1, 2) for args in itertools.product(tensors + others, repeat=count)]
    calls += itertools.product([tensors[0], 2], [tensors[0], 1, (1, 0)], tensors + others)
    for args in calls:
        try:
            signature.bind(*args)
        except TypeError:
            continue
        try:
            function(*args)
        except ln.LionetError:
            pass
        except Exception as error:
            wrong.setdefault(repr(error)[:40], f"{args}: {error!r}")
    assert not wrong, "\n".join(wrong.values())
