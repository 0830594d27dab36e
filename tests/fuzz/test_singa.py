"""SINGA's weight files, damaged and hostile, through the calls by which a program loads them."""

import io
import json
import pickle
import pickletools
import re
import struct
import zipfile

import numpy as np
import pytest
from support.fuzzing import EDGES, ODD_TEXTS, fuzz, mutate_bytes, mutate_json, mutate_text, one_of, varint

import lionet as ln
from lionet._checkpoint.singa import read_weights, snapshots, write_states
from lionet._checkpoint.unpickling import MAX_INSTRUCTIONS
from lionet._records import binfile
from lionet.singa import model, snapshot

pytestmark = pytest.mark.usefixtures("reference")

ARRAYS = {
    "w": np.arange(12, dtype="f4").reshape(3, 4).T,
    "counts": np.array([[1, -1, 300]], "i4"),
    "empty": np.zeros((0, 2), "f4"),
}
NPZ, LISTING = "tensor_dict.npz", "states_attr.json"


def as_tensors(path):
    """As `lionet convert` reads them."""
    for array in (read_weights(path) or {}).values():
        ln.tensor(array)


def load_states(path):
    class Lenient(model.Model):
        def set_states(self, states):
            pass

    Lenient().load_states(path)


# Snapshots


def odd_tensor(rng):
    """A message of well-formed fields that say odd things."""
    fields = [b"\x08" + varint(rng.choice((0, 1, 2, rng.choice(EDGES)))) for _ in range(rng.choice((0, 1, 2, 3, 33)))]
    fields.append(b"\x10" + varint(rng.choice((0, 0, 2, 4, rng.choice(EDGES)))))
    fields += [b"\x18" + varint(rng.choice((0, 1, 2, rng.choice(EDGES)))) for _ in range(rng.randrange(4))]
    content = bytes(rng.choice((0, 0, 1, 2, 4, 8, 16)))
    return b"".join(fields) + rng.choice((b"\x22", b"\x2a", b"\x32")) + varint(len(content)) + content


def mutate_record(path):
    """A mutator that changes one record, and keeps the lengths that frame it true."""
    records = [(record.key, record.value) for record in binfile.scan(path)]

    def mutate(_, rng):
        changed, place = list(records), rng.randrange(len(records))
        key, value = records[place]
        if rng.random() < 0.1:
            changed[place] = rng.choice(ODD_TEXTS).encode(errors="surrogatepass"), value
        else:
            changed[place] = key, rng.choice((mutate_bytes(value, rng), odd_tensor(rng)))
        return b"".join(binfile.frame(*record) for record in changed)

    return mutate


@pytest.mark.parametrize(("version", "suffix"), snapshots.SUFFIXES.items())
def test_snapshots(version, suffix, tmp_path):
    def read(path):
        snapshot.Snapshot(tmp_path / "s", False).read()

    snapshots.write(str(tmp_path / "s"), ARRAYS | {"wide": np.ones(2)}, version)
    path = tmp_path / f"s{suffix}"
    outcomes = fuzz(read, path, seeds=300, mutate=one_of(mutate_bytes, mutate_record(path)))
    assert outcomes["read"] and outcomes["refused"]


def test_a_description_never_changes_what_is_read(tmp_path):
    def read(path):
        np.testing.assert_equal(read_weights(path), ARRAYS)

    snapshots.write(str(tmp_path / "s"), ARRAYS)
    assert list(fuzz(read, tmp_path / "s.desc", seeds=10, mutate=one_of(mutate_bytes, mutate_text))) == ["read"]


# Zips


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def npy(header, content=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + content


def mutate_npy(data, rng):
    header, _, content = data[10:].partition(b"\n")
    return npy(mutate_text(header.strip(), rng)[:60_000], content)


def within(name, mutate):
    """A mutator of a zip's member, or with no name of any one. The checksums stay true."""

    def mutate_zip(data, rng):
        members = unzipped(data)
        chosen = name or rng.choice(list(members))
        return zipped(members | {chosen: mutate(members[chosen], rng)})

    return mutate_zip


def mutate_directory(data, rng):
    """Change a method, size or offset where a zip lists its members."""
    start = rng.choice([found.start() for found in re.finditer(b"PK\1\2", data)]) + rng.choice((8, 10, 20, 24, 42))
    return data[:start] + struct.pack("<I", rng.choice((*EDGES, 12, 14)) % 2**32) + data[start + 4 :]


@pytest.mark.parametrize("read", [load_states, as_tensors])
def test_zips(read, tmp_path):
    write_states(tmp_path / "s.zip", ARRAYS, {"half": np.ones(2, "f2")})
    of_zip = one_of(mutate_bytes, mutate_directory)
    of_npz = one_of(of_zip, within(None, mutate_bytes), within(None, mutate_npy))
    mutate = one_of(of_zip, within(NPZ, of_npz), within(NPZ, of_npz), within(LISTING, mutate_json))
    outcomes = fuzz(read, tmp_path / "s.zip", seeds=250, mutate=mutate)
    assert outcomes["read"] and outcomes["refused"]


# Pickles


def mutate_instructions(data, rng):
    """Drop, repeat or replace whole instructions."""
    starts = [place for _, _, place in pickletools.genops(data)]
    parts = [data[start:end] for start, end in zip(starts, [*starts[1:], len(data)], strict=True)]
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(parts))
        odd = b"L%dL\n" % rng.choice(EDGES), rng.choice(pickletools.opcodes).code.encode("latin-1")
        parts[place] = rng.choice((b"", parts[place] * 2, rng.choice(parts), *odd))
    return b"".join(parts)


@pytest.mark.parametrize("protocol", [0, 2, 3, 5])
def test_pickles(protocol, tmp_path):
    plain = {"SINGA_VERSION": 1200, "idx_to_char": {0: "a"}, "dropout": np.float32(0.5), "sizes": [(1, 2.5)]}
    (tmp_path / "p.pickle").write_bytes(pickle.dumps(ARRAYS | plain, protocol))
    mutate = one_of(mutate_bytes, mutate_instructions)
    outcomes = fuzz(as_tensors, tmp_path / "p.pickle", seeds=200, mutate=mutate)
    assert outcomes["read"] and outcomes["refused"]


# Small files that would take a plain reader all of the memory, or hours


def states(npz, listing=None, method=zipfile.ZIP_DEFLATED):
    return zipped({NPZ: npz, LISTING: listing or json.dumps({"w": {"state_type": 0}})}, method)


def zeros(count, claimed=None):
    return npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d,)}" % (claimed or count), bytes(4 * count))


def overlapping():
    """A zip that lists its one member over and over."""
    npz = zipped({"w.npy": zeros(100_000)})
    start, end = npz.rindex(b"PK\1\2"), npz.rindex(b"PK\5\6")
    entries = npz[start:end] * 5_000
    return npz[:start] + entries + npz[end : end + 12] + struct.pack("<I", len(entries)) + npz[end + 16 :]


def under_a_name(instructions):
    """A pickled dict of one name, whose value these instructions make."""
    return b"\x80\2}U\1w" + instructions + b"s."


COLLIDING = [number * (2**61 - 1) for number in range(1, 50_000)]  # all of which hash to 0
WIDE = b"(" + b"".join(b"I%d\nN\x86" % key for key in range(20_000)) + b"tq\1"  # pairs, to which b"h\1" then refers
BOMBS = {
    "deflated zeros": (lambda: states(zipped({"w.npy": zeros(5 << 20)})), "over the limit of 256 times"),
    "deflated twice": (lambda: states(zipped({"w.npy": zeros(1 << 20)}, zipfile.ZIP_DEFLATED)), "uncompressed"),
    "bzip2": (lambda: states(zipped({"w.npy": zeros(1)}), method=zipfile.ZIP_BZIP2), "not by deflate"),
    "overlapping arrays": (lambda: states(overlapping()), "side by side"),
    "a vast directory": (lambda: states(b"PK\1\2" * 200_000), "more than 100,000 tensors"),
    "a vast shape": (lambda: states(zipped({"w.npy": zeros(1, claimed=10**8)})), "1 values for the shape"),
    "vast JSON": (lambda: states(b"", "[" + "[]," * 2_000_000 + "[]]"), "over the limit"),
    "one array by many names": (
        lambda: pickle.dumps(dict.fromkeys(map(str, range(10_000)), np.zeros(10_000))),
        "over the limit of 256 times",
    ),
    "many instructions": (lambda: under_a_name(b"N0" * MAX_INSTRUCTIONS), "instructions"),
    "a vast memo": (lambda: under_a_name(b"Nr\xff\xff\xff\x7f"), "out of turn"),
    "vast bytes": (lambda: under_a_name(b"\x96" + struct.pack("<Q", 1 << 40)), "cut short"),
    "a set": (lambda: under_a_name(WIDE + b"(" + b"h\1" * 50_000 + b"\x91"), "instruction 0x91"),
    "colliding keys": (lambda: under_a_name(b"}" + b"".join(b"L%dL\nNs" % key for key in COLLIDING)), "no arrays"),
    "a wide key": (lambda: under_a_name(WIDE + b"0}" + b"h\1Ns" * 50_000), "no arrays"),
    "a deep key": (lambda: under_a_name(b"})" + b"\x85" * 200_000 + b"Ns"), "no arrays"),
    "a copied list": (
        lambda: under_a_name(b"(ccollections\nOrderedDict\nq\2" + WIDE + b"\x85q\3" + b"h\2h\3R" * 50_000 + b"l"),
        "no arrays",
    ),
}


@pytest.mark.parametrize(("make", "cause"), BOMBS.values(), ids=BOMBS)
def test_bombs_are_refused_within_the_limits(make, cause, tmp_path):
    def read(path):
        if path.stat().st_size:
            with pytest.raises(ln.DataError, match=cause) as caught:
                read_weights(path)
            raise caught.value

    (tmp_path / "bomb").touch()
    content = make()
    assert list(fuzz(read, tmp_path / "bomb", seeds=1, mutate=lambda *_: content, memory=128 << 20)) == ["refused"]
