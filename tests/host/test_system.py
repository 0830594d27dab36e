"""Calls that depend on the operating system."""

import ctypes
import math
import os
from types import SimpleNamespace

import pytest

from lionet._host import system
from lionet._host.files import atomic_replace


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "50000 100000"}, 0.5),
        ("0::/seen/from/the/host", {"cpu.max": "300000 100000"}, 3),
        ("0::/a:b", {"a:b/cpu.max": "300000 100000", "other/cpu.max": "1 100000"}, 3),
        ("5:memory:/x\n4:cpu,cpuacct:/job", version_1("cpu,cpuacct/job", 400000), 4),
        ("4:cpuacct,cpu:/job", version_1("cpu/job", 400000), 4),
        ("4:cpu:/", version_1("cpu", -1), math.inf),
        ("4:cpuset:/", version_1("cpuset", 100000), math.inf),
        ("0::/", {"cpu.max": "100000 0"}, math.inf),
        ("nonsense", {"cpu.max": "nonsense"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_cpu_quota(groups, files, expected, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("mask", "quota", "expected"), [(64, 2.5, 3), (4, 16, 4), (8, math.inf, 8), (8, 0.1, 1)])
def test_usable_cpus_heed_the_mask_and_the_quota(mask, quota, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(mask)), raising=False)
    monkeypatch.setattr(system, "cpu_quota", lambda: quota)
    assert system.usable_cpus() == expected


def test_without_affinity_masks_all_processors_count(monkeypatch, tmp_path):
    assert system.cpu_quota(tmp_path) == math.inf
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    monkeypatch.setattr(system, "cpu_quota", lambda: math.inf)
    assert system.usable_cpus() == 6


def test_memory_and_c_functions():
    with system.map_memory(2 * system.HUGE_PAGE) as pages:
        pages[-1] = 7
        assert pages[-2:] == b"\0\7"
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(system.math_function("sin"))(1.0) == math.sin(1)


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    path = tmp_path / "file"
    with atomic_replace(path) as temporary:
        temporary.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_replace(path) as temporary:
        temporary.write_text("half of the new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("platform", "text", "words"),
    [
        ("linux", r"/my\ mpi/run -x 'a b' #1", ["/my mpi/run", "-x", "a b", "#1"]),
        ("win32", r'"C:\My MPI\run.exe" -f C:\new\hosts', [r"C:\My MPI\run.exe", "-f", r"C:\new\hosts"]),
    ],
)
def test_a_command_is_split_in_the_systems_way(platform, text, words, monkeypatch):
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform=platform))
    assert system.split_command(text) == words


def test_the_system_tells_its_memory():
    assert 1 << 28 < system.physical_memory() < 1 << 48
