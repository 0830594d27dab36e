"""The three formats, against files that SINGA wrote, protobuf's own parser, NumPy and pickle."""

import collections
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from support.photo_folders import shared

import lionet as ln
from lionet._checkpoint import limits
from lionet._checkpoint.singa import (
    pickles,
    read_states,
    read_weights,
    snapshots,
    states,
    tensor_proto,
    write_states,
)
from lionet.data import records

TENSORS = {
    "conv1_weight": np.arange(24, dtype="f4").reshape(2, 3, 2, 2) * 0.25 - 3,
    "conv1_bias": np.array([0.5, -1.5, 0.001], "f4"),
    "counts": np.array([[0, 1, -1], [300, 2**31 - 1, -(2**31)]], "i4"),
    "transposed": np.arange(6, dtype="f4").reshape(2, 3).T,
}
ENCODINGS = [("snapshot_v5", ".bin", 5100), ("snapshot_v1", ".model", 1000)]


def golden(name):
    return shared("singa/golden") / name


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(("stem", "suffix", "version"), ENCODINGS)
def test_golden_snapshots_are_read_and_written_byte_for_byte(stem, suffix, version, tmp_path):
    for ending in ("", suffix, ".desc"):
        assert_same(read_weights(golden(stem + ending)), TENSORS)
    for arrays in (TENSORS, snapshots.read(golden(stem + suffix))):
        snapshots.write(str(tmp_path / stem), arrays, version)
        for ending in (suffix, ".desc"):
            assert (tmp_path / (stem + ending)).read_bytes() == golden(stem + ending).read_bytes()


def test_a_tensor_is_laid_out_as_documented():
    assert tensor_proto.serialize(np.array([1, 2], "f4"), packed=True).hex() == "08021000180122080000803f00000040"


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("shape", [(5,), (1, 1), (3, 1, 4), (0, 3), (2, 3, 4, 5)])
def test_tensors_round_trip_in_any_memory_order(shape, dtype, packed):
    rng = np.random.default_rng(0)
    array = (rng.standard_normal(shape) * 10.0 ** rng.integers(0, 9, shape)).astype(dtype)
    for view in (array, array.T, array.transpose(rng.permutation(array.ndim))):
        np.testing.assert_array_equal(
            tensor_proto.parse(tensor_proto.serialize(view, packed=packed)), view, strict=True
        )


def test_numbers_may_be_packed_or_not_in_one_message():
    message = bytes.fromhex("0a020202 1002 1a020102 3001 32020203 3004")
    assert tensor_proto.parse(message).tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("08ffffff0f 08ffffff0f 1000 25 00000000", "1 values for the shape"),
        ("0801 1001", "data type is 1"),
        ("0802 0801 1002 1807 1801 32020102", "strides"),
        ("0802 1000 22ff01 00", "cut short"),
        ("0801 1000 25 0000", "cut short"),
        ("0801 1000 4a00", "not a tensor"),
        ("0801" * 33, "33 axes"),
        ("08011000" * 60, "60 axes"),
        ("0800 0880808008 0880808008", "0 values for the shape"),
    ],
    ids=range(9),
)
def test_a_bad_tensor_is_named(message, cause, tmp_path):
    with records.BinFileWriter(tmp_path / "bad.bin") as writer:
        writer.write("w", bytes.fromhex(message))
    with pytest.raises(ln.DataError, match=rf"bad\.bin.*'w'.*{cause}"):
        read_weights(tmp_path / "bad.bin")


def test_a_tensor_that_protobuf_cannot_hold_is_refused():
    with pytest.raises(ln.UnsupportedError, match="limit of 2 GiB"):
        tensor_proto.serialize(np.broadcast_to(np.float32(0), (1 << 29,)), packed=True)


def test_a_repeated_name_is_refused(tmp_path):
    snapshots.write(str(tmp_path / "s"), TENSORS)
    (tmp_path / "s.bin").write_bytes((tmp_path / "s.bin").read_bytes() * 2)
    with pytest.raises(ln.DataError, match="'conv1_weight' twice"):
        read_weights(tmp_path / "s")


@pytest.mark.parametrize("name", ["", "\udcff"], ids=["empty", "not text"])
def test_a_name_that_no_other_format_can_hold_is_refused(name, tmp_path):
    pickles.write(tmp_path / "p.pickle", {name: np.ones(1)})
    with pytest.raises(ln.DataError, match=r"p\.pickle is damaged: an array is named"):
        read_weights(tmp_path / "p.pickle")


def test_the_golden_zip_is_read_and_written_alike(tmp_path):
    model, auxiliary = read_states(golden("convnet_states.zip"))
    expected = np.load(golden("convnet.npz"))
    assert len(model) == 8
    assert_same(model, {name: expected[f"step0/{name}"] for name in model})
    assert_same(auxiliary, {"epoch": np.array([7], "i4"), "best_loss": np.array([0.25], "f4")})
    write_states(tmp_path / "ours", model, auxiliary)
    with zipfile.ZipFile(tmp_path / "ours") as ours, zipfile.ZipFile(golden("convnet_states.zip")) as theirs:
        assert [(e.filename, e.compress_type) for e in ours.filelist] == [
            (e.filename, e.compress_type) for e in theirs.filelist
        ]
        assert ours.read("states_attr.json") == theirs.read("states_attr.json")
        assert_same(dict(np.load(io.BytesIO(ours.read("tensor_dict.npz")))), model | auxiliary)


def test_states_may_have_any_name_but_not_one_twice(tmp_path):
    arrays = {"file": np.ones(2, "f2"), "allow_pickle": np.ones((1, 2), "i4")}
    write_states(tmp_path / "s.zip", arrays, {})
    assert_same(read_weights(tmp_path / "s.zip"), arrays)
    with pytest.raises(ln.ArgumentError, match="'file' has the name of one of the model's"):
        write_states(tmp_path / "s.zip", arrays, {"file": np.ones(1, "f4")})
    assert_same(read_states(tmp_path / "s.zip")[0], arrays)


@pytest.mark.parametrize(
    ("array", "attributes", "cause"),
    [
        (np.array([{}]), {"w": {"state_type": 0}}, "is object, and not float32"),
        (np.array(["a"]), {"w": {"state_type": 0}}, "is <U1, and not float32"),
        (np.ones(1, "f4"), {}, "'w' is in only one"),
    ],
)
def test_a_zip_holds_only_numbers_that_it_lists(array, attributes, cause, tmp_path):
    np.savez(npz := io.BytesIO(), w=array)
    with zipfile.ZipFile(tmp_path / "s.zip", "w") as archive:
        archive.writestr("tensor_dict.npz", npz.getvalue())
        archive.writestr("states_attr.json", json.dumps(attributes))
    with pytest.raises(ln.DataError, match=cause):
        read_states(tmp_path / "s.zip")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_pickles_of_every_protocol_are_read(protocol, kind, tmp_path):
    arrays = TENSORS | {"empty": np.zeros((0, 2), "f4"), "permuted": TENSORS["conv1_weight"].transpose(1, 0, 3, 2)}
    plain = {"SINGA_VERSION": 1200, "idx_to_char": {0: "é"}, "dropout": np.float32(0.5), "shape": (1, (2, None))}
    (tmp_path / "p").write_bytes(pickle.dumps(kind(arrays | plain | {"big": np.array([1, 2], ">f4")}), protocol))
    assert_same(read_weights(tmp_path / "p"), arrays | {"big": np.array([1, 2], "f4")})
    assert [name for name, array in pickles.read(tmp_path / "p").items() if array is None] == list(plain)


def test_a_pickle_of_python_2_is_read(tmp_path):
    (tmp_path / "p").write_bytes(
        b"(dp0\nS'ip_bias'\np1\ncnumpy.core.multiarray\n_reconstruct\np2\n(cnumpy\nndarray\np3\n(I0\ntp4\nS'b'\np5\n"
        b"tp6\nRp7\n(I1\n(L2L\ntp8\ncnumpy\ndtype\np9\n(S'f4'\np10\nI0\nI1\ntp11\nRp12\n(I3\nS'<'\np13\nNNNI-1\nI-1\n"
        b"I0\ntp14\nbI00\nS'\\x00\\x00\\x80?\\x00\\x00\\x00\\xc0'\np15\ntp16\nbs."
    )
    assert_same(read_weights(tmp_path / "p"), {"ip_bias": np.array([1, -2], "f4")})


@pytest.mark.filterwarnings("ignore:numpy.core is deprecated")
def test_a_written_pickle_suits_an_old_numpy(tmp_path):
    pickles.write(tmp_path / "p", TENSORS)
    assert b"numpy._core" not in (tmp_path / "p").read_bytes()
    assert_same(pickle.loads((tmp_path / "p").read_bytes()), TENSORS)


def test_a_pickle_cannot_run_code(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    (tmp_path / "p").write_bytes(pickle.dumps({"w": Creates()}))
    with pytest.raises(ln.DataError, match=r"needs _?io\.open, and only arrays and plain data"):
        read_weights(tmp_path / "p")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"w": np.array([None])}), "other than numbers"),
        (pickle.dumps([1]), "no dict of names"),
        (pickle.dumps({"w": np.ones(7)}, 3).replace(b"K\7\x85", b"J\xff\xff\xff\x07\x85"), "7 values for the shape"),
        (b"\x80\2cnumpy\ndtype\n}b.", "state of something that is not an array"),
    ],
    ids=range(4),
)
def test_a_pickle_of_something_else_is_refused(content, cause, tmp_path):
    (tmp_path / "p").write_bytes(content)
    with pytest.raises(ln.DataError, match=cause):
        pickles.read(tmp_path / "p")


@pytest.fixture(params=["s.bin", "s.model", "s.zip", "s.pickle"])
def saved(request, tmp_path):
    for version in snapshots.SUFFIXES:
        snapshots.write(str(tmp_path / "s"), TENSORS, version)
    write_states(tmp_path / "s.zip", TENSORS, {})
    pickles.write(tmp_path / "s.pickle", TENSORS)
    return tmp_path / request.param


def test_a_file_that_is_cut_short_is_named(saved):
    saved.write_bytes(saved.read_bytes()[:-3])
    with pytest.raises(ln.DataError, match=saved.name):
        read_weights(saved)


def test_sizes_are_limited(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 300)
    with pytest.raises(ln.DataError, match="over the limit of 300"):
        read_weights(saved)


def test_the_size_of_a_zips_json_is_limited(tmp_path, monkeypatch):
    write_states(tmp_path / "s.zip", TENSORS, {})
    monkeypatch.setattr(states, "MAX_JSON_BYTES", 10)
    with pytest.raises(ln.DataError, match="over the limit of 10"):
        read_states(tmp_path / "s.zip")
    with pytest.raises(ln.ArgumentError, match="4 states are more than"):
        write_states(tmp_path / "s.zip", TENSORS, {})


def test_a_zip_that_lionet_writes_is_never_taken_for_a_bomb(tmp_path):
    write_states(tmp_path / "s.zip", {"w": np.zeros(limits.ALWAYS_ALLOWED_BYTES // 2, "f4")}, {})
    assert read_weights(tmp_path / "s.zip")["w"].nbytes == 2 * limits.ALWAYS_ALLOWED_BYTES


def test_other_files_are_not_taken_for_singas(tmp_path):
    ln.save(tmp_path / "a", TENSORS)
    np.savez(tmp_path / "b.npz", **TENSORS)
    (tmp_path / "c").touch()
    assert [read_weights(tmp_path / name) for name in ("a", "b.npz", "c", "missing", ".")] == [None] * 5
