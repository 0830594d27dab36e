"""Damaged data sets, records and images."""

import gzip
import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import idx, samples
from support.fuzzing import EDGES, fuzz, mutate_bytes, mutate_json, mutate_text, one_of
from support.photo_folders import write_picture

import lionet as ln
from lionet import data
from lionet._data import images
from lionet.data import records

mutate_typing = one_of(mutate_text, mutate_text, mutate_bytes)


@pytest.fixture(autouse=True)
def _few_pixels(monkeypatch):
    """An image within the real limit may rightly take more memory than the fuzzer allows."""
    monkeypatch.setattr(images, "MAX_PIXELS", 1_000_000)


def contents(path, split="train"):
    """All that a data set gives, which must agree with what it says of itself."""
    dataset = data.open(path, split)
    pairs = [dataset[index] for index in range(len(dataset))]
    assert pairs and all(0 <= label < dataset.num_classes and np.isfinite(x).all() for x, label in pairs)
    mean = getattr(dataset, "mean_image", None)
    return [(x.shape, x.tobytes(), int(label)) for x, label in pairs], None if mean is None else mean.tolist()


def unchanged(read, path):
    """A reader for files with checksums, which must give what `path` gives now, or an error."""
    expected = read(path)

    def check(path):
        assert read(path) == expected, "damage was read as other values"

    return check


@pytest.fixture
def pack(tmp_path):
    return samples.copied("pack-1", tmp_path / "pack")


@pytest.mark.parametrize("name", ["manifest.json", "train.index", "train1.bin", "mean.f32"])
def test_damage_to_a_pack_never_gives_other_samples(pack, name):
    def read(_):
        return contents(pack), contents(pack, "test")

    is_text = name == "manifest.json"
    mutate = one_of(mutate_json, mutate_json, mutate_typing) if is_text else mutate_bytes
    fuzz(unchanged(read, pack), pack / name, seeds=150 if is_text else 30, mutate=mutate, naming=str(pack))


@pytest.mark.parametrize("name", ["train.index", "train1.bin"])
def test_a_pack_behind_its_checksums(pack, name):
    manifest, index = json.loads((pack / "manifest.json").read_text()), (pack / "train.index").read_bytes()
    train = manifest["splits"]["train"]

    def read(_):
        shard = (pack / "train1.bin").read_bytes()
        if name == "train1.bin":
            rows = list(struct.iter_unpack("<QIiI", index))
            rows[:3] = [(at, size, label, zlib.crc32(shard[at : at + size])) for at, size, label, _ in rows[:3]]
            (pack / "train.index").write_bytes(b"".join(struct.pack("<QIiI", *row) for row in rows))
        train["shards"][0]["bytes"], train["index_crc32"] = len(shard), zlib.crc32((pack / "train.index").read_bytes())
        (pack / "manifest.json").write_text(json.dumps(manifest))
        contents(pack)

    fuzz(read, pack / name, seeds=80, naming=str(pack))


@pytest.mark.parametrize("name", ["train1.bin", "mean.bin"])
def test_a_pack_without_a_manifest(pack, name):
    (pack / "manifest.json").unlink()
    fuzz(lambda _: contents(pack), pack / name, seeds=80)


@pytest.mark.parametrize(("name", "reader"), [("images.bin", records.BinFileReader), ("rows.txt", records.TextReader)])
def test_files_of_records(tmp_path, name, reader):
    def read(path):
        assert len(list(iter(reader(path)))) == len(reader(path))

    fuzz(read, samples.copied(f"records-1/{name}", tmp_path / name), seeds=100)


@pytest.mark.parametrize(("name", "decode"), [("images.bin", records.decode_jpeg), ("rows.bin", records.decode_csv)])
def test_values_of_records(tmp_path, name, decode):
    (tmp_path / "value").write_bytes(dict(records.BinFileReader(samples.FOLDER / "records-1" / name))["a"])
    fuzz(lambda path: decode(path.read_bytes()), tmp_path / "value", seeds=150, mutate=mutate_typing, naming="record")


def mutate_page(content, rng):
    """LMDB keeps a page's header and offsets at its start, and its entries at its end."""
    page = rng.randrange(len(content) // 4096) * 4096
    in_header = rng.randrange(0, rng.choice((24, 160)), 2)
    in_entries = 4096 - 2 * rng.randint(4, rng.choice((60, 1100)))
    start = page + rng.choice((in_header, in_entries))
    width = rng.choice((1, 2, 2, 4, 8))
    number = rng.choice((rng.choice(EDGES), rng.randrange(10), rng.getrandbits(16), 1 << rng.randrange(8 * width)))
    return content[:start] + (number % 256**width).to_bytes(width, "little") + content[start + width :]


@pytest.mark.parametrize("name", ["images.lmdb", "rows.lmdb", "a tree"])
def test_lmdb(tmp_path, name):
    pytest.importorskip("lmdb")
    folder = tmp_path / "set"
    if name == "a tree":
        with records.LMDBWriter(folder) as writer:
            for number in range(6):
                writer.write(str(number), "1,2,3" + " " * (5000 if number == 3 else 1500))
        (folder / "lock.mdb").unlink()
    else:
        samples.copied(f"records-1/{name}", folder)
    mutate = one_of(mutate_page, mutate_page, mutate_bytes)
    fuzz(lambda _: contents(folder), folder / "data.mdb", seeds=100, mutate=mutate, naming=str(folder))


def test_a_damaged_lmdb_is_not_written_to(tmp_path):
    pytest.importorskip("lmdb")
    path = samples.copied("records-1/rows.lmdb", tmp_path / "set") / "data.mdb"
    path.write_bytes(path.read_bytes()[:8192] + b"\xff" * 4096)
    for mode in ("append", "overwrite"):
        with pytest.raises(ln.DataError, match=r"data\.mdb is damaged"):
            records.LMDBWriter(path.parent, mode)


TEXTS = {
    "plain list": "a.png 0\nsub/b c.jpg 1\n# a comment\na.png 2\n",
    "list with a header": 'id;path;label\r\n1;a.png;cat\r\n2;"sub\\b c.jpg";dog\r\n',
    "list of ids": "id,kind\na,cat\nsub/b c,dog\n",
    "one-hot list": "file,cat,dog\na.png,1,0\nsub/b c.jpg,0,1\n",
    "table with numbers as headings": ",0,1,2\n0,0.5,2.5,1\n1,1.5,3.5,0\n",
    "plain table": "1,0.5,2\n0,-3,4e2\n2,5,6\n",
    "table with a header": "Flowers\n;width;height;species\n0;1.200,5;2,5;rose\n1;3;4,25;lily\n",
    "table with blanks": "1.5 2 a\n3.5 4 b\n",
}


@pytest.mark.parametrize("kind", TEXTS)
def test_lists_and_tables(tmp_path, kind):
    for name in ("a.png", "sub/b c.jpg"):
        write_picture(tmp_path / name, size=(2, 2))
    (tmp_path / "train.csv").write_bytes(TEXTS[kind].encode("utf-16" if kind == "table with blanks" else "utf-8"))
    fuzz(contents, tmp_path / "train.csv", seeds=120, mutate=mutate_typing)


def targets(path):
    """Like `contents`, for any kind of target."""
    dataset = data.open(path)
    for index in range(len(dataset)):
        x, target = dataset[index]
        assert np.isfinite(x).all()
        assert set(np.ravel(target).tolist()) <= {
            0,
            1,
            *range(dataset.num_classes),
            getattr(dataset, "ignore_index", 0),
        }


SEVERAL_LABELS = {
    "metadata.jsonl": '{"file_name": "a.png", "labels": ["cat", "dog"]}\n{"file_name": "b.png", "labels": []}\n',
    "_classes.csv": "filename, cat, dog\na.png, 1, 1\nb.png, 0, 1\n",
    "train.csv": "id,tags\na,cat dog\nb,dog\n",
    "labels.csv": 'image,labels\na.png,"[0, 1, 1]"\nb.png,"[1, 0, 0]"\n',
}


@pytest.mark.parametrize("name", SEVERAL_LABELS)
def test_lists_with_several_labels(tmp_path, name):
    for image in ("a.png", "b.png"):
        write_picture(tmp_path / image, size=(2, 2))
    (tmp_path / name).write_text(SEVERAL_LABELS[name])
    fuzz(targets, tmp_path / name, seeds=80, mutate=mutate_typing)


@pytest.mark.parametrize("name", ["masks/a.png", "class_dict.csv", "classes.txt"])
def test_masks(tmp_path, name):
    write_picture(tmp_path / "images/a.png", size=(2, 2))
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.uint8([[0, 1], [1, 255]])).save(tmp_path / "masks/a.png")
    if "/" not in name:
        (tmp_path / name).write_text("name,r,g,b\nsky,0,0,0\nroad,1,1,1\ncar,255,255,255\n")
    fuzz(lambda _: targets(tmp_path), tmp_path / name, seeds=50, mutate=mutate_typing, naming=str(tmp_path))


@pytest.mark.filterwarnings("ignore")  # Pillow's, of broken metadata
@pytest.mark.parametrize(("name", "mode"), [("a.png", "P"), ("a.tif", "I;16"), ("a.bmp", "RGB"), ("a.jpg", "L")])
def test_masks_in_each_mode(tmp_path, name, mode):
    write_picture(tmp_path / "images/a.png", size=(2, 16))
    (tmp_path / "masks").mkdir()
    levels = np.uint8([0, 255] if mode == "L" else [0, 1]).repeat(16).reshape(16, 2)
    Image.fromarray(levels).convert(mode).save(tmp_path / "masks" / name)
    mutate = mutate_chunk if mode == "P" else mutate_bytes
    fuzz(lambda _: targets(tmp_path), tmp_path / "masks" / name, seeds=30, mutate=mutate, naming=str(tmp_path))


def test_the_lists_of_pascal_voc(tmp_path):
    for name in "ab":
        write_picture(tmp_path / f"JPEGImages/{name}.jpg", size=(2, 2))
        (tmp_path / "SegmentationClass").mkdir(exist_ok=True)
        Image.fromarray(np.eye(2, dtype=np.uint8)).save(tmp_path / f"SegmentationClass/{name}.png")
    (path := tmp_path / "ImageSets/Segmentation/train.txt").parent.mkdir(parents=True)
    path.write_text("a\nb\n")
    fuzz(lambda _: targets(tmp_path), path, seeds=30, mutate=mutate_typing)


def test_the_annotations_of_tiny_imagenet(tmp_path):
    for name in ("train/n1/images/a.png", "train/n2/images/b.png", "val/images/c.png", "val/images/d.png"):
        write_picture(tmp_path / name, size=(2, 2))
    (path := tmp_path / "val/val_annotations.txt").write_text("c.png\tn2\t0\t1\t2\t2\nd.png\tn1\t1\t0\t2\t2\n")
    fuzz(lambda _: contents(tmp_path, "test"), path, seeds=30, mutate=mutate_typing, naming=str(tmp_path))


@pytest.mark.parametrize("labels", [np.eye(4)[:3] + np.eye(4)[1:], np.arange(48).reshape(3, 4, 4) % 3], ids=np.ndim)
def test_several_labels_and_masks_in_numpy_files(tmp_path, labels):
    np.save(tmp_path / "x", np.arange(48).reshape(3, 4, 4) / 255)
    np.save(tmp_path / "y", labels)
    fuzz(lambda _: targets(tmp_path), tmp_path / "y.npy", seeds=30, mutate=mutate_typing, naming=str(tmp_path))


@pytest.mark.parametrize("name", ["set.npz", "x.npy", "y.npy"])
def test_numpy_files(tmp_path, name):
    arrays = {"x": np.arange(48, dtype=np.uint8).reshape(3, 4, 4), "y": np.array(["cat", "dog", "cat"])}
    if name == "set.npz":
        np.savez_compressed(tmp_path / name, **arrays)
    else:
        for key, array in arrays.items():
            np.save(tmp_path / key, array)
    fuzz(lambda _: targets(tmp_path), tmp_path / name, seeds=80, mutate=mutate_typing, naming=str(tmp_path))


@pytest.mark.parametrize("name", ["data_batch_1.bin", "batches.meta.txt"])
def test_cifar(tmp_path, name):
    (tmp_path / "data_batch_1.bin").write_bytes(bytes([3] * 3073 + [9] * 3073))
    (tmp_path / "batches.meta.txt").write_text("\n".join("abcdefghij"))
    fuzz(lambda _: contents(tmp_path), tmp_path / name, seeds=40, mutate=mutate_typing)


@pytest.mark.parametrize("part", ["images", "labels"])
def test_idx_within_and_without_gzip(tmp_path, part):
    def inside_gzip(content, rng):
        return gzip.compress(mutate_bytes(gzip.decompress(content), rng))

    def read(_):
        return contents(tmp_path)

    path = idx.write_set(tmp_path, idx.easy_set(train=3), packed=True) / idx.USUAL_NAMES["train", part]
    fuzz(unchanged(read, path), path, seeds=40)
    fuzz(read, path, seeds=40, mutate=inside_gzip)
    path.write_bytes(gzip.decompress(path.read_bytes()))
    fuzz(read, path, seeds=40)


def test_a_numpy_header_cannot_claim_gigabytes(tmp_path):
    np.save(tmp_path / "x", np.eye(2))
    np.save(tmp_path / "y", np.arange(2))
    huge = b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1)
    assert fuzz(lambda _: targets(tmp_path), tmp_path / "y.npy", seeds=1, mutate=lambda *_: huge).keys() == {"refused"}


def test_gzip_bombs_are_not_unpacked(tmp_path):
    """Each would give 8 GiB, behind a header that promises little or all of it."""
    zeros = gzip.compress(bytes(1 << 23)) * 1024

    def bomb(content, rng):
        return gzip.compress(struct.pack(">4I", 0x803, rng.choice((3, 1 << 23)), 32, 32)) + zeros

    path = idx.write_set(tmp_path, idx.easy_set(train=3)) / idx.USUAL_NAMES["train", "images"]
    assert fuzz(lambda _: contents(tmp_path), path, seeds=6, mutate=bomb, seconds=1).keys() == {"refused"}


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return exif


IMAGES = {
    "JPEG": ("JPEG", "RGB", {"exif": turned()}),
    "progressive JPEG": ("JPEG", "CMYK", {"progressive": True}),
    "PNG": ("PNG", "P", {"transparency": 0}),
    "deep PNG": ("PNG", "I;16", {}),
    "BMP": ("BMP", "P", {}),
    "GIF": ("GIF", "P", {}),
    "WEBP": ("WEBP", "RGBA", {"exif": turned()}),
    "TIFF": ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    "deep TIFF": ("TIFF", "I;16", {}),
    "PPM": ("PPM", "RGB", {}),
    "AVIF": ("AVIF", "RGB", {}),
}


def write_image(path, kind):
    name, mode, options = IMAGES[kind]
    if name not in images._formats():
        pytest.skip(f"this Pillow has no {name}")
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12), np.uint8))
    file = io.BytesIO()
    noise.convert(mode).save(file, name, **options)
    path.write_bytes(file.getvalue())
    return path


def read_image(path):
    """The loader sizes its crops by the header, so that must tell the truth."""
    pixels = data.read_image(path)
    assert (pixels.dtype, pixels.shape) == (np.uint8, images.EncodedImage(path.read_bytes(), "").shape)
    return pixels.tolist() if pixels.size < 1000 else pixels.shape


@pytest.mark.filterwarnings("ignore")  # Pillow's, of broken metadata
@pytest.mark.parametrize("kind", IMAGES)
def test_images(tmp_path, kind):
    path = write_image(tmp_path / "picture", kind)
    fuzz(unchanged(read_image, path) if "PNG" in kind else read_image, path, seeds=60)


def mutate_chunk(content, rng):
    """Change one chunk of a PNG file, and give it a length and a checksum that fit."""
    chunks, at = [], 8
    while at < len(content):
        chunks.append(content[at + 4 : at + 8 + int.from_bytes(content[at : at + 4])])
        at += 8 + len(chunks[-1])
    chosen = rng.randrange(len(chunks))
    chunks[chosen] = chunks[chosen][:4] + mutate_bytes(chunks[chosen][4:], rng)
    return content[:8] + b"".join((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks)


@pytest.mark.filterwarnings("ignore")
def test_png_behind_its_checksums(tmp_path):
    fuzz(read_image, write_image(tmp_path / "picture", "PNG"), seeds=80, mutate=mutate_chunk)


def test_a_jpeg_cannot_claim_more_pixels_than_its_bytes_hold(tmp_path):
    path = write_image(tmp_path / "picture", "JPEG")
    path.write_bytes(path.read_bytes().replace(struct.pack(">BHH", 8, 9, 12), struct.pack(">BHH", 8, 1000, 1000)))
    with pytest.raises(ln.DataError, match="bytes cannot hold 1000x1000 pixels"):
        data.read_image(path)


def test_what_only_looks_like_a_scan_does_not_count(tmp_path):
    """As in metadata, or in the video that follows a motion photo."""
    path = write_image(tmp_path / "picture", "progressive JPEG")
    content, expected, lookalikes = path.read_bytes(), data.read_image(path), b"\xff\xda\0\2" * 600
    comment = b"\xff\xfe" + struct.pack(">H", 2 + len(lookalikes)) + lookalikes
    path.write_bytes(content[:2] + comment + content[2:] + lookalikes)
    np.testing.assert_array_equal(data.read_image(path), expected)


@pytest.mark.parametrize("lead", [b"", b"\xff\xfe\0\4\xff\xd9"], ids=["plain", "after a false end"])
def test_a_jpeg_cannot_repeat_its_scans_without_end(tmp_path, lead):
    path = write_image(tmp_path / "picture", "progressive JPEG")
    content = path.read_bytes()
    path.write_bytes(content[:-2] + lead + content[content.rindex(b"\xff\xda") : -2] * 500 + content[-2:])
    with pytest.raises(ln.DataError, match="may have 500 scans"):
        data.read_image(path)
