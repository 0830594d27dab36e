"""The fuzzer itself must notice each kind of fault."""

import ctypes
import re

import pytest
from support import fuzzing

import lionet as ln


def allocate_and_refuse(path):
    try:
        bytearray(1 << 30)
    except MemoryError:
        raise ln.DataError(f"{path} is too large") from None


def refuse_without_a_name(path):
    raise ln.DataError("it is damaged")


FAULTS = {
    "KeyError": lambda path: {}[0],
    "a crash with status -11": lambda path: ctypes.string_at(0),  # PoCL's handler would swallow a mere signal
    "over 0.1 s": lambda path: sum(range(10**12)),
    "a large allocation": allocate_and_refuse,
    "an error without 'sample'": refuse_without_a_name,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_with_its_seed_and_input(tmp_path, monkeypatch, fault):
    monkeypatch.delenv("FUZZ_SCALE", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    inputs = iter([b"sound", b"fatal", b"sound"])
    (tmp_path / "sample").write_bytes(b"valid")

    def read(path):
        if path.read_bytes() == b"fatal":
            FAULTS[fault](path)

    with pytest.raises(pytest.fail.Exception, match=f"'read': 2.*\nSeed 1 gave {re.escape(fault)}"):
        fuzzing.fuzz(read, tmp_path / "sample", seeds=3, mutate=lambda *_: next(inputs), seconds=0.1)
    assert [path.read_bytes() for path in tmp_path.glob("fuzz-*/sample")] == [b"fatal"]
    assert (tmp_path / "sample").read_bytes() == b"valid"
