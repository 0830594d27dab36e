import io
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support import scripts
from support.photo_folders import labels_of, origin, shared, write_classes, write_picture

import lionet as ln
from lionet import data
from lionet._cli import main
from lionet.data import records

TRAIN = {"ant": 4, "bee": 3, "cow": 4}
ORIGINS = [(place, number) for place, count in enumerate(TRAIN.values()) for number in range(count)]


def pack(*words, status=0):
    outcome = CliRunner().invoke(main, ["pack", *map(str, words)], catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome.output


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def source(tmp_path):
    write_classes(tmp_path / "photos/val", {"ant": 0, "bee": 1, "cow": 2})
    return write_classes(tmp_path / "photos/train", TRAIN).parent


@pytest.fixture
def out(tmp_path):
    return tmp_path / "packed"


@pytest.fixture
def packed(source, out):
    pack(source, "--out", out, "--image-size", 16, "--shard-size", 4)
    return out


@pytest.mark.parametrize(("shard_size", "shards"), [(0, 1), (1, 11), (4, 3), (11, 1), (12, 1)])
def test_every_sample_comes_once_with_its_label(source, out, shard_size, shards):
    output = pack(source, "--out", out, "--image-size", 16, "--shard-size", shard_size)
    assert f"11 training images in {shards} shard(s), and 3 test images, of 3 classes" in output
    train, test = data.open(out), data.open(out, "test")
    with ThreadPoolExecutor(4) as threads:
        origins = list(map(origin, threads.map(train.image, range(len(train)))))
    assert origins != sorted(origins) == ORIGINS
    assert labels_of(train) == [place for place, _ in origins]
    assert (labels_of(test), test.classes, test.image_shape) == ([1, 2, 2], tuple(TRAIN), (16, 16, 3))
    mean = np.mean([(80 * place, 20 * number, 128) for place, number in ORIGINS], axis=0)
    np.testing.assert_allclose(train.mean_image, np.broadcast_to(mean, (16, 16, 3)), rtol=1e-6)

    for name in ("manifest.json", "train.index", "test.index", "mean.f32"):
        (out / name).unlink()
    bare = data.open(out)
    assert [bare.encoded(index) for index in range(11)] == [train.encoded(index) for index in range(11)]


def test_the_seed_alone_decides_the_bytes(source, tmp_path):
    for name, flags in {"a": "--threads 1", "b": "--threads 5", "c": "--seed 1"}.items():
        pack(source, "--out", tmp_path / name, "--image-size", 16, *flags.split())
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_singas_command_gives_singas_files(out, monkeypatch):
    golden = shared("singa/golden/imagenet")
    monkeypatch.chdir(golden)
    out.mkdir()
    flags = "-trainlist train.txt -trainfolder images -testlist val.txt -testfolder images -filesize 1280"
    pack(*flags.split(), "-outdata", out, "--quality", 100)
    for name in ("train1.bin", "test.bin", "mean.bin"):
        ours, theirs = (dict(records.BinFileReader(folder / name)) for folder in (out, golden))
        assert ours.keys() == theirs.keys()
        for key in ours:
            heads, pixels = [], []
            for value in (ours[key], theirs[key]):
                start = value.index(b"\xff\xd8")
                heads.append(value[: value.index(b"\x1a")])
                pixels.append(np.asarray(Image.open(io.BytesIO(value[start:])), float))
            assert heads[0] == heads[1]
            assert np.abs(pixels[0] - pixels[1]).mean() < 1
            if key in ("images/red.png", "images/green.png", "images/blue.png", "images/test_yellow.png"):
                assert ours[key] == theirs[key]  # these need no resizing


def test_crop_keeps_the_centre(tmp_path, out):
    wide = np.zeros((10, 30, 3), np.uint8)
    wide[:, 10:20] = 240
    Image.fromarray(wide).save(tmp_path / "wide.png")
    (tmp_path / "list.txt").write_text("wide.png 0")
    assert "no test images" in pack("--train-list", tmp_path / "list.txt", "--out", out, "--crop", "--image-size", 8)
    assert set(data.open(out).image(0).flat) == {240}
    with pytest.raises(data.MissingSplitError):
        data.open(out, "test")


def test_two_folders_share_their_classes(source, out):
    swapped = ("--train-folder", source / "val", "--test-folder", source / "train")
    assert "'ant' is not a class" in pack(*swapped, "--out", out, status=1)
    pack("--train-folder", source / "train", "--test-folder", source / "val", "--out", out, "--image-size", 8)
    test = data.open(out, "test")
    assert (test.classes, labels_of(test)) == (tuple(TRAIN), [1, 2, 2])


def test_damaged_images_are_named_and_skipped_only_on_request(source, out):
    whole = write_picture(source / "train/ant/cut.jpg", size=(300, 300))
    whole.write_bytes(whole.read_bytes()[:-500])
    (source / "val/bee/empty.png").touch()
    output = pack(source, "--out", out, status=1)
    assert "cut.jpg" in output and "--skip-damaged" in output and not out.exists()
    output = pack(source, "--out", out, "--image-size", 8, "--skip-damaged")
    assert "cut.jpg" in output and "empty.png" in output and "skipped 2 damaged" in output
    splits = json.loads((out / "manifest.json").read_text())["splits"]
    assert [(part["records"], part["skipped"]) for part in splits.values()] == [(11, 1), (3, 1)]


def test_nothing_is_overwritten_unasked_or_by_a_failed_run(source, packed):
    (packed / "notes.txt").write_text("mine")
    before = contents(packed)
    assert "--overwrite" in pack(source, "--out", packed, status=1)
    (source / "val/bee/empty.png").touch()
    pack(source, "--out", packed, "--overwrite", status=1)
    assert contents(packed) == before
    pack(source, "--out", packed, "--overwrite", "--skip-damaged", "--image-size", 8)
    assert before.keys() - contents(packed).keys() == {"train2.bin", "train3.bin"}
    assert data.open(packed).image_shape == (8, 8, 3)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "give either SOURCE"),
        ("photos --test-list a", 2, "not with SOURCE"),
        ("absent", 1, "there is no folder absent"),
        ("-trainlist absent.txt", 1, "cannot read absent.txt"),
        ("photos --out photos/train/ant/0.png", 1, "is a file"),
        ("photos --image-size 100000", 2, "--image-size"),
    ],
)
def test_wrong_commands(source, monkeypatch, flags, status, message):
    monkeypatch.chdir(source.parent)
    assert message in pack(*flags.split(), status=status)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_stopped_pack_never_looks_complete(source, out, name):
    (source / "long.txt").write_text("train/ant/0.png 0\n" * 20_000)
    command = [sys.executable, "-m", "lionet", "pack", source / "long.txt", "--out", out, "--shard-size", "3"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            while not any(out.rglob("train3.bin")):
                assert process.poll() is None
                time.sleep(0.02)
            assert "another lionet pack" in pack(source, "--out", out, "--overwrite", status=1)
            process.send_signal(getattr(signal, name))
            assert process.wait(60) == (130 if name == "SIGINT" else -signal.SIGKILL)
        finally:
            process.kill()
    assert not any(out.glob("*.bin"))
    with pytest.raises(ln.DataError, match="there is no folder" if name == "SIGINT" else "unfinished"):
        data.open(out)
    (source / "long.txt").unlink()
    pack(source, "--out", out, "--image-size", 8)
    assert len(data.open(out)) == 11 and not any(out.glob(".*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_kill_while_files_move_in_is_noticed(source, packed):
    script = f"""
        from lionet._cli import main
        def die(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("train2.bin"):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        main(["pack", {str(source)!r}, "--out", {str(packed)!r}, "--overwrite", "--shard-size", "4"])
    """
    scripts.finish(scripts.start(script), -signal.SIGKILL)
    with pytest.raises(ln.DataError, match="unfinished"):
        data.open(packed)
    pack(source, "--out", packed, "--image-size", 8)
    assert len(data.open(packed)) == 11


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_the_old_pack(source, packed):
    before = contents(packed)
    script = f"""
        import resource
        from lionet._cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        main(["pack", {str(source)!r}, "--out", {str(packed)!r}, "--overwrite"])
    """
    assert "Error: cannot write to" in scripts.finish(scripts.start(script), 1)[1]
    assert contents(packed) == before


def flipped(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


def test_one_wrong_bit_spoils_only_its_record(packed):
    (packed / "train2.bin").write_bytes(flipped((packed / "train2.bin").read_bytes()))
    dataset = data.open(packed)
    with pytest.raises(ln.DataError, match=r"record 3 of .*train2\.bin is damaged: .*checksum"):
        dataset[7]
    assert sum(len(y) for _, y in data.Loader(dataset, 4, skip_damaged=True)) == 10


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train3.bin", lambda content: content[:-1], "is cut short"),
        ("train.index", flipped, "is damaged"),
        ("mean.f32", flipped, "is damaged"),
        ("manifest.json", lambda content: content[:100], "is damaged"),
        ("manifest.json", lambda content: b"", "is damaged"),
        ("manifest.json", lambda content: content.replace(b'"version": 1', b'"version": 2'), "has version 2"),
        ("manifest.json", lambda content: content.replace(b"train1", b"../train1"), "not the name of a shard"),
        ("manifest.json", lambda content: content.replace(b'"ant",', b""), "names 2 classes"),
    ],
)
def test_damage_is_named_on_opening(packed, name, change, message):
    (packed / name).write_bytes(change((packed / name).read_bytes()))
    with pytest.raises(ln.DataError, match=f"{name} .*{message}"):
        data.open(packed)
