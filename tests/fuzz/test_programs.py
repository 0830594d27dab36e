"""Compiled steps against eager ones on the reference device. `support/programs.py` tells how to try more seeds."""

import inspect
import os
import re
import time

import pytest
from support import programs
from support.interpreted import interpreting_device
from support.writers import exact, odd, plain, wide

import lionet as ln


def dtype_for(seed):
    return ln.float64 if seed % 5 == 0 else ln.float32


@pytest.mark.parametrize("style", programs.WRITERS)
@pytest.mark.parametrize("seed", range(7))
def test_compiled_steps_match_eager_ones(seed, style):
    programs.check_program(seed, "cpu", dtype=dtype_for(seed), style=style)


@pytest.mark.parametrize("style", programs.WRITERS)
@pytest.mark.parametrize("seed", range(10, 30))
def test_the_passes_alone_change_nothing(seed, style):
    programs.check_program(seed, interpreting_device(), dtype=dtype_for(seed), style=style, squeezed=seed % 3 == 0)


@pytest.mark.parametrize("style", programs.WRITERS)
@pytest.mark.parametrize("seed", range(30, 45))
def test_capture_alone_changes_nothing(seed, style):
    programs.check_program(seed, "reference", style=style)


@pytest.mark.parametrize("style", ["plain", "wide"])
@pytest.mark.parametrize("seed", range(50, 62))
def test_programs_under_autocast(seed, style):
    device = "cpu" if seed < 52 else interpreting_device()
    programs.check_program(seed, device, style=style, autocast=True, squeezed=seed % 4 == 3)


def test_the_writers_know_every_array_function():
    text = "".join(map(inspect.getsource, (plain, odd, wide, exact))) + " ".join(
        exact.UNARY + exact.BINARY + wide.UNARY
    )
    known = {getattr(ln, word, None) for word in set(re.findall(r"\w+", text)) & set(ln.__all__)}
    functions = [each for name in ln.__all__ if inspect.isfunction(each := getattr(ln, name))]
    missing = {each.__name__ for each in functions if each.__module__.startswith("lionet._array") and each not in known}
    assert missing == {"allclose", "array_equal", "from_dlpack", "nonzero", "unique"}  # they need the elements


def test_a_wrong_result_is_noticed_and_shows_the_program(monkeypatch):
    monkeypatch.setattr(ln, "compile", lambda step: lambda *xs: [y + 0.01 for y in step(*xs)])
    with pytest.raises(AssertionError, match="result 0 of step 0 is off") as caught:
        programs.check_program(3, "reference")
    assert programs.random_program(3).source in caught.value.__notes__[0]


def test_a_crash_or_a_hang_is_a_seed_that_fails(monkeypatch, capfd):
    troubles = {1: lambda: os._exit(9), 3: lambda: time.sleep(60), 4: lambda: bytes(2 * programs.MOST_BYTES)}
    monkeypatch.setattr(programs, "check_program", lambda seed, _: troubles.get(seed, int)())
    monkeypatch.setattr(programs, "MOST_SECONDS", 2)
    assert list(programs.failing_seeds(range(6), "reference")) == [1, 3, 4]
    printed = capfd.readouterr()
    assert "Timeout" in printed.err and "MemoryError" in printed.out
