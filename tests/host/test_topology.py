"""Cores and NUMA nodes, from imitations of Linux's sysfs."""

import math
import os
import sys

import pytest
from click.testing import CliRunner

from lionet._cli.run import run
from lionet._host import ranks, settings, system, topology
from lionet._host.errors import ArgumentError
from lionet._tools import launch
from lionet._tools.launch import LaunchOptions

# Two sockets of four cores. As on most servers, the second hyperthreads are numbered after all the first ones.
SERVER = {
    **{f"cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)},
    "node/node0/cpulist": "0-3,8-11",
    "node/node1/cpulist": "4-7,12-15",
    "node/node2/cpulist": "",  # only memory
}
# Two cores with hyperthreads, and three without.
HYBRID = {
    f"cpu/cpu{cpu}/topology/thread_siblings_list": siblings
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3", "2-3", "4", "5", "6"])
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def imitate(files, allowed, quota=math.inf, parents=()):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(system, "affinity", lambda pid: {*allowed, *(parents if pid else ())})
        monkeypatch.setattr(system, "cpu_quota", lambda: quota)

    monkeypatch.setattr(topology, "SYSFS", tmp_path)
    monkeypatch.setattr(topology, "_cores_without_sysfs", lambda: 0)
    monkeypatch.setattr(os, "environ", {})
    return imitate


@pytest.mark.parametrize(
    ("files", "allowed", "quota", "threads", "decoding_threads"),
    [
        (SERVER, range(16), math.inf, 8, 16),
        (SERVER, range(8), math.inf, 8, 8),
        (SERVER, {0, 8, 1, 9}, math.inf, 2, 4),
        (SERVER, range(16), 2.5, 3, 3),
        (SERVER, range(16), 12, 8, 12),
        (HYBRID, range(7), math.inf, 5, 7),
        ({}, range(6), math.inf, 6, 6),
    ],
)
def test_a_thread_for_each_physical_core(machine, files, allowed, quota, threads, decoding_threads):
    machine(files, allowed, quota)
    assert (settings.threads(), settings.decoding_threads()) == (threads, decoding_threads)
    os.environ["LIONET_THREADS"] = "16"
    assert settings.threads() == settings.decoding_threads() == 16


@pytest.mark.parametrize("allowed", [range(16), {0, 1, 2, 3, 8, 9, 10, 11}], ids=["unbound", "bound to a node"])
def test_ranks_divide_the_physical_cores(machine, allowed):
    machine(SERVER, allowed, parents=range(16))
    os.environ.update(ranks.variables_of(ranks.RankInfo(0, 2, 0, 2)))
    assert settings.threads() == 4


@pytest.mark.parametrize(
    ("files", "allowed", "quota", "hosts", "size"),
    [
        (SERVER, range(16), math.inf, None, 2),
        (SERVER, range(16), math.inf, "a,b,c", 6),
        (SERVER, range(4), math.inf, None, 1),
        (SERVER, range(16), 1, None, 1),
        ({}, range(16), math.inf, None, 1),
    ],
)
def test_auto_is_a_rank_for_each_usable_numa_node(machine, files, allowed, quota, hosts, size):
    machine(files, allowed, quota)
    assert LaunchOptions("auto", hosts).size() == size


def test_auto_refuses_counts_of_ranks_among_the_hosts():
    with pytest.raises(ArgumentError, match="without numbers"):
        LaunchOptions("auto", "a:4,b").size()


@pytest.mark.parametrize(
    ("option", "size", "bound"), [("auto", 2, [{4, 5, 6, 7, 12, 13, 14}]), ("auto", 3, []), (2, 2, [])]
)
def test_auto_binds_each_rank_to_its_node(machine, monkeypatch, option, size, bound):
    machine(SERVER, range(15))
    os.environ.update(ranks.variables_of(ranks.RankInfo(1, size, 1, size)))
    calls = []
    monkeypatch.setattr(system, "bind_to", calls.append)
    monkeypatch.setattr(launch.distributed, "world", ranks.RankInfo)  # so that no job is joined
    with launch.as_rank(LaunchOptions(option)):
        assert calls == bound


def test_the_commands_take_auto(machine, monkeypatch):
    machine(SERVER, range(16))
    monkeypatch.setattr(launch, "_start", lambda size, hosts: sys.exit(40 + size))
    assert CliRunner().invoke(run, ["-n", "auto", __file__]).exit_code == 42
    assert "'many' is not a valid integer or auto" in CliRunner().invoke(run, ["-n", "many", __file__]).output
