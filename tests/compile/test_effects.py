"""What a function does in Python, a graph cannot repeat: it must be captured again, or raise."""

import itertools
import queue
import random
from types import SimpleNamespace

import numpy as np
import pytest
from support.training import assert_close, counted

import lionet as ln
from lionet import data, nn

pytestmark = pytest.mark.usefixtures("reference")


def filled_queue():
    waiting = queue.Queue()
    for number in range(9):
        waiting.put(number)
    return waiting


def advanced(counter):
    counter.count += 1
    return counter.count


def seeded_numpy():
    np.random.seed(0)


SOURCES = {  # how to make each, and to take its next number
    "next": (itertools.count, lambda source: next(source)),
    "slice of an iterator": (itertools.count, lambda source: sum(itertools.islice(source, 1))),
    "generator": (lambda: (number for number in range(9)), lambda source: source.send(None)),
    "queue": (filled_queue, lambda source: source.get()),
    "list": (lambda: [1, 2, 3, 4], lambda source: source.pop()),
    "counter": (lambda: SimpleNamespace(count=0), advanced),
    "NumPy's generator": (lambda: np.random.default_rng(0), lambda source: source.random()),
    "np.random": (seeded_numpy, lambda _: np.random.rand()),
    "random": (lambda: random.seed(0), lambda _: random.random()),
    "loader": (
        lambda: data.Loader((np.arange(99.0),), batch_size=99, shuffle=True, seed=0),
        lambda source: max(source)[0][0],
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_numbers_taken_on_the_host_are_fresh_at_each_call(name):
    make, take = SOURCES[name]
    source = make()
    expected = [float(take(source)) for _ in range(4)]
    source = make()
    step = ln.compile(lambda x: x * take(source))
    assert_close([step(ln.ones((), ln.float64)).item() for _ in range(4)], expected)
    assert len(set(expected)) == 4


def test_an_effect_at_every_call_is_reported():
    log = []
    step = ln.compile(lambda: log.append(0))
    with pytest.warns(ln.RecompileWarning, match="effect in Python.* log changed"):
        for _ in range(8):
            step()
    assert len(log) == 8


def test_printing_to_a_file_costs_no_capture(tmp_path):
    with (tmp_path / "log").open("w") as log:
        step, captures = counted(lambda: print("captured", file=log))
        step(), step()
    assert (captures(), (tmp_path / "log").read_text()) == (1, "captured\n")


def test_each_call_returns_a_container_of_its_own():
    step = ln.compile(lambda: ([1], {1}))
    first = step()
    first[0].append(2), first[1].add(2)
    assert step() == ([1], {1})


class StartsFromFirstBatch(nn.Layer):
    def __init__(self):
        self.lazy, self.total, self.started = nn.Linear(1), nn.State(ln.zeros(2)), None

    def forward(self, x):
        if not self.started:
            self.total.assign(x)
            self.started = True
        self.total += 1
        return self.total + 0 * self.lazy(x)


class CountsCalls(nn.Layer):
    def initialize(self, x):
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x + self.calls


class KeepsLog(nn.Layer):
    def initialize(self, x):
        self.log = []

    def forward(self, x):
        self.log.append(None)
        return x + len(self.log)


@pytest.mark.parametrize("cls", [StartsFromFirstBatch, CountsCalls, KeepsLog])
def test_an_effect_in_the_call_that_sets_a_layer_up_is_not_taken_for_setting_up(cls):
    step = ln.compile(cls())
    assert [step(ln.ones(2)).tolist() for _ in range(3)] == [[2, 2], [3, 3], [4, 4]]


def test_a_generator_that_a_layer_makes_for_itself():
    class Noisy(nn.Layer):
        def initialize(self, x):
            self.rng = np.random.default_rng(0)

        def forward(self, x):
            return x * self.rng.random()

    step = ln.compile(Noisy())
    assert_close([step(ln.ones((), ln.float64)).item() for _ in range(3)], np.random.default_rng(0).random(3))


def test_setting_up_costs_no_second_capture():
    class Block(nn.Layer):
        def __init__(self):
            self.width, self.parts = 0, []

        def initialize(self, x):
            self.width = x.shape[1]
            self.parts += [nn.Linear(self.width), nn.BatchNorm1d()]

        def forward(self, x):
            return self.parts[1](self.parts[0](x))

    step, captures = counted(nn.Sequential(Block(), Block()))
    assert ([step(ln.ones((2, 3))).shape for _ in range(3)], captures()) == ([(2, 3)] * 3, 1)


def test_initialize_sees_what_the_function_has_written_so_far():
    class Remember(nn.Layer):
        def initialize(self, x):
            self.first = nn.State(x)

        def forward(self, x):
            return self.first

    count, layer = nn.State(0), Remember()

    @ln.compile
    def step():
        count.assign(count + 1)
        return layer(count)

    assert ([step().item() for _ in range(3)], count.item()) == ([1, 1, 1], 3)


def test_initialize_cannot_write_to_what_the_function_has_read():
    class Reset(nn.Layer):
        def initialize(self, x):
            count.assign(5)

        def forward(self, x):
            return x

    count, layer = nn.State(0), Reset()
    with pytest.raises(ln.CaptureError, match="had already used"):
        ln.compile(lambda: layer(count + 1))()
    assert count.item() == 0


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_tensor_kept_on_an_attribute_raises_and_is_taken_back(is_lazy):
    class Keeper(nn.Layer):
        def forward(self, x):
            self.last = x * 2
            return x

    class LazyKeeper(Keeper):
        def initialize(self, x):
            self.last = None

    layer = LazyKeeper() if is_lazy else Keeper()
    layer.last = None
    with pytest.raises(ln.CaptureError, match=r"kept a tensor in \w*Keeper.last"):
        ln.compile(layer)(ln.ones(2))
    assert layer.last is None


def test_a_kept_constant_gets_its_elements():
    cache = {}

    def masked(x):
        if "mask" not in cache:
            cache["mask"] = ln.tril(ln.ones((2, 2)))
        return x * cache["mask"]

    step, captures = counted(masked)
    assert [step(ln.ones((2, 2))).tolist() for _ in range(4)] == [cache["mask"].tolist()] * 4 == [[[1, 0], [1, 1]]] * 4
    assert captures() == 2


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branched on the value"),
        (lambda x: x.sum().item(), "read the value"),
        (lambda x: np.asarray(x), "read the elements"),
        (lambda x: x[x > 0], "shape depends on data"),
        (lambda x: ln.unique(x), "shape depends on data"),
        (lambda x: nn.Linear(2)(x), "Linear was created inside"),
        (lambda x: nn.Parameter(x), "Parameter was created inside"),
        (lambda x: ln.seed(0), "seed cannot be called"),
        (lambda x: x.to("cpu"), "one device"),
        (lambda x: (row for row in x), "returned a generator"),
        (lambda x: SimpleNamespace(y=x * 2), "returned a SimpleNamespace"),
    ],
)
def test_what_a_graph_cannot_hold_raises(function, words):
    x = ln.tensor([1.0, -2.0])
    with pytest.raises(ln.CaptureError, match=words):
        ln.compile(function)(x)
    assert (x + 1).tolist() == [2, -1]


def test_changing_a_container_that_was_passed_raises():
    with pytest.raises(ln.CaptureError, match="changed a list"):
        ln.compile(lambda items: items.append(items[0] * 2))([ln.ones(1)])
