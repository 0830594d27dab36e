"""torch.compile(backend="lionet") against PyTorch's eager mode."""

import copy
import tomllib
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import lionet as ln
from lionet._torch.backend import compile_graph


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def compiled(function, **settings):
    return torch.compile(function, backend=compile_graph, **settings)


def leaves(*shapes, **options):
    return [torch.randn(shape, requires_grad=True, **options) for shape in shapes]


def assert_same(function, *inputs, ours=None, **tolerances):
    """In results, their strides, and gradients."""
    found, wanted = (ours or compiled(function))(*inputs), function(*inputs)
    assert_close(found, wanted, check_stride=True, **tolerances)
    seed, trained = torch.randn_like(wanted), [x for x in inputs if x.requires_grad]
    assert_close(*(torch.autograd.grad(y, trained, seed) for y in (found, wanted)), **tolerances)


def dense(x, weight):
    return functional.linear(x, weight).tanh()


def kernels_of(function, *inputs):
    return ln.profile(lambda: function(*inputs).sum().backward(), runs=1).kernels


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["lionet"]
    assert EntryPoint("lionet", target, "torch_dynamo_backends").load() is compile_graph


def test_passes_may_overlap_and_repeat_and_gradients_accumulate():
    first, second, weight = leaves((2, 3, 4), (2, 3, 4), (5, 4))
    gradients = []
    for function in (compiled(dense), dense):
        weight.grad = None
        earlier, later = function(first, weight).sum(), function(second, weight).sum()
        earlier.backward(retain_graph=True)
        later.backward()
        earlier.backward()
        gradients.append(weight.grad)
        with pytest.raises(RuntimeError, match="a second time"):
            earlier.backward()
    assert_close(*gradients)


def test_weights_that_change_in_place_are_never_stale():
    x, weight = leaves((2, 3, 4), (5, 4))
    ours = compiled(dense)
    for mode in (torch.no_grad, torch.inference_mode):
        for _ in range(2):
            weight.data.mul_(0.5)  # which not even the version counter sees
            with mode():
                assert_close(ours(x, weight), dense(x, weight))
    y = ours(x, weight)
    with torch.no_grad():
        weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_backward_pass_reads_neither_outputs_nor_inputs_that_pytorch_lets_change():
    def function(x, shift):
        return (x + shift).sin().exp()

    (x,), shift = leaves((3, 4)), nn.Parameter(torch.randn(3, 4))
    (wanted,) = torch.autograd.grad(function(x, shift).sum(), x)
    y = compiled(function)(x, shift)
    shift.data.zero_()
    y += 1
    assert_close(torch.autograd.grad(y.sum(), x)[0], wanted)


def test_mutated_inputs_and_aliased_outputs():
    def function(x, total):
        total[1:].add_(x.detach()[1:])
        y = x * total
        return y, y.t(), y[1], total[:, 2:], x.shape[0], None

    (x,), results = leaves((3, 4)), []
    for each in (compiled(function, dynamic=True), function):
        storage = torch.arange(16.0).view(4, 4)
        y, *others = each(x, storage[1:])
        y.mul_(2)
        results.append((y, *others, storage, torch.autograd.grad(others[1].sum(), x)))
        assert others[2].data_ptr() == storage[1, 2:].data_ptr()
    assert_close(*results, check_stride=True)


def test_strided_inputs_dynamic_shapes_and_graph_breaks(monkeypatch):
    def function(x, weight):
        y = dense(x, weight) / x.shape[0]
        torch._dynamo.graph_break()
        return y.t()[1:] * 2

    monkeypatch.setattr("lionet._engine.core.shape_history.RUNS_TO_SPECIALISE", 2)
    ours, (weight,) = compiled(function, dynamic=True), leaves((5, 4))
    for length in (3, 6, 7, 7, 7, 7):
        assert_same(function, torch.randn(9, length).t()[:, 1::2], weight, ours=ours)


def test_channels_last_and_batch_norm():
    theirs = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)
    )
    theirs.to(memory_format=torch.channels_last)
    ours, results = copy.deepcopy(theirs), []
    batches = [torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last) for _ in range(2)]
    for module, function in ((ours, compiled(ours)), (theirs, theirs)):
        outputs = [function(x) for x in batches]
        sum(y.square().sum() for y in outputs).backward()
        results.append((outputs, module.state_dict(), [p.grad for p in module.parameters()]))
    assert_close(*results, check_stride=True, atol=1e-4, rtol=1e-4)


def test_autocast():
    with torch.autocast("cpu"):
        assert_same(dense, *leaves((2, 3, 4), (5, 4)), atol=0.02, rtol=0.02)


def test_dropout_is_fresh_reproducible_and_the_same_in_both_passes():
    ours, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x), first) and not torch.equal(first, second)
    assert first.mean().item() == pytest.approx(1, abs=0.05)
    for y in (first, second, checkpoint(ours, x, use_reentrant=False)):
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.filterwarnings("ignore:.*depends on data")
@pytest.mark.parametrize("in_lionet", [True, False])
def test_attention_with_dropout_stays_whole(in_lionet):
    def function(q, k, v):
        y = functional.scaled_dot_product_attention(q, k, v, mask, dropout_p=0.5)
        return y if in_lionet else y + 0 * q[q > 0].sum()

    (q, k), v = leaves((2, 2, 8, 4), (2, 2, 8, 4)), torch.eye(8).repeat(2, 2, 1, 1).requires_grad_()
    mask, ours = torch.arange(8)[None] < 6, compiled(function, fullgraph=True)
    found = ours(q, k, v)  # the weights after dropout
    assert 0.35 < (found[..., :6] != 0).float().mean() < 0.65
    wanted = ((q @ k.mT / 2).masked_fill(~mask, -torch.inf).softmax(-1) * (found != 0) * 2) @ v
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad(y.square().sum(), (q, k, v)) for y in (found, wanted)))
    names = [each.name for each in kernels_of(ours, q, k, v)]
    assert names.count("attention") == names.count("attention gradient") == in_lionet


def test_checkpoints_inside_a_graph_save_memory():
    def saved_bytes(call):
        def function(x, weight):
            for _ in range(4):
                x = call(lambda x: dense(dense(x, weight), weight), x)
            return x

        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
            y = compiled(function)(x, weight)
        assert_close(*(torch.autograd.grad(each.sum(), x) for each in (y, function(x, weight))), atol=1e-3, rtol=1e-3)
        return max(sizes)

    x, weight = leaves((64, 4), (4, 4))
    assert saved_bytes(partial(checkpoint, use_reentrant=False)) < 0.7 * saved_bytes(lambda layers, x: layers(x))


def test_hooks_may_copy_the_saved_tensors():
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        assert_same(dense, *leaves((2, 3, 4), (5, 4)))


def test_large_results_keep_their_memory():
    ours, x = compiled(lambda x: x + 1), torch.zeros(300, 300)
    views = [ours(x + number)[5] for number in range(3)]
    assert [view.unique().tolist() for view in views] == [[1], [2], [3]]


def test_an_operator_that_lionet_lacks_runs_in_pytorch_and_the_profile_says_so():
    def function(x):
        return torch.fft.rfft(x.flip(0).lgamma()).abs() * 2

    (x,), ours = leaves((3, 8)), compiled(function)
    assert_same(function, x, ours=ours, atol=1e-4, rtol=1e-4)
    kernels = kernels_of(ours, x)
    assert {"aten.lgamma in PyTorch", "aten._fft_r2c in PyTorch"} <= {each.name for each in kernels if each.fallback}
    assert not all(each.fallback for each in kernels)


def test_an_operator_whose_converter_refuses_runs_in_pytorch():
    indices, offsets = torch.tensor([0, 2, 2, 1]), torch.tensor([0, 3])
    assert_same(lambda table: functional.embedding_bag(indices, table, offsets), *leaves((3, 4)))


def test_an_operator_with_effects_runs_in_pytorch():
    ours = compiled(torch.linalg.inv)
    assert_same(torch.linalg.inv, (torch.eye(3) + 1).requires_grad_(), ours=ours)
    with pytest.raises(torch.linalg.LinAlgError):
        ours(torch.zeros(3, 3, requires_grad=True))


def test_other_graphs_are_left_to_pytorch_with_a_warning():
    with pytest.warns(UserWarning, match="on meta, and not on the CPU"):
        assert compiled(lambda x: x + 1)(torch.ones(2, device="meta")).is_meta

    def positive(x):
        return x[x > 0] * 2

    (x,), ours = leaves((9,)), compiled(positive, fullgraph=True)
    with pytest.warns(UserWarning, match="depends on data"):
        assert_same(positive, x, ours=ours)
    assert [each.name for each in kernels_of(ours, x)] == ["a whole graph in PyTorch"] * 2


def test_a_bad_index_raises_in_the_forward_pass():
    with pytest.raises(IndexError, match="7"):
        compiled(functional.embedding)(torch.tensor([7]), *leaves((3, 4)))
