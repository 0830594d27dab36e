"""The kernel cache on disk."""

import signal
import time

import pytest
from support import scripts

SCRIPT = """
from lionet._engine.core.device import get_device
x = np.arange(64 * 64).reshape(64, 64) % 7
result = ln.compile(lambda x: (x @ x).relu().sum(0) + ln.sin(x * 0).sum())(x.astype(np.float32))
assert np.array_equal(result.numpy(), (x @ x).sum(0))
print(len(get_device("cpu").backend.compiler.compiled))
"""


def compiled_in(folder):
    return int(scripts.run(SCRIPT, LIONET_CACHE=folder))


def entries(folder):
    return sorted((folder / "kernels").iterdir())


def test_a_second_run_compiles_nothing(tmp_path):
    assert compiled_in(tmp_path) > 0
    assert compiled_in(tmp_path) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes()[:-9]),
        lambda path, other: path.write_bytes(path.read_bytes()[:-40] + b"\xcc" * 40),
        lambda path, other: path.write_bytes(other),
        lambda path, other: b"\x7fELF" in path.read_bytes() and path.unlink(),
    ],
    ids=["emptied", "cut short", "overwritten", "swapped", "code removed"],
)
def test_damaged_entries_are_built_again(tmp_path, damage):
    count = compiled_in(tmp_path)
    contents = [path.read_bytes() for path in entries(tmp_path)]
    for index, path in enumerate(entries(tmp_path)):
        damage(path, contents[index - 1])
    assert compiled_in(tmp_path) == count
    assert compiled_in(tmp_path) == 0


def test_processes_compile_at_once_while_one_is_killed(tmp_path):
    victim, *others = (scripts.start(SCRIPT, LIONET_CACHE=tmp_path) for _ in range(4))
    while not (tmp_path / "kernels").exists() and victim.poll() is None:
        time.sleep(0.005)
    victim.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    victim.communicate()
    for process in others:
        scripts.finish(process)
    assert compiled_in(tmp_path) == 0


def test_a_folder_that_cannot_be_written_gives_one_warning(tmp_path):
    (tmp_path / "file").touch()
    printed, errors = scripts.finish(scripts.start(SCRIPT, LIONET_CACHE=tmp_path / "file"))
    assert int(printed) > 0
    assert errors.count("Set LIONET_CACHE to a folder that can be written") == 1
