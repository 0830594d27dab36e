import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from support.photo_folders import labels_of, origin, shared, write_classes, write_picture

import lionet as ln
from lionet import data


def test_class_folders_without_splits(tmp_path):
    tmp_path = write_classes(tmp_path / "test-photos", {"boat": 2, "car": 1, "train": 3})
    dataset = data.open(tmp_path)
    assert (dataset.classes, labels_of(dataset)) == (("boat", "car", "train"), [0, 0, 1, 2, 2, 2])
    assert [origin(dataset.image(index)) for index in (1, -1)] == [(0, 1), (2, 2)]
    assert dataset.encoded(2) == (tmp_path / "car/0.png").read_bytes()
    sample = dataset[2][0]
    assert (sample.shape, sample.dtype) == ((3, 10, 12), np.float32)
    np.testing.assert_allclose(sample[:, 0, 0] * 255, (80, 0, 128), rtol=1e-6)
    with pytest.raises(data.MissingSplitError):
        data.open(tmp_path, "test")
    with pytest.raises(ln.BoundsError):
        dataset.label(6)


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("Training", "Validation"), ("seg_train", "seg_val")])
def test_classes_agree_when_a_split_lacks_one(tmp_path, train, test):
    write_classes(tmp_path / "set" / train, {"ant": 1, "bee": 1, "café": 1})
    write_classes(tmp_path / "set" / test, {"bee": 1, unicodedata.normalize("NFD", "café"): 1})
    for first, second in [
        (tmp_path / "set",) * 2,
        (tmp_path,) * 2,
        (tmp_path / "set" / train, tmp_path / "set" / test),
    ]:
        training, testing = data.open(first), data.open(second, "test")
        assert training.classes == testing.classes == ("ant", "bee", "café")
        assert (labels_of(training), labels_of(testing)) == ([0, 1, 2], [1, 2])


def test_junk_is_ignored_and_no_photo_is(tmp_path):
    write_classes(tmp_path, {"2": 1, "10": 1})
    for name in [".DS_Store", "2/._0.png", "2/Thumbs.db", "2/notes.txt", "__MACOSX/2/0.png", "docs/a.md", "README.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"junk")
    write_picture(tmp_path / "10/.ipynb_checkpoints/0.png")
    write_picture(tmp_path / "run/curves.png")
    (tmp_path / "run/.lionet-lock").touch()
    write_picture(tmp_path / "10/curves.png")
    write_picture(tmp_path / "10/holiday/A.JPG", kind="JPEG")
    write_picture(tmp_path / "10/download", kind="JPEG")
    (tmp_path / "10/holiday/circle").symlink_to(tmp_path / "10")
    dataset = data.open(tmp_path)
    assert (dataset.classes, labels_of(dataset)) == (("2", "10"), [0, 1, 1, 1, 1])
    write_picture(tmp_path / "stray.png")
    with pytest.warns(UserWarning, match=r"stray\.png"):
        data.open(tmp_path)


def test_unlabelled_folders_are_not_taken_for_classes(tmp_path):
    write_classes(tmp_path, {"train": 2, "test": 2})
    with pytest.raises(ln.DataError, match="have no labels"):
        data.open(tmp_path)
    write_classes(tmp_path / "train", {"cat": 1, "dog": 1})
    with pytest.raises(data.MissingSplitError, match="gives no labels"):
        data.open(tmp_path, "test")
    write_classes(tmp_path / "val", {"dog": 1})
    assert labels_of(data.open(tmp_path, "test")) == [1]
    (tmp_path / "val/dog").rename(tmp_path / "val/Dog")
    with pytest.raises(ln.DataError, match="spell one class in two ways"):
        data.open(tmp_path, "test")


def test_a_damaged_photo_is_named(tmp_path):
    (write_classes(tmp_path, {"a": 1, "b": 1}) / "b/0.png").write_bytes(b"<html>")
    with pytest.raises(ln.DataError, match=r"b.0\.png is damaged"):
        data.open(tmp_path)[1]


def test_singas_packed_folder():
    golden = shared("singa/golden/imagenet")
    train, test = data.open(golden), data.open(golden, "test")
    assert (labels_of(train), labels_of(test)) == ([2, 999, 1, 0], [3, 500])
    assert (train.num_classes, test.num_classes, train.image_shape) == (1000, 1000, (256, 256, 3))
    centres = [each.image(index)[128, 128] for each in (train, test) for index in range(len(each))]
    expected = [(10, 70, 220), (250, 140, 20), (90, 210, 20), (230, 40, 10), (240, 220, 30), (20, 190, 240)]
    np.testing.assert_allclose(centres, expected, atol=1)
    np.testing.assert_allclose(train.mean_image[128, 128], (145, 115, 67), atol=1)
    assert labels_of(data.open(golden / "test.bin", "test")) == labels_of(data.open(golden / "val.txt")) == [3, 500]


def test_singas_shards_are_read_in_order_and_none_may_be_missing(tmp_path):
    golden = shared("singa/golden/imagenet")
    for number in range(1, 12):
        shutil.copyfile(golden / ("test.bin" if number == 2 else "train1.bin"), tmp_path / f"train{number}.bin")
    assert labels_of(data.open(tmp_path)) == [2, 999, 1, 0, 3, 500] + [2, 999, 1, 0] * 9
    (tmp_path / "train11.bin").write_bytes((golden / "train1.bin").read_bytes()[:-1])
    with pytest.raises(ln.DataError, match=r"train11\.bin is cut short"):
        data.open(tmp_path)
    (tmp_path / "train7.bin").unlink()
    with pytest.raises(ln.DataError, match=r"no train7\.bin"):
        data.open(tmp_path)


def test_real_cifar10_rows():
    path = shared("data/cifar10/data_batch_1_first1000.bin")
    dataset = data.open(path.parent)
    assert (len(dataset), dataset.num_classes, labels_of(dataset)[:5]) == (1000, 10, [6, 9, 9, 4, 1])
    assert dataset.image(0)[0, 0].tolist() == [59, 62, 63]
    planes = [Image.frombytes("L", (32, 32), path.read_bytes()[-3072:][start:]) for start in (0, 1024, 2048)]
    np.testing.assert_array_equal(data.open(path).image(999), Image.merge("RGB", planes))
    with pytest.raises(data.MissingSplitError):
        data.open(path.parent, "test")


def test_cifar_batches_names_and_fine_labels(tmp_path):
    ten, hundred = tmp_path / "ten/cifar-10-batches-bin", tmp_path / "hundred"
    ten.mkdir(parents=True)
    hundred.mkdir()
    for label, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        (ten / f"{name}.bin").write_bytes(bytes([label] * 3073))
    (ten / "batches.meta.txt").write_text("\n".join("abcdefghij") + "\n\n")
    (hundred / "train.bin").write_bytes(bytes([19, 99] + [7] * 3072))
    (hundred / "test.bin").write_bytes(bytes([1, 42] + [7] * 3072))
    assert [labels_of(data.open(ten.parent, split)) for split in ("train", "test")] == [[0, 1], [2]]
    assert data.open(ten, "test").classes == tuple("abcdefghij")
    test = data.open(hundred, "test")
    assert (labels_of(test), test.num_classes, set(test.image(0).flat)) == ([42], 100, {7})
    coarse = data.open(hundred, label="coarse")
    assert (labels_of(coarse), coarse.num_classes, set(coarse.image(0).flat)) == ([19], 20, {7})

    (ten / "test_batch.bin").write_bytes(bytes(3000))
    with pytest.raises(ln.DataError, match=r"test_batch\.bin is cut short"):
        data.open(ten, "test")
    (ten / "data_batch_1.bin").unlink()
    with pytest.raises(ln.DataError, match="lacks a batch"):
        data.open(ten)


def test_cifar_pickles_are_never_loaded(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x02}")
    with pytest.raises(ln.DataError, match="binary version"):
        data.open(tmp_path)


@pytest.mark.parametrize("mask_name", ["{}.png", "{}_lung.png", "{}.jpg"])
def test_masks_are_told_by_their_images_whatever_their_folder_is_called(tmp_path, mask_name):
    rng = np.random.default_rng(0)
    for name in ("xrays", "outlines"):
        (tmp_path / name).mkdir()
    for number in range(6):
        mask = np.zeros((96, 96), np.uint8)
        mask[20 : 20 + 5 * number, 30:50] = 255
        Image.fromarray(rng.integers(256, size=mask.shape, dtype=np.uint8)).save(tmp_path / f"xrays/{number}.png")
        Image.fromarray(mask).save(tmp_path / "outlines" / mask_name.format(number))
    with pytest.raises(ln.DataError, match="outlines seems to hold a mask for each image"):
        data.open(tmp_path)
    for path in list((tmp_path / "outlines").iterdir()):
        path.rename(path.with_name(f"drawing{path.name}"))
    assert data.open(tmp_path).classes == ("outlines", "xrays")


def test_a_list_with_headings_like_file_names(tmp_path):
    """As GTSRB's are."""
    write_classes(tmp_path / "Train", {"0": 1, "1": 1})
    (tmp_path / "Train.csv").write_text("Width,Roi.X1,ClassId,Path\n12,5,1,Train/1/0.png\n12,6,0,Train/0/0.png\n")
    assert labels_of(data.open(tmp_path)) == [1, 0]
