"""A change to the Python state that a compiled function reads applies at the next call."""

import array
import collections
import contextvars
import dataclasses
import enum
import functools
import os
import threading
import typing
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support.training import counted

import lionet as ln
from lionet import nn

pytestmark = pytest.mark.usefixtures("reference")


class Settings:
    scale = 2

    @property
    def through_property(self):
        return self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: int = 2


# How to make something that holds 2, to read it, and to make it hold 3.
PLACES = {
    "attribute": (lambda: SimpleNamespace(k=2), lambda s: s.k, lambda s: setattr(s, "k", 3)),
    "new attribute": (SimpleNamespace, lambda s: getattr(s, "k", 2), lambda s: setattr(s, "k", 3)),
    "property": (Settings, lambda s: s.through_property, lambda s: setattr(s, "scale", 3)),
    "class": (lambda: type("Own", (), {"k": 2})(), lambda s: s.k, lambda s: setattr(type(s), "k", 3)),
    "slot": (Slotted, lambda s: s.scale, lambda s: setattr(s, "scale", 3)),
    "nested": (lambda: {"a": [{"k": 2}]}, lambda s: s["a"][0]["k"], lambda s: s["a"][0].update(k=3)),
    "length": (lambda: [0, 0], len, lambda s: s.append(0)),
    "set": (lambda: {0, 2}, sum, lambda s: s.add(1)),
    "key": (lambda: {Settings(): 0}, lambda s: sum(k.scale for k in s), lambda s: setattr(*s, "scale", 3)),
    "chain map": (lambda: collections.ChainMap({"k": 2}), lambda s: s["k"], lambda s: s.update(k=3)),
    "array": (lambda: np.full(1, 2), lambda s: s[0], lambda s: s.fill(3)),
    "array's shape": (lambda: np.ones((2, 3)), len, lambda s: s.resize(3, 2)),
    "large array": (lambda: np.full(1 << 18, 2), lambda s: s[77:78], lambda s: s.put(77, 3)),
    "object array": (lambda: np.array([Slotted()]), lambda s: s[0].scale, lambda s: setattr(s[0], "scale", 3)),
    "bytes": (lambda: bytearray([2]), sum, lambda s: s.append(1)),
    "Python's array": (lambda: array.array("d", [2]), sum, lambda s: s.append(1)),
    "event": (threading.Event, lambda s: 2 + s.is_set(), lambda s: s.set()),
    "context variable": (lambda: contextvars.ContextVar("k"), lambda s: s.get(2), lambda s: s.set(3)),
    "defaults": (lambda: lambda k=2: k, lambda s: s(), lambda s: setattr(s, "__defaults__", (3,))),
    "code": (lambda: lambda: 2, lambda s: s(), lambda s: setattr(s, "__code__", (lambda: 3).__code__)),
    "partial": (lambda: functools.partial(sum, [2]), lambda s: s(), lambda s: s.args[0].append(1)),
}


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("name", PLACES)
def test_a_changed_value_applies_at_the_next_call(name, is_argument):
    make, read, change = PLACES[name]
    holder, x = make(), ln.ones(1)
    is_argument = is_argument and not isinstance(holder, np.ndarray)  # which would arrive as a tensor
    step, captures = counted((lambda x, given: x * read(given)) if is_argument else (lambda x, _: x * read(holder)))
    second = holder if is_argument else None
    assert ([step(x, second).item() for _ in range(3)], captures()) == ([2, 2, 2], 1)
    change(holder)
    assert ([step(x, second).item() for _ in range(3)], captures()) == ([3, 3, 3], 2)


@pytest.mark.parametrize("expression", ["SCALE", "globals()['SCALE']", "eval('SCALE')"])
def test_a_global_that_a_called_function_reads(expression):
    namespace = {"SCALE": 2}
    read = eval(f"lambda: {expression}", namespace)
    step = ln.compile(lambda x: x * read())
    assert step(ln.ones(())).item() == 2
    namespace["SCALE"] = 3
    assert step(ln.ones(())).item() == 3


def holders_of(settings):
    """Objects whose `scale()` is that of the settings."""

    @dataclasses.dataclass
    class Record:
        x: ln.Tensor

        def scale(self):
            return settings.scale

    class Pair(typing.NamedTuple):
        x: ln.Tensor
        scale = Record.scale

    class Mode(enum.StrEnum):
        PLAIN = "plain"
        scale = Record.scale

    class Dispatching:
        dispatch = functools.singledispatchmethod(lambda self, _: settings.scale)

        def scale(self):
            return self.dispatch(0)

    class Base:
        def __init__(self):
            self.factor = settings.scale

    class Made(Base):
        def __init__(self):
            super().__init__()

    vectorized = np.vectorize(lambda _: settings.scale)
    return {
        "dataclass": Record(ln.ones(())),
        "named tuple": Pair(ln.ones(())),
        "enumeration": Mode.PLAIN,
        "metaclass": type("Meta", (type,), {"scale": Record.scale})("Own", (), {}),
        "dispatch": Dispatching(),
        "constructor": SimpleNamespace(scale=lambda: Made().factor),
        "vectorized": SimpleNamespace(scale=lambda: int(vectorized(0))),
    }


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize(
    "name", ["dataclass", "named tuple", "enumeration", "metaclass", "dispatch", "constructor", "vectorized"]
)
def test_a_value_that_only_a_method_reads(name, is_argument):
    settings, x = SimpleNamespace(scale=2), ln.ones(())
    holder = holders_of(settings)[name]
    step = ln.compile((lambda x, given: x * given.scale()) if is_argument else (lambda x, _: x * holder.scale()))
    for settings.scale in (2, 2, 2, 3):
        assert step(x, holder if is_argument else None).item() == settings.scale


def test_what_a_constructor_only_fills_in_costs_no_capture():
    @dataclasses.dataclass
    class Output:
        loss: ln.Tensor

    class Trainer:
        FACTOR = 2

        def __init__(self):
            self.batches = iter(range(9))
            self.loss = next(self.batches)

        def step(self, x):
            return Output(x * Trainer.FACTOR)

    trainer = Trainer()
    step, captures = counted(trainer.step)
    for number in range(3):
        trainer.loss = step(ln.tensor(number)).loss.item()
        assert trainer.loss == 2 * number
    assert captures() == 1


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass_with_slots_is_taken_apart(frozen):
    batch = dataclasses.make_dataclass("Batch", ["x", "scale"], slots=True, frozen=frozen)
    step, captures = counted(lambda given: batch(given.x * given.scale, 1))
    results = [step(batch(ln.tensor(number), 2)) for number in range(3)]
    assert ([(each.x.item(), each.scale) for each in results], captures()) == ([(0, 1), (2, 1), (4, 1)], 1)


@pytest.mark.parametrize("read", [lambda: os.environ["TEST_SCALE"], lambda: os.getenv("TEST_SCALE")])
def test_an_environment_variable(read, monkeypatch):
    step = ln.compile(lambda x: x * int(read()))
    for scale in (2, 3):
        monkeypatch.setenv("TEST_SCALE", str(scale))
        assert step(ln.ones(())).item() == scale


def test_a_view_of_a_dict():
    weights = {"a": 2}
    values = weights.values()
    step = ln.compile(lambda x: x * sum(values))
    assert step(ln.ones(())).item() == 2
    weights["a"] = 3
    assert step(ln.ones(())).item() == 3


def test_a_layer_whose_code_is_replaced():
    class Double(nn.Layer):
        def forward(self, x):
            return x * 2

    class Triple(nn.Layer):
        def forward(self, x):
            return x * 3

    layer, x = Double(), ln.ones(())
    compiled = ln.compile(layer)
    assert compiled(x).item() == 2
    layer.__class__ = Triple
    assert compiled(x).item() == 3
    Triple.forward = lambda self, x: x * 4
    assert compiled(x).item() == 4


def test_a_layer_and_an_optimiser_that_come_from_a_cache():
    @functools.cache
    def parts():
        net = nn.Sequential(nn.LeakyReLU(0.5), nn.Linear(1, bias=False))
        net.load_state_dict({"1.weight": np.zeros((1, 1))})
        return net, ln.optim.SGD(net, lr=1)

    net, optimizer = parts()
    step = ln.compile(lambda x: parts()[1].minimize(parts()[0](x).sum()))
    weights = []
    for slope, limit in [(0.5, None), (0.5, None), (2, None), (2, 0.25)]:
        net[0].negative_slope, optimizer.clip_value = slope, limit
        step(-ln.ones((1, 1)))
        weights.append(net[1].weight.item())
    assert weights == [0.5, 1, 3, 3.25]


def test_what_the_function_never_reads_costs_no_capture():
    run = SimpleNamespace(scale=2.5, seen=0)
    step, captures = counted(lambda x: x * run.scale)
    for count in range(3):
        run.seen, run.scale = count, float("2.5")
        assert step(ln.ones(())).item() == 2.5
    assert captures() == 1


def test_going_back_to_an_earlier_setting_reuses_its_capture():
    dropout = nn.Dropout(0.5)
    step, captures = counted(dropout)
    for training in (True, False) * 3:
        dropout.train(training)
        assert set(step(ln.ones(64)).tolist()) == ({0, 2} if training else {1})
    assert captures() == 2


def test_arguments_that_compare_equal_are_told_apart():
    step = ln.compile(lambda number: ln.tensor(number))
    assert [step(number).dtype for number in (1, 1.0, True)] == [ln.int64, ln.float32, ln.bool]
    assert [np.signbit(step(zero).item()) for zero in (0.0, -0.0)] == [False, True]


def test_repeated_captures_are_reported_once_with_their_cause():
    run = SimpleNamespace(scale=0)
    step = ln.compile(lambda x: x * run.scale)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for run.scale in range(40):
            assert step(ln.ones(())).item() == run.scale
    (warning,) = caught
    assert (warning.category, warning.filename) == (ln.RecompileWarning, __file__)
    assert "run.scale changed from 6 to 7" in str(warning.message)


def test_ever_new_shapes_are_reported():
    step = ln.compile(lambda x: x.sum())
    with pytest.warns(ln.RecompileWarning, match=r"called with \(float32\[7\]\)"):
        assert [step(ln.ones(size)).item() for size in range(8)] == list(range(8))


def test_debugging_recapture_prints_each_cause(monkeypatch, capsys):
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    layer = nn.LeakyReLU()
    step = ln.compile(layer)
    step(ln.ones(2))
    step(ln.ones(2))
    layer.eval()
    step(ln.ones(2))
    assert capsys.readouterr().err.splitlines() == [
        "lionet: capturing LeakyReLU() because it was called with (float32[2])",
        "lionet: capturing LeakyReLU() because LeakyReLU.training changed from True to False",
    ]


def test_debugging_eager_runs_the_function_itself(monkeypatch):
    monkeypatch.setenv("LIONET_DEBUG", "eager")
    weight = nn.Parameter(ln.ones(2, device="cpu"))
    assert ln.compile(lambda x: (x * weight).sum().item())(np.array([1.0, 2.0])) == 3


def test_a_tensor_of_pytorchs_is_an_argument_like_an_array(monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    total, x = ln.compile(ln.sum), torch.ones(3)
    assert total(x).item() == 3
    capsys.readouterr()
    x += 1
    assert (total(x).item(), total(x * 2).item()) == (6, 12)
    assert not capsys.readouterr().err
