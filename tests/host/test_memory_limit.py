"""A container's memory limit, from the files of imitated control groups."""

import pytest
from support import scripts

from lionet._host import memory_limit, system

MB = 1 << 20


def imitate(root, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


@pytest.mark.parametrize(
    ("groups", "files", "limit", "room"),
    [
        ("0::/", {"memory.max": 200 * MB, "memory.stat": f"anon {60 * MB}\nfile {99 * MB}\nshmem {8 * MB}"}, 200, 100),
        ("0::/a/b", {"a/memory.max": 200 * MB, "a/memory.stat": f"anon {199 * MB}", "a/b/memory.max": 99 * MB}, 99, 0),
        (
            "5:memory:/job\n4:cpu:/",
            {
                "memory/job/memory.limit_in_bytes": 200 * MB,
                "memory/job/memory.stat": f"rss 5\nshmem {MB}\ntotal_rss {60 * MB}\ntotal_shmem {8 * MB}",
            },
            200,
            100,
        ),
        ("5:memory:/seen/from/the/host", {"memory/memory.limit_in_bytes": 132 * MB}, 132, 100),
        ("5:memory:/", {"memory/memory.limit_in_bytes": 9223372036854771712}, None, None),
        ("0::/", {"memory.max": "max"}, None, None),
    ],
)
def test_the_limit_and_the_room_under_it(groups, files, limit, room, tmp_path, monkeypatch):
    imitate(tmp_path, groups, files)
    monkeypatch.setattr(memory_limit, "_ROOT", tmp_path)
    monkeypatch.setattr(memory_limit, "_limits", memory_limit._limits.__wrapped__)
    assert memory_limit.usable_memory() == (system.physical_memory() if limit is None else limit * MB)
    assert memory_limit.headroom() == (None if room is None else room * MB)


@pytest.mark.skipif(not system.read_text(memory_limit._ROOT / "proc/self/status"), reason="looks at /proc")
def test_tensors_that_add_up_to_the_limit_raise_and_the_program_goes_on(tmp_path):
    """The process's own resident memory stands for that of its group."""
    imitate(tmp_path, "0::/", {"memory.max": 256 * MB})
    program = f"""
        import importlib
        from pathlib import Path
        from lionet._engine.core import dispatch
        from lionet._host import memory_limit
        memory_limit._ROOT = Path({str(tmp_path)!r})
        memory_limit._limits.cache_clear()
        importlib.reload(dispatch)  # as if the limit had been there at the start
        assert ln.broadcast_to(ln.ones(1), (1 << 27,)).size == 1 << 27  # a view takes no memory
        status = Path("/proc/self/status")
        memory_limit._in_use = lambda _: int(status.read_text().split("RssAnon:")[1].split()[0]) << 10
        pool = ln.tensor(0.0, device="cpu").device.memory
        held = []
        try:
            while len(held) < 20:
                held.append(pool.allocate(20 << 20))
        except ln.OutOfMemoryError as error:
            print(error.message)
        assert 150 << 20 < memory_limit._in_use(None) < 256 << 20
        held.clear()
        pool.allocate(60 << 20)
    """
    assert "memory limit of 0.268 GB leaves" in scripts.run(program)
