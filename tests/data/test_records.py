import io
import sys

import numpy as np
import pytest
from PIL import Image
from support.photo_folders import labels_of, shared

import lionet as ln
from lionet import data
from lionet._records import image_record
from lionet.data import records

PAIRS = [("a", b"first"), ("b", " größe\u200b\ufffd ".encode()), ("c", b"x" * 70_000)]


@pytest.fixture(params=["BinFile", "Text", "LMDB"])
def kind(request):
    if request.param == "LMDB":
        pytest.importorskip("lmdb")
    return getattr(records, f"{request.param}Reader"), getattr(records, f"{request.param}Writer")


def write(writer, pairs):
    with writer:
        for key, value in pairs:
            writer.write(key, value)
    return writer.path


def test_create_append_and_overwrite(tmp_path, kind):
    reader, writer = kind
    path = write(writer(tmp_path / "records"), PAIRS[:2])
    with pytest.raises(ln.DataError, match="exists already"):
        writer(path)
    write(writer(path, "append"), PAIRS[2:])
    keys = "012" if reader is records.TextReader else "abc"
    opened = reader(path)
    assert list(opened) == list(opened) == [(key, value) for key, (_, value) in zip(keys, PAIRS, strict=True)]
    assert len(opened) == 3
    write(writer(path, "overwrite"), PAIRS[1:2])
    assert [value for _, value in reader(path)] == [PAIRS[1][1]]


def test_misuse_is_named(tmp_path, kind):
    reader, writer = kind
    with pytest.raises(ln.DataError, match=r"cannot read .*absent"):
        reader(tmp_path / "absent")
    with pytest.raises(ln.DataError, match="cannot write"):
        writer(tmp_path / "absent" / "records")
    with pytest.raises(ln.ArgumentError, match="not 'w'"):
        writer(tmp_path / "records", "w")
    with writer(tmp_path / "records") as opened:
        with pytest.raises(ln.ArgumentError, match="cannot be empty"):
            opened.write("key", b"")
        with pytest.raises(ln.DTypeError, match="key is str or bytes, not int"):
            opened.write(3, b"value")
    with pytest.raises(ln.ArgumentError, match="closed"):
        opened.write("key", b"value")


def test_the_bytes_of_a_binfile(tmp_path):
    pairs = [("w", b"\1\2"), ("", b"\3")]
    path = write(records.BinFileWriter(tmp_path / "a.bin"), pairs)
    assert (
        path.read_bytes().hex()
        == "73670100 0100000000000000 77 0200000000000000 0102 73670000 0100000000000000 03".replace(" ", "")
    )
    assert list(records.BinFileReader(path)) == pairs


@pytest.mark.parametrize("name", ["imagenet/train1.bin", "imagenet/test.bin", "imagenet/mean.bin", "snapshot_v5.bin"])
def test_singas_files_are_written_again_byte_for_byte(tmp_path, name):
    golden = shared(f"singa/golden/{name}")
    pairs = list(records.BinFileReader(golden))
    if name.startswith("imagenet"):
        pairs = [(key, image_record.serialize(*image_record.parse(value))) for key, value in pairs]
    assert write(records.BinFileWriter(tmp_path / "copy"), pairs).read_bytes() == golden.read_bytes()


def test_an_encoded_image_equals_singas():
    golden = shared("singa/golden/imagenet")
    pixels = np.asarray(Image.open(golden / "images/red.png").convert("RGB"))
    theirs = dict(records.BinFileReader(golden / "train1.bin"))["images/red.png"]
    assert records.encode_jpeg(pixels, 0) == theirs


def test_a_binfile_that_is_cut_anywhere_says_so(tmp_path):
    whole = write(records.BinFileWriter(tmp_path / "a.bin"), [("key", b"value")]).read_bytes()
    for length in range(1, len(whole)):
        (tmp_path / "a.bin").write_bytes(whole + whole[:length])
        with pytest.raises(ln.DataError, match=r"a\.bin is cut short or damaged: record 1"):
            list(records.BinFileReader(tmp_path / "a.bin"))
    with pytest.raises(ln.DataError, match="cut short"):
        records.BinFileWriter(tmp_path / "a.bin", "append")


@pytest.mark.parametrize(
    ("content", "message"), [(b"sg\0\0" + b"\xff" * 9, "runs past its end"), (b"PK", "not a BinFile")]
)
def test_a_hostile_binfile(tmp_path, content, message):
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(ln.DataError, match=message):
        list(records.BinFileReader(tmp_path / "a.bin"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_records_however_saved(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("café\r\n\r\n1,2".encode(encoding))
    assert list(records.TextReader(tmp_path / "a.txt")) == [("0", "café".encode()), ("2", b"1,2")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["°C", "café", "été", "€", "coding: cp1252 é"])
@pytest.mark.parametrize("lines_above", [0, 20_000])
def test_a_lone_word_decides_the_encoding(tmp_path, encoding, word, lines_above):
    (tmp_path / "a.txt").write_bytes(("1,2,3\n" * lines_above + word).encode(encoding))
    assert list(records.TextReader(tmp_path / "a.txt"))[-1] == (str(lines_above), word.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("shift", range(4))
def test_a_large_file_may_have_any_character_at_any_offset(tmp_path, encoding, shift):
    lines = ["x" * shift + "label", *["cats 猫😊😊\ufffd, dog"] * 9000]
    (tmp_path / "a.txt").write_bytes("\n".join(lines).encode(encoding))
    assert [value.decode() for _, value in records.TextReader(tmp_path / "a.txt")] == lines


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", range(65530, 65546))
def test_the_only_accent_may_be_at_the_end_of_a_block(tmp_path, encoding, offset):
    lines = ["x" * offset + "€é", "more text"]
    (tmp_path / "a.txt").write_bytes("\n".join(lines).encode(encoding))
    assert [value.decode() for _, value in records.TextReader(tmp_path / "a.txt")] == lines


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"a\n\x81\n", 2),
        (b"\xef\xbb\xbfa\n\xe9\n", 1),
        ("é\n".encode() * 50_000 + b"\xe9\n", 50_001),
        (bytes(100), 1),
        (bytes(range(256)), 1),
    ],
    ids=["unknown encoding", "against its mark", "two encodings", "zeros", "binary"],
)
def test_what_is_not_text_is_named(tmp_path, content, line):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(ln.DataError, match=rf"a\.txt, line {line}: this is not text"):
        list(records.TextReader(tmp_path / "a.txt"))


@pytest.mark.parametrize("fields", ["0803 081a 0818 101a", "0a03031a18 12011a"], ids=["plain", "packed"])
def test_the_head_of_a_record_may_hold_numbers_that_look_like_tags(fields):
    assert image_record.parse(bytes.fromhex(f"{fields} 1aff01 ffd8"), head_only=True)[:2] == ((3, 26, 24), 26)


def test_text_records_never_run_together(tmp_path):
    (tmp_path / "a.txt").write_text("no line end")
    with records.TextWriter(tmp_path / "a.txt", "append") as writer:
        writer.write("", "next")
        with pytest.raises(ln.ArgumentError, match="not one line"):
            writer.write("", "two\nlines")
    assert (tmp_path / "a.txt").read_bytes() == b"no line end\nnext\n"


@pytest.mark.parametrize(
    ("order", "head"), [("CHW", "08 03 08 10 08 c8 01 10 07 1a"), ("HWC", "08 10 08 c8 01 08 03 10 07 1a")]
)
def test_an_image_record(order, head):
    value = records.encode_jpeg(np.full((16, 200, 3), (250, 100, 10), np.uint8), 7, order=order)
    assert value.startswith(bytes.fromhex(head))
    image, label = records.decode_jpeg(value)
    np.testing.assert_array_equal(image, Image.open(io.BytesIO(value[value.index(b"\xff\xd8") :])))
    np.testing.assert_allclose(image[8, 100], (250, 100, 10), atol=1)
    assert label == 7


def test_labels_that_are_absent_negative_or_packed():
    grey = np.full((4, 4), 90, np.uint8)
    assert [records.decode_jpeg(records.encode_jpeg(grey, label))[1] for label in (None, -5)] == [None, -5]
    pixels = records.encode_jpeg(grey)[6:]
    image, label = records.decode_jpeg(bytes.fromhex("0a03030404 1202e707") + pixels)
    assert (image.shape, image.min(), image.max(), label) == ((4, 4, 3), 90, 90, 999)


def test_bad_images_and_records_are_refused():
    with pytest.raises(ln.DTypeError, match="not float64"):
        records.encode_jpeg(np.zeros((4, 4, 3)))
    with pytest.raises(ln.ShapeError, match=r"not \(3, 8, 8\)"):
        records.encode_jpeg(np.zeros((3, 8, 8), np.uint8))
    with pytest.raises(ln.DataError, match="cut short"):
        records.decode_jpeg(records.encode_jpeg(np.zeros((4, 4), np.uint8))[:-1])
    with pytest.raises(ln.DataError, match="Caffe's Datum"):
        records.decode_jpeg(bytes.fromhex("0801 1001 1801 220100 2805"))


def test_csv_values_have_singas_form_and_lose_nothing():
    assert records.encode_csv([[1.0, 0.25], [-3, 1e-7]], 4) == b"4,1,0.25,-3,1e-07"
    values = np.random.default_rng(0).normal(size=500).astype(np.float32) * 1e4
    decoded, label = records.decode_csv(records.encode_csv(values), has_label=False)
    assert (decoded.tobytes(), label) == (values.tobytes(), None)
    decoded, label = records.decode_csv('\ufeff"3", 1.5 ,2,\r\n')
    assert (decoded.tolist(), label) == ([1.5, 2], 3)


@pytest.mark.parametrize(
    ("line", "message"), [("1,x,2", "cell 2 .* 'x'"), ("1.5,2", "has_label=False"), ("1", "no values")]
)
def test_bad_csv_values(line, message):
    with pytest.raises(ln.DataError, match=message):
        records.decode_csv(line)


def test_lmdb_grows_and_is_a_standard_database(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    pairs = [(b"z", b"old"), (b"big", bytes(40 << 20)), (b"z", b"new")]
    with lmdb.open(str(write(records.LMDBWriter(tmp_path / "db"), pairs))) as database, database.begin() as transaction:
        assert list(transaction.cursor()) == pairs[1:]


def test_lmdb_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(ln.MissingExtraError, match=r'pip install "\.\[lmdb\]"'):
        records.LMDBWriter(tmp_path / "db")


def test_lmdb_images_open_as_a_data_set(tmp_path):
    pytest.importorskip("lmdb")
    for name, labels in {"set_train_lmdb": [2, 0, 1], "set_val_lmdb": [1]}.items():
        values = (records.encode_jpeg(np.full((6, 5), 50 * label, np.uint8), label) for label in labels)
        write(records.LMDBWriter(tmp_path / name), zip("abc", values, strict=False))
    train, test = data.open(tmp_path), data.open(tmp_path, "test")
    assert (labels_of(train), labels_of(test), test.num_classes, test.image_shape) == ([2, 0, 1], [1], 3, (6, 5, 3))
    ((x, y),) = data.Loader(train, 3)
    np.testing.assert_allclose(x.mean((1, 2, 3)) * 255, 50 * y, atol=0.01)


def test_lmdb_rows_open_and_a_cut_database_is_refused(tmp_path):
    pytest.importorskip("lmdb")
    pairs = [(f"{n:04}", records.encode_csv([n, 0.5], n % 2)) for n in range(2000)]
    path = write(records.LMDBWriter(tmp_path / "db"), pairs)
    features, label = data.open(path)[1001]
    assert (features.tolist(), label) == ([1001, 0.5], 1)
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/data.mdb").write_bytes((path / "data.mdb").read_bytes()[:-8192])
    with pytest.raises(ln.DataError, match=r"cut"):
        data.open(tmp_path / "cut")
