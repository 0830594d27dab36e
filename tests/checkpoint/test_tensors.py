import errno
import json
import pickle
import struct

import numpy as np
import pytest
import safetensors.numpy

import lionet as ln

TYPES = [ln.bool, ln.uint8, ln.int32, ln.int64, ln.float16, ln.bfloat16, ln.float32, ln.float64]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_types_shapes_and_bits_are_kept(path, dtype):
    array = np.random.default_rng(0).uniform(0, 100, (3, 4)).astype(dtype)
    arrays = {"whole": array, "turned": array.T, "single": array[1, 1, ...], "empty": array[:0]}
    ln.save(path, {"arrays": arrays, "tensors": {name: ln.tensor(part, dtype) for name, part in arrays.items()}})
    loaded = ln.load(path)
    assert len(loaded) == 8
    for name, tensor in loaded.items():
        expected = arrays[name.partition(".")[2]]
        assert (tensor.dtype, tensor.shape, tensor.numpy().tobytes()) == (dtype, expected.shape, expected.tobytes())


def test_numbers_and_metadata(path):
    ln.save(str(path), {"step": 2**40, "lr": 0.1}, metadata={"model": "cnn"})
    assert {name: tensor.item() for name, tensor in ln.load(path).items()} == {"step": 2**40, "lr": 0.1}
    assert ln.load_metadata(path) == {"model": "cnn"}
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["lionet.format"] == "1"


def test_a_part_comes_back_under_its_own_names(path):
    ln.save(path, {"net": {"head": {"bias": 1}, "net.x": 2}, "net2": {"bias": 3}, "epoch": 4})
    assert {name: x.item() for name, x in ln.load(path, part="net").items()} == {"head.bias": 1, "net.x": 2}
    assert list(ln.load(path, part="net.head")) == ["bias"]
    with pytest.raises(ln.DataError, match="no part 'epoch'; it has net, net2"):
        ln.load(path, part="epoch")


def test_a_layer_comes_back(path):
    x = np.ones((2, 3), np.float32)
    saved, fresh = ln.nn.Linear(4), ln.nn.Linear(4)
    with pytest.raises(ln.ArgumentError, match="called once"):
        ln.save(path, saved)
    expected = saved(x).numpy()
    ln.save(path, saved)
    fresh.load_state_dict(ln.load(path))
    np.testing.assert_array_equal(fresh(x).numpy(), expected)


def test_files_go_to_and_from_pytorch(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    save_file({"half": torch.tensor([1.5, -3], dtype=torch.bfloat16), "small": torch.tensor([-7]).char()}, path)
    loaded = ln.load(path)
    assert (loaded["half"].dtype, loaded["half"].tolist(), loaded["small"].tolist()) == (ln.bfloat16, [1.5, -3], [-7])
    ln.save(path, loaded)
    assert load_file(path)["half"].tolist() == [1.5, -3]


def test_the_file_has_the_usual_permissions(path):
    ln.save(path, {"a": 1})
    (other := path.with_name("other")).touch()
    assert path.stat().st_mode == other.stat().st_mode


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def fill_the_disk(arrays, temporary, metadata):
        temporary.write_bytes(b"a part")
        raise OSError(errno.ENOSPC, "No space left on device")

    ln.save(path, {"a": 1})
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(ln.DataError, match=r"cannot write .*state\.safetensors: No space"):
        ln.save(path, {"a": 2})
    assert ln.load(path)["a"].item() == 1
    assert list(path.parent.iterdir()) == [path]


def test_no_cut_or_changed_byte_gives_other_tensors(path):
    ln.save(path, {"a": np.arange(6, dtype=np.float32).reshape(2, 3)})
    good = path.read_bytes()
    cut = [good[:end] for end in range(len(good))]
    changed = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for contents in cut + changed:
        path.write_bytes(contents)
        try:
            loaded = ln.load(path)
        except ln.DataError as error:
            assert path.name in str(error)
        else:
            assert {name: tensor.tolist() for name, tensor in loaded.items()} == {"a": [[0, 1, 2], [3, 4, 5]]}


def with_header(header, body=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


REFUSED = {
    "pickle": pickle.dumps({"a": 1}),
    "version 2 of the format": with_header({"__metadata__": {"lionet.format": "2"}}),
    "damaged": with_header({"a": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}),
    "neither 0 nor 1": with_header({"a": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]}}, b"\2"),
    "'a' as F8_E5M2": with_header({"a": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [0, 1]}}, b"\0"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_files_that_cannot_be_loaded(path, message):
    path.write_bytes(REFUSED[message])
    with pytest.raises(ln.DataError, match=message):
        ln.load(path)


def test_an_empty_tensor_of_a_huge_shape_is_named(path):
    path.write_bytes(with_header({"a": {"dtype": "F32", "shape": [0, 2**44], "data_offsets": [0, 0]}}))
    with pytest.raises(ln.LionetError, match=r"state\.safetensors.*17592186044416"):
        ln.load(path)


def test_a_file_that_could_not_be_read_is_not_written(path, monkeypatch):
    monkeypatch.setattr("lionet._checkpoint.tensors.MAX_HEADER_BYTES", 1000)
    with pytest.raises(ln.DataError, match=r"cannot write .* over 1,000 bytes"):
        ln.save(path, {"a": 1}, metadata={"note": "x" * 1000})
    assert list(path.parent.iterdir()) == []


def test_mistakes_are_named(path):
    with pytest.raises(ln.DataError, match=r"cannot read .*: No such file"):
        ln.load(path)
    with pytest.raises(ln.DataError, match=r"cannot write .*: No such file"):
        ln.save(path / "in/no/folder", {"a": 1})
    with pytest.raises(ln.DTypeError, match="path first"):
        ln.save({"a": 1}, path)
    with pytest.raises(ln.DTypeError, match="cannot save 'name'"):
        ln.save(path, {"name": "cnn"})
    with pytest.raises(ln.ArgumentError, match=r"'a\.b': that name is taken"):
        ln.save(path, {"a.b": 1, "a": {"b": 2}})
    with pytest.raises(ln.DTypeError, match="strings to strings"):
        ln.save(path, {"a": 1}, metadata={"epoch": 3})
    assert not path.exists()
