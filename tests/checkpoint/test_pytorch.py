"""PyTorch's tensors, and the files that `torch.save` writes."""

import argparse
import collections
import os
import pathlib
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support.fuzzing import fuzz
from support.torch_files import FORMATS, assorted, repacked, torch

import lionet as ln
from lionet import nn

pytestmark = pytest.mark.usefixtures("reference")


def assert_same(ours, theirs):
    kind = str(theirs.dtype).removeprefix("torch.")
    assert str(ours.dtype) == {"int8": "int32", "int16": "int32", "uint16": "int32"}.get(kind, kind)
    assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())


def test_any_tensor_converts():
    for name, x in assorted().items():
        assert_same(ln.tensor(x, ln.float64 if name == "float64" else None), x)
    dense = torch.eye(2, requires_grad=True) * 2
    for x in (dense, dense.to_sparse(), dense.to(torch.float8_e4m3fn)):
        assert_same(ln.tensor(x), dense)
    assert_same(ln.tensor(list(dense)), dense)
    assert ln.astype(torch.tensor(2**24 + 1, dtype=torch.float64), ln.int64).item() == 2**24 + 1
    for x, cause in ((torch.ones(2, device="meta"), "meta"), (torch.ones(2) * 1j, "complex")):
        with pytest.raises(ln.DTypeError, match=cause):
            ln.tensor(x)


def test_parameters_load_and_save(tmp_path):
    twin, layer = torch.nn.Linear(3, 2).bfloat16(), nn.Linear(2)
    layer.load_state_dict(dict(twin.named_parameters()))
    layer(np.ones((1, 3)))
    assert layer.weight.tolist() == twin.weight.tolist()
    ln.save(tmp_path / "file", twin.double())
    assert_same(ln.load(tmp_path / "file")["bias"], twin.bias)


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
def test_files(options, tmp_path):
    state = assorted() | ({} if options else {"uint16": torch.tensor([1, 65535], dtype=torch.uint16)})
    torch.save(state, tmp_path / "w.pt", **options)
    found = ln.load(tmp_path / "w.pt")
    assert list(found) == list(state) and ln.load_metadata(tmp_path / "w.pt") == {}
    for name, x in state.items():
        assert_same(found[name], x)


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
def test_a_training_checkpoint(options, tmp_path):
    twin, x = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)), torch.randn(4, 3)
    adam = torch.optim.Adam(twin.parameters())
    twin(x).square().sum().backward()
    adam.step()
    others = [pathlib.Path("a"), {1}, frozenset([2]), torch.device("cpu"), x.shape, x.dtype, collections.Counter("a")]
    others += [np.float32(1), torch.__version__, range(2), collections.defaultdict(list, a=[])]
    extras = {"epoch": 3, "best": 0.1, "args": argparse.Namespace(lr=1), "mean": np.ones(2), "others": others}
    torch.save({"model": twin.state_dict(), "adam": adam.state_dict(), **extras}, tmp_path / "c.pth", **options)

    net = nn.Sequential(nn.Linear(2), nn.BatchNorm1d()).eval()
    net.load_state_dict(ln.load(tmp_path / "c.pth", part="model"))
    np.testing.assert_allclose(net(x.numpy()), twin.eval()(x).detach(), atol=1e-6)
    found = ln.load(tmp_path / "c.pth")
    assert (found["epoch"].item(), found["best"].item(), found["mean"].tolist()) == (3, 0.1, [1, 1])
    assert_same(found["adam.state.0.exp_avg"], adam.state[twin[0].weight]["exp_avg"])
    with pytest.raises(ln.DataError, match="no part 'net'; it has adam, model"):
        ln.load(tmp_path / "c.pth", part="net")


def test_variants_of_the_zip(tmp_path):
    path = tmp_path / "w.bin"
    torch.save(torch.arange(3.0), path)
    swapped = {"byteorder": lambda _: b"big", "data/0": lambda _: np.arange(3, dtype=">f4").tobytes()}
    assert ln.load(repacked(path, swapped, zipfile.ZIP_DEFLATED))["tensor"].tolist() == [0, 1, 2]
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save([torch.arange(3.0)], path)
    assert ln.load(path)["0"].tolist() == [0, 1, 2]


def test_converting_needs_no_pytorch(tmp_path):
    torch.save({"net": {"w": torch.ones(2).bfloat16()}}, tmp_path / "w.bin")
    program = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('lionet', run_name='__main__')"
    subprocess.run([sys.executable, "-c", program, "convert", "w.bin", "w.safetensors"], cwd=tmp_path, check=True)
    assert_same(ln.load(tmp_path / "w.safetensors", part="net")["w"], torch.ones(2).bfloat16())


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
def test_no_code_runs(options, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, cause in (({"w": torch.ones(1), "x": MakesFolder()}, "mkdir"), (torch.nn.ReLU(), "ReLU")):
        torch.save(content, tmp_path / "w.pt", **options)
        with pytest.raises(ln.DataError, match=f"{cause}.*state_dict"):
            ln.load(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def doubling(depth):
    nested = []
    for _ in range(depth):
        nested = [nested, nested]
    return nested


def saved(content):
    return lambda path: torch.save(content, path)


def changed(member, change):
    return lambda path: (
        torch.save({"w": torch.ones(7)[:5]}, path),
        repacked(path, {member: change}, zipfile.ZIP_DEFLATED),
    )


def flipped_bit(path):
    torch.save({"w": torch.ones(7)}, path)
    path.write_bytes(path.read_bytes().replace(b"\x80\x3f", b"\x81\x3f", 1))


HOSTILE = {
    "a vast expansion": (saved({"w": torch.ones(1).expand(1 << 28)}), "over the limit"),
    "one tensor by many names": (saved([torch.ones(100_000)] * 2_000), "over the limit"),
    "a doubling list": (saved(doubling(60)), "too many entries"),
    "one name twice": (saved({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}), "twice"),
    "no tensors": (saved({"epoch": 1}), "no tensors"),
    "a cycle": (changed("data.pkl", lambda _: b"]q\0h\0a."), "too long"),
    "a long view": (changed("data.pkl", lambda old: old.replace(pickle.BININT1 + b"\5\x85", b"K\x08\x85")), "beyond"),
    "a short storage": (changed("data/0", lambda old: old[:-4]), "size that it claims"),
    "a zip bomb": (changed("data.pkl", lambda _: bytes(20 << 20)), "over the limit"),
    "a flipped bit": (flipped_bit, "CRC"),
}


@pytest.mark.parametrize(("write", "cause"), HOSTILE.values(), ids=HOSTILE)
def test_hostile_files_are_refused_within_the_limits(write, cause, tmp_path):
    def read(path):
        if path.stat().st_size:
            with pytest.raises(ln.DataError, match=cause) as caught:
                ln.load(path)
            raise caught.value

    write(tmp_path / "source")
    (tmp_path / "w.pt").touch()
    content = (tmp_path / "source").read_bytes()
    assert list(fuzz(read, tmp_path / "w.pt", seeds=1, mutate=lambda *_: content, memory=128 << 20)) == ["refused"]
