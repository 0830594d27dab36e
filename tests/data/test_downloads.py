"""Sets of images as their archives unpack. Each image's colour tells its true class."""

import itertools

import pytest
from support.photo_folders import labels_of, origin, write_classes, write_picture

import lionet as ln
from lionet import data

PETS = {"cat": 2, "dog": 2}


def unpack(root, *parts):
    """`folder/*` has the class folders, `folder/` a cat and a dog, and `(name, text)` is a file."""
    for part in parts:
        if isinstance(part, tuple):
            (root / part[0]).parent.mkdir(parents=True, exist_ok=True)
            (root / part[0]).write_text(part[1])
        elif part.endswith("*"):
            write_classes(root / part[:-1], PETS)
        elif part.endswith("/"):
            write_picture(root / part / "1001.png", (0, 0, 128))
            write_picture(root / part / "1002.png", (80, 0, 128))
        else:
            write_picture(root / part, (80 * ("dog" in part), 0, 128))
    return root


def assert_is_right(dataset, count, classes=("cat", "dog")):
    assert (dataset.classes, len(dataset)) == (classes, count)
    assert labels_of(dataset) == [origin(dataset.image(index))[0] for index in range(count)]


def splits(*names):
    return [f"{name}/*" for name in names]


LISTED = "file_name,label\n1001.png,cat\n1002.png,dog\n"
IDS = "id,breed\n1001,cat\n1002,dog\n"
ONE_HOT = "filename, cat, dog\n1001.png, 1, 0\n1002.png, 0, 1\n"
SUBMISSION = ("sample_submission.csv", "id,label\n1001,0\n1002,0\n")

# Each has its parts, and the number of training and of test images.
CLEAR = {
    "Intel's scenes": ([*splits("seg_train/seg_train", "seg_test/seg_test"), "seg_pred/seg_pred/"], 4, 4),
    "doubled": (splits("train/train", "test/test"), 4, 4),
    "one split doubled": (splits("train", "val/val"), 4, 4),
    "images inside splits": (splits("train/images", "val/images"), 4, 4),
    "chest X-rays": (
        [*splits("x/train", "x/test", "x/x/train", "x/x/test", "x/__MACOSX/x/train"), "x/test/.ipynb_checkpoints/"],
        4,
        4,
    ),
    "a nested copy": (splits("flowers", "flowers/flowers"), 4, None),
    "a copy inside a split": (splits("train", "train/train", "test", "test/test"), 4, 4),
    "a test split beside the classes": (splits(".", "test"), 4, 4),
    "unlabelled images beside the classes": (["./*", "unlabeled/"], 4, None),
    "Tiny ImageNet": (
        [
            *["train/cat/images/1.png", "train/dog/images/1.png", ("train/cat/cat_boxes.txt", "1.png\t0\t1\t5\t6\n")],
            *["val/images/", ("val/val_annotations.txt", "1001.png\tcat\t0\t3\t4\t6\n1002.png\tdog\t5\t1\t9\t9\n")],
            *["test/images/", ("wnids.txt", "cat\ndog\n"), ("words.txt", "cat\tpuss\ndog\thound\n")],
        ],
        2,
        2,
    ),
    "val/images": (["train/*", "val/images/"], 4, None),
    "test/test": (["train/*", "test/test/"], 4, None),
    "a flat test split": (["train/*", "test1/", SUBMISSION], 4, None),
    "test/unknown": ([*splits("train", "valid"), "test/unknown/"], 4, 4),
    "a test split of one class": (["train/*", "test/dog/old/1.png"], 4, 1),
    "masks inside classes": (["cat/images/1.png", "cat/masks/1.png", "dog/images/1.png", "dog/masks/1.png"], 2, None),
    "dog breeds": (["train/", "test/", ("labels.csv", IDS), SUBMISSION], 2, None),
    "histopathology": (["train/", "test/", ("train_labels.csv", IDS), SUBMISSION], 2, None),
    "CIFAR on Kaggle": (["train/train/", ("trainLabels.csv", IDS), ("sampleSubmission.csv", IDS)], 2, None),
    "APTOS": (["train_images/", "test_images/", ("train.csv", IDS), ("test.csv", "id\n1001\n1002\n")], 2, None),
    "ids without a header": (["images/", ("train.txt", "1001 cat\n1002 dog\n")], 2, None),
    "ids and more columns": (
        [
            *["jpeg/", ("train.csv", ",image_name,age,target\n0,1001,45,cat\n1,1002,50,dog\n")],
            ("test.csv", ",image_name,age\n0,1001,45\n"),
        ],
        2,
        None,
    ),
    "a list without its labels": (
        [
            "images/",
            ("train.csv", "image,w,label\n1001.png,9,cat\n1002.png,8,dog"),
            ("test.csv", "image,w\n1001.png,1"),
        ],
        2,
        None,
    ),
    "a list of paths before one with labels": (
        ["images/", ("train.csv", LISTED), ("test.csv", "1001.png\n1002.png\n"), ("val.csv", LISTED)],
        2,
        2,
    ),
    "placeholders": (["images/", ("train.csv", LISTED), ("test.csv", "1001.png,-1\n1002.png,-1\n")], 2, None),
    "Hugging Face": (["train/", "test/", ("train/metadata.csv", LISTED), ("test/metadata.csv", LISTED)], 2, 2),
    "Roboflow": (["train/", "valid/", "test/", ("train/_classes.csv", ONE_HOT), ("valid/_classes.csv", ONE_HOT)], 2, 2),
    "folders that the list overrules": (
        ["monday/", "friday/", ("labels.csv", LISTED.replace("\n1", "\nmonday/1") + "friday/1002.png,dog\n")],
        3,
        None,
    ),
    "a list that agrees with the folders": (["./*", ("labels.csv", "cat/0.png,1\ndog/0.png,0\n")], 4, None),
    "a file of predictions": (["./*", ("predictions.csv", "cat/0.png,cat\ncat/1.png,dog\n")], 4, None),
}


@pytest.mark.parametrize("name", CLEAR)
def test_what_is_clear_gets_its_true_labels(tmp_path, name):
    parts, training, test = CLEAR[name]
    assert_is_right(data.open(unpack(tmp_path, *parts)), training)
    if test is None:
        with pytest.raises(data.MissingSplitError):
            data.open(tmp_path, "test")
    else:
        assert_is_right(data.open(tmp_path, "test"), test)


BOX = "0 0.5 0.5 0.2 0.2\n"
UNCLEAR = {
    "dogs and cats": (["train/cat.0.png", "train/dog.0.png", "test1/", SUBMISSION], "have no labels"),
    "dogs and cats, doubled": (["train/train/", "test1/test1/"], "have no labels"),
    "flat splits among more": (["train/", "test/", "extra/", "samples/"], "have no labels"),
    "CycleGAN": (["trainA/", "trainB/", "testA/", "testB/"], "have no labels"),
    "YOLO": (["train/images/", "valid/images/", ("train/labels/1001.txt", BOX)], "detection"),
    "YOLO, splits inside": (["images/train/", "images/val/", ("labels/train/1001.txt", BOX)], "detection"),
    "YOLO, videos inside": (["train/images/a/", "train/images/b/", ("train/labels/a/1001.txt", BOX)], "detection"),
    "VOC": (["JPEGImages/", "SegmentationClass/", "SegmentationObject/", ("Annotations/1.xml", "")], "detection"),
    "COCO": (["train2017/", "val2017/", ("annotations/instances_val2017.json", "{}")], "have no labels"),
    "images and masks": (["images/", "masks/"], "segmentation"),
    "masks inside splits": (["train/img/", "train/mask/", "val/img/", "val/mask/"], "segmentation"),
    "masks beside splits": (["train_images/", "train_masks/"], "segmentation"),
    "X-rays and masks": (["CXR_png/", "masks/"], "segmentation"),
    "Cityscapes": (["leftImg8bit/train/*", "gtFine/train/*"], "segmentation"),
    "one class": (["train/pictures/", "val/pictures/"], "have no labels"),
    "parts of an archive": (["skin_images_part_1/", "skin_images_part_2/"], "is not a class"),
    "images beside classes": (["./*", "images/"], "is not a class"),
    "a flat test split beside classes": (["./*", "test/"], "may be a split"),
    "more of the classes": (["./*", "extra/cat/7.png", "extra/dog/7.png"], "more images of the classes"),
    "two data sets": (splits("small/train", "large/train"), "a data set of its own"),
    "versions of one set": ([f"{kind}/{name}/" for kind in ("colour", "grey") for name in "abc"], "the classes may be"),
    "mostly unsorted": (["./", "3.png", "best/1.png", "worst/1.png"], "in no class folder"),
    "a list of masks": (["a/", "b/", ("train.csv", "image,mask\na/1001.png,b/1001.png\n")], "another image"),
    "a list of splits": (["images/", ("list.csv", "image,set\n1001.png,train\n1002.png,test\n")], "--label"),
    "boxes": (["./", ("train.csv", "filename,class,xmin\n1001.png,cat,3\n1001.png,dog,5\n")], "several classes"),
    "several labels each": (["./", ("train.csv", ONE_HOT.replace("0, 1", "1, 1"))], "--label"),
    "ids of absent images": ([("train.csv", "image_id,label\n1001,0\n1002,1\n")], "holds ids"),
    "ids that a spreadsheet changed": (["train/", ("train.csv", "id_code,label\n1001.0,0\n1002.0,1\n")], "holds ids"),
    "an id of an absent image": (["train/", ("train.csv", IDS + "1003,dog\n")], "line 4: there is no file"),
    "an id of two images": (["train/", "train/1001.jpg", ("train.csv", IDS)], "may be .*jpg or .*png"),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_a_folder_that_is_no_class_never_becomes_one(tmp_path, name):
    parts, message = UNCLEAR[name]
    with pytest.raises(ln.DataError, match=message):
        data.open(unpack(tmp_path, *parts))


@pytest.mark.parametrize(
    "names",
    [
        ("mask", "no_mask"),
        ("with_mask", "without_mask"),
        ("gloves", "helmets", "masks"),
        ("cat_images", "dog_images"),
        ("paintings", "photos"),
        ("expired", "invalid", "valid"),
        ("control", "test"),
        ("known", "unknown"),
        ("test tube", "toy", "train", "tram"),
    ],
    ids=" ".join,
)
def test_classes_may_have_names_like_those_of_other_folders(tmp_path, names):
    write_classes(tmp_path, dict.fromkeys(names, 1))
    assert_is_right(data.open(tmp_path), len(names), names)


@pytest.mark.parametrize("others", [["cat", "dogs"], ["cat", "dog", "unknown"], ["0", "1"]], ids=" ".join)
def test_splits_must_agree_in_classes(tmp_path, others):
    write_classes(unpack(tmp_path, "train/*") / "test", dict.fromkeys(others, 1))
    assert_is_right(data.open(tmp_path), 4)
    with pytest.raises(ln.DataError, match="is not a class of") as refusal:
        data.open(tmp_path, "test")
    assert not isinstance(refusal.value, data.MissingSplitError)
    assert_is_right(data.open(tmp_path / "test"), len(others), tuple(others))


def test_numbered_folders_inside_numbered_classes(tmp_path):
    for label, writer in itertools.product(range(3), (1, 2)):
        write_picture(tmp_path / f"{label}/{writer}/1.png", (80 * label, 0, 128))
    assert_is_right(data.open(tmp_path), 6, ("0", "1", "2"))


def test_a_doubled_split_by_its_own_path(tmp_path):
    unpack(tmp_path, "seg_train/seg_train/*", "seg_test/seg_test/dog/1.png")
    assert_is_right(data.open(tmp_path / "seg_train"), 4)
    assert_is_right(data.open(tmp_path / "seg_test"), 1)
    assert_is_right(data.open(tmp_path / "seg_test", "test"), 1)


def test_ids_are_looked_up_in_their_own_split(tmp_path):
    unpack(tmp_path, "train_images/", ("train.csv", IDS), ("test.csv", "id,breed\n1001,dog\n"))
    with pytest.raises(ln.DataError, match="there is no file"):
        data.open(tmp_path, "test")
    write_picture(tmp_path / "test_images/1001.jpg", (80, 0, 128))
    assert_is_right(data.open(tmp_path, "test"), 1)


@pytest.mark.parametrize("label", ["Kind", "kind", 2, -1, "-1"])
@pytest.mark.parametrize("suffix", [".png", ""])
def test_label_chooses_the_column_of_a_list(tmp_path, label, suffix):
    text = f"image,coat,Kind\n1001{suffix},long,cat\n1002{suffix},short,dog\n"
    unpack(tmp_path, "images/", ("train.csv", text), ("val.csv", f"Kind,image,coat\ndog,1002{suffix},short\n"))
    with pytest.raises(ln.DataError, match="label= or --label"):
        data.open(tmp_path)
    assert_is_right(data.open(tmp_path, label=label), 2)
    assert_is_right(data.open(tmp_path, "test", label=label), 1)


def test_label_is_never_ignored(tmp_path):
    with pytest.raises(ln.DataError, match="not a table or list"):
        data.open(unpack(tmp_path, "./*"), label="kind")
    with pytest.raises(ln.ArgumentError, match="heading or its position"):
        data.open(tmp_path, label=1.5)


def test_zeros_for_all_test_images_are_placeholders(tmp_path):
    listed = "1001.png 0\n1002.png 1\n"
    unpack(tmp_path, "images/", ("train.txt", listed), ("val.txt", listed), ("test.txt", "1002.png 0\n" * 200))
    assert_is_right(data.open(tmp_path, "test"), 2, ("0", "1"))
