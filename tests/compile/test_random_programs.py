"""Compiled steps against eager ones on the reference device."""

import pytest
from support import programs

import lionet as ln


@pytest.mark.parametrize("seed", range(30))
def test_compiled_steps_match_eager_ones(seed, device):
    programs.check_program(seed, device, dtype=ln.float64 if seed % 5 == 0 else ln.float32)


@pytest.mark.parametrize("seed", range(30, 150))
def test_capture_alone_changes_nothing(seed):
    programs.check_program(seed, "reference")


def test_a_wrong_result_is_noticed_and_shows_the_program(monkeypatch):
    monkeypatch.setattr(ln, "compile", lambda step: lambda *xs: [y + 0.01 for y in step(*xs)])
    with pytest.raises(AssertionError, match="result 0 of step 0 is off") as caught:
        programs.check_program(3, "reference")
    assert programs.random_program(3).source in caught.value.__notes__[0]
