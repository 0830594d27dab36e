"""The table of ATen operators. `scripts/opinfo.py` checks all of it against PyTorch's samples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import lionet as ln
from lionet._engine.core import get_device
from lionet._torch.decompositions import decomposition_of, decompositions
from lionet._torch.interpreter import Interpreter
from lionet._torch.mutation import pure_twin
from lionet._torch.operators.registry import CONVERTERS, overload

SCRIPT = Path(__file__).parents[2] / "scripts" / "opinfo.py"


def test_core_aten_lacks_only_complex_numbers_data_dependent_results_and_strides():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    core = {name: op for name in names if torch.Tag.core in (op := overload(name)).tags}
    pure = {name: pure_twin(op) if op._schema.is_mutable else op for name, op in core.items()}
    missing = {name for name, op in pure.items() if op not in CONVERTERS and not decomposition_of(op)}
    assert len(core) > 190 and len(CONVERTERS) >= 340
    assert missing <= {
        *("_fft_c2r", "_fft_r2c", "_local_scalar_dense", "nonzero"),
        *("resize_", "sym_is_contiguous", "sym_storage_offset", "sym_stride.int"),
    }


def test_a_seeded_part_of_pytorchs_samples_agrees_in_values_and_gradients():
    """In a process of its own, since importing the samples changes PyTorch's global settings."""
    pytest.importorskip("expecttest")
    command = [sys.executable, SCRIPT, "--every", "8", "--samples", "2"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    forward, backward = map(int, re.findall(r"(\d+) supported", ended.stdout))
    assert forward >= 63 and backward >= 55


@pytest.mark.parametrize("ends", [[0, 0, 7], [1, 6, 7], [7, 7, 7], [2, 3, 5]])
def test_a_grouped_product_takes_groups_of_any_sizes(ends):
    x, weights = torch.randn(7, 2), torch.randn(3, 2, 4)
    found = CONVERTERS[overload("_grouped_mm")](ln.tensor(x), ln.tensor(weights), ln.tensor(ends), None, None)
    parts = [rows @ weight for rows, weight in zip(x.tensor_split(ends), [*weights, torch.zeros(2, 4)], strict=True)]
    assert ln.allclose(found, ln.tensor(torch.cat(parts)), 1e-5, 1e-6)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_the_backward_operator_of_gelu(approximate):
    dy, x, op = torch.randn(25).double(), torch.linspace(-6, 6, 25).double(), overload("gelu_backward")
    found = CONVERTERS[op](ln.tensor(dy, ln.float64), ln.tensor(x, ln.float64), approximate=approximate)
    assert ln.allclose(found, ln.tensor(op(dy, x, approximate=approximate), ln.float64), 1e-9, 1e-12)


def test_the_interpreter_runs_a_joint_graph_that_pytorch_has_traced():
    def gradients(x, weight):
        y = torch.nn.functional.conv2d(x, weight).relu().flatten(1)
        return torch.autograd.grad(torch.nn.functional.layer_norm(y, y.shape[1:]).softmax(1)[:, 0].sum(), [x, weight])

    weight = torch.randn(3, 2, 3, 3, requires_grad=True)
    graph = make_fx(gradients, decompositions(), "symbolic")(torch.randn(4, 2, 5, 5, requires_grad=True), weight).graph
    x = torch.randn(6, 2, 5, 5, requires_grad=True)
    found = Interpreter(graph)([ln.tensor(x), ln.tensor(weight)], get_device())
    for ours, theirs in zip(found, gradients(x, weight), strict=True):
        assert ln.allclose(ours, ln.tensor(theirs), 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("draw", "mean", "std"),
    [
        (lambda x: torch.nn.functional.dropout(x, 0.2), 1, 0.5),
        (lambda x: torch.nn.functional.dropout1d(x[:, None], 0.2), 1, 0.5),
        (lambda x: torch.native_dropout(x, 0.2, True)[0], 1, 0.5),
        (lambda x: x.new_empty(x.shape).bernoulli_(0.2), 0.2, 0.4),
        (lambda x: torch.rand_like(x), 0.5, 12**-0.5),
        (lambda x: torch.empty_like(x).uniform_(1, 4), 2.5, 3 * 12**-0.5),
        (lambda x: torch.randn(x.shape), 0, 1),
        (lambda x: torch.normal(x, 2), 1, 2),
        (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
        (lambda x: torch.randint(2, 4, x.shape), 2.5, 0.5),
        (lambda x: torch.multinomial(x * torch.tensor([1, 4]), 1), 0.8, 0.4),
        (lambda x: torch.multinomial(torch.tensor([1.0, 4.0]), 4000, True), 0.8, 0.4),
    ],
)
def test_random_operators_have_the_right_distribution(draw, mean, std):
    module = torch.nn.Identity()
    module.forward = draw
    drawn = ln.from_torch(module)(ln.ones((4000, 2))).numpy()
    assert drawn.mean() == pytest.approx(mean, abs=0.06 * std) and drawn.std() == pytest.approx(std, rel=0.06)
