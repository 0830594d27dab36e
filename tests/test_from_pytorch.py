"""The port in docs/from-pytorch.md, with the PyTorch side that the other tests of the manual leave out."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).parent.parent / "docs" / "from-pytorch.md"


def test_the_port_takes_pytorchs_steps(reference):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    names = {}
    for source in re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        exec(compile(source, PAGE, "exec"), names)
    x = names["x"]
    wanted = names["theirs"].eval()(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(names["ours"].eval()(x), wanted, atol=1e-5)
