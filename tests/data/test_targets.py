"""JSON Lines, several labels for an image, folders of masks, and NumPy's files."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image
from support.photo_folders import write_picture

import lionet as ln
from lionet import data
from lionet.data import transforms as T

NAMES = ("a1", "b2", "c3", "d4")
PETS = [["cat", "dog"], ["cat"], ["dog"], ["owl"]]
MULTI_HOT = [[1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


def listed(folder, name, header, cells, suffix=".png"):
    for each in NAMES:
        write_picture(folder / f"{each}.png")
    lines = [f"{each}{suffix},{cell}" for each, cell in zip(NAMES, cells, strict=True)]
    if name.endswith(".jsonl"):
        lines = [
            json.dumps({header: cell, "file_name": each + suffix}) for each, cell in zip(NAMES, cells, strict=True)
        ]
    (folder / name).write_text("\n".join(lines if name.endswith(".jsonl") else [f"image,{header}", *lines]), "utf-8")
    return folder


def targets(dataset):
    return np.concatenate([y for _, y in data.Loader(dataset, 3)]).tolist()


def test_json_lines_inside_splits(tmp_path):
    listed(tmp_path / "train", "metadata.jsonl", "label", ["dog", "cat", "dog", "owl"])
    listed(tmp_path / "test", "metadata.jsonl", "label", ["owl", "dog", "owl", "dog"])
    train, test = data.open(tmp_path), data.open(tmp_path, "test")
    assert (test.classes, targets(train), targets(test)) == (("cat", "dog", "owl"), [1, 0, 1, 2], [2, 1, 2, 1])


def flags(rows):
    return [",".join(map(str, row)) for row in rows]


@pytest.mark.parametrize(
    ("name", "header", "cells", "suffix", "label"),
    [
        ("metadata.jsonl", "labels", PETS, ".png", None),
        ("metadata.jsonl", "label", MULTI_HOT, ".png", None),
        ("_classes.csv", "cat,dog,owl", flags(MULTI_HOT), ".png", None),
        ("labels.csv", "owl,dog,cat", flags(row[::-1] for row in MULTI_HOT), "", None),
        ("labels.csv", "cat,dog,owl,age", flags([*row, 7] for row in MULTI_HOT), ".png", "cat,dog,owl"),
        ("labels.csv", "labels", [f'"{own}"' for own in PETS], ".png", None),
        ("labels.csv", "labels", list(map(" ".join, PETS)), ".png", None),
        ("labels.csv", "labels", list(map("\xa0".join, PETS)), ".png", None),
        ("labels.csv", "tags", list(map(" ".join, PETS)), "", None),
        ("labels.csv", "label", [f'"{", ".join(own)}"' for own in PETS], ".png", None),
        ("labels.csv", "Finding Labels", list(map("|".join, PETS)), "", None),
        ("labels.csv", "Target", ["1 0", "0", "1", "2"], "", None),
    ],
)
def test_several_labels(tmp_path, name, header, cells, suffix, label):
    listed(tmp_path / "train", name, header, cells, suffix)
    listed(tmp_path / "valid", name, header, [cells[3]] * 4, suffix)
    train, test = data.open(tmp_path, label=label), data.open(tmp_path, "test", label=label)
    assert train.classes == test.classes and train.classes in (("cat", "dog", "owl"), ("0", "1", "2"))
    assert (targets(train), targets(test)) == (MULTI_HOT, [[0, 0, 1]] * 4) and train[0][1].dtype == np.float32
    joined = data.ConcatDataset([data.Subset(train, [1]), data.Subset(test, [0])])
    assert targets(joined) == joined.labels.tolist() == [[1, 0, 0], [0, 0, 1]]
    with pytest.raises(ln.DataError, match="several labels"):
        train.label(0)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("label", ["orange", "juice", "orange juice", "apple"]),
        ("labels", ["black bear", "brown bear", "bear", "black cat"]),
        ("labels", ['"tench, Tinca tinca"', "cock", "hen", '"ostrich, Struthio camelus"']),
    ],
)
def test_a_name_with_spaces_or_commas_stays_one_label(tmp_path, header, cells):
    dataset = data.open(listed(tmp_path, "labels.csv", header, cells))
    assert [dataset.classes[label] for label in targets(dataset)] == [cell.strip('"') for cell in cells]


@pytest.mark.parametrize(
    ("name", "header", "cells", "message"),
    [
        ("metadata.jsonl", "objects", [{"bbox": [[1, 2, 3, 4]]}] * 4, "is an object"),
        ("metadata.jsonl", "bbox", [[1, 2, 3, 4]] * 4, "--label"),
        ("metadata.jsonl", "label", ["cat", None, "dog", "cat"], "line 2: the label is missing"),
        ("metadata.jsonl", "label", ["cat", ["cat", "dog"], "dog", "cat"], "line 1: .cat. is not a list"),
        ("metadata.jsonl", "text", ["a cat on a mat", "a dog in fog", "an owl at night", "two cats"], "captions"),
        ("labels.csv", "labels", ["cat dog", "cat", "dog", "snowy owl"], "one label or several"),
        ("labels.csv", "cat,dog,is_valid", flags(MULTI_HOT), "--label"),
        ("_classes.csv", "cat,dog,owl", [*flags(MULTI_HOT[:3]), "0,1"], "line 5"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, name, header, cells, message):
    with pytest.raises(ln.DataError, match=message):
        data.open(listed(tmp_path, name, header, cells))


MASK = np.zeros((32, 48), np.uint8)
MASK[8:24, 8:16], MASK[:8, 24:] = 1, 2
IGNORING = np.where(np.arange(48) == 20, 255, MASK).astype(np.uint8)
COLOURS = np.uint8([[9, 9, 200], [128, 0, 0], [0, 0, 0]])


def write_pairs(root, images, masks, mask=None, name="{}.png"):
    """The image's red channel shows the classes of `MASK`."""
    for folder in (images, masks):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for each, rows in (("a", 0), ("b", 8)):
        Image.fromarray(np.roll(MASK, rows, 0) * 100).convert("RGB").save(root / images / f"{each}.png")
        saved = Image.fromarray(np.roll(MASK if mask is None else mask, rows, 0))
        if name == "{}.gif":
            saved.putpalette(np.resize(COLOURS, 768).tolist())
        saved.save(root / masks / name.format(each), optimize=False)
    return root


@pytest.mark.parametrize(
    ("images", "masks", "name"),
    [
        ("{}/images", "{}/masks", "{}.png"),
        ("images/{}", "annotations/{}", "{}.png"),
        ("{}_images", "{}_masks", "{}_mask.png"),
        ("{}", "{}annot", "{}.png"),
    ],
)
def test_folders_of_masks(tmp_path, images, masks, name):
    for split, mask in (("train", MASK), ("val", MASK % 2)):
        write_pairs(tmp_path, images.format(split), masks.format(split), mask, name)
    train, test = data.open(tmp_path), data.open(tmp_path, "test")
    assert train.classes == test.classes == ("0", "1", "2") and targets(test)[0] == (MASK % 2).tolist()
    crop = T.Compose(T.RandomCrop(24), T.RandomFlip())
    ((x, y),) = data.Loader(data.Subset(train, [1, 0]), seed=0, transform=crop)
    np.testing.assert_array_equal(y, np.rint(x[:, 0] * 2.55).astype(np.int64), strict=True)


@pytest.mark.parametrize(
    ("stored", "name", "expected", "ignored"),
    [
        (IGNORING, "{}.png", IGNORING, 255),
        (IGNORING, "{}.gif", IGNORING, 255),
        (MASK.astype(np.uint16), "{}.png", MASK, 255),
        (np.dstack([MASK] * 3), "{}.png", MASK, 255),
        (MASK > 0, "{}.png", MASK > 0, None),
        (np.uint8(255 * (MASK > 0)), "{}.png", MASK > 0, None),
        (np.uint8(255 * (MASK > 0)), "{}.jpg", MASK > 0, None),
    ],
)
def test_what_the_values_of_masks_mean(tmp_path, stored, name, expected, ignored):
    dataset = data.open(write_pairs(tmp_path, "images", "masks", stored, name))
    np.testing.assert_array_equal(dataset[0][1], expected)
    assert (dataset.num_classes, dataset.ignore_index) == (3 if ignored else 2, ignored)
    with pytest.raises(data.MissingSplitError):
        data.open(tmp_path, "test")


def test_tags_are_the_labels_among_other_columns(tmp_path):
    for name in "ab":
        write_picture(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text("image,tags,remarks\na.png,cat dog,checked\nb.png,dog,blurred\n")
    assert targets(data.open(tmp_path)) == [[1, 1], [0, 1]]


def test_named_classes_colours_and_vocs_lists(tmp_path):
    write_pairs(tmp_path, "JPEGImages", "SegmentationClass", COLOURS[MASK])
    write_picture(tmp_path / "JPEGImages/without a mask.png")
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for split, text in {"train": "a\n", "val": "b\n", "trainval": "a\nb\n"}.items():
        (tmp_path / f"ImageSets/Segmentation/{split}.txt").write_text(text)
    (tmp_path / "class_dict.csv").write_text("name,r,g,b\nsky,9,9,200\nroad,128,0,0\ncar,0,0,0\n")
    test = data.open(tmp_path, "test")
    assert (test.classes, targets(test)) == (("sky", "road", "car"), [np.roll(MASK, 8, 0).tolist()])
    (tmp_path / "class_dict.csv").write_text("id,Blue,Green,Red,name\n0,200,9,9,sky\n1,0,0,128,road\n2,0,0,0,car\n")
    reordered = data.open(tmp_path, "test")
    assert (reordered.classes, targets(reordered)) == (test.classes, targets(test))
    write_pairs(tmp_path / "grey", "images", "masks")
    (tmp_path / "grey/classes.txt").write_text("sky\nroad\ncar\nbus\n")
    assert data.open(tmp_path / "grey").classes == ("sky", "road", "car", "bus")


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("train/masks/b.png", MASK * 100, "shades of grey"),
        ("train/masks/b.png", np.uint8(255 * (MASK > 0)), "save all masks alike"),
        ("train/masks/b.png", COLOURS[MASK], "class_dict.csv"),
        ("train/masks/b.bmp", MASK, "one name"),
        ("train/images/c.png", MASK, r"none for 1 of the 3 images, such as .*c\.png"),
        ("test/masks/b.png", MASK[1:], r"but its mask \(31, 48\)"),
        ("test/masks/b.png", MASK + 1, "has the value 3"),
    ],
)
def test_unclear_masks_are_refused(tmp_path, name, pixels, message):
    for split in ("train", "test"):
        write_pairs(tmp_path / split, "images", "masks")
    Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(ln.DataError, match=message):
        targets(data.open(tmp_path, "test"))


X, Y = np.random.default_rng(0).integers(0, 256, (4, 6, 5, 3), np.uint8), np.array([2, 0, 1, 2])


def save(folder, files):
    for name, arrays in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(arrays, dict):
            np.savez_compressed(folder / name, **arrays)
        else:
            np.save(folder / name, arrays)
    return folder


@pytest.mark.parametrize(
    "files",
    [
        {"keras.npz": {"x_train": X, "y_train": Y, "x_test": X[:2], "y_test": Y[:2]}},
        {"med.npz": {"train_images": X, "train_labels": Y[:, None], "val_images": X[:2], "val_labels": Y[:2, None]}},
        {"train.npz": {"arr_0": X / 255, "arr_1": Y * 1.0}, "test.npz": {"arr_0": X[:2] / 255, "arr_1": Y[:2]}},
        {
            "X_train.npy": X.transpose(0, 3, 1, 2),
            "ytrain.npy": np.eye(3)[Y],
            "testX.npy": X[:2],
            "testY.npy": np.eye(3)[Y[:2]],
        },
        {
            "train/x.npy": np.asfortranarray(X),
            "train/y.npy": Y.astype(str),
            "val/x.npy": X[:2],
            "val/y.npy": Y[:2].astype("S"),
        },
    ],
)
def test_numpy_files(tmp_path, files):
    save(tmp_path, files)
    for source in [tmp_path, *([tmp_path / next(iter(files))] if len(files) == 1 else [])]:
        for split, count in (("train", 4), ("test", 2)):
            dataset = data.open(source, split)
            ((x, y),) = data.Loader(dataset, transform=T.Normalize(0, 1))
            np.testing.assert_allclose(x, X[:count].transpose(0, 3, 1, 2) / 255, rtol=1e-6)
            assert (dataset.classes, y.tolist()) == (("0", "1", "2"), Y[:count].tolist())


def test_numpy_tables_masks_and_several_labels(tmp_path):
    rows = {"data": X[:, 0, 0] / 7, "target": Y, "target_names": list("cab"), "feature_names": list("xyz")}
    masks = np.uint8(255 * (X[..., :1] > 99))
    save(tmp_path, {"rows.npz": rows, "tags.npz": {"x": X, "y": MULTI_HOT}, "seg.npz": {"images": X, "masks": masks}})
    table = data.open(tmp_path / "rows.npz")
    np.testing.assert_allclose(table.features, rows["data"], rtol=1e-6)
    assert (table.classes, targets(table)) == (tuple("cab"), Y.tolist())
    assert targets(data.open(tmp_path / "tags.npz")) == data.open(tmp_path / "tags.npz").labels.tolist() == MULTI_HOT
    assert targets(data.open(tmp_path / "seg.npz")) == (masks[..., 0] // 255).tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "name them x and y"),
        ({"x": X, "y": Y[1:]}, "has 4 samples"),
        ({"x": X, "y": Y / 3}, "regression"),
        ({"x": X, "y": Y - 1}, "whole numbers"),
        ({"x": X, "y": Y, "labels": Y}, "both"),
        ({"x": X / 256.5, "y": Y}, "8-bit pixels"),
        ({"x": np.full((4, 2), np.nan), "y": Y}, "finite"),
    ],
)
def test_unclear_arrays_are_refused(tmp_path, arrays, message):
    with pytest.raises(ln.DataError, match=message):
        data.open(save(tmp_path, {"set.npz": arrays}) / "set.npz")


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    save(tmp_path, {"x.npy": X, "y.npy": np.array([{}] * 4)})
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, pytest.fail)
    with pytest.raises(ln.DataError, match="pickled"):
        data.open(tmp_path)
