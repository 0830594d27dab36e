"""`snapshot.Snapshot`."""

import numpy as np
import pytest
from support import scripts
from support.photo_folders import shared

import lionet as ln
from lionet.singa import tensor
from lionet.singa.snapshot import Snapshot


def vector(*values, dtype="f4"):
    return tensor.from_numpy(np.array(values, dtype))


def contents(prefix):
    return {name: tensor.to_numpy(t).tolist() for name, t in Snapshot(prefix, False).read().items()}


@pytest.mark.parametrize(
    ("stem", "suffix", "version"), [("snapshot_v5", ".bin", 5100), ("snapshot_v1", ".model", 1000)]
)
def test_golden_files_are_reproduced(stem, suffix, version, tmp_path):
    golden = shared("singa/golden")
    made = {
        "conv1_weight": tensor.from_numpy(np.arange(24.0).reshape(2, 3, 2, 2) * 0.25 - 3),
        "conv1_bias": vector(0.5, -1.5, 0.001),
        "counts": vector([0, 1, -1], [300, 2**31 - 1, -(2**31)], dtype="i4"),
        "transposed": vector([0, 1, 2], [3, 4, 5]).T(),
    }
    read = Snapshot(golden / stem, False).read()
    assert [(t.shape, t.dtype) for t in read.values()] == [(t.shape, t.dtype) for t in made.values()]
    assert contents(golden / stem) == {name: tensor.to_numpy(t).tolist() for name, t in made.items()}
    for tensors in (made, read):
        writer = Snapshot(str(tmp_path / stem), True, version=version)
        for name, t in tensors.items():
            writer.write(name, t)
        del writer
        for ending in (suffix, ".desc"):
            assert (tmp_path / (stem + ending)).read_bytes() == (golden / (stem + ending)).read_bytes()


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    Snapshot(tmp_path / "s", True).write("old", vector(1))
    before = (tmp_path / "s.bin").read_bytes()
    writer, changing = Snapshot(tmp_path / "s", True, buffer_size=0), vector(2)
    writer.write("new", changing)
    changing.set_value(3)
    assert (tmp_path / "s.bin").read_bytes() == before
    assert contents(tmp_path / "s") == {"new": [2]}
    writer.write("last", changing)
    writer.close()
    assert contents(tmp_path / "s") == {"new": [2], "last": [3]}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s.bin", "s.desc"]


def test_a_writer_that_was_meant_to_read_overwrites_nothing(tmp_path):
    Snapshot(tmp_path / "s", True).write("w", vector(1))
    mistaken = Snapshot(tmp_path / "s", True)
    assert contents(tmp_path / "s") == {"w": [1]}
    del mistaken
    assert contents(tmp_path / "s") == {"w": [1]}


def test_a_writer_that_lives_to_the_end_is_written(tmp_path):
    scripts.run(f"""
        writer = ln.singa.snapshot.Snapshot({str(tmp_path / "s")!r}, True)
        writer.write("w", ln.singa.tensor.from_numpy(np.ones(2)))
    """)
    assert contents(tmp_path / "s") == {"w": [1, 1]}


def test_mistakes_are_raised_at_once(tmp_path):
    with pytest.raises(ln.DataError, match=r"neither .*s\.bin nor"):
        Snapshot(tmp_path / "s", False)
    with pytest.raises(ln.DataError, match="folder is missing"):
        Snapshot(tmp_path / "missing/s", True)
    with pytest.raises(ln.ArgumentError, match="True to write"):
        Snapshot(tmp_path / "s", "r")
    writer = Snapshot(tmp_path / "s", True)
    writer.write("w", vector(1))
    with pytest.raises(ln.ArgumentError, match="name of its own"):
        writer.write("w", vector(2))
    with pytest.raises(ln.DTypeError, match="float16"):
        writer.write("half", vector(2, dtype="f2"))
    with pytest.raises(ln.ArgumentError, match="opened for writing"):
        writer.read()
    with pytest.raises(ln.ArgumentError, match="opened for reading"):
        Snapshot(tmp_path / "s", False).write("w", vector(1))
    with pytest.raises(ln.DataError, match=r"readers would take it for s\.model"):
        Snapshot(tmp_path / "s", True, version=1000)
