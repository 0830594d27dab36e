"""A compiled function gives what the eager one would, whatever it reads, and is traced again only if it must be."""

import argparse
import builtins
import collections
import contextlib
import copy
import cProfile
import dataclasses
import datetime
import enum
import functools
import gc
import importlib
import io
import itertools
import logging
import math
import operator
import pickle
import re
import sys
import threading
import time
import typing
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.training import counted

import lionet as ln
from lionet import losses, nn, optim

pytestmark = [pytest.mark.usefixtures("reference"), pytest.mark.filterwarnings("ignore::lionet.RecompileWarning")]


class Box:
    def __init__(self, value=0):
        self.value = value

    def unpacked(*args):
        return args[0].value


@dataclasses.dataclass
class Record:
    value: int = 0


def matched(box):
    match box:
        case Record(value):
            return value


def rebound(box):
    held = Box()
    for held in [box]: value = held.value  # fmt: skip  # noqa: E701
    return value


def through_a_new_object(box):
    new = Box()
    new.inner = box
    return new.inner.value


def in_a_thread(box):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: box.value).result()


NAME, TEMPLATE = "value", "{0.value}"
# Ways to read `value` that do not spell `box.value` out.
READS = {
    "computed name": lambda box: getattr(box, NAME),
    "joined name": lambda box: getattr(box, "val" + NAME[3:]),
    "aliased getattr": lambda box: next(map(getattr, [box], [NAME])),
    "attrgetter": operator.attrgetter("value"),
    "format": lambda box: int("{0.value}".format(box)),  # noqa: UP030, UP032
    "stored format": lambda box: int(TEMPLATE.format(box)),
    "vars": lambda box: vars(box)["value"],
    "dict": lambda box: sum(box.__dict__.values()),
    "repr": lambda box: int(re.findall(r"\d+", repr(box))[0]),
    "f-string": lambda box: int(f"{box}"[-2]),
    "equality": lambda box: [Record(number) for number in range(9)].index(box),
    "asdict": lambda box: dataclasses.asdict(box)["value"],
    "replace": lambda box: dataclasses.replace(box).value,
    "copy": lambda box: copy.copy(box).value,
    "deep copy": lambda box: copy.deepcopy([box])[0].value,
    "pickle": lambda box: pickle.loads(pickle.dumps(box)).value,
    "match": matched,
    "conditional": lambda box: (box if box else Box).value,
    "comprehension": lambda box: sum(each.value for each in (box,)),
    "rebound": rebound,
    "new object": through_a_new_object,
    "packed arguments": lambda box: Box.unpacked(box),
    "locals": lambda box: locals()["box"].value,
    "thread": in_a_thread,
}


@pytest.fixture(params=["alone", "under a debugger", "under a debugger and a profiler"])
def tools(request):
    """Other users of Python's hooks."""
    before, profile = sys.gettrace(), cProfile.Profile()
    if request.param != "alone":
        sys.settrace(lambda *_: None)
    with profile if "profiler" in request.param else contextlib.nullcontext():
        yield
    sys.settrace(before)


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize("name", READS)
def test_an_attribute_is_followed_however_it_is_read(name):
    box, read = Record(), READS[name]
    step = ln.compile(lambda x: x * read(box))
    for box.value in (1, 1, 1, 2, 2, 3):
        assert step(ln.ones(())).item() == box.value


def in_a_file(folder):
    path = folder / "knob"
    return lambda: int(Path(path).read_text()), lambda number: path.write_text(str(number))


def in_an_open_file(folder):
    file = io.StringIO()
    return lambda: len(file.getvalue()), lambda number: (file.seek(0), file.write("x" * number))


def in_a_file_of_numpys(folder):
    path = str(folder / "knob.npy")
    return lambda: np.load(path), lambda number: np.save(path, number)


def in_a_file_of_tensors(folder):
    path = folder / "knob.safetensors"
    return lambda: ln.load(path)["k"], lambda number: ln.save(path, {"k": ln.tensor(number)})


def in_a_cache(folder, size=None):
    settings = functools.lru_cache(size)(lambda: {"k": 0})
    return lambda: settings()["k"], lambda number: settings().update(k=number)


def in_a_cache_that_is_cleared(folder):
    box = Box()
    cached = functools.lru_cache(lambda: box.value)
    return cached, lambda number: (setattr(box, "value", number), cached.cache_clear(), cached())


def in_a_namespace(folder):
    now, others = SimpleNamespace(), [SimpleNamespace(k=number) for number in range(9)]
    return lambda: others.index(now), lambda number: setattr(now, "k", number)


def as_a_members_name(folder):
    options = argparse.Namespace()
    return lambda: sum(f"k{n}" in options for n in range(9)), lambda number: setattr(options, f"k{number}", 0)


def in_a_large_array(folder):
    bank, rows = np.zeros((1 << 21, 1)), np.array([77])
    return lambda: bank[rows].sum(), lambda number: bank.put(77, number)


def in_a_long_list(folder):
    weights = [0] * 20_000
    return lambda: max(weights), lambda number: weights.__setitem__(77, number)


def in_a_tensor_of_pytorchs(folder):
    scale = pytest.importorskip("torch").zeros(())
    return lambda: scale, scale.fill_


def in_a_thread_local(folder):
    local = threading.local()
    return lambda: local.k, lambda number: setattr(local, "k", number)


def in_a_class_that_is_called_by_another_name(folder):
    box = Box()
    makers = [type("Made", (), {"__init__": lambda self: setattr(self, "k", box.value)})]
    return lambda: makers[0]().k, lambda number: setattr(box, "value", number)


def in_a_large_array_of_a_layers(folder):
    class Scaled(nn.Layer):
        def forward(self):
            return ln.tensor(self.table[:1]).sum()

    layer = Scaled()
    layer.table = np.zeros(1 << 21)
    return layer, lambda number: layer.table.put(0, number)


def in_a_dict_of_dicts(folder):
    options = {}
    return lambda: options["loss"]["k"].value, lambda number: options.update(loss={"k": Box(number)})


def in_a_replaced_method(folder):
    box = Box()
    return lambda: [box][0].get(), lambda number: setattr(box, "get", lambda: number)


def in_a_module_that_is_imported_by_name(folder):
    return lambda: importlib.import_module(__name__).KNOB, lambda number: globals().update(KNOB=number)


def in_a_row_of_a_structured_array(folder):
    table = np.zeros(1, [("k", np.float32)])
    row = table[0]
    return lambda: row["k"], table["k"].fill


def in_an_exception(folder):
    error = ValueError()
    return lambda: error.args[0], lambda number: setattr(error, "args", (number,))


def in_a_mean_file_of_caffes(folder):
    pytest.importorskip("google.protobuf")
    path, sizes = folder / "mean.binaryproto", bytes([8, 1, 16, 1, 24, 1, 32, 1, 42, 4])
    return lambda: ln.caffe.read_mean(path).item(), lambda number: path.write_bytes(
        sizes + np.float32(number).tobytes()
    )


def in_a_replaced_tensor(folder):
    box = Box()
    return lambda: box.value, lambda number: setattr(box, "value", ln.tensor(number))


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize(
    "make",
    [
        *(in_a_file, in_an_open_file, in_a_file_of_numpys, in_a_file_of_tensors),
        *(in_a_cache, functools.partial(in_a_cache, size=4), in_a_cache_that_is_cleared, in_a_namespace),
        *(as_a_members_name, in_a_large_array, in_a_long_list, in_a_tensor_of_pytorchs, in_a_thread_local),
        *(in_a_class_that_is_called_by_another_name, in_a_large_array_of_a_layers, in_a_replaced_tensor),
        *(in_a_dict_of_dicts, in_a_replaced_method, in_a_module_that_is_imported_by_name),
        *(in_a_row_of_a_structured_array, in_an_exception, in_a_mean_file_of_caffes),
    ],
)
def test_a_value_is_followed_wherever_it_is_kept(make, tmp_path):
    read, write = make(tmp_path)
    step = ln.compile(lambda x: x * read())
    for number in (1, 2, 3):
        write(number)
        assert [step(ln.ones(())).item() for _ in range(3)] == [number] * 3


def test_a_setting_among_the_builtins_is_followed(monkeypatch):
    step = ln.compile(lambda x: x * SHARED_SCALE)  # noqa: F821
    for number in (1, 2):
        monkeypatch.setattr(builtins, "SHARED_SCALE", number, raising=False)
        assert step(ln.ones(())).item() == number


def imported_clock():
    from time import perf_counter_ns

    return perf_counter_ns()


def counting():
    counting.calls = getattr(counting, "calls", 0) + 1
    return counting.calls


CROP = ln.data.transforms.RandomCrop(1)
EVER_NEW = {
    "clock": lambda: time.perf_counter_ns(),
    "imported clock": imported_clock,
    "clock in a partial": functools.partial(time.perf_counter_ns),
    "clock in an iterator": lambda: next(iter(time.perf_counter_ns, 0)),
    "date": lambda: datetime.datetime.now().microsecond,
    "new generator": lambda: np.random.default_rng().random(),
    "generator by name": lambda: getattr(np, NAME and "random").random(),
    "function's attribute": counting,
    "transform": lambda: CROP(np.arange(256, dtype=np.uint8).reshape(16, 16, 1)).item(),
    "PyTorch's generator": lambda: sys.modules["torch"].rand(1).item(),
}


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize("name", EVER_NEW)
def test_what_is_new_at_each_call_is_not_frozen(name):
    if "PyTorch" in name:
        pytest.importorskip("torch")
    read = EVER_NEW[name]
    step = ln.compile(lambda x: x * read())
    assert len({step(ln.ones((), ln.float64)).item() for _ in range(12)}) > 6


class Mode(enum.Enum):
    SUM = "sum"


class Pair(typing.NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


class Generic(Box, typing.Generic[typing.TypeVar("Item")]):
    pass


@functools.cache
def cached_table(length):
    return np.arange(length)


@contextlib.contextmanager
def section():
    yield


def untaped(x):
    with ln.no_grad(), section(), contextlib.ExitStack():
        return x * 1


def with_a_clock_that_is_not_read(x, debug=False):
    if debug:
        print(time.time())
    return x


def with_an_import(x):
    import math

    return x * math.cos(0)


def with_a_list_for_the_while(x):
    SCRATCH.value = []
    SCRATCH.value.append(x * 1)
    (y,), SCRATCH.value = SCRATCH.value, 0
    return y


def with_a_missing_import(x):
    try:
        import no_such_package  # noqa: F401
    except ImportError:
        return x


def with_output(x):
    print("tracing", x.shape, file=sys.stderr)
    logging.getLogger("test").debug("tracing")
    LOGGER.warning("tracing %s", x.shape)
    warnings.warn("tracing", stacklevel=1)
    return x


LOGGER, LARGE, LONG = logging.getLogger("test"), np.zeros((1 << 21, 1)), [0] * 20_000
SCRATCH = Box()
UNRELATED = typing.Optional[io.BytesIO]  # noqa: UP045  # which stays in a cache of typing's
PURE = {
    "attribute that is put back": with_a_list_for_the_while,
    "math": lambda x: x * math.sqrt(np.prod(x.shape)) * np.float32(1) * np.linalg.norm(np.ones(1)),
    "NumPy": lambda x: x * np.triu(np.ones((1, 1), np.float32)).astype(float).max(),
    "builtins": lambda x: sum(x * each for each in sorted(map(abs, [-1])) if isinstance(each, int)),
    "iterators": lambda x: functools.reduce(operator.mul, itertools.chain([x], itertools.repeat(1, 2))),
    "containers": lambda x: collections.OrderedDict(a=collections.deque([x]))["a"][0] * collections.Counter("a")["a"],
    "enumeration": lambda x: x * (Mode.SUM.value == "sum") * (Mode("sum") is Mode.SUM),
    "records": lambda x: Pair(Frozen(x), Record(1)).first.value,
    "typing": lambda x: typing.cast(ln.Tensor, x),
    "strings": lambda x: x * len("{}".format(f"{1:d}")) * len(re.sub("a", "", "ab")),
    "function by name": lambda x: getattr(nn.functional, NAME and "relu")(x),
    "cache": lambda x: x * cached_table(2)[1],
    "context managers": untaped,
    "branch that is not taken": with_a_clock_that_is_not_read,
    "import": with_an_import,
    "missing import": with_a_missing_import,
    "output": with_output,
    "version": lambda x: x * (sys.version_info >= (3,)) * (sys.float_info.max > 0),
    "annotation": lambda x: typing.cast(typing.Optional[ln.Tensor], x),  # noqa: UP045
    "generic class": lambda x: Generic[int](x).value,
    "sizes of large things": lambda x: x * (len(LARGE) == LARGE.shape[0] > len(LONG)),
}


@pytest.mark.filterwarnings("ignore:tracing")
@pytest.mark.parametrize("name", PURE)
def test_pure_python_is_traced_once(name):
    PURE[name](ln.ones(1))  # fills caches
    step, captures = counted(PURE[name])
    assert ([step(ln.ones(1)).item() for _ in range(3)], captures()) == ([1, 1, 1], 1), step._captures.causes


@pytest.mark.parametrize("is_decorated", [False, True])
def test_attributes_that_share_names_with_what_the_step_reads_cost_no_trace(is_decorated):
    @dataclasses.dataclass
    class Output:
        loss: ln.Tensor

    class Trainer:
        def __init__(self):
            self.net, self.batches, self.file = nn.Linear(2), iter(range(9)), io.StringIO()
            self.optimizer = optim.Adam(self.net)

        def step(self, x, y):
            loss = self.forward(x, y).loss
            self.optimizer.minimize(loss)
            return (loss * x.shape[0]).mean()

        def forward(self, x, y):
            return Output(losses.cross_entropy(self.net(x), y))

    trainer = Trainer()
    step, captures = counted(Trainer.step if is_decorated else trainer.step)
    for number in range(4):
        result = step(*[trainer] * is_decorated, np.ones((2, 3)), np.arange(2))
        trainer.loss, trainer.mean, trainer.shape = result.item(), number, (number,)
    assert captures() == 1


def test_data_that_shares_a_name_with_a_method_costs_no_trace_behind_a_decorator():
    class Trainer:
        @ln.no_grad()
        def step(self, x):
            return (x * self.scale).mean()

    trainer = Trainer()
    trainer.scale, trainer.mean = 2, 0.0
    step, captures = counted(trainer.step)
    for _ in range(3):
        trainer.mean += step(ln.ones(2)).item()
    assert (trainer.mean, captures()) == (6, 1)


def test_the_other_items_of_a_dict_cost_no_trace():
    state = {"scale": 2, "steps": 0, "samples": LARGE, "started": datetime.datetime.now()}
    step, captures = counted(lambda x: x * state["scale"])
    for state["steps"] in range(3):
        assert step(ln.ones(())).item() == 2
    state["scale"] = 3
    assert (step(ln.ones(())).item(), captures()) == (3, 2)
    assert step._captures.causes[-1] == "state['scale'] changed from 2 to 3"


def test_objects_that_cannot_be_looked_at_do_not_stop_a_function():
    class Unhashable(type):
        __hash__ = None

    view, stream, box = memoryview(b""), io.TextIOWrapper(io.BytesIO()), Box()
    view.release()
    stream.detach()
    for odd in (view, stream, Unhashable("Odd", (), {})()):
        step = ln.compile(lambda x: x * len([odd]) * box.value)  # noqa: B023
        for box.value in (1, 2):
            assert step(ln.ones(())).item() == box.value


def test_tracing_keeps_no_class_alive():
    class Local(nn.Layer):
        def forward(self, x):
            return x

    ln.compile(Local())(ln.ones(()))
    reference = weakref.ref(Local)
    del Local
    gc.collect()
    assert reference() is None


def test_a_layer_may_hold_what_its_call_never_uses():
    layer = nn.ReLU()
    layer.samples, layer.lock, layer.rng, layer.batches = LARGE, threading.Lock(), np.random.default_rng(), iter([])
    step, captures = counted(layer)
    assert ([step(ln.ones(())).item() for _ in range(3)], captures()) == ([1, 1, 1], 1)


def test_a_method_of_lionets_that_is_replaced(monkeypatch):
    step = ln.compile(nn.Sequential(nn.Identity()))
    assert step(ln.ones(())).item() == 1
    monkeypatch.setattr(nn.Identity, "forward", lambda self, x: x * 2)
    assert step(ln.ones(())).item() == 2


def test_tracing_leaves_the_hooks_as_they_were():
    before = sys.gettrace(), sys.getprofile()
    with pytest.raises(ZeroDivisionError):
        ln.compile(lambda: 1 / 0)()
    assert (sys.gettrace(), sys.getprofile()) == before


def test_a_function_that_takes_the_hook_away_is_not_frozen():
    box, before = Box(), sys.gettrace()

    @ln.compile
    def step(x):
        sys.settrace(before)
        return x * box.value

    for box.value in (1, 2):
        assert step(ln.ones(())).item() == box.value
