"""The port in docs/from-pytorch.md, with the PyTorch side that the other tests of the manual leave out."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.training import assert_close, drawn, exact
from support.twins import torch_module

import lionet as ln

PAGE = Path(__file__).parent.parent / "docs" / "from-pytorch.md"


def test_the_port_takes_pytorchs_steps(reference, tmp_path, monkeypatch):
    torch = torch_module()
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {}
    for source in re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        exec(compile(source, PAGE, "exec"), names)
    x = names["x"]
    wanted = names["theirs"].eval()(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(names["ours"].eval()(x), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("theirs", "fix"),
    [
        ("x.var()", "x.var(ddof=1)"),
        ("x.max(1)[0]", "x.max(1)"),
        ("m.repeat(2, 1)", "ln.tile(m, (2, 1))"),
        ("split(x, 2)", "ln.split(x, len(x) // 2)"),
        ("equal(a, b)", "ln.array_equal(a, b)"),
        ("nonzero(x)", "ln.stack(ln.nonzero(x), 1)"),
    ],
)
def test_each_fix_for_a_line_that_differs_gives_pytorchs_result(theirs, fix, reference):
    assert re.search(rf"^\| `{re.escape(theirs)}`.*\| `{re.escape(fix)}`", PAGE.read_text("utf-8"), re.MULTILINE)
    torch, x = torch_module(), drawn(6, 3).clip(0)
    wanted = eval(theirs, vars(torch) | dict.fromkeys("xmab", torch.tensor(x)))
    assert_close(eval(fix, {"ln": ln} | dict.fromkeys("xmab", exact(x))), np.asarray(wanted))
