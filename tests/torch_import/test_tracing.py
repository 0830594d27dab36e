"""What a module's Python does is carried over or refused, and never lost."""

import contextlib
import copy
import itertools
import logging
import numbers
import pickle
import random
import sys
import sysconfig
import time
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import lionet as ln
from lionet._compile.function import captures_of


class Net(nn.Module):
    """`function(self, x)`, with a weight (4,) and whatever else is named."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.weight, self.function = nn.Parameter(torch.randn(4)), function
        for name, item in attributes.items():
            setattr(self, name, item)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def traces_of(layer):
    return layer._link._calls.count


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), 1e-5, 1e-5)


def assert_follows(module, shapes=((3, 4), (3, 4), (5, 4))):
    """In its results and gradients, over several compiled calls."""
    theirs, ours = copy.deepcopy(module), ln.from_torch(module)

    @ln.compile
    def step(x):
        y = ours(x)
        return y, ln.grad(y.square().sum(), ours.weight)

    for shape in shapes:
        x = torch.randn(shape)
        y, gradient = step(x.numpy())
        assert_close(y, wanted := theirs(x))
        assert_close(gradient, *torch.autograd.grad(wanted.square().sum(), theirs.weight))
    return ours


def writes_through_views(net, x):
    y = x * net.weight
    early, columns = y[1:], y.t()
    y[0] += 1
    columns[1:3].mul_(2)
    y.view(-1)[5] = 7
    first, second = y.narrow(1, 0, 2), y.split(2, 1)[1]
    first.copy_(second * 3)
    y.unsqueeze(0).permute(2, 0, 1)[3].neg_()
    y[y > 1] = 0.5
    return torch.cat([y, early])


def reshapes_in_place(net, x):
    y = x * net.weight
    row = y[0]
    y.t_().unsqueeze_(0)
    y[0, 1] *= 2
    return y[0] * row[:, None]


def writes_to_out(net, x):
    buffer = torch.empty(0)
    torch.add(x, 1, out=buffer)
    torch.mul(buffer[:, 0], 2, out=buffer[:, 1])
    return buffer * net.weight


def hides_from_autograd(net, x):
    y = x * net.weight
    with torch.no_grad():
        scale = y.abs().max()
        y.clamp_(-0.5, 0.5)
    z = y + net.weight.detach()
    z.data[0].sign_()
    return z * scale


def fills_new_tensors(net, x):
    """PyTorch detaches what its factories return to Python."""
    rows, shuffled = torch.zeros(2, 4), torch.empty_like(x)
    rows[0] = x[0] * net.weight
    rows += net.weight
    return shuffled.index_copy_(0, torch.arange(x.shape[0]).flip(0), x * net.weight) + rows.sum(0)


def writes_to_a_detached_tensor(net, x):
    y = x + net.weight
    detached = y.detach()
    detached[0] += net.weight * 3
    y[1] = 5
    return detached + y


def asks_for_gradients(net, x):
    y = x * net.weight
    others = (x, y.detach(), y.argmax(), torch.zeros_like(y))
    return y * (2 if y.requires_grad and not any(each.requires_grad for each in others) else 3)


def clamps_an_overflow(net, x):
    y = x * net.weight
    return y.clamp(-1, 1) if not y.isfinite().all() or y.isnan().any() else y


def catches_a_real_error(net, x):
    try:
        x = x.view(x.shape[0], 7)
    except RuntimeError:
        x = -x
    return x * net.weight


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(y := x.tanh())
        ctx.factor = factor
        return y, x.argmax(1)

    @staticmethod
    def backward(ctx, dy, _):
        return -ctx.factor * dy * ctx.saved_tensors[0] / dy.shape[0], None


reversal = Reversal.apply


def caches_a_table(net, x):
    if getattr(net, "rows", 0) < x.shape[0]:
        net.rows, net.table = x.shape[0], torch.arange(x.shape[0])[:, None].sin()
    return x * net.weight + net.table[: x.shape[0]]


def keeps_for_inspection(net, x):
    net.given, net.last = x, x * net.weight
    return net.last + net.given


def carries_a_tensor(net, x):
    net.total = net.total + x.sum(0)
    return net.total * net.weight


def counts_in_a_tensor(net, x):
    net.total = net.total + 1
    return x * net.weight * net.total


def asks_for_types(net, x):
    n = x.shape[0]
    is_plain = isinstance(n, int) and isinstance(n * 2, numbers.Integral) and isinstance(n / 2, float)
    return x.reshape(n, -1) * net.weight * (n if is_plain else -1)


def looks_impure(net, x):
    logging.getLogger(__name__).warning("a record has the time")
    torch.manual_seed(0)
    return x * next(net.parameters())


FUNCTIONS = [
    *(writes_through_views, reshapes_in_place, writes_to_out, hides_from_autograd, caches_a_table),
    *(keeps_for_inspection, carries_a_tensor, counts_in_a_tensor, asks_for_types),
    *(fills_new_tensors, writes_to_a_detached_tensor, asks_for_gradients, clamps_an_overflow, catches_a_real_error),
    pytest.param(lambda net, x: Reversal.apply(x * net.weight, 0.3)[0], id="custom_function"),
    pytest.param(lambda net, x: reversal(x * net.weight, 0.3)[0], id="custom_function_bound_earlier"),
    pytest.param(lambda net, x: functional.dropout(y := x * net.weight, 0.5, False).add_(1) * y, id="idle_dropout"),
    pytest.param(lambda net, x: checkpoint(torch.mul, x, net.weight, use_reentrant=False), id="checkpoint"),
    pytest.param(lambda net, x: x * net.weight * torch.tensor([1, 2]).add_(3).sum().item(), id="constant_item"),
    pytest.param(lambda net, x: x.to(torch.bfloat16).float() * net.weight / x.shape[0] ** 0.5, id="sizes"),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_computes_what_pytorch_does_with_one_trace(function):
    layer = assert_follows(Net(function, total=torch.zeros(4)))
    assert traces_of(layer) == 1
    assert not [x for x in vars(layer._link._module).values() if type(x).__name__ == "FakeTensor"]


def test_a_step_through_a_custom_function_is_captured_once():
    layer = ln.from_torch(Net(lambda net, x: reversal(x * net.weight, 0.3)[0]))
    step = ln.compile(lambda x: ln.grad(layer(x).sum(), layer.weight))
    for _ in range(2):
        step(ln.ones((2, 4)))
    assert len(captures_of(step).causes) == 1


def test_an_attribute_that_forward_gives_a_tensor_cannot_be_read_afterwards():
    layer = ln.from_torch(Net(keeps_for_inspection, last=0))
    layer(ln.ones((2, 4)))
    with pytest.raises(ln.UnsupportedError, match="leaves a tensor in last"):
        _ = layer.last


def keeps_losses(net, x):
    net.penalty = net.penalties["l2"] = net.weight.square().sum()
    net.history = [x]
    return x * net.weight


def test_the_module_shows_no_older_value_where_forward_has_left_a_tensor():
    net = Net(keeps_losses, penalty=0.0, penalties=(penalties := {"l2": 0.0}))
    layer, x = ln.from_torch(net), torch.randn(2, 4)
    compiled = ln.compile(layer)
    for mode in (True, False, True, False):
        layer.train(mode)
        loss = compiled(x).sum()
    assert traces_of(layer) == 2
    for stored in (net.penalty, penalties["l2"], *net.history):
        with pytest.raises(ln.UnsupportedError, match="return it instead"):
            sum([stored])
        with pytest.raises(ln.UnsupportedError, match="return it instead"):
            loss + stored
    assert_close(layer(x), copy.deepcopy(net)(x))


def test_a_branch_on_a_length_is_guarded():
    net = Net(lambda net, x: x * net.weight * len(x) if x.shape[0] % 2 else x + net.weight)
    assert_follows(net, [(3, 4), (5, 4), (6, 4), (1, 4)])
    net = Net(lambda net, x: x * net.weight * (2 if x.shape[0] > 4 else 3))
    assert traces_of(assert_follows(net, [(3, 4), (4, 4), (5, 4), (9, 4), (2, 4)])) == 2


def test_the_size_of_images_becomes_dynamic_once_it_changes():
    net = Net(
        lambda net, x: functional.conv2d(x, torch.ones(4, 4, 1, 3), stride=2).tanh().flatten(2).mean(2) * net.weight
    )
    assert traces_of(assert_follows(net, [(2, 4, 6, 6), (40, 4, 6, 6), (2, 4, 8, 10), (2, 4, 12, 14)])) == 2


def test_a_counter_in_python_goes_on_counting():
    def counts(net, x):
        net.calls += 1
        return x * net.weight * net.calls

    assert_follows(Net(counts, calls=0))


def test_pythons_random_numbers_are_not_frozen():
    compiled = ln.compile(ln.from_torch(Net(lambda net, x: x * random.random())))
    assert len({compiled(ln.ones((2, 4))).sum().item() for _ in range(3)}) == 3


@pytest.mark.parametrize("generator", [random.Random(0), np.random.RandomState(0), np.random.default_rng(0)])
def test_the_modules_own_generator_goes_on_drawing(generator):
    assert_follows(Net(lambda net, x: x * net.weight * net.generator.random(), generator=generator))
    idle = ln.from_torch(Net(lambda net, x: x * net.weight, generator=generator))
    for _ in range(2):
        idle(ln.ones((2, 4)))
        generator.random()
    assert traces_of(idle) == 1


def test_an_itertools_counter_goes_on_counting():
    layer = ln.from_torch(Net(lambda net, x: x * next(net.counter), counter=itertools.count()))
    assert [layer(ln.ones(1)).item() for _ in range(3)] == [0, 1, 2]


def test_numpy_may_compute_with_a_length():
    assert_follows(Net(lambda net, x: x * net.weight / np.sqrt(x.shape[0])))


def tolerates_a_type_error(net, x):
    with contextlib.suppress(TypeError):
        x = x / np.sqrt(x.shape[0])
    return x * net.weight


def takes_a_type(net, x):
    n = x.shape[0]
    return x * net.weight * (n if type(n) is int else -1)


@pytest.mark.parametrize(
    "function",
    [
        takes_a_type,
        tolerates_a_type_error,
        lambda net, x: x * net.weight * (type(x.shape[0]) is int),
        lambda net, x: x * net.weight * (set(map(type, x.shape)) == {int}),
    ],
)
def test_a_length_is_a_plain_integer_for_code_that_could_tell(function):
    assert_follows(Net(function))


def test_the_type_of_anything_else_costs_no_trace():
    net = Net(lambda net, x: x * net.weight * len(type(net.part).__name__ + type(net).__name__), part=nn.ReLU())
    assert traces_of(assert_follows(net)) == 1


def test_a_branch_on_requires_grad_follows_the_argument_and_freezing():
    layer = ln.from_torch(Net(lambda net, x: x * (2 if (x * net.weight).requires_grad else 3)))
    assert layer(ln.ones(1)).item() == 2
    layer.freeze()
    assert [layer(ln.tensor([1.0], requires_grad=flag)).item() for flag in (False, True)] == [3, 2]


def test_a_branch_for_overflows_that_would_be_taken_is_an_error():
    with pytest.raises(ln.BoundsError, match="branches on whether a tensor is finite"):
        ln.from_torch(Net(clamps_an_overflow))(ln.full((2, 4), np.inf))


def test_the_text_of_a_length_is_its_value():
    assert_follows(Net(lambda net, x: x * net.weight * {"3": 2, "5": 7}.get(str(x.shape[0]), 0)))
    assert_follows(Net(lambda net, x: x * net.weight * f"{x.shape}".count("5")))


@pytest.mark.parametrize("make", [iter, itertools.cycle, lambda items: (item for item in items)])
def test_an_iterator_goes_on(make):
    compiled = ln.compile(ln.from_torch(Net(lambda net, x: x * next(net.scales), scales=make([1, 2, 3]))))
    assert [compiled(ln.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_loop_takes_from_a_stored_iterator():
    def takes_one(net, x):
        for scale in net.scales:
            return x * scale
        return -x

    compiled = ln.compile(ln.from_torch(Net(takes_one, scales=iter([1, 2]))))
    assert [compiled(ln.ones(1)).item() for _ in range(3)] == [1, 2, -1]


def test_reflection_costs_no_trace_for_what_a_module_merely_holds():
    class Config:
        def __getattribute__(self, name):
            return super().__getattribute__(name.lower())

    config, trainer = Config(), types.SimpleNamespace(batches=iter("abc"))
    config.labels = list(range(20_000))
    layer = ln.from_torch(Net(lambda net, x: x * net.config.SCALE, config=config, trainer=trainer))
    for trainer.step, config.scale in enumerate([1, 1, 2]):
        assert layer(ln.ones(1)).item() == config.scale
    assert traces_of(layer) == 2


def test_an_iterator_is_found_by_a_computed_name():
    layer = ln.from_torch(Net(lambda net, x: x * next(getattr(net, f"scales{x.ndim}")), scales1=iter([1, 2])))
    assert [layer(ln.ones(1)).item() for _ in range(2)] == [1, 2]


def installed_library(source, name="library"):
    library = types.ModuleType(name)
    exec(compile(source, f"{sysconfig.get_path('purelib')}/library.py", "exec"), vars(library))
    return library


@pytest.mark.parametrize(
    "expression", ["SCALE", "int(os.environ['SCALE'])", "int(open(PATH).read())", "torch.load(PATH + '.pt')"]
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_what_an_installed_library_reads_is_watched(expression, tmp_path, monkeypatch):
    path = tmp_path / "scale"
    library = installed_library(f"import os, torch\nPATH = {str(path)!r}\ndef scale(): return {expression}")
    compiled = ln.compile(ln.from_torch(Net(lambda net, x: x * library.scale())))
    for library.SCALE in (1, 2, 3):
        monkeypatch.setenv("SCALE", str(library.SCALE))
        path.write_text(str(library.SCALE))
        torch.save(library.SCALE, path.with_suffix(".pt"))
        assert compiled(ln.ones(1)).item() == library.SCALE


def test_an_installed_library_gets_the_time_and_the_text_of_a_length():
    library = installed_library(
        "import time\ndef now(): return time.time_ns()\ndef text(n): return str(n)", "transformers.own"
    )
    layer, x = ln.from_torch(Net(lambda net, x: x + library.now())), ln.tensor(np.zeros(1, np.int64))
    for _ in range(2):
        assert time.time_ns() <= layer(x).item()
    assert_follows(Net(lambda net, x: x * net.weight * (library.text(x.shape[0]) == "3")))


@pytest.mark.parametrize("make", [torch.ones, lambda count: torch.from_numpy(np.ones(count, np.float32))])
def test_any_write_to_a_large_plain_tensor_is_noticed(make):
    net = Net(lambda net, x: x * net.table.sum(), table=make(1 << 15))
    layer = ln.from_torch(net)
    compiled = ln.compile(layer)
    assert compiled(ln.ones(1)).item() == 1 << 15
    net.table.data[7] = 2
    assert compiled(ln.ones(1)).item() == (1 << 15) + 1
    array = net.table.numpy()
    assert compiled(ln.ones(1)).item() == (1 << 15) + 1 and traces_of(layer) == 2
    array[8] = 2
    assert compiled(ln.ones(1)).item() == (1 << 15) + 2


def test_a_file_is_read_at_each_call(tmp_path):
    path = tmp_path / "scale"
    by_path = ln.from_torch(Net(lambda net, x: x * int(path.read_text())))
    by_numpy = ln.compile(ln.from_torch(Net(lambda net, x: x * float(np.loadtxt(path)))))
    for scale in (1, 2, 3):
        path.write_text(str(scale))
        assert by_path(ln.ones(1)).item() == by_numpy(ln.ones(1)).item() == scale


def test_a_clock_is_read_at_each_call():
    layer, x = ln.from_torch(Net(lambda net, x: x + time.perf_counter_ns())), ln.tensor(np.zeros(1, np.int64))
    for _ in range(2):
        assert time.perf_counter_ns() <= layer(x).item()


def test_logging_an_idle_seed_and_a_new_iterator_cost_no_trace(monkeypatch):
    monkeypatch.setattr(logging.getLogger(__name__), "propagate", False)  # pytest's handlers collect the records
    assert traces_of(assert_follows(Net(looks_impure))) == 1
    assert "requires_grad" not in vars(torch._subclasses.FakeTensor)


SCALE = 1
config = sys.modules[__name__]


def present_scale():
    return SCALE


class Helpers:
    @staticmethod
    def outer():
        return present_scale()


@pytest.mark.parametrize(
    "method",
    [
        staticmethod(lambda: SCALE),
        property(lambda net: SCALE.conjugate),
        torch.no_grad()(lambda net: SCALE),
        lambda net: config.SCALE,
        lambda net: Helpers.outer(),
    ],
)
def test_a_global_is_watched_however_a_method_reaches_it(method, monkeypatch):
    layer = ln.from_torch(type("Scaled", (Net,), {"scale": method})(lambda net, x: x * net.scale()))
    assert layer(ln.ones(1)).item() == 1
    monkeypatch.setattr(config, "SCALE", 2)
    assert layer(ln.ones(1)).item() == 2


def test_an_object_with_slots_is_watched():
    options = type("Options", (), {"__slots__": ("scale",)})()
    layer = ln.from_torch(Net(lambda net, x: x * net.options.scale, options=options))
    for scale in (1, 2):
        options.scale = scale
        assert layer(ln.ones(1)).item() == scale


def test_memory_that_two_tensors_share_is_refused():
    net = Net(lambda net, x: x * net.row)
    net.row = net.weight[None]
    with pytest.raises(ln.UnsupportedError, match="keeps a view of weight"):
        ln.from_torch(net)(ln.ones((2, 4)))
    net.row = nn.Parameter(net.weight[None])
    with pytest.raises(ln.UnsupportedError, match="weight and row lie in one memory"):
        ln.from_torch(net)


def test_a_buffer_in_a_parameters_memory_is_refused_and_separate_columns_are_not():
    left, right = map(nn.Parameter, torch.ones(2, 4).chunk(2, 1))
    ln.from_torch(net := Net(None, left=left, right=right))
    net.register_buffer("tail", net.weight.data[1:])
    with pytest.raises(ln.UnsupportedError, match="weight and tail lie in one memory"):
        ln.from_torch(net)


def adds_in_place(net, x):
    return net.total.add_(x.sum(0)) * net.weight


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize(
    ("function", "other", "message"),
    [(carries_a_tensor, lambda x: x, "another name"), (adds_in_place, lambda x: x[1:], "keeps a view of it")],
)
def test_a_change_to_a_buffer_that_has_an_alias_is_refused(function, other, message, persistent):
    net = Net(lambda net, x: function(net, x) + net.other.sum())
    net.register_buffer("total", torch.zeros(4), persistent)
    net.register_buffer("other", other(net.total), persistent)
    with pytest.raises(ln.UnsupportedError, match=message):
        ln.from_torch(net)(ln.ones((2, 4)))


def test_a_reset_through_data_is_noticed_though_the_modules_buffer_is_still_zero():
    net, x = Net(adds_in_place), ln.ones((2, 4))
    net.register_buffer("total", torch.zeros(4))
    compiled = ln.compile(layer := ln.from_torch(net))
    for read in (lambda: pickle.dumps(layer), lambda: copy.deepcopy(net), net.total.data.zero_):
        compiled(x)
        read()
    with pytest.raises(ln.ArgumentError, match="total has been written to in the PyTorch module"):
        compiled(x)


@pytest.mark.parametrize("wrap", [lambda layer: layer, ln.compile])
@pytest.mark.parametrize("function", [carries_a_tensor, adds_in_place])
@pytest.mark.parametrize("is_buffer", [True, False])
@pytest.mark.filterwarnings("ignore::lionet.RecompileWarning")
def test_state_outside_the_state_dict_is_shared_with_the_module(is_buffer, function, wrap):
    def program(net, call):
        net.total = start = torch.zeros(4)
        yield call(x)
        net.total = start
        yield call(x)
        net.total.data.zero_()
        yield call(x)
        net.total += 1
        yield call(x)
        saved = net.total
        yield call(x)
        net.total = saved
        yield call(x)
        yield dict(copy.deepcopy(net).named_buffers()).get("total", net.total) * 1

    net, x = Net(function), torch.randn(2, 4)
    if is_buffer:
        net.register_buffer("total", None, persistent=False)
    theirs = copy.deepcopy(net)
    for found, wanted in zip(program(net, wrap(ln.from_torch(net))), program(theirs, theirs), strict=True):
        assert_close(found, wanted)
    assert list(net.state_dict()) == ["weight"]


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x.data.zero_()])
def test_a_write_through_an_outdated_reference_is_an_error(write):
    net, x = Net(adds_in_place, total=(total := torch.zeros(4))), ln.ones((2, 4))
    compiled = ln.compile(ln.from_torch(net))
    compiled(x)
    write(total)
    with pytest.raises(ln.ArgumentError, match="older values than the layer"):
        compiled(x)
    net.total = torch.zeros(4)
    assert_close(compiled(x), 2 * net.weight)


@pytest.mark.parametrize("zeros", [torch.zeros, lambda count: torch.from_numpy(np.zeros(count, np.float32))])
@pytest.mark.parametrize("reset", [lambda net, x: setattr(net, "total", x), lambda net, x: net.total.data.zero_()])
def test_any_reset_of_a_persistent_buffer_is_noticed(zeros, reset):
    net, x = Net(carries_a_tensor), ln.ones((2, 4))
    net.register_buffer("total", start := zeros(4))
    compiled = ln.compile(ln.from_torch(net))
    compiled(x)
    reset(net, start)
    with pytest.raises(ln.ArgumentError, match="total has been written to in the PyTorch module"):
        compiled(x)


def test_a_tensor_that_is_left_in_any_other_place_cannot_be_used():
    def leaves(net, x):
        nonlocal last
        last = net._penalty = features["x"] = slots[0] = record.x = net.buffer = x * net.weight
        return last

    last, features, slots, record = 0.0, {}, [0.0], types.SimpleNamespace(x=0.0)
    net = Net(leaves, _penalty=0.0)
    net.register_buffer("buffer", torch.zeros(1), persistent=False)
    layer = ln.from_torch(net)
    for mode in (True, False, True, False):
        layer.train(mode)(ln.ones((2, 4)))
    assert traces_of(layer) == 2 and net.buffer is None
    for stored in (last, net._penalty, features["x"], slots[0], record.x):
        with pytest.raises(ln.UnsupportedError, match="return it instead"):
            sum([stored])


def test_a_compiled_function_can_assign_the_modules_state_but_not_read_it():
    layer, x = ln.from_torch(net := Net(carries_a_tensor, total=torch.zeros(4))), ln.ones((2, 4))

    @ln.compile
    def step(x):
        net.total = torch.ones(4)
        return layer(x)

    for _ in range(3):
        assert_close(step(x), 3 * net.weight)
    with pytest.raises(ln.CaptureError, match="uses total of the PyTorch module"):
        ln.compile(lambda: net.total.zero_())()


def test_detaching_a_carried_tensor_between_calls_does_not_reset_it():
    theirs = copy.deepcopy(net := Net(carries_a_tensor, total=torch.zeros(4)))
    compiled = ln.compile(ln.from_torch(net))
    for x in torch.randn(3, 2, 4):
        assert_close(compiled(x), theirs(x))
        net.total = net.total.detach()


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile])
def test_a_gradient_through_state_to_an_earlier_call_is_refused(wrap):
    net, x = Net(lambda net, x: carries_a_tensor(net, x * net.weight)), torch.randn(2, 4)
    net.register_buffer("total", torch.zeros(4))
    theirs, layer = copy.deepcopy(net), ln.from_torch(net)

    @wrap
    def gradient(x, calls):
        layer.total.assign(0)
        return ln.grad([layer(x) for _ in range(calls)][-1].sum(), layer.weight)

    (wanted,) = torch.autograd.grad(theirs(x).sum(), theirs.weight)
    for _ in range(2):
        assert_close(gradient(x, 1), wanted)
    with pytest.raises(ln.GradientError, match="would pass to an earlier call"):
        gradient(x, 2)


@pytest.mark.parametrize("register", [torch.Tensor.register_hook, torch.Tensor.register_post_accumulate_grad_hook])
def test_a_hook_on_a_parameters_gradient_is_refused(register):
    net = Net(lambda net, x: x * net.weight)
    register(net.weight, torch.neg)
    with pytest.raises(ln.UnsupportedError, match="backward hooks"):
        ln.from_torch(net)(ln.ones((2, 4)))


def test_spectral_norm_updates_its_buffers():
    def spectral():
        torch.manual_seed(0)
        return nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3))

    theirs, ours, x = spectral(), ln.from_torch(spectral()), torch.randn(2, 4)
    assert_close(ours(x), theirs(x))
    for name, wanted in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], wanted)


@pytest.mark.parametrize("make", [ln.tensor, np.array, torch.tensor, lambda items: torch.tensor(items).bfloat16()])
@pytest.mark.parametrize("wrap", [lambda layer: layer, ln.compile])
def test_a_write_to_an_argument_reaches_the_caller(make, wrap):
    call = wrap(ln.from_torch(nn.ReLU(inplace=True)))
    for _ in range(2):
        call(x := make([-1.0, 2.0]))
        assert x.tolist() == [0, 2]


def test_a_write_that_cannot_reach_an_array_is_refused():
    layer, x = ln.from_torch(nn.ReLU(inplace=True)), np.ones(2)
    with pytest.raises(ln.CaptureError, match="writes to its argument"):
        ln.compile(lambda: layer(x))()
    with pytest.raises(ln.ArgumentError, match="read-only"):
        layer(np.broadcast_to(x, (3, 2)))


def test_an_assertion_is_checked_at_each_call():
    def asserts(net, x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x

    compiled = ln.compile(ln.from_torch(Net(asserts)))
    compiled(ln.ones((2, 4)))
    with pytest.raises(ln.BoundsError, match="x must be positive"):
        compiled(ln.zeros((2, 4)))


def branches(net, x):
    if x.sum() > 0:
        return x
    return -x


def catches_the_error(net, x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


def suppresses_the_error(net, x):
    with contextlib.suppress(RuntimeError):
        x = x[x > 0]
    return x


def tries_numpy(net, x):
    try:
        return x * x.numpy().max()
    except Exception:
        return x


def tries_a_gradient(net, x):
    with contextlib.suppress(RuntimeError):
        x = x + torch.autograd.grad((x * net.weight).sum(), net.weight)[0]
    return x


def seeds(net, x):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return x + torch.randn(4)


def hooks_a_tensor(net, x):
    y = x * net.weight
    if y.requires_grad:
        y.register_hook(torch.neg)
    return y


def test_a_guarded_hook_is_no_obstacle_without_gradients():
    net, x = Net(hooks_a_tensor), torch.randn(2, 4)
    with ln.no_grad():
        assert_close(ln.from_torch(net)(x), net(x))


def starts_a_state(net, x):
    net.state = x if getattr(net, "state", None) is None else net.state + x
    net.state = net.state * 2
    return net.state


def remembers_its_input(net, x):
    previous, net.state = getattr(net, "state", 0), x
    return x - previous


def starts_a_counter(net, x):
    if not hasattr(net, "state"):
        net.state = torch.zeros(())
    return x * net.state.add_(1)


def makes_a_layer(net, x):
    net.state = nn.Linear(4, 2)
    return net.state(x)


def collects(net, x):
    net.bank.append(x)
    return x * len(net.bank)


def carries_an_item(net, x):
    net.items["total"] = net.items["total"] + x.sum()
    return x


def changes_a_type(net, x):
    net.total = net.total + x.sum()
    return x


def replaces_data(net, x):
    net.weight.data = x[0]
    return net.weight * 2


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (branches, ln.CaptureError, r"reads the value of a tensor[\s\S]*if x.sum\(\) > 0"),
        (lambda net, x: x[x > 0], ln.CaptureError, "shape depends on data"),
        (catches_the_error, ln.CaptureError, r"reads the value of a tensor[\s\S]*x.sum\(\).item"),
        (suppresses_the_error, ln.CaptureError, "shape depends on data"),
        (tries_numpy, RuntimeError, r"\.numpy\(\) is not supported"),
        (tries_a_gradient, RuntimeError, "does not require grad"),
        (lambda net, x: x * next(net.scales) / np.sqrt(x.shape[0]), ln.UnsupportedError, "iterator Net.scales"),
        (seeds, ln.UnsupportedError, "calls manual_seed"),
        (hooks_a_tensor, ln.UnsupportedError, "hooks_a_tensor registers a backward hook"),
        (starts_a_state, ln.UnsupportedError, "carries Net.state from one call to the next"),
        (remembers_its_input, ln.UnsupportedError, "carries Net.state"),
        (starts_a_counter, ln.UnsupportedError, "carries Net.state"),
        (makes_a_layer, ln.UnsupportedError, "call it once before from_torch"),
        (collects, ln.UnsupportedError, "carries Net.bank"),
        (carries_an_item, ln.UnsupportedError, r"replaces Net.items\['total'\] while it runs: make it a buffer"),
        (changes_a_type, ln.UnsupportedError, "replaces Net.total, of torch.int64, by torch.float32"),
        (lambda net, x: x * net.weight.requires_grad_(False), ln.UnsupportedError, "sets a parameter's requires_grad"),
        (replaces_data, ln.UnsupportedError, r"assigns to a tensor's \.data"),
        (
            lambda net, x: x.lgamma().digamma() + x.to(torch.int16),
            ln.UnsupportedError,
            "lacks: aten.digamma, aten.lgamma, tensors of torch.int16",
        ),
    ],
)
def test_what_a_graph_cannot_hold_is_refused_and_leaves_the_module_whole(function, error, message):
    net = Net(function, bank=[], items={"total": torch.zeros(())}, total=torch.tensor(0), scales=itertools.count())
    weight = net.weight
    with pytest.raises(error, match=message):
        ln.from_torch(net)(ln.ones((2, 4)))
    assert net.weight is weight and not hasattr(net, "state")
