"""Fuzzing what describes a job: its options, the launcher's variables, messages, and the keys of a gathered state."""

import os
from collections import Counter

import numpy as np
import pytest
from support.fuzzing import fuzz, mutate_bytes, mutate_json, mutate_text, one_of

import lionet as ln
from lionet import distributed, nn, optim
from lionet._distributed import exchange_names, messages
from lionet._host import ranks, settings
from lionet._tools.launch import LaunchOptions
from lionet._tools.launch.mpiexec import MAX_RANKS

pytestmark = pytest.mark.usefixtures("reference")

VARIABLES = b"""\
SLURM_PROCID=9
SLURM_STEP_NUM_TASKS=10
SLURM_LOCALID=1
SLURM_NODEID=2
SLURM_STEP_TASKS_PER_NODE=4(x2),2
SLURM_CPUS_PER_TASK=4
SLURM_CPUS_ON_NODE=16
RANK=1
WORLD_SIZE=2
MASTER_PORT=29500
LIONET_PORT=1234
LIONET_THREADS=2
LIONET_TIMEOUT=2.5
LIONET_JOIN=1
LIONET_MPIEXEC=mpiexec -x 'a b'
"""


def read_hosts(path):
    assert 1 <= LaunchOptions(hosts=os.fsdecode(path.read_bytes())).size() <= MAX_RANKS


def read_exchange(path):
    exchange_names.create(os.fsdecode(path.read_bytes()))


def read_variables(path):
    lines = os.fsdecode(path.read_bytes()).split("\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", dict(line.partition("=")[::2] for line in lines))
        place = ranks.rank_info()
        assert 0 <= place.rank < place.size and place.local_size >= 1
        assert settings.threads() >= 1 and settings.timeout() >= 1
        settings.joins_ranks()
        settings.mpiexec()
        assert 0 < (settings.rendezvous_port() or 1) < 65536


@pytest.mark.parametrize(
    ("read", "text", "naming"),
    [
        (read_hosts, b"a:4,me@b.c:2, d", "--hosts"),
        (read_exchange, b"powersgd:2", ""),
        (read_variables, VARIABLES, "LIONET_"),
    ],
    ids=["hosts", "exchange", "variables"],
)
def test_options_and_variables(tmp_path, read, text, naming):
    (path := tmp_path / "text").write_bytes(text)
    outcomes = fuzz(read, path, seeds=300, mutate=one_of(mutate_text, mutate_text, mutate_bytes), naming=naming)
    assert outcomes["read"] and outcomes["refused"]


def mutate_description(message, rng):
    """Change a message's JSON, and keep its length and the arrays after it right."""
    end = 8 + int.from_bytes(message[:8], "little")
    text = one_of(mutate_json, mutate_text)(message[8:end], rng)
    head = len(text).to_bytes(8, "little") + text
    return head + bytes(-len(head) % 16) + message[end + -end % 16 :]


def test_a_message(tmp_path):
    arrays = [np.ones((2, 3), np.float32), np.ones(2, ln.bfloat16), np.array(["ab"]), np.str_("c"), np.int64(-1)]
    item = ("topic", 1), {"arrays": arrays, 2: ({None, 0.5}, Counter(a=2), b"bytes", np.dtype("i8"))}
    (path := tmp_path / "message").write_bytes(messages.encode(item).tobytes())

    def read(path):
        messages.encode(messages.decode(np.fromfile(path, np.uint8)))  # which takes only plain data

    mutate = one_of(mutate_description, mutate_description, mutate_bytes)
    outcomes = fuzz(read, path, seeds=400, mutate=mutate, naming="damaged")
    assert outcomes["read"] and outcomes["refused"]


def trained(state=None):
    net = nn.Sequential(nn.Linear(2), distributed.SplitLinear(2))
    parts = {"net": net, "sgd": distributed.DistOpt(optim.SGD(net, lr=0.1, momentum=0.9), "topk:0.5")}
    if state is not None:
        distributed.scatter_state(parts, state)
    parts["sgd"].minimize(net(ln.ones((1, 3))).sum())
    return distributed.gather_state(parts)


def test_a_gathered_state(tmp_path):
    """The file has a line for each array, with its key and its shape."""
    state = trained()
    state |= {key.replace("sgd.", "sgd.rank1of2:"): array for key, array in state.items() if "residual" in key}

    def read(path):
        found = {}
        for line in path.read_text(errors="replace").splitlines():
            key, *lengths = line.split(" ")
            shape = [int(length) % 10 for length in lengths[:4] if length.isdecimal() and len(length) < 30]
            found[key] = np.ones(shape, state.get(key, np.float32(0)).dtype)
        trained(found)

    (path := tmp_path / "state").write_text(
        "".join(f"{key} {' '.join(map(str, x.shape))}\n" for key, x in state.items())
    )
    outcomes = fuzz(read, path, seeds=200, mutate=mutate_text, naming="")
    assert outcomes["read"] and outcomes["refused"]
