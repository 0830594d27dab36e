"""A folder of images for each class, perhaps under a folder for each split."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from lionet._data.datasets import MissingSplitError, Split
from lionet._data.layouts import disk, folder_names, labelling, lists, mask_folders
from lionet._data.layouts.image_files import ImageFiles, images_under, is_image_name
from lionet._host.errors import DataError
from lionet._host.text import line_error

DESCRIPTION = "a folder of images for each class"

_HINT = "put the images in a folder for each class, or list them with their labels in a file such as train.csv"
_MAX_WRAPPERS = 3
_SPLIT_NAME = re.compile(r"(train|test|val|valid|validation|eval|dev)(ing)?(.*)")
_TEST_NAME = re.compile(r"(test|testing|val|valid|validation)[-_ ]?(set|data|images|\d*)", re.IGNORECASE)


def open_split(folder: Path, split: Split) -> ImageFiles | None:
    inner = _image_folders(folder)
    named = [each for each in inner if disk.split_of(each)]
    is_doubled = len(inner) == 1 and disk.split_of(inner[0]) == disk.split_of(folder)
    splits = [] if is_doubled else [each for each in named if _image_folders(each)]
    others = [each for each in _class_candidates(inner) if each not in named]  # among many classes, one may be "train"
    has_both = {"train", "test"} <= set(map(disk.split_of, splits)) or any(map(disk.sibling_splits, splits))
    if splits and (len(others) < 2 or has_both):
        return _open_named_split(named, split, folder)
    if folder / "train" in splits:
        raise DataError(f"{folder / 'train'} may be a split or a class; give that folder itself, or rename it")
    if tests := [each for each in splits if disk.split_of(each) == "test" and _mirrors_classes(each, others)]:
        if split == "test":
            return disk.first_labelled(tests, split, folder, lambda each: read(each, folder))
        return read(folder)
    return _open_unsplit(folder, split, inner)


def _open_unsplit(folder: Path, split: Split, inner: Sequence[Path]) -> ImageFiles | None:
    """A folder with no splits in it, which may be a split itself."""
    trains = [each for each in disk.sibling_splits(folder) if disk.split_of(each) == "train" and _image_folders(each)]
    if inner and trains:
        disk.check_standalone_split(folder, split)
        try:
            return read(folder, trains[0])
        except DataError:
            if split == "test":
                raise
        return read(folder)  # a data set of its own, with other classes
    if len(inner) == 1:
        _check_no_annotations(folder)
    if len(inner) < 2 and not any(disk.split_of(each) and _image_folders(each) for each in inner):
        return None
    dataset = read(folder)
    disk.check_standalone_split(folder, split)
    return dataset


def _open_named_split(named: Sequence[Path], split: Split, folder: Path) -> ImageFiles:
    trains = [each for each in named if disk.split_of(each) == "train"]
    trains = [each for each in trains if _image_folders(each)] or trains
    if split == "train":
        return read(disk.choose(trains or named, split, folder))
    train = disk.choose(trains, "train", folder) if trains else None
    return disk.first_labelled(named, split, folder, lambda each: read(each, train))


def are_in(folder: Path) -> bool:
    """Whether the folders in this one give its images labels."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return (open_split(folder, "train") or read(folder)) is not None
        except DataError:
            return False


def read(folder: Path, train: Path | None = None) -> ImageFiles:
    """The images in the class folders of one split. A test split is numbered by the classes of the folder `train`."""
    known = _training_classes(train or folder)
    classes = labelling.sorted_classes(map(_name, known))
    own = _test_classes(folder, known) if train else known
    if not own:
        return _read_list(folder, known[0].parent, classes)

    parent_dir = own[0].parent
    number_of = {name: number for number, name in enumerate(classes)}
    names: list[str] = []
    labels: list[int] = []
    for each in sorted(own, key=lambda each: number_of[_name(each)]):
        names += images_under(each, f"{each.name}/")
        labels += [number_of[_name(each)]] * (len(names) - len(labels))
    loose = [each.name for each in disk.entries(parent_dir) if is_image_name(each.name) and each.is_file()]
    if len(loose) > len(names):
        raise DataError(f"most of the images in {parent_dir}, such as {loose[0]}, are in no class folder; {_HINT}")
    if loose:
        warnings.warn(
            f"left out {len(loose)} image(s) in no class folder, such as {parent_dir / loose[0]}", stacklevel=6
        )
    return ImageFiles(parent_dir, names, np.array(labels, np.int64), classes)


def _training_classes(folder: Path) -> list[Path]:
    found = _unwrapped(folder)
    for parent_dir in dict.fromkeys([folder, *(each.parent for each in found)]):
        _check_no_annotations(parent_dir)
    if len(found) < 2:
        raise DataError(f"the images in {found[0] if found else folder} have no labels: {_HINT}")
    _check_no_splits(found)
    _check_copies(found)
    _check_are_classes(found)
    return found


def _check_copies(found: Sequence[Path]) -> None:
    """A folder that has the classes again is left out, so it must have no images of its own."""
    parent_dir = found[0].parent
    for each in disk.folders(parent_dir):
        is_left_out = disk.split_of(each) != "test" and _mirrors_classes(each, found)
        if is_left_out and not all((parent_dir / name).exists() for name in images_under(each, "")):
            raise DataError(f"{each} has more images of the classes beside it; move them there, or move it away")


def _check_are_classes(found: Sequence[Path]) -> None:
    for each in found:
        if folder_names.is_container(each.name):
            raise DataError(f"{each} is not a class, by its name; rename it if it is one, or {_HINT}")
    if pair := mask_folders.find(found):
        raise DataError(
            f"{pair[1]} seems to hold a mask for each image in {pair[0]}, and masks give no classes. If both are "
            "classes, give their files different names, or list them with their labels in a file such as train.csv"
        )
    inner = {each: _image_folders(each) for each in found}
    for each, parts in inner.items():
        if any(disk.split_of(part) == "train" and len(_image_folders(part)) > 1 for part in parts):
            raise DataError(f"{each} is a data set of its own, and no class; give that folder itself")
    shared = set.intersection(*({part.name for part in parts} for parts in inner.values()))
    if sum(not name[-1].isdigit() for name in shared) > len(found):  # as in colour/ and grey/, each with all classes
        raise DataError(
            f"the classes may be {found[0]} and those beside it, or the {len(shared)} folders that each of them has; "
            "give one of the former, or list the images with their labels"
        )


def _test_classes(folder: Path, known: Sequence[Path]) -> list[Path]:
    """Empty if the images are not sorted by class, as in `test/`, `val/images` or `test/unknown`."""
    classes = set(map(_name, known))
    found = _unwrapped(folder, classes)
    _check_spelling([*known, *found])
    unknown = [each for each in found if _name(each) not in classes]
    if unknown == found and (len(found) < 2 or any(folder_names.is_container(each.name) for each in found)):
        return []
    if unknown:
        raise DataError(f"{unknown[0].parent}: {labelling.unknown_class_message(unknown[0].name, known[0].parent)}")
    return found


def _read_list(folder: Path, train: Path, classes: Sequence[str]) -> ImageFiles:
    """Tiny ImageNet sorts its training images into folders, and lists the others."""
    path = lists.find_in(folder)
    if path is None:
        raise MissingSplitError(f"{folder} has no folders of the classes in {train}, so it gives no labels")
    image_list = lists.parse(path, classes=set(classes))
    for value, line_number in image_list.labels.distinct:
        if str(value) not in classes:
            raise line_error(path, line_number, labelling.unknown_class_message(str(value), train))
    return lists.as_dataset(image_list, classes)


def _unwrapped(folder: Path, classes: Collection[str] = ()) -> list[Path]:
    """The folders that may be classes. Archives wrap them in one more, as in `seg_train/seg_train`."""
    found = _class_candidates(_image_folders(folder))
    for _ in range(_MAX_WRAPPERS):
        if len(found) != 1 or _name(found[0]) in classes:
            break
        found = _class_candidates(_image_folders(found[0])) or found
    return found


def _class_candidates(folders: Sequence[Path]) -> list[Path]:
    """Without those of unlabelled images, and those that hold the others again: a nested copy, or a test split."""
    return [
        each for each in folders if not folder_names.is_unlabelled(each.name) and not _mirrors_classes(each, folders)
    ]


def _mirrors_classes(folder: Path, beside: Sequence[Path]) -> bool:
    inner = set(map(_name, disk.folders(folder)))
    least = 1 if disk.split_of(folder) == "test" else 2
    is_a_number = folder.name.isdecimal()  # as classes and the folders in them may both be
    return not is_a_number and len(inner) >= least and inner <= {_name(each) for each in beside if each != folder}


def _check_no_annotations(folder: Path) -> None:
    """Images beside their masks, or their folder beside one of boxes, have no class each."""
    with_images = {each.name for each in _image_folders(folder)}
    for name in folder_names.annotations_among([each.name for each in disk.folders(folder)]):
        if name in with_images or any(map(folder_names.is_container, with_images)):
            raise DataError(
                f"{folder / name} looks like annotations for detection or segmentation, which give no classes. Rename "
                f"it if it is a class. Otherwise give the folder that has the class folders, or {_HINT}"
            )


def _check_no_splits(found: Sequence[Path]) -> None:
    """Only `train`, `valid` and the like by themselves may be classes, such as that of trains beside cars."""
    rests = Counter(match[3] for each in found if (match := _SPLIT_NAME.fullmatch(each.name.lower())))
    if max(rests.values(), default=0) > 1 or {disk.split_of(each) for each in found} == {"train", "test"}:
        raise DataError(f"the images in the splits of {found[0].parent} have no labels: {_HINT}")
    is_valid_vs_invalid = sum("valid" in each.name.lower() for each in found) > 1  # valid and invalid
    for each in found:
        if len(found) > 2 and _TEST_NAME.fullmatch(each.name) and not is_valid_vs_invalid:
            raise DataError(f"{each} may be a split without labels, or a class; move it away, or rename it")


def _check_spelling(class_folders: Sequence[Path]) -> None:
    """`Cat` in one split and `cat` in another are surely meant as one class. Side by side, as letters, they are not."""
    parents_by_name: dict[str, dict[str, set[Path]]] = {}
    for each in class_folders:
        name = _name(each)
        parents_by_name.setdefault(name.casefold().strip(), {}).setdefault(name, set()).add(each.parent)
    for spellings in parents_by_name.values():
        if len(spellings) > 1 and not set.intersection(*spellings.values()):
            places = " and ".join(repr(str(min(parents) / name)) for name, parents in spellings.items())
            raise DataError(f"{places} spell one class in two ways; give them one name")


def _name(folder: Path) -> str:
    return labelling.normalised(folder.name)


def _image_folders(folder: Path) -> list[Path]:
    return [each for each in disk.folders(folder) if any(images_under(each, ""))]
